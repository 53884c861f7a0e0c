//! Waking a thread that sleeps on descriptors.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{EventfdFlags, eventfd};

/// A descriptor that is readable from a ring until it is cleared. Neither waits.
#[derive(Debug)]
pub struct Bell<Fd = OwnedFd>(Fd);

impl<Fd: From<OwnedFd> + AsFd> Bell<Fd> {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into()))
    }

    pub fn ring(&self) {
        // A counter that is too full to take this is readable already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        // It fails if there is nothing to clear.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }

    pub fn descriptor(&self) -> &Fd {
        &self.0
    }
}

impl<Fd: AsFd> AsFd for Bell<Fd> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
