//! Finding, making, moving and removing names.

use std::ffi::CString;
use std::sync::Arc;

use rustix::fs::{self, AtFlags, FileType, Mode};
use rustix::io::Errno;
use softrdma_ninep_protocol::{Attributes, Changes, Fid, Qid, Reply, UnlinkFlags, is_same_file};

use super::user::User;
use super::{Files, Handle, Role};
use crate::Result;
use crate::export::{Entry, Node, Step};

impl Files {
    pub(super) fn attach(&self, fid: Fid, aname: &[u8], user: Option<Arc<User>>) -> Result<Qid> {
        let charge = self.take_descriptor()?;
        let (node, status) = self.export.attach(aname)?;
        let qid = self.export.qids.of(&node, &status);
        let node = Arc::new(charge.for_holding(node));
        self.add_fid(fid, Handle { node, role: Role::Unopened, user }).and(Ok(qid))
    }

    /// `fid` may be open, although walk(5) forbids it, since Linux walks from such fids.
    pub(super) fn walk(&self, fid: Fid, new_fid: Fid, names: &[&[u8]]) -> Result<Vec<Qid>> {
        let start = self.fids.get(fid)?;
        let steps = names.iter().map(|name| Step::new(name)).collect::<Result<Vec<_>>>()?;
        let (mut qids, mut reached) = (Vec::with_capacity(steps.len()), None);
        for step in steps {
            match self.export.step(reached.as_ref().unwrap_or(&start.node.value), step) {
                Ok((node, status)) => {
                    qids.push(self.export.qids.of(&node, &status));
                    reached = Some(node);
                }
                // walk(5): only the first step's error is told.
                Err(error) if qids.is_empty() => return Err(error),
                Err(_) => return Ok(qids),
            }
        }
        let node = match reached {
            Some(node) => Arc::new(self.take_descriptor()?.for_holding(node)),
            None => Arc::clone(&start.node),
        };
        self.bind((fid, &start), new_fid, Handle { node, ..start.with(Role::Unopened) })
            .map(|()| qids)
    }

    pub(super) fn visit(
        &self,
        fid: Fid,
        names: &[&[u8]],
        qids: &[Qid],
        changes: &Changes,
    ) -> Result<Reply<'static>> {
        let (start, mut reached) = (self.fids.get(fid)?, None);
        for (steps, name) in (0..).zip(names) {
            let is_expected = |node: &Node, status: &fs::Statx| {
                let expected = qids.get(usize::from(steps));
                expected.is_none_or(|qid| is_same_file(*qid, self.export.qids.of(node, status)))
            };
            match self.export.step(reached.as_ref().unwrap_or(&start.node.value), Step::new(name)?)
            {
                Ok((node, status)) if is_expected(&node, &status) => reached = Some(node),
                Ok(_) | Err(Errno::NOENT | Errno::NOTDIR) => {
                    return Ok(Reply::Visit { steps, attributes: Attributes::default() });
                }
                Err(error) => return Err(error),
            }
        }
        let node = reached.as_ref().unwrap_or(&start.node.value);
        self.change(node, None, changes)?;
        Ok(Reply::Visit { steps: names.len() as u16, attributes: self.attributes(node)? })
    }

    pub(super) fn make_directory(&self, directory: Fid, name: &[u8], mode: u32) -> Result<Qid> {
        self.make(directory, name, |new| fs::mkdirat(new.directory, new.name, permissions(mode)))
    }

    /// The target may be anything, since only clients follow links.
    pub(super) fn make_symlink(&self, directory: Fid, name: &[u8], target: &[u8]) -> Result<Qid> {
        self.make(directory, name, |new| fs::symlinkat(target, new.directory, new.name))
    }

    pub(super) fn make_node(
        &self,
        directory: Fid,
        name: &[u8],
        mode: u32,
        (major, minor): (u32, u32),
    ) -> Result<Qid> {
        let kind = match FileType::from_raw_mode(mode) {
            FileType::Unknown if mode == permissions(mode).bits() => FileType::RegularFile,
            FileType::Unknown => return Err(Errno::INVAL),
            kind => kind,
        };
        let (mode, device) = (permissions(mode), fs::makedev(major, minor));
        self.export.policy.check_mode(kind, mode)?;
        u32::try_from(device).map_err(|_| Errno::INVAL)?;
        self.make(directory, name, |new| fs::mknodat(new.directory, new.name, kind, mode, device))
    }

    pub(super) fn link(&self, fid: Fid, directory: Fid, name: &[u8]) -> Result<()> {
        let (old, directory) = (self.fids.get(fid)?, self.fids.get(directory)?);
        let mode = permissions(old.node.status()?.stx_mode.into());
        self.export.policy.check_mode(old.node.kind, mode)?;
        let new = self.export.entry(&directory.node, name)?;
        fs::linkat(fs::CWD, old.node.path(), new.directory, new.name, AtFlags::SYMLINK_FOLLOW)
    }

    fn make(&self, directory: Fid, name: &[u8], how: impl Fn(&Entry) -> Result<()>) -> Result<Qid> {
        let directory = self.fids.get(directory)?;
        how(&self.export.entry(&directory.node, name)?)?;
        let made = self.export.step(&directory.node, Step::new(name)?);
        // It was made, so the request has succeeded even if someone has removed it since.
        Ok(made.map(|(node, status)| self.export.qids.of(&node, &status)).unwrap_or_default())
    }

    pub(super) fn read_link(&self, fid: Fid) -> Result<CString> {
        let link = self.fids.get(fid)?;
        match link.node.kind {
            FileType::Symlink => fs::readlinkat(&link.node.value, "", Vec::new()),
            _ => Err(Errno::INVAL),
        }
    }

    pub(super) fn rename(
        &self,
        old_directory: &Node,
        old_name: &[u8],
        directory: Fid,
        name: &[u8],
    ) -> Result<()> {
        let directory = self.fids.get(directory)?;
        let old = self.export.entry(old_directory, old_name)?;
        let new = self.export.entry(&directory.node, name)?;
        fs::renameat(old.directory, old.name, new.directory, new.name)
    }

    pub(super) fn unlink(&self, directory: &Node, name: &[u8], flags: UnlinkFlags) -> Result<()> {
        let flags = match flags {
            UnlinkFlags::DIRECTORY => AtFlags::REMOVEDIR,
            _ if flags.is_empty() => AtFlags::empty(),
            _ => return Err(Errno::INVAL),
        };
        let entry = self.export.entry(directory, name)?;
        fs::unlinkat(entry.directory, entry.name, flags)
    }

    pub(super) fn remove(&self, fid: Fid) -> Result<()> {
        let handle = self.fids.remove(fid)?;
        self.export.policy.check_writable()?;
        let (directory, name) = self.export.locate(&handle.node)?;
        let mut flags = UnlinkFlags::empty();
        flags.set(UnlinkFlags::DIRECTORY, handle.node.kind == FileType::Directory);
        self.unlink(&directory, &name, flags)
    }
}

/// A mode without the file's type.
pub fn permissions(mode: u32) -> Mode {
    Mode::from_bits_retain(mode & 0o7777)
}
