//! Finding out what a disk is and what it can do.

use softrdma::Buffer;
use softrdma_scsi::{
    BlockLimits, Capacity, Cdb, Inquiry, Lun, Provisioning, SerialNumber, is_write_protected,
    parse_luns,
};

use crate::blocks::Geometry;
use crate::command::Command;
use crate::session::Session;
use crate::{Error, ErrorKind, Result};

const MAX_BLOCK_SIZE: u32 = 64 << 10;
const MAX_TRANSFER: u64 = 1 << 20;
/// For a target that states no limit. It is Linux's default, and all that tgt has buffers for.
const SAFE_TRANSFER: u64 = 512 << 10;
/// These two keep a command short on a target that does the work block by block.
const MAX_WRITE_SAME: u64 = 32 << 20;
const MAX_UNMAP: u64 = 1 << 30;
/// The header, and room for every LUN that has a number.
const LUN_LIST_LENGTH: u32 = 8 * (Lun::MAX as u32 + 2);
const MODE_DATA_LENGTH: u8 = 252;
/// The DPOFUA bit in byte 2 of the mode data (SBC-3 6.5.1).
const HAS_FUA: u8 = 0x10;

/// What a disk said of itself when it was opened or listed.
#[derive(Clone, Debug)]
pub struct DiskInfo {
    inquiry: Inquiry,
    pub(crate) geometry: Geometry,
    pub(crate) serial_number: Option<SerialNumber>,
    /// Unmapped blocks read as zeroes.
    pub(crate) has_holes: bool,
}

impl DiskInfo {
    /// Its number in the target.
    pub fn lun(&self) -> u16 {
        self.geometry.lun.number().expect("only units with a number are probed")
    }

    /// In bytes.
    pub fn size(&self) -> u64 {
        self.geometry.size
    }

    /// A write that does not cover whole blocks of this size costs a read of those at its ends.
    pub fn block_size(&self) -> u32 {
        self.geometry.block_size as u32
    }

    /// Whether it is write-protected.
    pub fn is_read_only(&self) -> bool {
        self.geometry.is_read_only
    }

    /// Whether [`Request::discard`](crate::Request::discard) can free any storage.
    pub fn can_discard(&self) -> bool {
        self.geometry.max_unmap > 0
    }

    /// Such as `LIO-ORG`. It is safe to print.
    pub fn vendor(&self) -> &str {
        &self.inquiry.vendor
    }

    /// Such as `VIRTUAL-DISK`. It is safe to print.
    pub fn product(&self) -> &str {
        &self.inquiry.product
    }
}

pub fn all(session: &mut Session) -> Result<Vec<DiskInfo>> {
    let cdb = Cdb::report_luns(LUN_LIST_LENGTH);
    let list = ask(session, Lun::default(), cdb, LUN_LIST_LENGTH as usize)?;
    let mut luns =
        parse_luns(&list).ok_or_else(|| Error::protocol("its list of LUNs is malformed"))?;
    luns.retain(|lun| lun.number().is_some());
    luns.sort_by_key(|lun| lun.number());
    let disks = luns.into_iter().map(|lun| disk(session, lun));
    disks.filter(|disk| !disk.as_ref().is_err_and(|it| it.kind() == ErrorKind::NotFound)).collect()
}

pub fn disk(session: &mut Session, lun: Lun) -> Result<DiskInfo> {
    let no_disk =
        || Error::new(ErrorKind::NotFound, format_args!("the target has no disk at LUN {lun}"));
    let inquiry = match ask(session, lun, Cdb::inquiry(Inquiry::LENGTH), Inquiry::LENGTH.into()) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        reply => Inquiry::parse(&reply?),
    };
    let inquiry = inquiry.filter(|inquiry| inquiry.is_disk).ok_or_else(no_disk)?;
    let capacity = ask(session, lun, Cdb::read_capacity(), Capacity::LENGTH as usize)
        .map_err(|error| error.context(format_args!("cannot read the size of LUN {lun}")))?;
    let capacity = (Capacity::parse(&capacity).filter(|it| it.block_size <= MAX_BLOCK_SIZE))
        .ok_or_else(|| Error::other(format_args!("LUN {lun} has no usable size or block size")))?;

    let mut optional = |cdb, length: u16, excused: &[_]| match ask(session, lun, cdb, length.into())
    {
        Err(error) if excused.contains(&error.kind()) => Ok(Vec::new()),
        reply => reply.map(|reply| reply.to_vec()),
    };
    // Another initiator's reservation can forbid this command, and no other of these.
    let excused = [ErrorKind::Unsupported, ErrorKind::Other];
    let mode = optional(Cdb::mode_sense(MODE_DATA_LENGTH), MODE_DATA_LENGTH.into(), &excused)?;
    let mut page =
        |page, length| optional(Cdb::inquiry_page(page, length), length, &[ErrorKind::Unsupported]);
    let serial_number = SerialNumber::parse(&page(SerialNumber::PAGE, SerialNumber::LENGTH)?);
    let limits =
        BlockLimits::parse(&page(BlockLimits::PAGE, BlockLimits::LENGTH)?).unwrap_or_default();
    let provisioning = match capacity.thin {
        true => Provisioning::parse(&page(Provisioning::PAGE, Provisioning::LENGTH)?),
        false => None,
    };
    let geometry = geometry(lun, capacity, limits, provisioning.unwrap_or_default(), &mode);
    let has_holes = capacity.thin && capacity.unmapped_reads_zeros;
    Ok(DiskInfo { inquiry, geometry, serial_number, has_holes })
}

fn geometry(
    lun: Lun,
    capacity: Capacity,
    limits: BlockLimits,
    thin: Provisioning,
    mode: &[u8],
) -> Geometry {
    let block_size = u64::from(capacity.block_size);
    let bytes = |stated: u64, unstated: u64, longest: u64| {
        let blocks = if stated == 0 { unstated / block_size } else { stated };
        blocks.min(longest / block_size) * block_size
    };
    Geometry {
        lun,
        size: capacity.blocks * block_size,
        block_size,
        is_read_only: is_write_protected(mode) == Some(true),
        has_fua: mode.get(2).is_some_and(|flags| flags & HAS_FUA != 0),
        max_transfer: bytes(limits.max_transfer.into(), SAFE_TRANSFER, MAX_TRANSFER),
        max_write_same: bytes(limits.max_write_same, MAX_WRITE_SAME, MAX_WRITE_SAME),
        max_unmap: if thin.unmap { bytes(limits.max_unmap.into(), 0, MAX_UNMAP) } else { 0 },
        zeroes_by_unmapping: thin.write_same && capacity.unmapped_reads_zeros,
    }
}

fn ask(session: &mut Session, lun: Lun, cdb: Cdb, length: usize) -> Result<Buffer> {
    let command = Command::asking(&session.settings.device, lun, cdb, length)?;
    Ok(session.run(command)?.expect("a command that succeeds has its buffer"))
}
