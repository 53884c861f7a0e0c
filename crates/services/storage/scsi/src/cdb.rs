//! Command descriptor blocks, and those that an initiator needs to use a disk.

use std::ops::Range;

use crate::bytes::{number, store};

/// A command descriptor block, padded with zeros to the 16 bytes that iSCSI carries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cdb(pub [u8; 16]);

/// Force unit access, in byte 1 of reads and writes.
pub(crate) const FUA: u8 = 0x08;
/// In byte 1 of WRITE SAME: the blocks may be unmapped.
pub(crate) const UNMAP: u8 = 0x08;

impl Cdb {
    pub const TEST_UNIT_READY: Self = Self([0; 16]);

    fn new(opcode: u8, flags: u8) -> Self {
        Self::default().with(0..1, opcode).with(1..2, flags)
    }

    fn with(mut self, at: Range<usize>, value: impl Into<u64>) -> Self {
        store(&mut self.0[at], value.into());
        self
    }

    pub(crate) fn field(&self, at: Range<usize>) -> u64 {
        number(&self.0[at])
    }

    /// The reply is an [`Inquiry`](crate::Inquiry).
    pub fn inquiry(length: u16) -> Self {
        Self::new(0x12, 0).with(3..5, length)
    }

    /// Asks for a page of vital product data, such as [`BlockLimits::PAGE`](crate::BlockLimits::PAGE).
    pub fn inquiry_page(page: u8, length: u16) -> Self {
        Self::new(0x12, 1).with(2..3, page).with(3..5, length)
    }

    /// The reply is for [`parse_luns`](crate::parse_luns).
    pub fn report_luns(length: u32) -> Self {
        Self::new(0xa0, 0).with(6..10, length)
    }

    /// READ CAPACITY (16). The reply is a [`Capacity`](crate::Capacity).
    pub fn read_capacity() -> Self {
        Self::new(0x9e, 0x10).with(10..14, crate::Capacity::LENGTH)
    }

    /// The reply is a list of [`LbaStatus`](crate::LbaStatus).
    pub fn get_lba_status(lba: u64, length: u32) -> Self {
        Self::new(0x9e, 0x12).with(2..10, lba).with(10..14, length)
    }

    /// MODE SENSE (6) of all pages. Four bytes are enough for [`is_write_protected`](crate::is_write_protected).
    pub fn mode_sense(length: u8) -> Self {
        Self::new(0x1a, 0x08).with(2..3, 0x3f_u8).with(4..5, length)
    }

    /// READ (16).
    pub fn read(lba: u64, blocks: u32) -> Self {
        Self::new(0x88, 0).with(2..10, lba).with(10..14, blocks)
    }

    /// WRITE (16). With `durable`, the status waits until the blocks are on the medium.
    pub fn write(lba: u64, blocks: u32, durable: bool) -> Self {
        Self::new(0x8a, if durable { FUA } else { 0 }).with(2..10, lba).with(10..14, blocks)
    }

    /// WRITE SAME (16), whose data is one block. Some disks refuse a count of 0, and others fill
    /// every block to the end.
    pub fn write_same(lba: u64, blocks: u32, may_unmap: bool) -> Self {
        Self::new(0x93, if may_unmap { UNMAP } else { 0 }).with(2..10, lba).with(10..14, blocks)
    }

    /// SYNCHRONIZE CACHE (10), of the whole disk.
    pub fn synchronize_cache() -> Self {
        Self::new(0x35, 0)
    }

    /// UNMAP of one range, with its data.
    pub fn unmap(lba: u64, blocks: u32) -> (Self, [u8; 24]) {
        let mut list = [0; 24];
        (list[1], list[3]) = (22, 16);
        store(&mut list[8..16], lba);
        store(&mut list[16..20], blocks.into());
        (Self::new(0x42, 0).with(7..9, 24_u8), list)
    }
}
