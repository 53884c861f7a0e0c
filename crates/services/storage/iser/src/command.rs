//! One SCSI command, and what its response means.

use std::ops::Range;
use std::time::Instant;

use softrdma::{Buffer, Device};
use softrdma_iscsi::pdu::{CommandResponse, ServiceResponse, sense_of};
use softrdma_scsi::{Cdb, Lun, Residual, Sense, SenseKey, Status};

use crate::blocks::{Change, Part};
use crate::{Error, ErrorKind, Result};

/// The additional sense code of a unit that is not ready yet, but will be by itself.
const BECOMING_READY: u16 = 0x0401;

pub struct Command {
    pub lun: Lun,
    pub cdb: Cdb,
    /// A region holds it while it is open to the target.
    pub data: Option<Buffer>,
    pub writes: bool,
    /// Whether anything but exactly the buffer's length is an error.
    pub is_exact: bool,
    /// What it does for a request, if it belongs to one.
    pub part: Option<Part>,
    /// What it does to which bytes of the disk.
    pub change: Option<(Change, Range<u64>)>,
    /// For a flush: the journal's position when it was last sent.
    pub covers: Option<u64>,
    /// When the session first had it. The commands that follow a new login have no such time.
    pub since: Option<Instant>,
    /// How often the target has asked for it again.
    pub retries: u32,
}

pub enum Verdict {
    Final(Result<()>),
    /// The same command may succeed later. The error says why it has not yet.
    Retry(Error),
}

impl Command {
    pub fn new(lun: Lun, cdb: Cdb) -> Self {
        Self {
            lun,
            cdb,
            data: None,
            writes: false,
            is_exact: false,
            part: None,
            change: None,
            covers: None,
            since: None,
            retries: 0,
        }
    }

    pub fn flush(lun: Lun) -> Self {
        Self { covers: Some(0), ..Self::new(lun, Cdb::synchronize_cache()) }
    }

    /// Whether it is a check or a repeat, which belong to one connection.
    pub fn is_for_recovery(&self) -> bool {
        self.since.is_none()
    }

    /// Asks for up to `length` bytes. What the target leaves out reads as zeroes.
    pub fn asking(device: &Device, lun: Lun, cdb: Cdb, length: usize) -> Result<Self> {
        let data = device.allocate(length).map_err(Error::other)?;
        Ok(Self { data: Some(data), ..Self::new(lun, cdb) })
    }

    pub fn sending(lun: Lun, cdb: Cdb, data: Buffer) -> Self {
        Self { data: Some(data), writes: true, ..Self::new(lun, cdb) }
    }

    pub fn judge(&self, response: &CommandResponse, segment: &[u8]) -> Verdict {
        if response.response != ServiceResponse::COMPLETED {
            return Verdict::Final(Err(Error::other("the target failed to run the command")));
        }
        let status = Status(response.status);
        let reported = || Error::other(format_args!("the target reports: {status}"));
        match (status, Sense::parse(sense_of(segment))) {
            (Status::GOOD, _) => Verdict::Final(self.check_length(response.residual)),
            (Status::CHECK_CONDITION, Some(sense)) => self.judge_sense(sense, response.residual),
            (Status::BUSY | Status::TASK_SET_FULL | Status::TASK_ABORTED, _) => {
                Verdict::Retry(reported())
            }
            _ => Verdict::Final(Err(reported())),
        }
    }

    fn judge_sense(&self, sense: Sense, residual: Residual) -> Verdict {
        let error = |kind| Error::new(kind, format_args!("the target reports: {sense}"));
        let kind = match sense.key {
            SenseKey::RECOVERED_ERROR => return Verdict::Final(self.check_length(residual)),
            SenseKey::UNIT_ATTENTION | SenseKey::ABORTED_COMMAND => {
                return Verdict::Retry(error(ErrorKind::Other));
            }
            SenseKey::NOT_READY if sense.code == BECOMING_READY => {
                return Verdict::Retry(error(ErrorKind::Other));
            }
            _ if sense.is(Sense::OUT_OF_SPACE) => ErrorKind::NoSpace,
            _ if sense.is(Sense::LBA_OUT_OF_RANGE) => ErrorKind::OutOfRange,
            _ if sense.is(Sense::NO_SUCH_UNIT) => ErrorKind::NotFound,
            SenseKey::DATA_PROTECT => ErrorKind::ReadOnly,
            // A disk without SYNCHRONIZE CACHE has no cache.
            SenseKey::ILLEGAL_REQUEST if self.covers.is_some() => return Verdict::Final(Ok(())),
            SenseKey::ILLEGAL_REQUEST => ErrorKind::Unsupported,
            _ => ErrorKind::Other,
        };
        Verdict::Final(Err(error(kind)))
    }

    fn check_length(&self, residual: Residual) -> Result<()> {
        match residual {
            Residual::Underflow(bytes @ 1..) | Residual::Overflow(bytes @ 1..) if self.is_exact => {
                Err(Error::other(format_args!("the target's transfer was off by {bytes} bytes")))
            }
            _ => Ok(()),
        }
    }
}
