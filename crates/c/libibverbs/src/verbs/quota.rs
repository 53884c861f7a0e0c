//! Counts the handles that the device itself knows nothing of.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::entry::{Errno, Result};

/// How many more there may be.
pub struct Quota(Arc<AtomicU32>);

/// One of a quota, until it is dropped.
pub struct Ticket(Arc<AtomicU32>);

impl Quota {
    pub fn new(limit: u32) -> Self {
        Self(Arc::new(limit.into()))
    }

    pub fn take(&self) -> Result<Ticket> {
        let taken = self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        taken
            .map(|_| Ticket(Arc::clone(&self.0)))
            .map_err(|_| Errno::NO_MEMORY.because("the device has as many such objects as it may"))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}
