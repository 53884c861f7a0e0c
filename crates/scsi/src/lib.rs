//! Internal to softrdma: a SCSI disk, and the commands that an initiator sends to one.

#![forbid(unsafe_code)]

mod bytes;
mod cdb;
mod lun;
mod replies;
mod sense;
mod status;

pub use cdb::Cdb;
pub use lun::Lun;
pub use replies::{BlockLimits, Capacity, Inquiry, Provisioning, is_write_protected, parse_luns};
pub use sense::{Sense, SenseKey};
pub use status::{Residual, Status, Transfer};
