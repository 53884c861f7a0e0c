//! A file, held by a descriptor that names it wherever it moves.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicUsize;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Statx, StatxFlags};

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

impl FileId {
    pub fn of(status: &Statx) -> Self {
        let device = fs::makedev(status.stx_dev_major, status.stx_dev_minor);
        Self { device, inode: status.stx_ino }
    }
}

/// Its descriptor is `O_PATH`, which has no effect on a device or a FIFO.
pub struct Node {
    descriptor: OwnedFd,
    pub id: FileId,
    pub kind: FileType,
    /// How far below the export it was last seen. This is only a guess, which saves a search.
    pub(super) depth: AtomicUsize,
}

impl Node {
    pub(super) fn new(descriptor: OwnedFd, depth: usize) -> Result<(Self, Statx)> {
        let status = status_at(descriptor.as_fd(), b"")?;
        let kind = FileType::from_raw_mode(status.stx_mode.into());
        Ok((Self { descriptor, id: FileId::of(&status), kind, depth: depth.into() }, status))
    }

    /// The file that `opened` has open.
    pub fn behind(opened: BorrowedFd) -> Result<(Self, Statx)> {
        Self::new(reopen(opened, OFlags::PATH)?, 0)
    }

    pub fn status(&self) -> Result<Statx> {
        status_at(self.as_fd(), b"")
    }

    /// For the calls that take no `O_PATH` descriptor. Following it leads to this very file, and no
    /// further even if that is a symbolic link.
    pub fn path(&self) -> String {
        path_of(self.as_fd())
    }

    pub fn open(&self, flags: OFlags) -> Result<OwnedFd> {
        reopen(self.as_fd(), flags)
    }

    pub fn is_device(&self) -> bool {
        is_device(self.kind)
    }
}

impl AsFd for Node {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

pub(super) fn is_device(kind: FileType) -> bool {
    matches!(kind, FileType::BlockDevice | FileType::CharacterDevice)
}

/// With no name, of `directory` itself.
pub(super) fn status_at(directory: BorrowedFd, name: &[u8]) -> Result<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
    fs::statx(directory, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)
}

fn path_of(descriptor: BorrowedFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

fn reopen(descriptor: BorrowedFd, flags: OFlags) -> Result<OwnedFd> {
    fs::open(path_of(descriptor), flags | OFlags::CLOEXEC | OFlags::NOCTTY, Mode::empty())
}
