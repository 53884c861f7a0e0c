//! Makes the pages private for the length of a `fork`.
//!
//! Only the kernel can give the child a copy as of one instant, and the C library uses the heap in
//! the child before any handler of ours could put pages there. No lock is held in between, since
//! the program's own handlers may deregister memory, or wait for a thread that does.

use std::sync::{Arc, Once};

use softrdma_os::{lock, without_cancellation};

use super::{Pause, SHARING};

/// Call with a device open. Later handlers prepare first, and ours needs the lock of
/// [`softrdma_os::PrivateFd`] to be free, since the device's lock comes before that.
pub(super) fn watch() {
    static WATCH: Once = Once::new();
    // SAFETY: the handlers are plain functions that stay loaded as long as this code does.
    WATCH.call_once(|| unsafe {
        libc::pthread_atfork(Some(prepare), Some(in_parent), None);
    });
}

extern "C" fn prepare() {
    without_cancellation(|| {
        let mut sharing = lock(SHARING.get());
        sharing.forks += 1;
        sharing.sharers.iter_mut().for_each(|sharer| sharer.withdraw_all());
    });
}

extern "C" fn in_parent() {
    without_cancellation(|| {
        let mut sharing = lock(SHARING.get());
        sharing.forks = sharing.forks.saturating_sub(1);
        if sharing.forks > 0 {
            return;
        }
        for sharer in &mut sharing.sharers {
            let device = Arc::clone(&sharer.device);
            let pause = &mut Pause::new(&device);
            let mut regions: Vec<_> = sharer.withdrawn.drain().collect();
            // In this order, regions that overlap end up in one area.
            regions.sort_unstable_by_key(|(_, region)| region.address);
            for (key, region) in regions {
                // SAFETY: the region is registered, and its pages were in place a moment ago.
                if let Some(shared) = unsafe { sharer.share(region, pause) } {
                    pause.republish(key, region, Some(shared.1.backing));
                    sharer.regions.insert(key, shared);
                }
            }
        }
    });
}
