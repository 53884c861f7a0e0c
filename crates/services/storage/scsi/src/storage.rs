//! What a disk keeps its bytes on.

use std::io::{self, ErrorKind};
use std::ops::Range;

/// What does not change while a storage is open.
#[derive(Clone, Debug)]
pub struct Properties {
    /// For messages.
    pub name: String,
    /// The same each time that this storage is served, and unlike any other's.
    pub identity: u64,
    /// Printable ASCII, in place of the serial number that `identity` gives.
    pub serial: Option<String>,
    /// A power of two from 512 to 65,536.
    pub block_size: u32,
    /// A multiple of `block_size`, and a power of two.
    pub physical_block_size: u32,
    pub read_only: bool,
    pub rotational: bool,
    /// [`Storage::unmap`] frees space.
    pub thin: bool,
    /// [`Storage::save_reservations`] works.
    pub keeps_reservations: bool,
}

/// The state of the bytes from some offset to `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub mapped: bool,
    pub end: u64,
}

/// Offsets count bytes. Only the methods whose names start with `try_` must not block.
pub trait Storage: Send + Sync {
    fn properties(&self) -> Properties;

    /// If the last block is incomplete, its remainder reads as zeros and can be written.
    fn size(&self) -> io::Result<u64>;

    fn read(&self, offset: u64, data: &mut [u8]) -> io::Result<()>;

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()>;

    /// Makes every finished write survive a loss of power.
    fn flush(&self) -> io::Result<()>;

    /// Whether all of `data` could be read at once.
    fn try_read(&self, _offset: u64, _data: &mut [u8]) -> bool {
        false
    }

    /// Whether all of `data` could be written at once.
    fn try_write(&self, _offset: u64, _data: &[u8]) -> bool {
        false
    }

    /// Frees the bytes, which then read as zeros.
    fn unmap(&self, _bytes: Range<u64>) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn allocation(&self, _offset: u64) -> io::Result<Allocation> {
        Ok(Allocation { mapped: true, end: u64::MAX })
    }

    /// A hint that the bytes will soon be read.
    fn prefetch(&self, _bytes: Range<u64>) {}

    /// The record that was last saved, which is empty at first.
    fn load_reservations(&self) -> io::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    /// Replaces the record, in a way that survives a loss of power.
    fn save_reservations(&self, _record: &[u8]) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}
