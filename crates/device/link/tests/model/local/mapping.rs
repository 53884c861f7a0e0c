//! Mappings of one file have one address here, so that both ends find the same atomics.

use std::io;
use std::ops::Range;
use std::os::fd::AsFd;

use rustix::mm::ProtFlags;

use super::atomic::AtomicU64;
use crate::memory;

pub const WRITABLE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

pub struct Mapping {
    address: usize,
    length: usize,
}

impl Mapping {
    pub fn new(file: impl AsFd, length: usize, _: ProtFlags) -> io::Result<Self> {
        let start = memory::file(rustix::fs::fstat(file)?.st_ino, length);
        Ok(Self { address: start.expose_provenance(), length })
    }

    /// A process makes no views of its own files.
    pub fn of_part(_: impl AsFd, _: u64, _: usize, _: ProtFlags) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn discard(&self, _: Range<usize>) {
        unreachable!("no model sweeps")
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the memory is aligned, and lasts as long as the run.
        unsafe { std::slice::from_raw_parts(self.start().cast(), self.length / 8) }
    }
}
