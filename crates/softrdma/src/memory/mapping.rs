//! Memory that a peer on this host can map too.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};

use rustix::fs::{FallocateFlags, SealFlags, fallocate, fcntl_add_seals};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use softrdma_os::{Process, sealed_file};

use crate::backend::Extent;

/// It starts as zeroes.
pub struct Mapping {
    pub start: NonNull<u8>,
    length: usize,
    file: OwnedFd,
    owner: Process,
}

// SAFETY: a mapping never reads or writes through its pointer, and any thread may unmap it.
unsafe impl Send for Mapping {}
// SAFETY: a mapping never reads or writes through its pointer.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn new(length: usize) -> io::Result<Self> {
        let file = sealed_file("softrdma-buffers", length)?;
        fcntl_add_seals(&file, SealFlags::SEAL)?;
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing mapping changes.
        let start =
            unsafe { mmap(ptr::null_mut(), length, protection, MapFlags::SHARED, &file, 0) }?;
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { start, length, file, owner: Process::current() })
    }

    /// `start` is in the mapping.
    pub fn extent(&self, start: NonNull<u8>, length: usize) -> Extent<'_> {
        let address = start.expose_provenance().get();
        let offset = (address - self.start.addr().get()) as u64;
        Extent { address: address as u64, length, file: self.file.as_fd(), offset }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whatever points into the mapping keeps it.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.length) };
        if self.owner.is_current() {
            // A peer may keep the file mapped, and should not keep its pages.
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = fallocate(&self.file, hole, 0, self.length as u64);
        }
    }
}
