//! Counters in a file, which another process can read however this one ends.

use std::io;
use std::os::fd::AsFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::param::page_size;

/// A cache line of them.
pub type Counts = [AtomicU64; 8];

pub struct SharedCounters {
    page: NonNull<u8>,
    offset: u64,
}

// SAFETY: the mapping is reached only through atomics.
unsafe impl Send for SharedCounters {}
// SAFETY: the mapping is reached only through atomics.
unsafe impl Sync for SharedCounters {}

impl SharedCounters {
    /// Adds zeroed ones to `file`, which is open for reading and appending, holds only counters and never shrinks.
    pub fn append_to(file: impl AsFd) -> io::Result<Self> {
        const LENGTH: u64 = size_of::<Counts>() as u64;
        rustix::io::write(&file, &[0; LENGTH as usize])?;
        let offset = rustix::fs::tell(&file)?.checked_sub(LENGTH).filter(|it| it % LENGTH == 0);
        let offset = offset.ok_or(io::ErrorKind::InvalidData)?;
        let (access, start) =
            (ProtFlags::READ | ProtFlags::WRITE, offset - offset % page_size() as u64);
        // SAFETY: the kernel chooses a free place for the mapping.
        let page =
            unsafe { mmap(ptr::null_mut(), page_size(), access, MapFlags::SHARED, file, start) }?;
        Ok(Self { page: NonNull::new(page.cast()).ok_or(io::ErrorKind::InvalidData)?, offset })
    }

    /// Where they are in the file.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    #[inline]
    pub fn counts(&self) -> &Counts {
        // SAFETY: the offset is a multiple of their size, so they are aligned and lie within the page.
        unsafe { self.page.add(self.offset as usize % page_size()).cast().as_ref() }
    }
}

impl Drop for SharedCounters {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no reference to it outlives `self`.
        let _ = unsafe { munmap(self.page.as_ptr().cast(), page_size()) };
    }
}
