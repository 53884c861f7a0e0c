//! Requests and simple replies, with no I/O.

use softrdma_iser::ErrorKind;

use crate::{MAX_PAYLOAD, number};

pub const REQUEST_LENGTH: usize = 28;
pub const REPLY_LENGTH: usize = 16;
const REQUEST_MAGIC: u64 = 0x2560_9513;
const REPLY_MAGIC: u32 = 0x6744_6698;

const FUA: u64 = 1 << 0;
const NO_HOLE: u64 = 1 << 1;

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
    /// It gets [`Errno::Invalid`].
    Invalid,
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

    pub fn reply(&self, error: Option<Errno>) -> [u8; REPLY_LENGTH] {
        let mut bytes = [0; REPLY_LENGTH];
        bytes[..4].copy_from_slice(&REPLY_MAGIC.to_be_bytes());
        bytes[4..8].copy_from_slice(&error.map_or(0, |error| error as u32).to_be_bytes());
        bytes[8..].copy_from_slice(&self.cookie.to_be_bytes());
        bytes
    }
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
                    prop_assert_eq!(&header.reply(None)[8..], &bytes[8..16]);
                }
                None => prop_assert!(kind == 1 && high >= 2),
            }
        }
    }
}
