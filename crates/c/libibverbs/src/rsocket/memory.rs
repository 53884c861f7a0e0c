//! The memory that a stream shares with its peer.

use std::ops::Range;

use softrdma_os::Mapping;

use crate::entry::{Errno, Result};

/// The peer may write it at any time, so it is only ever copied.
pub struct Memory(Mapping);

impl Memory {
    pub fn new(length: u32) -> Result<Self> {
        let no_memory = |_| Errno::NO_MEMORY.because("there is no memory for the buffers");
        Mapping::private(length as usize).map(Self).map_err(no_memory)
    }

    pub fn address(&self) -> u64 {
        self.0.start().as_ptr().expose_provenance() as u64
    }

    pub fn at(&self, range: &Range<u32>) -> *mut u8 {
        assert!(range.start <= range.end && range.end as usize <= self.0.length());
        self.0.start().as_ptr().wrapping_add(range.start as usize)
    }

    pub fn read(&self, offset: u32, into: &mut [u8]) {
        // SAFETY: `at` checks the range, and no reference leads into the mapping.
        unsafe {
            self.at(&(offset..offset + into.len() as u32))
                .copy_to_nonoverlapping(into.as_mut_ptr(), into.len())
        }
    }

    pub fn write(&self, offset: u32, bytes: &[u8]) {
        // SAFETY: `at` checks the range, and no reference leads into the mapping.
        unsafe {
            self.at(&(offset..offset + bytes.len() as u32))
                .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        }
    }
}
