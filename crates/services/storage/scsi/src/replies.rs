//! What an initiator reads in a disk's replies. Each parser gives `None` for data that is too short or makes no sense.

use std::ops::Range;

use crate::Lun;
use crate::bytes::{field, number, text};

/// Standard INQUIRY data (SPC-4 6.6.2). The strings are escaped, and safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inquiry {
    /// A direct-access block device is present at this LUN.
    pub is_disk: bool,
    pub vendor: String,
    pub product: String,
}

impl Inquiry {
    pub const LENGTH: u16 = 36;

    pub fn parse(data: &[u8]) -> Option<Self> {
        Some(Self {
            is_disk: *data.first()? == 0,
            vendor: text(data.get(8..16)?),
            product: text(data.get(16..32)?),
        })
    }
}

/// The Unit Serial Number page (SPC-4 7.8.19), if it is not blank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SerialNumber(pub String);

impl SerialNumber {
    pub const PAGE: u8 = 0x80;
    pub const LENGTH: u16 = 252;

    pub fn parse(data: &[u8]) -> Option<Self> {
        let (length, rest) = (field(data, 2..4)? as usize, &data[4..]);
        let number = text(&rest[..length.min(rest.len())]);
        (data[1] == Self::PAGE && !number.is_empty()).then_some(Self(number))
    }
}

/// READ CAPACITY (16) data (SBC-3 5.16.2). The size in bytes fits a `u64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub blocks: u64,
    /// Never 0.
    pub block_size: u32,
    /// Blocks can be unmapped.
    pub thin: bool,
    pub unmapped_reads_zeros: bool,
}

impl Capacity {
    pub const LENGTH: u32 = 32;

    pub fn parse(data: &[u8]) -> Option<Self> {
        let (blocks, block_size, flags) =
            (field(data, 0..8)?.checked_add(1)?, field(data, 8..12)?, data.get(14)?);
        (blocks.checked_mul(block_size)? > 0).then_some(Self {
            blocks,
            block_size: block_size as u32,
            thin: flags & 0x80 != 0,
            unmapped_reads_zeros: flags & 0x40 != 0,
        })
    }
}

/// The Block Limits page (SBC-3 6.6.3), in blocks. A limit that the disk does not state is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockLimits {
    pub max_transfer: u32,
    /// 0 if the disk has no UNMAP.
    pub max_unmap: u32,
    pub max_write_same: u64,
}

impl BlockLimits {
    pub const PAGE: u8 = 0xb0;
    pub const LENGTH: u16 = 64;

    pub fn parse(data: &[u8]) -> Option<Self> {
        // The page had only 16 bytes in SBC-2.
        (*data.get(1)? == Self::PAGE).then_some(Self {
            max_transfer: field(data, 8..12)? as u32,
            max_unmap: field(data, 20..24).unwrap_or(0) as u32,
            max_write_same: field(data, 36..44).unwrap_or(0),
        })
    }
}

/// The Logical Block Provisioning page (SBC-3 6.6.4): the commands that can unmap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Provisioning {
    pub unmap: bool,
    pub write_same: bool,
}

impl Provisioning {
    pub const PAGE: u8 = 0xb2;
    pub const LENGTH: u16 = 8;

    pub fn parse(data: &[u8]) -> Option<Self> {
        let flags = data.get(5)?;
        (data[1] == Self::PAGE)
            .then_some(Self { unmap: flags & 0x80 != 0, write_same: flags & 0x40 != 0 })
    }
}

/// A descriptor of GET LBA STATUS data (SBC-3 5.6.2).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LbaStatus {
    pub blocks: Range<u64>,
    /// Deallocated or anchored.
    pub is_unmapped: bool,
}

impl LbaStatus {
    /// Room for 256 of them.
    pub const LENGTH: u32 = 8 + 256 * 16;

    /// As many as arrived.
    pub fn parse_all(data: &[u8]) -> impl Iterator<Item = Self> {
        let count = field(data, 0..4).unwrap_or(0).saturating_sub(4) as usize / 16;
        data.get(8..).unwrap_or_default().as_chunks::<16>().0.iter().take(count).map(|bytes| {
            let start = number(&bytes[..8]);
            let blocks = start..start.saturating_add(number(&bytes[8..12]));
            Self { blocks, is_unmapped: matches!(bytes[12] & 0x0f, 1 | 2) }
        })
    }
}

/// The units in REPORT LUNS data (SPC-4 6.33), as far as it arrived.
pub fn parse_luns(data: &[u8]) -> Option<Vec<Lun>> {
    let count = field(data, 0..4)? as usize / 8;
    Some(data.get(8..)?.as_chunks().0.iter().take(count).copied().map(Lun).collect())
}

/// The WP bit of MODE SENSE (6) data (SBC-3 6.5.1).
pub fn is_write_protected(data: &[u8]) -> Option<bool> {
    Some(data.get(2)? & 0x80 != 0)
}
