//! Waking a thread that sleeps on descriptors.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// The sleeper arms it, looks for work once more, and then sleeps. Others ring it after leaving
/// work, which costs a system call only while it is armed.
pub struct Bell {
    bell: softrdma_os::Bell,
    is_armed: AtomicBool,
}

impl Bell {
    pub fn new() -> io::Result<Self> {
        Ok(Self { bell: softrdma_os::Bell::new()?, is_armed: AtomicBool::new(false) })
    }

    pub fn arm(&self) {
        self.is_armed.swap(true, Ordering::AcqRel);
    }

    pub fn ring(&self) {
        if self.is_armed.swap(false, Ordering::AcqRel) {
            self.bell.ring();
        }
    }

    /// Sleeps until it rings, one of the descriptors is ready or the time is up, and disarms it.
    pub fn sleep<'a>(
        &'a self,
        others: impl IntoIterator<Item = PollFd<'a>>,
        timeout: Option<Duration>,
    ) {
        let ours = PollFd::new(&self.bell, PollFlags::IN);
        let mut watched: Vec<_> = [ours].into_iter().chain(others).collect();
        let timeout = timeout.and_then(|time| Timespec::try_from(time).ok());
        // After a signal, as after any wake-up, the caller looks for work.
        _ = poll(&mut watched, timeout.as_ref());
        self.is_armed.store(false, Ordering::Relaxed);
        if !watched[0].revents().is_empty() {
            self.bell.clear();
        }
    }
}
