//! Shows the files of the server's user as the mounting user's.

use fuser::FileAttr;
use rustix::process::{getegid, geteuid};
use softrdma_ninep_protocol::{Attributes, ChangeMask, Changes, Introduction};

pub struct IdMap {
    server: Introduction,
    uid: u32,
    gid: u32,
}

impl IdMap {
    pub fn new(server: Introduction) -> Self {
        Self { server, uid: geteuid().as_raw(), gid: getegid().as_raw() }
    }

    pub fn show(&self, file: &mut FileAttr) {
        let is_own = file.uid == self.server.uid;
        // Where the server gets in by another of its groups, the kernel must let this user in.
        if file.gid == self.server.gid || !is_own && self.server.groups.contains(&file.gid) {
            file.gid = self.gid;
        }
        if is_own {
            file.uid = self.uid;
        }
    }

    /// A file that really is this user's stays so.
    pub fn send(&self, changes: &mut Changes, file: Option<&Attributes>) {
        let (uid, gid) = file.map(|file| (file.uid, file.gid)).unzip();
        if changes.valid.contains(ChangeMask::UID)
            && changes.uid == self.uid
            && uid != Some(self.uid)
        {
            changes.uid = self.server.uid;
        }
        if changes.valid.contains(ChangeMask::GID)
            && changes.gid == self.gid
            && gid != Some(self.gid)
        {
            changes.gid = self.server.gid;
        }
    }
}
