//! A mapping that ends when it is dropped.
//!
//! `memmap2` would not do. It calls the C library's `munmap`, which the shim reports to the device,
//! and the device drops mappings while it holds its locks.

use std::io;
use std::os::fd::AsFd;
use std::ptr::{self, NonNull};

use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

pub const WRITABLE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// It lends out no reference, since another process or the device may write to it at any time.
pub struct Mapping {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: a mapping never reads or writes through its pointer, and any thread may unmap it.
unsafe impl Send for Mapping {}
// SAFETY: a mapping never reads or writes through its pointer.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Writable zeroes.
    pub fn private(length: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so no existing mapping changes.
        let start =
            unsafe { mmap_anonymous(ptr::null_mut(), length, WRITABLE, MapFlags::PRIVATE) }?;
        Self::at(start.cast(), length)
    }

    pub fn shared(
        file: impl AsFd,
        offset: u64,
        length: usize,
        protection: ProtFlags,
    ) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so no existing mapping changes.
        let start =
            unsafe { mmap(ptr::null_mut(), length, protection, MapFlags::SHARED, file, offset) }?;
        Self::at(start.cast(), length)
    }

    fn at(start: *mut u8, length: usize) -> io::Result<Self> {
        Ok(Self { start: NonNull::new(start).ok_or(io::ErrorKind::OutOfMemory)?, length })
    }

    /// The start of a page. No pointer from it may be used once the mapping is dropped.
    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    #[inline]
    pub fn length(&self) -> usize {
        self.length
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's alone, and `start` forbids pointers that outlive it.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.length) };
    }
}
