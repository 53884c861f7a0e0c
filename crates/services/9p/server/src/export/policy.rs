//! What clients may not do, although the server's user could.

use rustix::fs::{self, FileType, Mode};
use rustix::io::Errno;

use super::node::{Node, is_device};
use crate::Result;

const SET_ID: Mode = Mode::SUID.union(Mode::SGID);

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub read_only: bool,
    /// Clients may make and open device nodes.
    pub devices: bool,
    /// Clients may make files that run with more rights than their caller.
    pub set_id: bool,
    /// For root: each request runs as the user that its client has attached as.
    pub acts_as_client: bool,
}

impl Default for Policy {
    /// Root does not lend its own powers to clients. The kernel limits any other user.
    fn default() -> Self {
        let is_ordinary = !rustix::process::geteuid().is_root();
        Self { read_only: false, devices: is_ordinary, set_id: is_ordinary, acts_as_client: false }
    }
}

impl Policy {
    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.read_only { Err(Errno::ROFS) } else { Ok(()) }
    }

    /// Before opening a file, or changing who may.
    pub(crate) fn check_access(&self, node: &Node) -> Result<()> {
        permitted(self.devices || !node.is_device())
    }

    /// Before making a file, naming it again or changing its mode.
    pub(crate) fn check_mode(&self, kind: FileType, mode: Mode) -> Result<()> {
        permitted(self.devices || !is_device(kind))?;
        // On a directory, the bits give nobody more rights.
        permitted(self.set_id || kind == FileType::Directory || !mode.intersects(SET_ID))
    }

    /// Before setting or removing an extended attribute.
    pub(crate) fn admit_attribute(&self, node: &Node, name: &[u8]) -> Result<()> {
        if name.starts_with(b"user.") {
            return Ok(());
        }
        self.check_access(node)?;
        // `security.capability` is as good as a set-id bit, and an ACL says who may run the file.
        permitted(self.set_id || name.starts_with(b"system.posix_acl_"))?;
        self.disarm(node)
    }

    /// Before changing a file's contents. The kernel clears the set-id bits when an ordinary user
    /// does that, but not when root does.
    pub(crate) fn disarm(&self, node: &Node) -> Result<()> {
        if self.set_id || node.kind != FileType::RegularFile {
            return Ok(());
        }
        match Mode::from_raw_mode(node.status()?.stx_mode.into()) {
            mode if mode.intersects(SET_ID) => fs::chmod(node.path(), mode - SET_ID),
            _ => Ok(()),
        }
    }
}

fn permitted(condition: bool) -> Result<()> {
    if condition { Ok(()) } else { Err(Errno::PERM) }
}
