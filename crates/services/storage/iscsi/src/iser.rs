//! What iSER adds to iSCSI: private data for connecting, and a header before each PDU (RFC 7145).

use crate::pdu::{self, Lengths};

pub const HEADER_LENGTH: usize = 28;
/// The iSER header and the basic iSCSI header, with which every message starts.
pub const HEADERS_LENGTH: usize = HEADER_LENGTH + pdu::HEADER_LENGTH;

const OPCODE_MASK: u8 = 0xf0;
const CONTROL: u8 = 0x10;
const HELLO: u8 = 0x20;
const HELLO_REPLY: u8 = 0x30;
const WRITE_VALID: u8 = 0x08;
const READ_VALID: u8 = 0x04;
const WRITE_TAG_AT: usize = 4;
const READ_TAG_AT: usize = 16;

/// What an end says of itself when it connects or accepts (IBTA annex A12).
///
/// Both of our ends use full addresses, as Linux and tgt do whatever they say, so that flag is always
/// sent and never read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrivateData {
    /// Whether a response may come as a send with invalidate.
    pub invalidation: bool,
}

impl PrivateData {
    const NO_ZERO_BASED_ADDRESSES: u8 = 0x80;
    const NO_INVALIDATION: u8 = 0x40;

    pub fn parse(bytes: &[u8]) -> Self {
        Self { invalidation: bytes.first().is_some_and(|flags| flags & Self::NO_INVALIDATION == 0) }
    }

    pub fn encode(self) -> [u8; 4] {
        let refusal = if self.invalidation { 0 } else { Self::NO_INVALIDATION };
        [Self::NO_ZERO_BASED_ADDRESSES | refusal, 0, 0, 0]
    }
}

/// A buffer that the initiator opens to the target for one command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SteeringTag {
    pub key: u32,
    pub address: u64,
}

/// The header before an iSCSI PDU (RFC 7145 9.2). Only a command's has tags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// Where the target reads a write's data. As in Linux, the address is that of the first byte
    /// after the immediate and unsolicited data.
    pub write: Option<SteeringTag>,
    /// Where the target writes a read's data.
    pub read: Option<SteeringTag>,
}

impl Header {
    pub fn encode(&self) -> [u8; HEADER_LENGTH] {
        let mut bytes = [0; HEADER_LENGTH];
        bytes[0] = CONTROL;
        for (tag, flag, at) in
            [(self.write, WRITE_VALID, WRITE_TAG_AT), (self.read, READ_VALID, READ_TAG_AT)]
        {
            let Some(tag) = tag else { continue };
            bytes[0] |= flag;
            bytes[at..at + 4].copy_from_slice(&tag.key.to_be_bytes());
            bytes[at + 4..at + 12].copy_from_slice(&tag.address.to_be_bytes());
        }
        bytes
    }

    /// This header, and then `basic`.
    pub fn before(&self, basic: &pdu::Header) -> [u8; HEADERS_LENGTH] {
        let mut bytes = [0; HEADERS_LENGTH];
        bytes[..HEADER_LENGTH].copy_from_slice(&self.encode());
        bytes[HEADER_LENGTH..].copy_from_slice(basic);
        bytes
    }

    fn parse(bytes: &[u8; HEADER_LENGTH]) -> Result<Self, ParseError> {
        let tag = |flag: u8, at: usize| {
            let (key, rest) = bytes[at..].split_first_chunk().filter(|_| bytes[0] & flag != 0)?;
            let address = u64::from_be_bytes(*rest.first_chunk()?);
            Some(SteeringTag { key: u32::from_be_bytes(*key), address })
        };
        match bytes[0] & OPCODE_MASK {
            CONTROL => Ok(Self {
                write: tag(WRITE_VALID, WRITE_TAG_AT),
                read: tag(READ_VALID, READ_TAG_AT),
            }),
            HELLO | HELLO_REPLY => Err(ParseError::Hello),
            other => Err(ParseError::Opcode(other >> 4)),
        }
    }
}

/// Why a send holds no PDU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("a message of {length} bytes is shorter than the {needed} that its headers call for")]
    Short { length: usize, needed: usize },
    #[error("a message has the unknown iSER opcode {0}")]
    Opcode(u8),
    #[error("an iSER Hello came, though none was agreed")]
    Hello,
}

/// The parts of one send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    pub header: Header,
    /// For [`pdu::Request::parse`] or [`pdu::Response::parse`].
    pub basic: &'a pdu::Header,
    pub additional: &'a [u8],
    /// The data segment, without the padding that Linux sends and tgt does not.
    pub data: &'a [u8],
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, ParseError> {
        let short = |needed| ParseError::Short { length: bytes.len(), needed };
        let (header, rest) = bytes.split_first_chunk().ok_or(short(HEADERS_LENGTH))?;
        let header = Header::parse(header)?;
        let (basic, rest) = rest.split_first_chunk().ok_or(short(HEADERS_LENGTH))?;
        let lengths = Lengths::of(basic);
        let total = lengths.additional + lengths.data;
        let segments = rest.get(..total).ok_or(short(HEADERS_LENGTH + total))?;
        let (additional, data) = segments.split_at(lengths.additional);
        Ok(Self { header, basic, additional, data })
    }

    /// Where the data segment starts in the send.
    pub fn data_offset(&self) -> usize {
        HEADERS_LENGTH + self.additional.len()
    }
}
