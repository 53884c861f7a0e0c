//! Limits on objects that the device itself never sees.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::entry::{Errno, Result};

/// How many more there may be.
pub struct Quota(Arc<AtomicU32>);

/// Gives its share back when it is dropped.
pub struct Ticket(Arc<AtomicU32>, u32);

impl Quota {
    pub fn new(limit: u32) -> Self {
        Self(Arc::new(limit.into()))
    }

    pub fn take(&self) -> Result<Ticket> {
        self.take_many(1)
    }

    pub fn take_many(&self, count: u32) -> Result<Ticket> {
        match self.0.try_update(Relaxed, Relaxed, |left| left.checked_sub(count)) {
            Ok(_) => Ok(Ticket(Arc::clone(&self.0), count)),
            Err(_) => Err(Errno::NO_MEMORY.because("the device has no room for more of those")),
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.fetch_add(self.1, Relaxed);
    }
}
