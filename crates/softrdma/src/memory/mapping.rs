//! Memory that a peer on this host can map too.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;

use rustix::fs::{FallocateFlags, SealFlags, fallocate, fcntl_add_seals};
use softrdma_os::{Process, WRITABLE, sealed_file};

use crate::backend::Extent;

/// It starts as zeroes.
pub struct Mapping {
    pages: softrdma_os::Mapping,
    file: OwnedFd,
    owner: Process,
}

impl Mapping {
    pub fn new(length: usize) -> io::Result<Self> {
        let file = sealed_file("softrdma-buffers", length)?;
        fcntl_add_seals(&file, SealFlags::SEAL)?;
        let pages = softrdma_os::Mapping::shared(&file, 0, length, WRITABLE)?;
        Ok(Self { pages, file, owner: Process::current() })
    }

    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.pages.start()
    }

    /// `start` is in the mapping.
    pub fn extent(&self, start: NonNull<u8>, length: usize) -> Extent<'_> {
        let address = start.expose_provenance().get();
        let offset = (address - self.start().addr().get()) as u64;
        Extent { address: address as u64, length, file: self.file.as_fd(), offset }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.owner.is_current() {
            // A peer may keep the file mapped, and should not keep its pages.
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = fallocate(&self.file, hole, 0, self.pages.length() as u64);
        }
    }
}
