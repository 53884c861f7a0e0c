//! Lets one shard rebind or invalidate a window while another may be copying through it.

use std::sync::{Condvar, Mutex, PoisonError};

use softrdma_wire::Key;

use crate::lock;

/// Names one copy. Later ones are greater.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WindowUse(u64);

#[derive(Default)]
pub(super) struct WindowUsers {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    /// At most one for each shard, with its window's index.
    uses: Vec<(WindowUse, u32)>,
    latest: WindowUse,
    waiters: u32,
}

impl WindowUsers {
    pub fn begin(&self, window: Key) -> WindowUse {
        let State { uses, latest, .. } = &mut *lock(&self.state);
        latest.0 += 1;
        uses.push((*latest, window.index()));
        *latest
    }

    #[inline(never)]
    pub fn end(&self, ended: WindowUse) {
        let mut state = lock(&self.state);
        state.uses.retain(|(each, _)| *each != ended);
        if state.waiters > 0 {
            self.ended.notify_all();
        }
    }

    /// Waits for the uses that have begun so far.
    pub fn wait_out(&self, window: Key) {
        let mut state = lock(&self.state);
        let latest = state.latest;
        state.waiters += 1;
        let is_used = |state: &mut State| {
            state.uses.iter().any(|it| it.0 <= latest && it.1 == window.index())
        };
        self.ended.wait_while(state, is_used).unwrap_or_else(PoisonError::into_inner).waiters -= 1;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::time::Duration;

    use softrdma_wire::{Qpn, RemoteAddress};

    use crate::resources::Requestor;
    use crate::{Access, Region, Resources, WindowBinding, WindowKind};

    #[test]
    fn an_invalidation_waits_for_another_shards_copy() {
        let mut one = Resources::new([0; 32]);
        let (mut other, domain) = (one.sibling(), one.create_domain());
        let (requestor, access) = (Requestor { domain, qpn: Qpn::new(2) }, Access::REMOTE_READ);
        let region = one
            .register(Region { domain, address: 8, length: 8, iova: 8, access: Access::BIND })
            .unwrap();
        let key = one.create_window(domain, WindowKind::QueuePair).unwrap();
        one.bind(requestor, &WindowBinding { key, region, address: 8, length: 8, access }).unwrap();
        other.remote(requestor, (RemoteAddress { address: 8, key }, 8), access).unwrap();
        let has_copied = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(50));
                has_copied.store(true, Relaxed);
                other.end_window_use();
            });
            one.invalidate(domain, key, None).unwrap();
            assert!(has_copied.load(Relaxed));
        });
    }
}
