//! Turns results into FUSE replies.

use std::io::IoSlice;
use std::ops::RangeInclusive;

use fuser::*;
use softrdma_ninep::session::Piece;
use softrdma_ninep_protocol::{FileSystem, LockKind};

use crate::convert;
use crate::names::Entry;
use crate::nodes::CACHE_TIME;

/// A node's number is used again only once the kernel has forgotten it.
const GENERATION: Generation = Generation(0);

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
    ReplyEntry: |reply, it: Entry| {
        reply.entry_with_ttls(&it.attributes_time, &it.name_time, &it.attributes, GENERATION)
    },
    ReplyAttr: |reply, attr: FileAttr| reply.attr(&CACHE_TIME, &attr),
    ReplyOpen: |reply, (file, flags): (FileHandle, FopenFlags)| reply.opened(file, flags),
    ReplyWrite: |reply, count: u32| reply.written(count),
    ReplyData: |reply, bytes: Vec<u8>| reply.data(&bytes),
    ReplyData: |reply, pieces: Vec<Piece>| match &pieces[..] {
        [piece] => reply.data(piece),
        _ => reply.data_vectored(&Vec::from_iter(pieces.iter().map(|it| IoSlice::new(it)))),
    },
    ReplyCreate: |reply, (entry, (file, flags)): (Entry, (FileHandle, FopenFlags))| {
        let Entry { attributes, attributes_time, name_time } = entry;
        reply.created_with_ttls(&attributes_time, &name_time, &attributes, GENERATION, file, flags)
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
