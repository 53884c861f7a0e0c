//! Decodes a CDB into the blocks that it touches and the data that it moves, before any moves.

use super::MAX_TRANSFER;
use super::medium::{Blocks, Medium};
use super::opcodes::{BlockKind, Kind, Opcode, cdb_length};
use super::reservations::{self, Access};
use crate::cdb::{FUA, UNMAP};
use crate::{Cdb, Sense, Transfer};

/// The most blocks of a WRITE SAME or a VERIFY that brings no data for each: all that a CDB of ten
/// bytes can name. It bounds the time that a command takes.
pub const MAX_BLOCKS_WITHOUT_DATA: u64 = 0xffff;
/// No reply but a READ's is longer.
const MAX_REPLY: usize = 64 << 10;

/// In byte 1 of WRITE SAME (16): the block is zeros, and is not sent.
const NO_DATA_OUT: u8 = 0x01;

#[derive(Clone, Debug)]
pub struct Command {
    pub cdb: Cdb,
    pub kind: Kind,
    /// Empty unless the kind is `Block`.
    pub blocks: Blocks,
    /// What the CDB asks for. A reply may turn out shorter.
    pub data: Transfer,
}

impl Command {
    /// Without a medium, only the commands that a missing unit answers are known (SAM-5 5.11).
    pub fn decode(cdb: &Cdb, medium: Option<&Medium>) -> Result<Self, Sense> {
        let opcode = match (Opcode::of(cdb), medium) {
            (Ok(opcode), None) if opcode.kind.is_always_answered() => opcode,
            (_, None) => return Err(Sense::NO_SUCH_UNIT),
            (Ok(opcode), Some(medium)) if !opcode.works_on(medium) => {
                return Err(Sense::INVALID_OPCODE);
            }
            (opcode, Some(_)) => opcode?,
        };
        let (blocks, data) = match (opcode.kind, medium) {
            (Kind::Block(kind), Some(medium)) => decode_blocks(cdb, kind, medium)?,
            (kind, _) => (0..0, decode_data(cdb, kind)?),
        };
        Ok(Self { cdb: *cdb, kind: opcode.kind, blocks, data })
    }

    /// What moves, given what the initiator expects. A write is cut to the whole blocks that it brings.
    pub fn fit(&mut self, expected: Transfer, block_size: u64) -> Result<Transfer, Sense> {
        let (room, offered) = match expected {
            Transfer::None => (0, 0),
            Transfer::In(room) => (room, 0),
            Transfer::Out(offered) => (0, offered),
        };
        let transfer = match (self.kind, self.data) {
            // A wrong size would shift the half that is written, or change the pattern.
            (Kind::Block(BlockKind::CompareAndWrite | BlockKind::WriteSame), data)
                if data.bytes() != offered =>
            {
                return Err(Sense::INVALID_FIELD_IN_CDB);
            }
            (_, Transfer::In(length)) => Transfer::In(length.min(room)),
            (Kind::Block(BlockKind::Write | BlockKind::WriteAndVerify), Transfer::Out(length))
                if offered < length && room == 0 && (offered as u64).is_multiple_of(block_size) =>
            {
                self.blocks.end = self.blocks.start + offered as u64 / block_size;
                Transfer::Out(offered)
            }
            (_, Transfer::Out(length)) if offered < length => {
                return Err(Sense::INVALID_FIELD_IN_COMMAND_UNIT);
            }
            (_, data) => data,
        };
        Ok(if transfer.bytes() == 0 { Transfer::None } else { transfer })
    }

    /// Only for reads and writes, since others give the bit another meaning.
    pub fn forces_unit_access(&self) -> bool {
        cdb_length(self.cdb.0[0]) > 6 && self.cdb.0[1] & FUA != 0
    }

    /// The columns of SPC-4 5.13.1 and SBC-3 4.18.
    pub fn access(&self) -> Access {
        use BlockKind::{Prefetch, Read, Verify};
        match self.kind {
            Kind::Inquiry | Kind::ReportLuns | Kind::RequestSense | Kind::ReadCapacity => {
                Access::Free
            }
            Kind::Reserve | Kind::Release => Access::Free,
            Kind::PersistentReserveIn | Kind::PersistentReserveOut => Access::Persistent,
            Kind::TestUnitReady => Access::Status,
            Kind::StartStopUnit if self.cdb.0[4] & 0xf1 == 0x01 => Access::Status,
            Kind::Block(Read | Verify | Prefetch) | Kind::GetLbaStatus | Kind::ReadDefectData => {
                Access::Read
            }
            Kind::ModeSense | Kind::ReportOpcodes => Access::Read,
            Kind::Block(_) | Kind::Unmap | Kind::ModeSelect | Kind::StartStopUnit => Access::Write,
        }
    }
}

