//! The T-messages, which a client sends.

use crate::frame::messages;
use crate::{
    AttributeMask, Changes, Data, Durability, Fid, Lock, LockFlags, LockKind, OpenFlags, Qid, Tag,
    UnlinkFlags, XattrFlags,
};

messages! {
    /// A request. `gid` is the group that the client would like a new file to have.
    pub enum Request<'a> {
        StatFs { fid: Fid } = 8,
        /// Tlopen.
        Open { fid: Fid, flags: OpenFlags } = 12,
        /// Tlcreate. `fid` names the directory before, and the open file after.
        Create { fid: Fid, name: &'a [u8], flags: OpenFlags, mode: u32, gid: u32 } = 14,
        Symlink { directory: Fid, name: &'a [u8], target: &'a [u8], gid: u32 } = 16,
        Mknod { directory: Fid, name: &'a [u8], mode: u32, major: u32, minor: u32, gid: u32 } = 18,
        Rename { fid: Fid, directory: Fid, name: &'a [u8] } = 20,
        ReadLink { fid: Fid } = 22,
        GetAttr { fid: Fid, mask: AttributeMask } = 24,
        SetAttr { fid: Fid, changes: Changes } = 26,
        /// Makes `new_fid` read an extended attribute or, without a name, the list of them.
        XattrWalk { fid: Fid, new_fid: Fid, name: &'a [u8] } = 30,
        /// Makes `fid` take the value by Twrite, and Tclunk set it. An empty `REPLACE` removes it.
        XattrCreate { fid: Fid, name: &'a [u8], size: u64, flags: XattrFlags } = 32,
        ReadDir { fid: Fid, offset: u64, count: u32 } = 40,
        Fsync { fid: Fid, durability: Durability } = 50,
        Lock { fid: Fid, kind: LockKind, flags: LockFlags, lock: Lock<'a> } = 52,
        GetLock { fid: Fid, kind: LockKind, lock: Lock<'a> } = 54,
        Link { directory: Fid, fid: Fid, name: &'a [u8] } = 70,
        Mkdir { directory: Fid, name: &'a [u8], mode: u32, gid: u32 } = 72,
        RenameAt { old_directory: Fid, old_name: &'a [u8], directory: Fid, name: &'a [u8] } = 74,
        UnlinkAt { directory: Fid, name: &'a [u8], flags: UnlinkFlags } = 76,
        Version { msize: u32, version: &'a [u8] } = 100,
        Auth { auth_fid: Fid, user: &'a [u8], aname: &'a [u8], uid: u32 } = 102,
        Attach { fid: Fid, auth_fid: Fid, user: &'a [u8], aname: &'a [u8], uid: u32 } = 104,
        Flush { old_tag: Tag } = 108,
        Walk { fid: Fid, new_fid: Fid, names: Vec<&'a [u8]> } = 110,
        Read { fid: Fid, offset: u64, count: u32 } = 116,
        Write { fid: Fid, offset: u64, data: Data<'a> } = 118,
        Clunk { fid: Fid } = 120,
        /// Clunks `fid`, even if it fails.
        Remove { fid: Fid } = 122,
        /// Our own: a walk that makes no fid, a Tsetattr if `changes` has any, and a Tgetattr. It
        /// stops at a name that is missing, or whose file is not the one in `qids`.
        Visit { fid: Fid, names: Vec<&'a [u8]>, qids: Vec<Qid>, changes: Changes } = 200,
    }
}

impl Request<'_> {
    /// The first of the existing fids that it names.
    pub fn fid(&self) -> Option<Fid> {
        use Request::*;
        match *self {
            Version { .. } | Auth { .. } | Attach { .. } | Flush { .. } => None,
            Symlink { directory, .. }
            | Mknod { directory, .. }
            | Mkdir { directory, .. }
            | Link { directory, .. }
            | RenameAt { old_directory: directory, .. }
            | UnlinkAt { directory, .. } => Some(directory),
            StatFs { fid }
            | Open { fid, .. }
            | Create { fid, .. }
            | Rename { fid, .. }
            | ReadLink { fid }
            | GetAttr { fid, .. }
            | SetAttr { fid, .. }
            | XattrWalk { fid, .. }
            | XattrCreate { fid, .. }
            | ReadDir { fid, .. }
            | Fsync { fid, .. }
            | Lock { fid, .. }
            | GetLock { fid, .. }
            | Walk { fid, .. }
            | Read { fid, .. }
            | Write { fid, .. }
            | Clunk { fid }
            | Remove { fid }
            | Visit { fid, .. } => Some(fid),
        }
    }

    /// Whether it is meant to change the export, for longer than the connection lasts.
    pub fn is_change(&self) -> bool {
        use Request::*;
        match self {
            Create { .. } | Symlink { .. } | Mknod { .. } | Mkdir { .. } | Link { .. } => true,
            Rename { .. } | RenameAt { .. } | UnlinkAt { .. } | Remove { .. } => true,
            SetAttr { .. } | XattrCreate { .. } | Write { .. } => true,
            Open { flags, .. } => flags.contains(OpenFlags::TRUNCATE),
            Visit { changes, .. } => !changes.valid.is_empty(),
            Version { .. } | Auth { .. } | Attach { .. } | Flush { .. } | Walk { .. } => false,
            Read { .. } | ReadDir { .. } | ReadLink { .. } | GetAttr { .. } | StatFs { .. } => {
                false
            }
            XattrWalk { .. } | Fsync { .. } | Lock { .. } | GetLock { .. } | Clunk { .. } => false,
        }
    }
}
