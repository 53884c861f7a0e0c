//! The 48-byte basic header of every PDU (11.2), apart from the segments that follow it.
//!
//! [`Lengths`] says how much follows. [`Request`] and [`Response`] parse a header, and each PDU's
//! `encode` makes one. Reserved bits are ignored when parsing and zero when encoding.

mod codes;
mod layout;
mod requests;
mod responses;

pub use codes::*;
pub use requests::*;
pub use responses::*;
pub use softrdma_scsi::Residual;

use crate::{CmdSn, StatSn};

pub const HEADER_LENGTH: usize = 48;
/// The most that the length field of a data segment holds.
pub const MAX_DATA_LENGTH: usize = 0xff_ffff;

/// A basic header as it travels.
pub type Header = [u8; HEADER_LENGTH];

/// The header is not one that this end can be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a PDU has the unknown opcode {0:#04x}")]
pub struct UnknownOpcode(pub u8);

/// The bytes in the segments that follow a basic header, without digests or padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lengths {
    /// Additional headers: a multiple of four, and at most 1020.
    pub additional: usize,
    pub data: usize,
}

impl Lengths {
    pub fn of(header: &Header) -> Self {
        let data = u32::from_be_bytes([0, header[5], header[6], header[7]]);
        Self { additional: usize::from(header[4]) * 4, data: data as usize }
    }
}

/// The zeroes that follow a data segment of `length` bytes (11.1).
pub const fn padding(length: usize) -> usize {
    length.wrapping_neg() % 4
}

/// The three numbers in every PDU from a target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Numbering {
    pub stat_sn: StatSn,
    pub exp_cmd_sn: CmdSn,
    pub max_cmd_sn: CmdSn,
}

/// The sense data in the data segment of a SCSI Response (11.4.7), as far as it is there.
pub fn sense_of(segment: &[u8]) -> &[u8] {
    let Some((length, rest)) = segment.split_first_chunk() else { return &[] };
    &rest[..rest.len().min(u16::from_be_bytes(*length).into())]
}
