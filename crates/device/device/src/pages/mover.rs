//! Moves a range of the program's pages onto the file and back, and loses no write meanwhile.

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::{ptr, slice};

use rustix::fs::{self, Dev, FallocateFlags};
use rustix::mm::{
    Advice, MapFlags, MprotectFlags, MremapFlags, MsyncFlags, madvise, mmap, mmap_anonymous,
    mprotect, mremap_fixed, msync, munmap,
};
use rustix::process::{Resource, getrlimit};
use softrdma_os::{PrivateFd, WRITABLE, sealed_file};

use super::hold::{Access, Holder};
use super::layout::{Layout, Mapping};

/// A thread's stack has no name. It is known by a guard below it, of at most this length.
const MAX_GUARD: u64 = 64 << 10;

/// Empty anonymous memory that belongs to us.
///
/// The program's own mapping waits as one while its pages are on the file. No other mapping would
/// keep its advice and join its neighbours again, which `mremap` needs.
pub(super) struct Spare(Range<u64>);

impl Spare {
    pub fn new(length: u64) -> io::Result<Self> {
        // SAFETY: the kernel picks the place, so nothing is replaced.
        let start = unsafe {
            mmap_anonymous(ptr::null_mut(), length as usize, WRITABLE, MapFlags::PRIVATE)
        };
        Ok(Self::at(start?, length as usize))
    }

    fn at(start: *mut c_void, length: usize) -> Self {
        let start = start.expose_provenance() as u64;
        Self(start..start + length as u64)
    }

    pub fn len(&self) -> u64 {
        self.0.end - self.0.start
    }

    pub fn take_front(&mut self, length: u64) -> Self {
        let start = self.0.start;
        self.0.start += length.min(self.len());
        Self(start..self.0.start)
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        let (start, length) = raw(&self.0);
        if length > 0 {
            // SAFETY: the range is ours.
            let _ = unsafe { munmap(start, length) };
        }
    }
}

/// How a range has left the file.
pub(super) enum Departure {
    Anonymous,
    /// It has private pages, but would read those offsets again if it dropped them.
    PrivateMapping,
}

pub(super) struct Mover {
    pub layout: Layout,
    holder: Holder,
    file: PrivateFd,
    identity: (Dev, u64),
}

impl Mover {
    pub fn new(file_length: u64) -> io::Result<Self> {
        // Going over the limit would raise a signal.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < file_length) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let (holder, layout) = (Holder::open()?, Layout::open()?);
        let file = PrivateFd::from(sealed_file("softrdma-pages", file_length as usize)?);
        let status = fs::fstat(&file)?;
        Ok(Self { layout, holder, file, identity: (status.st_dev, status.st_ino) })
    }

    /// The descriptor and the inode.
    pub fn file(&self) -> (RawFd, u64) {
        (self.file.as_raw_fd(), self.identity.1)
    }

    pub fn is_on_file(&self, mapping: &Mapping) -> bool {
        mapping.is_shared && mapping.file == self.identity
    }

