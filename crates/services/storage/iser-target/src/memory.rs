//! The allowances of memory for commands' data: each session's, and that of all together.

use std::ops::DerefMut;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use softrdma_scsi::MAX_TRANSFER;

/// A session may take this much whatever the others hold. It thus waits only for buffers of its own.
const ASSURED: usize = MAX_TRANSFER;
const PER_SESSION: usize = 4 * MAX_TRANSFER;
/// While all sessions together hold more, each gets only what is assured.
const SHARED: usize = 8 * PER_SESSION;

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
    account: Arc<Account>,
    size: usize,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.account.own.fetch_sub(self.size, Ordering::Relaxed);
        self.account.all.fetch_sub(self.size, Ordering::Relaxed);
    }
}

/// The bytes that are leased.
struct Account {
    own: AtomicUsize,
    all: Arc<AtomicUsize>,
}

pub struct Allowance<M> {
    memory: M,
    account: Arc<Account>,
}

impl<M: Memory> Allowance<M> {
    /// `all` counts for every session of the target.
    pub fn new(memory: M, all: Arc<AtomicUsize>) -> Self {
        Self { memory, account: Arc::new(Account { own: AtomicUsize::new(0), all }) }
    }

    pub fn has_room_for(&self, length: usize) -> bool {
        let with = |used: &AtomicUsize| used.load(Ordering::Relaxed) + length.next_power_of_two();
        let own = with(&self.account.own);
        length == 0 || own <= ASSURED || own <= PER_SESSION && with(&self.account.all) <= SHARED
    }

    pub fn take(&self, length: usize) -> Option<Leased<M::Buffer>> {
        let (bytes, size) = (self.memory.allocate(length)?, length.next_power_of_two());
        self.account.own.fetch_add(size, Ordering::Relaxed);
        self.account.all.fetch_add(size, Ordering::Relaxed);
        Some(Leased { bytes, lease: Lease { account: Arc::clone(&self.account), size } })
    }
}
