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
    Query(Query),
}

/// One command that asks about the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    Extents { offset: u64, length: u64 },
    Size,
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

    /// Asks where the range has holes. The completion has the [`extents`](Completion::extents).
    pub fn extents(offset: u64, length: u64) -> Self {
        Self::new(Operation::Query(Query::Extents { offset, length }), offset, length)
    }

    /// Asks the disk for its size again. [`Disk::info`](crate::Disk::info) has it once this completes.
    pub fn size() -> Self {
        Self::new(Operation::Query(Query::Size), 0, 0)
    }

    /// Completes only when the change is on stable storage. It does nothing where nothing changes.
    pub fn durable(self) -> Self {
        Self {
            is_durable: !matches!(self.operation, Operation::Read | Operation::Query(_)),
            ..self
        }
    }

    pub(crate) fn query(&self) -> Option<Query> {
        if let Operation::Query(query) = self.operation { Some(query) } else { None }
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
    /// For [`Request::extents`]: they follow each other from its offset, and cover at least one byte
    /// and at most its length.
    pub extents: Vec<Extent>,
}

/// A run of a disk's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// In bytes.
    pub length: u64,
    /// It has no storage, and reads as zeroes. A disk that cannot tell has no holes.
    pub is_hole: bool,
}
