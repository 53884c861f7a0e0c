//! Pages that have been moved out of the program's way, and what the kernel says of its mappings.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;

use rustix::mm::{self, MremapFlags};

use crate::pages::Layout;

/// A mapping of ours, with the pages that were at `origin`.
pub(super) struct Aside {
    pub origin: Range<u64>,
    pub address: u64,
}

impl Aside {
    /// Takes what it can of `pages`. They stay mapped, but private ones are empty afterwards.
    ///
    /// # Safety
    /// The program is giving the pages up.
    pub unsafe fn take(pages: &Range<u64>) -> Vec<Self> {
        let take = |origin: Range<u64>| {
            let length = (origin.end - origin.start) as usize;
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_DONTUNMAP;
            // SAFETY: the program is giving the pages up, and the kernel chooses a free place.
            let address = unsafe {
                libc::syscall(libc::SYS_mremap, origin.start, length, length, flags, 0usize)
            };
            Some(Self { origin, address: address.try_into().ok()? })
        };
        if let Some(whole) = take(pages.clone()) {
            return vec![whole];
        }
        // One call moves only one mapping.
        let mappings = Layout::open().and_then(|layout| layout.touching(pages)).unwrap_or_default();
        mappings.iter().filter_map(|mapping| take(mapping.within(pages).addresses)).collect()
    }

    /// For when the program's call has failed.
    pub fn put_back(self) {
        let (length, origin) = (self.length(), pointer(self.origin.start));
        // SAFETY: all that is at the origin is the empty mapping that was left there.
        if unsafe {
            mm::mremap_fixed(pointer(self.address), length, length, MremapFlags::MAYMOVE, origin)
        }
        .is_ok()
        {
            std::mem::forget(self);
        }
    }

    fn length(&self) -> usize {
        (self.origin.end - self.origin.start) as usize
    }
}

impl Drop for Aside {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's alone.
        let _ = unsafe { mm::munmap(pointer(self.address), self.length()) };
    }
}

fn pointer(address: u64) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// Also true if the kernel will not say.
pub fn has_file_mapping(addresses: &Range<u64>) -> bool {
    let mappings = Layout::open().and_then(|layout| layout.touching(addresses));
    mappings.ok().is_none_or(|mappings| mappings.iter().any(|mapping| mapping.file.1 != 0))
}

/// What `shmdt` would unmap.
pub fn segment_at(address: u64) -> Range<u64> {
    let mut mappings = Layout::open().and_then(|layout| layout.all()).unwrap_or_default();
    mappings.retain(|mapping| mapping.is_shared && mapping.shift() == address.wrapping_neg());
    address..mappings.last().map_or(address, |last| last.addresses.end)
}
