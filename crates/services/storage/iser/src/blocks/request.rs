//! What a program asks of a disk, and what it gets back.

use softrdma::Buffer;

use crate::Result;

/// Something to do to a [`Disk`](crate::Disk). Offsets and lengths are in bytes, and need no alignment.
#[derive(Debug)]
#[must_use = "nothing happens until it is submitted"]
pub struct Request {
    pub(super) operation: Operation,
    pub(super) offset: u64,
    pub(super) length: u64,
    pub(super) data: Option<Buffer>,
    pub(super) is_durable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Read,
    Write,
    Zero { may_unmap: bool },
    Discard,
    Flush,
}

impl Request {
    fn new(operation: Operation, offset: u64, length: u64) -> Self {
        Self { operation, offset, length, data: None, is_durable: false }
    }

    /// The completion has the bytes. The length may be up to 1 GiB.
    pub fn read(offset: u64, length: usize) -> Self {
        Self::new(Operation::Read, offset, length as u64)
    }

    /// A buffer of the initiator's device is not copied. It goes back to the device's pool once it is flushed.
    pub fn write(offset: u64, data: Buffer) -> Self {
        let request = Self::new(Operation::Write, offset, data.len() as u64);
        Self { data: Some(data), ..request }
    }

    /// Makes the range read as zeroes. With `may_unmap`, a thin disk may also free its storage.
    pub fn zero(offset: u64, length: u64, may_unmap: bool) -> Self {
        Self::new(Operation::Zero { may_unmap }, offset, length)
    }

    /// Lets the disk free the whole blocks in the range, which may then read as anything.
    pub fn discard(offset: u64, length: u64) -> Self {
        Self::new(Operation::Discard, offset, length)
    }

    /// Puts what has completed so far on stable storage.
    pub fn flush() -> Self {
        Self::new(Operation::Flush, 0, 0).durable()
    }

    /// Completes only when the change is on stable storage. It does nothing for a read.
    pub fn durable(self) -> Self {
        Self { is_durable: self.operation != Operation::Read, ..self }
    }
}

/// A finished [`Request`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The id that it was submitted with.
    pub id: u64,
    /// A read's bytes. A request that failed may have been carried out in part.
    pub result: Result<Option<Buffer>>,
}
