//! A session's allowance of memory for commands' data.

use std::ops::DerefMut;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

const ALLOWANCE: usize = 4 * softrdma_scsi::MAX_TRANSFER;

/// Where a mover's buffers come from.
pub trait Memory {
    type Buffer: DerefMut<Target = [u8]> + Send + 'static;

    /// The bytes may be left over from any session.
    fn allocate(&self, length: usize) -> Option<Self::Buffer>;
}

pub struct Heap;

impl Memory for Heap {
    type Buffer = Vec<u8>;

    fn allocate(&self, length: usize) -> Option<Vec<u8>> {
        Some(vec![0; length])
    }
}

impl Memory for softrdma::Device {
    type Buffer = softrdma::Buffer;

    fn allocate(&self, length: usize) -> Option<softrdma::Buffer> {
        // The device keeps the most that each size has ever needed, so there are few sizes.
        let mut buffer = self.allocate_dirty(length.next_power_of_two()).ok()?;
        buffer.truncate(length);
        Some(buffer)
    }
}

/// A buffer, and the share of the allowance that it takes until it is dropped.
pub struct Leased<B> {
    pub bytes: B,
    pub lease: Lease,
}

pub struct Lease {
    used: Arc<AtomicUsize>,
    size: usize,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.used.fetch_sub(self.size, Ordering::Relaxed);
    }
}

pub struct Allowance<M> {
    memory: M,
    used: Arc<AtomicUsize>,
}

impl<M: Memory> Allowance<M> {
    pub fn new(memory: M) -> Self {
        Self { memory, used: Arc::default() }
    }

    pub fn has_room_for(&self, length: usize) -> bool {
        self.used.load(Ordering::Relaxed) + length <= ALLOWANCE
    }

    pub fn take(&self, length: usize) -> Option<Leased<M::Buffer>> {
        let (bytes, size) = (self.memory.allocate(length)?, length.next_power_of_two());
        self.used.fetch_add(size, Ordering::Relaxed);
        Some(Leased { bytes, lease: Lease { used: Arc::clone(&self.used), size } })
    }
}
