//! Requests and replies, with no I/O.

use smallvec::SmallVec;
use softrdma_iser::{ErrorKind, Extent};

use crate::handshake::ALLOCATION_ID;
use crate::{MAX_PAYLOAD, number};

pub const REQUEST_LENGTH: usize = 28;
const REQUEST_MAGIC: u64 = 0x2560_9513;
const REPLY_MAGIC: u32 = 0x6744_6698;
const CHUNK_MAGIC: u32 = 0x668e_33ef;

const CHUNK_IS_LAST: u16 = 1 << 0;
const CHUNK_NONE: u16 = 0;
const CHUNK_DATA: u16 = 1;
const CHUNK_BLOCK_STATUS: u16 = 5;
const CHUNK_ERROR: u16 = 1 << 15 | 1;
const HOLE_OF_ZEROES: u32 = 0b11;

/// All of a reply but its data.
pub type Reply = SmallVec<[u8; 32]>;

const FUA: u64 = 1 << 0;
const NO_HOLE: u64 = 1 << 1;
const ONLY_ONE: u64 = 1 << 3;

/// NBD's own numbers, whatever the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errno {
    Permission = 1,
    Io = 5,
    NoMemory = 12,
    Invalid = 22,
    NoSpace = 28,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Read,
    Write,
    Disconnect,
    Flush,
    Trim,
    WriteZeroes {
        may_unmap: bool,
    },
    BlockStatus {
        wants_one: bool,
    },
    /// It gets [`Errno::Invalid`].
    Invalid,
}

impl Command {
    pub fn is_change(self) -> bool {
        matches!(self, Self::Write | Self::Trim | Self::WriteZeroes { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub command: Command,
    pub is_durable: bool,
    pub cookie: u64,
    pub offset: u64,
    pub length: u32,
    /// The bytes that follow, even if the command is invalid.
    pub payload: u32,
}

impl Header {
    /// `None` means that the next request cannot be found, so the connection must end.
    pub fn parse(bytes: &[u8; REQUEST_LENGTH]) -> Option<Self> {
        let (flags, kind, length) =
            (number(&bytes[4..6]), number(&bytes[6..8]), number(&bytes[24..]) as u32);
        let (command, allowed) = match kind {
            0 if length <= MAX_PAYLOAD => (Command::Read, FUA),
            1 => (Command::Write, FUA),
            2 => (Command::Disconnect, flags),
            3 => (Command::Flush, FUA),
            4 => (Command::Trim, FUA),
            6 => (Command::WriteZeroes { may_unmap: flags & NO_HOLE == 0 }, FUA | NO_HOLE),
            7 if length > 0 => {
                (Command::BlockStatus { wants_one: flags & ONLY_ONE != 0 }, FUA | ONLY_ONE)
            }
            _ => (Command::Invalid, 0),
        };
        let payload = if command == Command::Write { length } else { 0 };
        (number(&bytes[..4]) == REQUEST_MAGIC && payload <= MAX_PAYLOAD).then(|| Self {
            command: if flags & !allowed == 0 { command } else { Command::Invalid },
            is_durable: flags & FUA != 0,
            cookie: number(&bytes[8..16]),
            offset: number(&bytes[16..24]),
            length,
            payload,
        })
    }

    /// The memory that the request takes until it is answered.
    pub fn cost(&self) -> usize {
        (if self.command == Command::Read { self.length } else { self.payload }) as usize
    }

    pub fn errno(&self, kind: ErrorKind) -> Errno {
        let writes = matches!(self.command, Command::Write | Command::WriteZeroes { .. });
        match kind {
            ErrorKind::OutOfRange if writes => Errno::NoSpace,
            ErrorKind::OutOfRange => Errno::Invalid,
            ErrorKind::NoSpace => Errno::NoSpace,
            ErrorKind::ReadOnly => Errno::Permission,
            _ => Errno::Io,
        }
    }

    pub fn simple_reply(&self, error: Option<Errno>) -> Reply {
        let error = error.map_or(0, |error| error as u32);
        join(&[&REPLY_MAGIC.to_be_bytes(), &error.to_be_bytes(), &self.cookie.to_be_bytes()])
    }

    /// One chunk, which so many bytes of data follow.
    pub fn structured_reply(&self, result: Result<usize, Errno>) -> Reply {
        let (kind, fields) = match (result, self.command) {
            // It has no message.
            (Err(error), _) => (CHUNK_ERROR, join(&[&(error as u32).to_be_bytes(), &[0; 2]])),
            (Ok(1..), Command::Read) => (CHUNK_DATA, join(&[&self.offset.to_be_bytes()])),
            (Ok(1..), _) => (CHUNK_BLOCK_STATUS, join(&[&ALLOCATION_ID.to_be_bytes()])),
            (Ok(0), _) => (CHUNK_NONE, Reply::new()),
        };
        let length = (fields.len() + result.unwrap_or(0)) as u32;
        let (flags, kind) = (CHUNK_IS_LAST.to_be_bytes(), kind.to_be_bytes());
        join(&[
            &CHUNK_MAGIC.to_be_bytes(),
            &flags,
            &kind,
            &self.cookie.to_be_bytes(),
            &length.to_be_bytes(),
            &fields,
        ])
    }
}

fn join(fields: &[&[u8]]) -> Reply {
    fields.iter().fold(Reply::new(), |mut reply, field| {
        reply.extend_from_slice(field);
        reply
    })
}

/// The data of a block status. No extent is longer than the request.
pub fn describe(extents: &[Extent], wants_one: bool) -> Vec<u8> {
    let extents = extents.iter().take(if wants_one { 1 } else { usize::MAX });
    let words =
        extents.flat_map(|it| [it.length as u32, if it.is_hole { HOLE_OF_ZEROES } else { 0 }]);
    words.flat_map(u32::to_be_bytes).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn no_request_costs_more_than_the_limit(
            mut bytes: [u8; REQUEST_LENGTH], flags in 0..8u8, kind in 0..8u8, high in 0..4u8,
        ) {
            bytes[..8].copy_from_slice(&[0x25, 0x60, 0x95, 0x13, 0, flags, 0, kind]);
            bytes[24] = high;
            match Header::parse(&bytes) {
                Some(header) => {
                    prop_assert!(header.cost() <= MAX_PAYLOAD as usize);
                    prop_assert_eq!(header.payload, if kind == 1 { header.length } else { 0 });
                    prop_assert_eq!(&header.simple_reply(None)[8..], &bytes[8..16]);
                }
                None => prop_assert!(kind == 1 && high >= 2),
            }
        }
    }
}
