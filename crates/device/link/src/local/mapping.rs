//! Files in memory that two processes map.

use std::io;
use std::ops::Range;
use std::os::fd::AsFd;

use rustix::fs::{self, SealFlags};
use rustix::mm::{self, Advice, ProtFlags};
pub(crate) use softrdma_os::WRITABLE;

use super::atomic::AtomicU64;

/// A forked child does not inherit it.
pub(crate) struct Mapping(softrdma_os::Mapping);

impl Mapping {
    /// Maps the first `length` bytes. The file must be a [`softrdma_os::sealed_file`], or its owner
    /// could shrink it and crash us.
    pub fn new(file: impl AsFd, length: usize, protection: ProtFlags) -> io::Result<Self> {
        Self::of_part(file, 0, length, protection)
    }

    pub fn of_part(
        file: impl AsFd,
        offset: u64,
        length: usize,
        protection: ProtFlags,
    ) -> io::Result<Self> {
        let is_sealed = fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
        if !is_sealed
            || fs::fstat(&file)?.st_size.cast_unsigned() < offset.saturating_add(length as u64)
        {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mapping = Self(softrdma_os::Mapping::shared(file, offset, length, protection)?);
        // SAFETY: the range is the new mapping, and the advice changes nothing in this process.
        unsafe { mm::madvise(mapping.start().cast(), length, Advice::LinuxDontFork) }?;
        Ok(mapping)
    }

    /// The start of a page.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.0.start().as_ptr()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.length()
    }

    /// Frees the pages within `range`, which then hold zeroes for everybody.
    pub fn discard(&self, range: Range<usize>) {
        let start = range.start.next_multiple_of(rustix::param::page_size());
        let length = range.end.min(self.len()).saturating_sub(start);
        // SAFETY: the range is in the mapping, whose bytes another process may change at any time.
        let _ = unsafe { mm::madvise(self.start().add(start).cast(), length, Advice::LinuxRemove) };
    }

    /// In a mapping that is not writable, only relaxed loads are allowed.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the range is mapped and aligned, and any bits are a valid atomic.
        unsafe { std::slice::from_raw_parts(self.start().cast(), self.len() / 8) }
    }
}
