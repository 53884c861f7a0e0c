//! Waking a thread that sleeps on descriptors.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};

/// The sleeper arms it, looks for work once more, and then sleeps. Others ring it after leaving
/// work, which costs a system call only while it is armed.
pub struct ArmedBell {
    bell: softrdma_os::Bell,
    is_armed: AtomicBool,
}

impl ArmedBell {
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

    /// Has `sleep` wait for the descriptor among its own, and then disarms the bell.
    pub fn sleep<'a>(&'a self, sleep: impl FnOnce(BorrowedFd<'a>)) {
        sleep(self.bell.as_fd());
        self.is_armed.store(false, Ordering::Relaxed);
        self.bell.clear();
    }
}