    /// Why the part of `mapping` in `range` must stay where it is.
    pub fn obstacle(
        &self,
        mapping: &Mapping,
        range: &Range<u64>,
    ) -> io::Result<Option<&'static str>> {
        let (status, part) = (self.layout.status()?, mapping.within(range).addresses);
        let (start, length) = raw(&part);
        // SAFETY: for anonymous memory, this does nothing but fail if the memory is locked.
        let is_locked = || unsafe { msync(start, length, MsyncFlags::INVALIDATE) }.is_err();
        Ok(Some(if mapping.is_shared || mapping.file.1 != 0 {
            "it is shared, or belongs to a file"
        } else if mapping.protection != MprotectFlags::READ | MprotectFlags::WRITE {
            "it is read-only or executable"
        } else if self.is_stack(&mapping.addresses)? {
            "it is a stack"
        } else if status.has_pinned_pages || is_locked() {
            "it is locked, or may be pinned"
        } else if !self.holder.can_hold(&part, &status) {
            "the program's threads cannot be held without access to /dev/userfaultfd"
        } else {
            return Ok(None);
        }))
    }

    fn is_stack(&self, addresses: &Range<u64>) -> io::Result<bool> {
        // SAFETY: this only reads what the kernel left on the first thread's stack.
        let first = unsafe { libc::getauxval(libc::AT_RANDOM) };
        let own = ptr::from_ref(&addresses).addr() as u64;
        let below = self.layout.touching(&(addresses.start.saturating_sub(1)..addresses.start))?;
        let is_guard = |Mapping { protection, addresses, .. }: &Mapping| {
            protection.is_empty() && addresses.end - addresses.start <= MAX_GUARD
        };
        Ok(addresses.contains(&first) || addresses.contains(&own) || below.iter().any(is_guard))
    }

    /// Puts `range` on the file at `offset`, and returns the mapping that was there. Changes
    /// nothing if it fails.
    ///
    /// # Safety
    /// The range is in one mapping and has no [`Self::obstacle`]. No peer copies to it, and the
    /// device is locked. Nothing else uses those offsets.
    pub unsafe fn enter(&self, range: &Range<u64>, offset: u64) -> io::Result<Spare> {
        let (file, (home, length)) = (self.file.as_fd(), raw(range));
        let spare = Spare::new(length as u64)?;
        let (aside, _) = raw(&spare.0);
        // SAFETY: the pages step aside at one stroke, and whoever misses them waits until the
        // file has their bytes, or until they are back.
        unsafe {
            let outcome = self.holder.hold(range, Access::Missing, move || {
                mremap_fixed(
                    home,
                    length,
                    length,
                    MremapFlags::MAYMOVE | MremapFlags::DONTUNMAP,
                    aside,
                )?;
                write(file, slice::from_raw_parts(aside.cast(), length), offset)
                    .and_then(|()| map_shared(file, offset, home, length))
                    .inspect_err(|_| {
                        let keep = MremapFlags::MAYMOVE | MremapFlags::DONTUNMAP;
                        let _ = mremap_fixed(aside, length, length, keep, home);
                    })
            });
            outcome.inspect_err(|_| self.erase(offset..offset + length as u64))?;
            let _ = madvise(aside, length, Advice::LinuxDontNeed);
        }
        Ok(spare)
    }

    /// Makes `part` private again, and frees its room in the file.
    ///
    /// # Safety
    /// It is on the file, and as long as `spare`. No peer copies to it, and the device is locked.
    pub unsafe fn leave(&self, part: &Mapping, spare: Option<Spare>) -> io::Result<Departure> {
        let can_hold =
            self.layout.status().is_ok_and(|it| self.holder.can_hold(&part.addresses, &it));
        // SAFETY: the part is on the file, no peer copies to it, and the device is locked.
        let departure = unsafe {
            match spare.filter(|_| can_hold).map(|spare| self.replace(part, spare)) {
                Some(Ok(())) => Departure::Anonymous,
                _ => self.map_privately(part).map(|()| Departure::PrivateMapping)?,
            }
        };
        self.erase(part.offset..part.offset + raw(&part.addresses).1 as u64);
        Ok(departure)
    }

    /// # Safety
    /// As for [`Self::leave`], and the range can be held.
    unsafe fn replace(&self, part: &Mapping, spare: Spare) -> io::Result<()> {
        let (file, &Mapping { offset, protection, .. }) = (self.file.as_fd(), part);
        let ((home, length), (aside, _)) = (raw(&part.addresses), raw(&spare.0));
        // SAFETY: the spare is ours, and writers wait until it has the bytes and has taken over.
        unsafe {
            let _ = madvise(aside, length, Advice::LinuxPopulateWrite);
            self.holder.hold(&part.addresses, Access::Write, move || {
                read(file, slice::from_raw_parts_mut(aside.cast(), length), offset)?;
                mprotect(aside, length, protection)?;
                mremap_fixed(aside, length, length, MremapFlags::MAYMOVE, home)?;
                Ok(())
            })?;
        }
        std::mem::forget(spare);
        Ok(())
    }

    /// Nobody need wait for this: the same pages stay in place until the kernel has copied each.
    ///
    /// # Safety
    /// As for [`Self::leave`].
    unsafe fn map_privately(&self, part: &Mapping) -> io::Result<()> {
        let (home, length) = raw(&part.addresses);
        // SAFETY: no step changes a byte of the range.
        unsafe {
            mmap(
                home,
                length,
                WRITABLE,
                MapFlags::PRIVATE | MapFlags::FIXED,
                &self.file,
                part.offset,
            )?;
            madvise(home, length, Advice::LinuxPopulateWrite)?;
            // Changing the mapping waits for faults in progress, which would refill the erased file.
            madvise(home, length, Advice::Random)?;
            madvise(home, length, Advice::Normal)?;
            Ok(mprotect(home, length, part.protection)?)
        }
    }

    pub fn erase(&self, offsets: Range<u64>) {
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // Failing costs only memory: what uses the offsets next writes them first.
        let _ = fs::fallocate(&self.file, hole, offsets.start, offsets.end - offsets.start);
    }
}

/// A child that is made without `fork`'s handlers must not get the mapping, even for a moment.
///
/// # Safety
/// The range at `home` may be replaced.
unsafe fn map_shared(
    file: BorrowedFd<'_>,
    offset: u64,
    home: *mut c_void,
    length: usize,
) -> io::Result<()> {
    // SAFETY: the new mapping is ours until it takes the place that the caller gives.
    unsafe {
        let flags = MapFlags::SHARED | MapFlags::POPULATE;
        let start = mmap(ptr::null_mut(), length, WRITABLE, flags, file, offset)?;
        madvise(start, length, Advice::LinuxDontFork)
            .and_then(|()| mremap_fixed(start, length, length, MremapFlags::MAYMOVE, home))
            .inspect_err(|_| _ = munmap(start, length))?;
    }
    Ok(())
}

fn write(file: BorrowedFd<'_>, bytes: &[u8], offset: u64) -> io::Result<()> {
    let is_whole = rustix::io::pwrite(file, bytes, offset)? == bytes.len();
    if is_whole { Ok(()) } else { Err(io::ErrorKind::OutOfMemory.into()) }
}

fn read(file: BorrowedFd<'_>, room: &mut [u8], offset: u64) -> io::Result<()> {
    let is_whole = rustix::io::pread(file, &mut *room, offset)? == room.len();
    if is_whole { Ok(()) } else { Err(io::ErrorKind::OutOfMemory.into()) }
}

fn raw(range: &Range<u64>) -> (*mut c_void, usize) {
    (ptr::with_exposed_provenance_mut(range.start as usize), (range.end - range.start) as usize)
}
