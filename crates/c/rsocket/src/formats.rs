//! What the two ends exchange: a greeting in the connection's private data, messages, and the entries of tables.

use softrdma_wire::{Immediate, Key, RemoteAddress};

const VERSION: u8 = 1;
const IS_BIG_ENDIAN: u8 = 1;
const HAS_MAPPINGS: u8 = 2;

/// Of a [`Buffer`], and of a [`Mapping`], which is the longest.
pub(crate) const BUFFER_LENGTH: usize = 16;
pub const ENTRY_LENGTH: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the peer does not keep to the protocol of rsockets: {0}")]
pub struct Violation(pub &'static str);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Buffer {
    pub start: RemoteAddress,
    pub length: u32,
}

/// A buffer that the peer may write to at offsets of the program's choice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mapping {
    pub offset: u64,
    pub buffer: Buffer,
}

/// A table's entries are in the byte order of its owner, and the greeting is big-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ByteOrder {
    pub is_big: bool,
}

impl ByteOrder {
    pub const OWN: Self = Self { is_big: cfg!(target_endian = "big") };
    const NETWORK: Self = Self { is_big: true };

    /// Between big-endian bytes and these, either way.
    fn arrange<const N: usize>(self, mut bytes: [u8; N]) -> [u8; N] {
        if !self.is_big {
            bytes.reverse();
        }
        bytes
    }

    fn take<const N: usize>(self, bytes: &mut &[u8]) -> [u8; N] {
        let (first, rest) = bytes.split_first_chunk().unwrap_or((&[0; N], &[]));
        *bytes = rest;
        self.arrange(*first)
    }

    pub fn read_buffer(self, mut bytes: &[u8]) -> Buffer {
        let address = u64::from_be_bytes(self.take(&mut bytes));
        let key = Key(u32::from_be_bytes(self.take(&mut bytes)));
        Buffer {
            start: RemoteAddress { address, key },
            length: u32::from_be_bytes(self.take(&mut bytes)),
        }
    }

    pub fn read_mapping(self, mut bytes: &[u8]) -> Mapping {
        Mapping {
            offset: u64::from_be_bytes(self.take(&mut bytes)),
            buffer: self.read_buffer(bytes),
        }
    }

    pub fn buffer_bytes(self, Buffer { start, length }: Buffer) -> Vec<u8> {
        let [key, length] = [start.key.0, length].map(|word| self.arrange(word.to_be_bytes()));
        [&self.arrange(start.address.to_be_bytes())[..], &key, &length].concat()
    }

    pub fn mapping_bytes(self, Mapping { offset, buffer }: Mapping) -> Vec<u8> {
        [&self.arrange(offset.to_be_bytes())[..], &self.buffer_bytes(buffer)].concat()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    pub(crate) order: ByteOrder,
    pub(crate) credits: u16,
    /// The entries for mappings, which follow those of `table`.
    pub(crate) mappings: u16,
    /// Its length counts entries.
    pub(crate) table: Buffer,
    pub(crate) first_buffer: Buffer,
}

/// One byte holds counts up to 128 exactly, and larger ones in steps of 256.
pub(crate) fn mappings_code(count: u16) -> u8 {
    if count <= 0x80 { count as u8 } else { 0x80 | (count >> 8).min(0x7f) as u8 }
}

pub(crate) fn mappings_of(code: u8) -> u16 {
    if code <= 0x80 { code.into() } else { u16::from(code & 0x7f) << 8 }
}

impl Greeting {
    pub fn parse(data: &[u8]) -> Result<Self, Violation> {
        let Some((&[VERSION, flags, high, low, _, _, _, mappings], buffers)) =
            data.get(..8 + 2 * BUFFER_LENGTH).and_then(|data| data.split_first_chunk())
        else {
            return Err(Violation("its greeting is not of version 1"));
        };
        let [table, first_buffer] =
            [0, BUFFER_LENGTH].map(|at| ByteOrder::NETWORK.read_buffer(&buffers[at..]));
        if table.length < 2 {
            return Err(Violation("its table has no room for both halves of a buffer"));
        }
        Ok(Self {
            order: ByteOrder { is_big: flags & IS_BIG_ENDIAN != 0 },
            credits: u16::from_be_bytes([high, low]),
            mappings: if flags & HAS_MAPPINGS == 0 { 0 } else { mappings_of(mappings) },
            table,
            first_buffer,
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let flags = HAS_MAPPINGS | if self.order.is_big { IS_BIG_ENDIAN } else { 0 };
        let [high, low] = self.credits.to_be_bytes();
        let [table, first] =
            [self.table, self.first_buffer].map(|it| ByteOrder::NETWORK.buffer_bytes(it));
        [&[VERSION, flags, high, low, 0, 0, 0, mappings_code(self.mappings)][..], &table, &first]
            .concat()
    }
}

/// The immediate data: three bits for the kind, and a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Message {
    /// So many bytes.
    Data(u32),
    /// The number of data messages, from the start, that the receiver now has room for.
    Credit(u16),
    /// The index of the entry that has changed.
    Mapped(u32),
    Disconnect,
    KeepAlive,
    Shutdown,
}

impl Message {
    const VALUE_BITS: u32 = 29;

    pub fn parse(immediate: Immediate) -> Result<Self, Violation> {
        let word = u32::from_be_bytes(immediate.0);
        Ok(match (word >> Self::VALUE_BITS, word % (1 << Self::VALUE_BITS)) {
            (0, length) => Self::Data(length),
            (4, limit) => Self::Credit(limit as u16),
            (6, index) => Self::Mapped(index),
            (7, 0) => Self::Disconnect,
            (7, 2) => Self::Shutdown,
            // Other control messages need no answer either.
            (7, _) => Self::KeepAlive,
            _ => return Err(Violation("a message is of a reserved kind")),
        })
    }

    pub fn to_immediate(self) -> Immediate {
        let (kind, value): (u32, u32) = match self {
            Self::Data(length) => (0, length),
            Self::Credit(limit) => (4, limit.into()),
            Self::Mapped(index) => (6, index),
            Self::Disconnect => (7, 0),
            Self::KeepAlive => (7, 1),
            Self::Shutdown => (7, 2),
        };
        Immediate((kind << Self::VALUE_BITS | value).to_be_bytes())
    }
}
