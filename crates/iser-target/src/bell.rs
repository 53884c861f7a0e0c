//! Waking a thread that sleeps on descriptors.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

/// The sleeper arms it, looks for work once more, and then sleeps. Others ring it after leaving
/// work, which costs a system call only while it is armed.
pub struct Bell {
    counter: OwnedFd,
    is_armed: AtomicBool,
}

impl Bell {
    pub fn new() -> io::Result<Self> {
        let counter = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { counter, is_armed: AtomicBool::new(false) })
    }

    pub fn arm(&self) {
        self.is_armed.swap(true, Ordering::AcqRel);
    }

    pub fn ring(&self) {
        if self.is_armed.swap(false, Ordering::AcqRel) {
            // It fails only if the counter is full, and so readable already.
            _ = rustix::io::write(&self.counter, &1u64.to_ne_bytes());
        }
    }

    /// Sleeps until it rings, one of the descriptors is ready or the time is up, and disarms it.
    pub fn sleep<'a>(
        &'a self,
        others: impl IntoIterator<Item = PollFd<'a>>,
        timeout: Option<Duration>,
    ) {
        let ours = PollFd::new(&self.counter, PollFlags::IN);
        let mut watched: Vec<_> = [ours].into_iter().chain(others).collect();
        let timeout = timeout.and_then(|time| Timespec::try_from(time).ok());
        // After a signal, as after any wake-up, the caller looks for work.
        _ = poll(&mut watched, timeout.as_ref());
        self.is_armed.store(false, Ordering::Relaxed);
        if !watched[0].revents().is_empty() {
            _ = rustix::io::read(&self.counter, &mut [0; 8]);
        }
    }
}
