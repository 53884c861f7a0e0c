//! The table of commands. Decoding and REPORT SUPPORTED OPERATION CODES both follow it.

use super::medium::Medium;
use crate::bytes::{push, store_length};
use crate::{Cdb, Sense};

/// A command whose CDB names a range of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockKind {
    Read,
    Write,
    WriteAndVerify,
    Verify,
    WriteSame,
    CompareAndWrite,
    OrWrite,
    Prefetch,
    SynchronizeCache,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Block(BlockKind),
    Unmap,
    GetLbaStatus,
    TestUnitReady,
    RequestSense,
    Inquiry,
    ReportLuns,
    ReportOpcodes,
    ReadCapacity,
    ReadDefectData,
    ModeSense,
    ModeSelect,
    StartStopUnit,
    Reserve,
    Release,
    PersistentReserveIn,
    PersistentReserveOut,
}

pub struct Opcode {
    code: u8,
    /// The bits after the first byte that the disk reads, or in the place of a service action, its value.
    usage: u128,
    pub kind: Kind,
}

const fn block(code: u8, usage: u128, kind: BlockKind) -> Opcode {
    other(code, usage, Kind::Block(kind))
}

const fn other(code: u8, usage: u128, kind: Kind) -> Opcode {
    Opcode { code, usage, kind }
}

/// The commonest come first.
#[expect(clippy::unusual_byte_groupings, reason = "the digits are grouped by field")]
const OPCODES: &[Opcode] = &[
    block(0x28, 0x1a_ffffffff_00_ffff_00, BlockKind::Read),
    block(0x2a, 0x1a_ffffffff_00_ffff_00, BlockKind::Write),
    block(0x88, 0x1a_ffffffffffffffff_ffffffff_00_00, BlockKind::Read),
    block(0x8a, 0x1a_ffffffffffffffff_ffffffff_00_00, BlockKind::Write),
    block(0x08, 0x1fffff_ff_00, BlockKind::Read),
    block(0x0a, 0x1fffff_ff_00, BlockKind::Write),
    block(0xa8, 0x1a_ffffffff_ffffffff_00_00, BlockKind::Read),
    block(0xaa, 0x1a_ffffffff_ffffffff_00_00, BlockKind::Write),
    block(0x35, 0x06_ffffffff_00_ffff_00, BlockKind::SynchronizeCache),
    block(0x91, 0x06_ffffffffffffffff_ffffffff_00_00, BlockKind::SynchronizeCache),
    block(0x2e, 0x12_ffffffff_00_ffff_00, BlockKind::WriteAndVerify),
    block(0xae, 0x12_ffffffff_ffffffff_00_00, BlockKind::WriteAndVerify),
    block(0x8e, 0x12_ffffffffffffffff_ffffffff_00_00, BlockKind::WriteAndVerify),
    block(0x2f, 0x16_ffffffff_00_ffff_00, BlockKind::Verify),
    block(0xaf, 0x16_ffffffff_ffffffff_00_00, BlockKind::Verify),
    block(0x8f, 0x16_ffffffffffffffff_ffffffff_00_00, BlockKind::Verify),
    block(0x41, 0x08_ffffffff_00_ffff_00, BlockKind::WriteSame),
    block(0x93, 0x09_ffffffffffffffff_ffffffff_00_00, BlockKind::WriteSame),
    block(0x89, 0x1a_ffffffffffffffff_000000ff_00_00, BlockKind::CompareAndWrite),
    block(0x8b, 0x1a_ffffffffffffffff_ffffffff_00_00, BlockKind::OrWrite),
    block(0x34, 0x02_ffffffff_00_ffff_00, BlockKind::Prefetch),
    block(0x90, 0x02_ffffffffffffffff_ffffffff_00_00, BlockKind::Prefetch),
    other(0x42, 0x00_00000000_00_ffff_00, Kind::Unmap),
    other(0x9e, 0x12_ffffffffffffffff_ffffffff_00_00, Kind::GetLbaStatus),
    other(0x00, 0x00_0000_00_00, Kind::TestUnitReady),
    other(0x03, 0x01_0000_ff_00, Kind::RequestSense),
    other(0x12, 0x01_ff_ffff_00, Kind::Inquiry),
    other(0xa0, 0x00_ff_000000_ffffffff_00_00, Kind::ReportLuns),
    other(0xa3, 0x0c_87_ff_ffff_ffffffff_00_00, Kind::ReportOpcodes),
    other(0x25, 0x00_00000000_0000_00_00, Kind::ReadCapacity),
    other(0x9e, 0x10_0000000000000000_ffffffff_00_00, Kind::ReadCapacity),
    other(0x37, 0x00_1f_00000000_ffff_00, Kind::ReadDefectData),
    other(0xb7, 0x1f_00000000_ffffffff_00_00, Kind::ReadDefectData),
    other(0x1a, 0x08_ff_ff_ff_00, Kind::ModeSense),
    other(0x5a, 0x18_ff_ff_000000_ffff_00, Kind::ModeSense),
    other(0x15, 0x10_0000_ff_00, Kind::ModeSelect),
    other(0x55, 0x10_0000000000_ffff_00, Kind::ModeSelect),
    other(0x1b, 0x01_00_00_f5_00, Kind::StartStopUnit),
    other(0x16, 0x00_0000_00_00, Kind::Reserve),
    other(0x56, 0x00_0000000000_0000_00, Kind::Reserve),
    other(0x17, 0x00_0000_00_00, Kind::Release),
    other(0x57, 0x00_0000000000_0000_00, Kind::Release),
    other(0x5e, 0x00_0000000000_ffff_00, Kind::PersistentReserveIn),
    other(0x5e, 0x01_0000000000_ffff_00, Kind::PersistentReserveIn),
    other(0x5e, 0x02_0000000000_ffff_00, Kind::PersistentReserveIn),
    other(0x5e, 0x03_0000000000_ffff_00, Kind::PersistentReserveIn),
    other(0x5f, 0x00_00_0000_ffffffff_00, Kind::PersistentReserveOut),
    other(0x5f, 0x01_ff_0000_ffffffff_00, Kind::PersistentReserveOut),
    other(0x5f, 0x02_ff_0000_ffffffff_00, Kind::PersistentReserveOut),
    other(0x5f, 0x03_00_0000_ffffffff_00, Kind::PersistentReserveOut),
    other(0x5f, 0x04_ff_0000_ffffffff_00, Kind::PersistentReserveOut),
    other(0x5f, 0x05_ff_0000_ffffffff_00, Kind::PersistentReserveOut),
    other(0x5f, 0x06_00_0000_ffffffff_00, Kind::PersistentReserveOut),
];

