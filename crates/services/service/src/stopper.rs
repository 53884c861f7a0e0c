//! Ending a server from another thread.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use softrdma_os::Bell;

/// Its descriptor is readable from the first [`Self::stop`] on.
#[derive(Clone)]
pub struct Stopper(Arc<Bell>);

impl Stopper {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(Bell::new()?)))
    }

    pub fn stop(&self) {
        self.0.ring();
    }
}

impl AsFd for Stopper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
