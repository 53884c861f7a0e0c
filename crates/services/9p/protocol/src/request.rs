//! The T-messages, which a client sends.

use crate::frame::messages;
use crate::{
    AttributeMask, Changes, Data, Durability, Fid, Lock, LockFlags, LockKind, OpenFlags, Tag,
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
    }
}
