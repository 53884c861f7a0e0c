//! Lets one shard rebind or invalidate a window while another may be copying through it.

use std::convert::Infallible;
use std::sync::mpsc::{Receiver, Sender, channel};

use rustc_hash::FxHashMap;
use softrdma_wire::Key;

/// Held during a copy. Nothing is ever sent: a channel is used for how it waits for its last sender.
pub(super) type WindowUse = Sender<Infallible>;

#[derive(Default)]
pub(super) struct WindowUsers(FxHashMap<u32, Users>);

pub(super) struct Users(WindowUse, Receiver<Infallible>);

impl WindowUsers {
    pub fn add(&mut self, window: Key) -> WindowUse {
        let new = || {
            let (sender, receiver) = channel();
            Users(sender, receiver)
        };
        self.0.entry(window.index()).or_insert_with(new).0.clone()
    }

    /// Those that have used the window's last binding.
    pub fn take(&mut self, window: Key) -> Option<Users> {
        self.0.remove(&window.index())
    }
}

impl Users {
    pub fn wait_out(self) {
        let Self(own, others) = self;
        drop(own);
        let _ = others.recv();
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
