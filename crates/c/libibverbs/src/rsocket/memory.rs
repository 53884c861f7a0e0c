//! The memory that a stream shares with its peer.

use std::ops::Range;
use std::ptr::{self, NonNull};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::entry::{Errno, Result};

/// The peer may write it at any time, so it is only ever copied.
pub struct Memory {
    start: NonNull<u8>,
    length: u32,
}

// SAFETY: it owns its mapping.
unsafe impl Send for Memory {}

impl Memory {
    pub fn new(length: u32) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses a free place for the mapping.
        let start =
            unsafe { mmap_anonymous(ptr::null_mut(), length as usize, access, MapFlags::PRIVATE) };
        let start = start.ok().and_then(|start| NonNull::new(start.cast()));
        Ok(Self {
            start: start
                .ok_or_else(|| Errno::NO_MEMORY.because("there is no memory for the buffers"))?,
            length,
        })
    }

    pub fn address(&self) -> u64 {
        self.start.as_ptr().expose_provenance() as u64
    }

    pub fn at(&self, range: &Range<u32>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.length);
        self.start.as_ptr().wrapping_add(range.start as usize)
    }

    pub fn read(&self, offset: u32, into: &mut [u8]) {
        // SAFETY: `at` checks the range, and no reference leads into the mapping.
        unsafe {
            self.at(&(offset..offset + into.len() as u32))
                .copy_to_nonoverlapping(into.as_mut_ptr(), into.len())
        }
    }

    pub fn write(&self, offset: u32, bytes: &[u8]) {
        // SAFETY: as for reading.
        unsafe {
            self.at(&(offset..offset + bytes.len() as u32))
                .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and its region has been deregistered.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.length as usize) };
    }
}
