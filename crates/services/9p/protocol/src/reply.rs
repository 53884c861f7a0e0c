//! The R-messages, which a server sends.

use crate::field::Field;
use crate::frame::{self, messages};
use crate::{Attributes, Data, EmitError, FileSystem, Lock, LockKind, LockStatus, Qid, Tag};

messages! {
    /// The answer to the [`Request`](crate::Request) of the same name, or `Error`.
    pub enum Reply<'a> {
        /// Rlerror, with Linux's number for the error.
        Error { errno: u32 } = 7,
        StatFs { file_system: FileSystem } = 9,
        /// An `io_unit` of 0 leaves the size of reads and writes to msize.
        Open { qid: Qid, io_unit: u32 } = 13,
        Create { qid: Qid, io_unit: u32 } = 15,
        Symlink { qid: Qid } = 17,
        Mknod { qid: Qid } = 19,
        Rename = 21,
        ReadLink { target: &'a [u8] } = 23,
        GetAttr { attributes: Attributes } = 25,
        SetAttr = 27,
        XattrWalk { size: u64 } = 31,
        XattrCreate = 33,
        /// [`Entries`](crate::Entries) reads the data, which is empty at the directory's end.
        ReadDir { data: Data<'a> } = 41,
        Fsync = 51,
        Lock { status: LockStatus } = 53,
        /// The lock that is in the way, or `Unlock` if there is none.
        GetLock { kind: LockKind, lock: Lock<'a> } = 55,
        Link = 71,
        Mkdir { qid: Qid } = 73,
        RenameAt = 75,
        UnlinkAt = 77,
        Version { msize: u32, version: &'a [u8] } = 101,
        Auth { qid: Qid } = 103,
        Attach { qid: Qid } = 105,
        Flush = 109,
        /// With fewer qids than names, the walk failed and made no new fid.
        Walk { qids: Vec<Qid> } = 111,
        Read { data: Data<'a> } = 117,
        Write { count: u32 } = 119,
        Clunk = 121,
        Remove = 123,
        /// With fewer steps than names, nothing has changed and the attributes mean nothing.
        Visit { steps: u16, attributes: Attributes } = 201,
    }
}

impl Reply<'_> {
    /// Where the data of an Rread or an Rreaddir starts.
    pub const READ_DATA: usize = 11;

    /// Completes an Rread whose `count` bytes are at `out[READ_DATA..]`, and returns its size.
    pub fn emit_read_in_place(tag: Tag, count: usize, out: &mut [u8]) -> Result<usize, EmitError> {
        in_place(&Reply::Read { data: Data(&[]) }, tag, count, out)
    }

    /// The same for an Rreaddir.
    pub fn emit_read_dir_in_place(
        tag: Tag,
        count: usize,
        out: &mut [u8],
    ) -> Result<usize, EmitError> {
        in_place(&Reply::ReadDir { data: Data(&[]) }, tag, count, out)
    }
}

fn in_place(like: &Reply, tag: Tag, count: usize, out: &mut [u8]) -> Result<usize, EmitError> {
    frame::emit((like.kind(), tag), count, out, |out| (count as u32).emit(out))
}
