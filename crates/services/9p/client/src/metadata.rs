//! What `stat` says.

use std::time::SystemTime;

use crate::session::to_system_time;
use rustix::fs::FileType;
use softrdma_ninep_protocol::Attributes;

/// A file's attributes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The type and the permissions, as in `st_mode`.
    pub mode: u32,
    /// In bytes.
    pub size: u64,
    /// How many names it has.
    pub links: u64,
    /// The owner, as the server numbers users.
    pub uid: u32,
    /// The group, as the server numbers groups.
    pub gid: u32,
    /// When its contents last changed.
    pub modified: SystemTime,
}

impl Metadata {
    pub(crate) fn new(attributes: Attributes) -> Self {
        let Attributes { mode, size, links, uid, gid, modified, .. } = attributes;
        Self { mode, size, links, uid, gid, modified: to_system_time(modified) }
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        FileType::from_raw_mode(self.mode).is_file()
    }

    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        FileType::from_raw_mode(self.mode).is_dir()
    }

    /// Whether it is a symbolic link.
    pub fn is_symlink(&self) -> bool {
        FileType::from_raw_mode(self.mode).is_symlink()
    }
}
