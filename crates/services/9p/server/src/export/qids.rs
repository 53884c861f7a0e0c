//! The qid of each file: the same for as long as the file lives, and no other file's, even later.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;

use nix::libc::FUSE_SUPER_MAGIC;
use rustix::fs::{self, FileType, Statx};
use softrdma_ninep_protocol::{Qid, QidKind};
use softrdma_os::{FileHandle, lock};

use super::{FileId, Node};

pub struct Qids {
    root: FileId,
    /// By device: whether a file's handle stays the same.
    has_stable_handles: Mutex<HashMap<u64, bool>>,
}

impl Qids {
    pub(super) fn new(root: FileId) -> Self {
        Self { root, has_stable_handles: Mutex::default() }
    }

    pub fn of(&self, node: &Node, status: &Statx) -> Qid {
        self.with_generation(node, status).0
    }

    /// The generation tells the file from earlier ones with its inode number, if anything can.
    pub fn with_generation(&self, node: &Node, status: &Statx) -> (Qid, Option<u32>) {
        let modified = status.stx_mtime.tv_sec as u32 ^ status.stx_mtime.tv_nsec;
        // Version 0 would tell Linux that the file must not be cached.
        let version = (modified ^ (status.stx_size as u32).rotate_left(8)).max(1);
        let generation = self.generation(node, b"");
        (Qid { version, ..self.compose(node.id, generation, node.kind) }, generation)
    }

    /// For an entry of `directory`, of which only the inode number and the type are known.
    pub fn of_entry(&self, directory: &Node, name: &[u8], inode: u64, kind: FileType) -> Qid {
        let is_outside = directory.id == self.root && name == b"..";
        let (name, inode) = if is_outside { (&b""[..], self.root.inode) } else { (name, inode) };
        self.compose(FileId { inode, ..directory.id }, self.generation(directory, name), kind)
    }

    fn generation(&self, node: &Node, name: &[u8]) -> Option<u32> {
        let is_stable = self.has_stable_handles(node.as_fd(), node.id.device);
        let handle = is_stable.then(|| FileHandle::at(node.as_fd(), name))?.ok()?;
        Some(crc32fast::hash(handle.bytes()))
    }

    /// A FUSE handle changes whenever the kernel has forgotten the file.
    fn has_stable_handles(&self, file: BorrowedFd, device: u64) -> bool {
        let known = lock(&self.has_stable_handles).get(&device).copied();
        known.unwrap_or_else(|| {
            let is_stable = fs::fstatfs(file).is_ok_and(|it| it.f_type != FUSE_SUPER_MAGIC);
            *lock(&self.has_stable_handles).entry(device).or_insert(is_stable)
        })
    }

    /// The low half of the path is that of the inode number.
    fn compose(&self, id: FileId, generation: Option<u32>, kind: FileType) -> Qid {
        let kind = match kind {
            FileType::Directory => QidKind::DIRECTORY,
            FileType::Symlink => QidKind::SYMLINK,
            _ => QidKind::empty(),
        };
        // File systems mounted inside the export repeat its inode numbers.
        let device = (id.device ^ self.root.device).reverse_bits();
        let path = id.inode ^ device ^ u64::from(generation.unwrap_or(0)) << u32::BITS;
        Qid { kind, version: 0, path }
    }
}
