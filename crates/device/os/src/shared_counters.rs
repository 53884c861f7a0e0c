//! Counters in a file, which another process can read however this one ends.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;

use rustix::param::page_size;

use crate::{Mapping, WRITABLE};

/// A cache line of them.
pub type Counts = [AtomicU64; 8];

pub struct SharedCounters {
    page: Mapping,
    offset: u64,
}

impl SharedCounters {
    /// Adds zeroed ones to `file`, which is open for reading and appending, holds only counters and never shrinks.
    pub fn append_to(file: impl AsFd) -> io::Result<Self> {
        const LENGTH: u64 = size_of::<Counts>() as u64;
        rustix::io::write(&file, &[0; LENGTH as usize])?;
        let offset = rustix::fs::tell(&file)?.checked_sub(LENGTH).filter(|it| it % LENGTH == 0);
        let offset = offset.ok_or(io::ErrorKind::InvalidData)?;
        let start = offset - offset % page_size() as u64;
        Ok(Self { page: Mapping::shared(file, start, page_size(), WRITABLE)?, offset })
    }

    /// Where they are in the file.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    #[inline]
    pub fn counts(&self) -> &Counts {
        // SAFETY: the offset is a multiple of their size, so they are aligned and lie within the page.
        unsafe { self.page.start().add(self.offset as usize % page_size()).cast().as_ref() }
    }
}