impl Kind {
    /// Neither a unit attention nor the lack of a unit stops it (SAM-5 5.11 and 5.14).
    pub fn is_always_answered(self) -> bool {
        matches!(self, Self::Inquiry | Self::ReportLuns | Self::RequestSense)
    }

    pub fn changes_blocks(self) -> bool {
        use BlockKind::{CompareAndWrite, OrWrite, Write, WriteAndVerify, WriteSame};
        matches!(
            self,
            Self::Unmap
                | Self::Block(Write | WriteAndVerify | WriteSame | CompareAndWrite | OrWrite)
        )
    }
}

/// The place and value of the length field, which follow from the size of the CDB (SPC-4 4.2.2).
fn length_field(cdb: &Cdb) -> (u8, u64) {
    let at = match cdb_length(cdb.0[0]) {
        6 => 4..5,
        10 => 7..9,
        12 => 6..10,
        _ => 10..14,
    };
    (at.start as u8, cdb.field(at))
}

fn decode_blocks(cdb: &Cdb, kind: BlockKind, medium: &Medium) -> Result<(Blocks, Transfer), Sense> {
    let (count_at, count) = length_field(cdb);
    let (lba, count) = match cdb_length(cdb.0[0]) {
        6 => (cdb.field(1..4) & 0x1f_ffff, if count == 0 { 256 } else { count }),
        16 => (cdb.field(2..10), count),
        _ => (cdb.field(2..6), count),
    };
    let blocks = medium.blocks(lba, count)?;
    let (flags, size) = (cdb.0[1], medium.block_size());
    let most = MAX_TRANSFER as u64 / size;
    // The largest count, and the blocks of data.
    let (limit, moved) = match kind {
        BlockKind::Read | BlockKind::Write | BlockKind::WriteAndVerify | BlockKind::OrWrite => {
            (most, count)
        }
        BlockKind::CompareAndWrite => (max_compare_and_write(medium), 2 * count),
        BlockKind::Prefetch | BlockKind::SynchronizeCache => (u64::MAX, 0),
        BlockKind::Verify => match flags >> 1 & 3 {
            0 => (MAX_BLOCKS_WITHOUT_DATA, 0),
            1 => (most, count),
            3 => (MAX_BLOCKS_WITHOUT_DATA, count.min(1)),
            _ => return Err(Sense::bad_cdb_field(1, 2)),
        },
        // The Block Limits page sets WSNZ: a stray 0 does not wipe the disk.
        BlockKind::WriteSame if count == 0 => return Err(Sense::bad_cdb_field(count_at, 7)),
        BlockKind::WriteSame if flags & UNMAP != 0 && !medium.properties.thin => {
            return Err(Sense::bad_cdb_field(1, 3));
        }
        BlockKind::WriteSame => (MAX_BLOCKS_WITHOUT_DATA, u64::from(flags & NO_DATA_OUT == 0)),
    };
    if count > limit {
        return Err(Sense::bad_cdb_field(count_at, 7));
    }
    let bytes = (moved * size) as usize;
    Ok((blocks, if kind == BlockKind::Read { Transfer::In(bytes) } else { Transfer::Out(bytes) }))
}

pub fn max_compare_and_write(medium: &Medium) -> u64 {
    (MAX_TRANSFER as u64 / 2 / medium.block_size()).min(u8::MAX.into())
}

fn decode_data(cdb: &Cdb, kind: Kind) -> Result<Transfer, Sense> {
    let length = length_field(cdb).1 as usize;
    Ok(match kind {
        Kind::TestUnitReady | Kind::StartStopUnit | Kind::Reserve | Kind::Release => Transfer::None,
        Kind::ModeSelect | Kind::Unmap => Transfer::Out(length),
        Kind::PersistentReserveOut if cdb.field(5..9) != reservations::PARAMETERS as u64 => {
            return Err(Sense::PARAMETER_LIST_LENGTH);
        }
        Kind::PersistentReserveOut => Transfer::Out(length),
        Kind::Inquiry => Transfer::In(cdb.field(3..5) as usize),
        Kind::ReadCapacity if cdb_length(cdb.0[0]) == 10 => Transfer::In(8),
        _ => Transfer::In(length.min(MAX_REPLY)),
    })
}
