//! Turns results into FUSE replies.

use std::io::IoSlice;
use std::ops::RangeInclusive;

use fuser::*;
use softrdma_ninep::session::Piece;
use softrdma_ninep_protocol::{FileSystem, LockKind};

use crate::convert;
use crate::export::{CACHE_TIME, Entry};

/// A reply that takes a `T`.
pub trait Answer<T>: Send + 'static {
    fn give(self, result: std::io::Result<T>);
}

macro_rules! answers {
    ($($reply:ty: |$this:ident, $value:tt: $type:ty| $answer:expr,)*) => {$(
        impl Answer<$type> for $reply {
            fn give(self, result: std::io::Result<$type>) {
                match (self, result) {
                    (reply, Err(error)) => reply.error(convert::errno(&error)),
                    ($this, Ok($value)) => $answer,
                }
            }
        }
    )*};
}

/// An entry's inode, the offset after it, its type and its name.
pub type Listed = (INodeNo, u64, FileType, std::ffi::OsString);

answers! {
    ReplyEmpty: |reply, (): ()| reply.ok(),
    ReplyEntry: |reply, (attr, generation): Entry| reply.entry(&CACHE_TIME, &attr, generation),
    ReplyAttr: |reply, attr: FileAttr| reply.attr(&CACHE_TIME, &attr),
    ReplyOpen: |reply, (file, flags): (FileHandle, FopenFlags)| reply.opened(file, flags),
    ReplyWrite: |reply, count: u32| reply.written(count),
    ReplyData: |reply, bytes: Vec<u8>| reply.data(&bytes),
    ReplyData: |reply, pieces: Vec<Piece>| match &pieces[..] {
        [piece] => reply.data(piece),
        _ => reply.data_vectored(&Vec::from_iter(pieces.iter().map(|it| IoSlice::new(it)))),
    },
    ReplyCreate: |reply, ((attr, generation), file): (Entry, FileHandle)| {
        reply.created(&CACHE_TIME, &attr, generation, file, FopenFlags::empty())
    },
    ReplyDirectory: |reply, entries: Vec<Listed>| {
        let mut reply = reply;
        for (inode, next, kind, name) in entries {
            if reply.add(inode, next, kind, name) {
                break;
            }
        }
        reply.ok()
    },
    ReplyXattr: |reply, (value, room): (Vec<u8>, u32)| match room as usize {
        0 => reply.size(value.len() as u32),
        room if room < value.len() => reply.error(Errno::ERANGE),
        _ => reply.data(&value),
    },
    ReplyLock: |reply, (kind, bytes, process): (LockKind, RangeInclusive<u64>, u32)| {
        reply.locked(*bytes.start(), *bytes.end(), convert::lock_type(kind), process)
    },
    ReplyStatfs: |reply, it: FileSystem| reply.statfs(
        it.blocks,
        it.free_blocks,
        it.available_blocks,
        it.files,
        it.free_files,
        it.block_size,
        it.name_length,
        it.block_size,
    ),
}
