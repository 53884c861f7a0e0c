//! Opening and creating files.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use softrdma_ninep_protocol::{Fid, OpenFlags, Qid};

use super::owners::Owner;
use super::tree::permissions;
use super::{Files, Handle, Role, pipe};
use crate::Result;
use crate::budget::Held;
use crate::export::{Node, Step};
use crate::session::Call;

/// How often to look again for a file that is there when creating it and gone when opening it.
const CREATE_ATTEMPTS: usize = 16;

pub struct OpenFile {
    pub descriptor: Arc<Held<OwnedFd>>,
    /// As the client asked.
    pub flags: OFlags,
    /// Held while a directory is read, which moves the descriptor's position.
    pub position: Mutex<()>,
    /// Those who have taken locks through this fid. An owner ends with the last fid that lists it.
    pub owners: Mutex<Vec<Held<Arc<Owner>>>>,
}

impl OpenFile {
    fn role(descriptor: Held<OwnedFd>, flags: OFlags) -> Role {
        let (position, owners) = Default::default();
        Role::Open(Self { descriptor: Arc::new(descriptor), flags, position, owners })
    }

    pub fn access(&self) -> OFlags {
        self.flags & (OFlags::WRONLY | OFlags::RDWR)
    }

    pub fn is_writable(&self) -> bool {
        self.access() != OFlags::RDONLY
    }
}

impl AsFd for OpenFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Files {
    pub(super) fn open(&self, fid: Fid, flags: OpenFlags, call: &Call) -> Result<Qid> {
        let (handle, flags) = (self.fids.get_unopened(fid)?, translate(flags)?);
        let descriptor =
            self.take_descriptor()?.for_holding(self.open_node(&handle.node, flags, call)?);
        let qid = self.export.qids.of(&handle.node, &handle.node.status()?);
        self.fids.replace(fid, &handle, handle.with(OpenFile::role(descriptor, flags))).and(Ok(qid))
    }

    fn open_node(&self, node: &Node, flags: OFlags, call: &Call) -> Result<OwnedFd> {
        let policy = &self.export.policy;
        if flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC) {
            policy.check_writable()?;
        }
        policy.check_access(node)?;
        if flags.contains(OFlags::TRUNC) {
            policy.disarm(node)?;
        }
        match node.kind {
            FileType::Symlink => Err(Errno::LOOP),
            FileType::Directory => self.export.check_listable(node).and_then(|()| node.open(flags)),
            FileType::Fifo => pipe::open(node, flags, call),
            FileType::CharacterDevice => node.open(flags | OFlags::NONBLOCK),
            _ => node.open(flags),
        }
    }

    pub(super) fn create(
        &self,
        fid: Fid,
        name: &[u8],
        flags: OpenFlags,
        mode: u32,
        call: &Call,
    ) -> Result<Qid> {
        let (directory, mode) = (self.fids.get_unopened(fid)?, permissions(mode));
        self.export.policy.check_mode(FileType::RegularFile, mode)?;
        let (for_node, for_file) = (self.take_descriptor()?, self.take_descriptor()?);
        let descriptor = self.create_or_open(&directory.node, name, flags, mode, call)?;
        let (node, status) = Node::behind(descriptor.as_fd())?;
        let qid = self.export.qids.of(&node, &status);
        let role = OpenFile::role(for_file.for_holding(descriptor), translate(flags)?);
        let handle = Handle { node: Arc::new(for_node.for_holding(node)), ..directory.with(role) };
        self.fids.replace(fid, &directory, handle).and(Ok(qid))
    }

    /// `O_CREAT` alone would open whatever has the name, even a device, before we could look.
    fn create_or_open(
        &self,
        directory: &Node,
        name: &[u8],
        asked: OpenFlags,
        mode: Mode,
        call: &Call,
    ) -> Result<OwnedFd> {
        let (entry, flags) = (self.export.entry(directory, name)?, translate(asked)?);
        if flags.contains(OFlags::DIRECTORY) {
            return Err(Errno::INVAL);
        }
        for _ in 0..CREATE_ATTEMPTS {
            match entry.create(flags, mode) {
                Err(Errno::EXIST) if !asked.contains(OpenFlags::EXCLUSIVE) => {}
                outcome => return outcome,
            }
            match self.export.step(directory, Step::new(name)?) {
                Err(Errno::NOENT) => {}
                Ok((node, _)) if node.kind == FileType::Directory => return Err(Errno::ISDIR),
                found => return self.open_node(&found?.0, flags, call),
            }
        }
        Err(Errno::AGAIN)
    }
}

/// Leaves out what concerns only the client's side, such as `O_DIRECT`.
fn translate(flags: OpenFlags) -> Result<OFlags> {
    if flags.contains(OpenFlags::WRITE_ONLY | OpenFlags::READ_WRITE) {
        return Err(Errno::INVAL);
    }
    let pairs = [
        (OpenFlags::WRITE_ONLY, OFlags::WRONLY),
        (OpenFlags::READ_WRITE, OFlags::RDWR),
        (OpenFlags::TRUNCATE, OFlags::TRUNC),
        (OpenFlags::APPEND, OFlags::APPEND),
        (OpenFlags::NONBLOCK, OFlags::NONBLOCK),
        (OpenFlags::DIRECTORY, OFlags::DIRECTORY),
        (OpenFlags::DATA_SYNC, OFlags::DSYNC),
        (OpenFlags::SYNC, OFlags::SYNC),
    ];
    Ok(pairs.into_iter().filter(|(theirs, _)| flags.contains(*theirs)).map(|pair| pair.1).collect())
}