const SERVICE_ACTION: u8 = 0x1f;
/// NACA and LINK, in the control byte.
const UNSUPPORTED_CONTROL: u8 = 0x05;

fn has_service_actions(code: u8) -> bool {
    matches!(code, 0x5e | 0x5f | 0x9e | 0xa3)
}

/// From the opcode's group (SPC-4 4.2.5.1).
pub fn cdb_length(code: u8) -> usize {
    match code >> 5 {
        0 => 6,
        4 => 16,
        5 => 12,
        _ => 10,
    }
}

impl Opcode {
    /// Finds the command, and refuses flags that it does not know.
    pub fn of(cdb: &Cdb) -> Result<&'static Self, Sense> {
        let [code, flags, ..] = cdb.0;
        let Some(opcode) = Self::find(code, (flags & SERVICE_ACTION).into()) else {
            return Err(if has_service_actions(code) {
                Sense::bad_cdb_field(1, 4)
            } else {
                Sense::INVALID_OPCODE
            });
        };
        let length = cdb_length(code);
        // SCSI-2 had the LUN in the top bits, and some boot firmware still puts it there.
        let known = opcode.flags() | if length == 6 { 0xe0 } else { 0 };
        for (byte, refused) in [(1, !known), (length - 1, UNSUPPORTED_CONTROL)] {
            if let Some(bit) = (cdb.0[byte] & refused).checked_ilog2() {
                return Err(Sense::bad_cdb_field(byte as u8, bit as u8));
            }
        }
        Ok(opcode)
    }

    fn find(code: u8, service_action: u64) -> Option<&'static Self> {
        OPCODES.iter().find(|opcode| {
            opcode.code == code && opcode.service_action().is_none_or(|own| own == service_action)
        })
    }

    pub fn works_on(&self, medium: &Medium) -> bool {
        self.kind != Kind::Unmap || medium.properties.thin
    }

    fn flags(&self) -> u8 {
        (self.usage >> (8 * (cdb_length(self.code) - 2))) as u8
    }

    fn service_action(&self) -> Option<u64> {
        has_service_actions(self.code).then(|| self.flags().into())
    }
}

/// REPORT SUPPORTED OPERATION CODES (SPC-4 6.35).
pub fn report(cdb: &Cdb, medium: &Medium) -> Result<Vec<u8>, Sense> {
    // No timeout is stated.
    let timeouts: &[u8] =
        if cdb.0[2] & 0x80 != 0 { &[0, 10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] } else { &[] };
    let has_timeouts = u8::from(!timeouts.is_empty());
    let code = cdb.0[3];
    let is_known = OPCODES.iter().any(|opcode| opcode.code == code);
    let mut data = vec![0; 4];
    match (cdb.0[2] & 7, has_service_actions(code)) {
        (0, _) => {
            for opcode in OPCODES.iter().filter(|opcode| opcode.works_on(medium)) {
                let action = opcode.service_action();
                data.extend([opcode.code, 0]);
                push(&mut data, 2, action.unwrap_or(0));
                data.extend([0, has_timeouts << 1 | u8::from(action.is_some())]);
                push(&mut data, 2, cdb_length(opcode.code) as u64);
                data.extend(timeouts);
            }
            store_length(&mut data, 0..4, 4);
        }
        (2, false) if is_known => return Err(Sense::bad_cdb_field(2, 2)),
        (1, true) | (4.., _) => return Err(Sense::bad_cdb_field(2, 2)),
        _ => match Opcode::find(code, cdb.field(4..6)).filter(|opcode| opcode.works_on(medium)) {
            None => data[1] = 1,
            Some(opcode) => {
                data[1] = has_timeouts << 7 | 3;
                data.push(code);
                data.extend(&opcode.usage.to_be_bytes()[17 - cdb_length(code)..]);
                store_length(&mut data, 2..4, 4);
                data.extend(timeouts);
            }
        },
    }
    Ok(data)
}
