//! Makes the pages private for the length of a `fork`.
//!
//! Only the kernel can give the child a copy as of one instant, and the C library uses the heap in
//! the child before any handler of ours could put pages there.

use std::cell::Cell;
use std::sync::{Arc, MutexGuard, Once};

use softrdma_os::{lock, without_cancellation};
use softrdma_transport::Region;
use softrdma_wire::Key;

use super::{Pause, SHARERS, Sharer};

struct Fork {
    sharers: MutexGuard<'static, Vec<Sharer>>,
    /// By sharer.
    withdrawn: Vec<Vec<(Key, Region)>>,
}

thread_local! {
    static FORK: Cell<Option<Fork>> = const { Cell::new(None) };
}

/// Call with a device open. Later handlers prepare first, and ours needs the lock of
/// [`softrdma_os::PrivateFd`] to be free, since the device's lock comes before that.
pub(super) fn watch() {
    static WATCH: Once = Once::new();
    // SAFETY: the handlers are plain functions that stay loaded as long as this code does.
    WATCH.call_once(|| unsafe {
        libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child));
    });
}

extern "C" fn prepare() {
    without_cancellation(|| {
        let mut sharers = lock(SHARERS.get());
        let withdraw = |sharer: &mut Sharer| {
            let device = Arc::clone(&sharer.device);
            sharer.withdraw_all(&mut Pause::new(&device))
        };
        let withdrawn = sharers.iter_mut().map(withdraw).collect();
        let _ = FORK.try_with(|fork| fork.set(Some(Fork { sharers, withdrawn })));
    });
}

extern "C" fn in_parent() {
    let Ok(Some(Fork { mut sharers, withdrawn })) = FORK.try_with(Cell::take) else { return };
    without_cancellation(|| {
        for (sharer, mut regions) in sharers.iter_mut().zip(withdrawn) {
            let device = Arc::clone(&sharer.device);
            let pause = &mut Pause::new(&device);
            // In this order, regions that overlap end up in one area.
            regions.sort_unstable_by_key(|(_, region)| region.address);
            for (key, region) in regions {
                // SAFETY: the region is registered, and its pages were in place a moment ago.
                if let Some(shared) = unsafe { sharer.share(region, pause) } {
                    pause.relist(key, region, Some(shared.1.backing));
                    sharer.regions.insert(key, shared);
                }
            }
        }
    });
}

extern "C" fn in_child() {
    // Not freed: the program's allocator may not be usable in the child yet.
    let _ = FORK.try_with(|fork| std::mem::forget(fork.take()));
}
