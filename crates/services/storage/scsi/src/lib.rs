//! Internal to softrdma: a SCSI disk, and the commands that an initiator sends to one.
//!
//! A [`Target`] holds disks, each on a [`Storage`]. It owns no thread. Its transport calls:
//!
//! 1. [`Target::connect`] for each session.
//! 2. [`Nexus::begin`] for each command, in order. That checks it and tells what data must move.
//! 3. [`Task::try_run`] once the data is there, and if that would block, [`Task::run`] on a thread
//!    that may.

#![forbid(unsafe_code)]

mod bytes;
mod cdb;
mod disk;
mod image;
mod lun;
mod replies;
mod sense;
mod status;
mod storage;

pub use cdb::Cdb;
pub use disk::{
    Disk, MAX_DISKS, MAX_TRANSFER, Management, Nexus, NoSuchUnit, Outcome, Response, Target,
    TargetError, Task,
};
pub use image::{
    Access, BlockSizeError, Format, FormatError, Image, Lock, LockError, OpenError, mark_raw,
};
pub use lun::Lun;
pub use replies::{
    BlockLimits, Capacity, Inquiry, LbaStatus, Provisioning, SerialNumber, is_write_protected,
    parse_luns,
};
pub use sense::{Sense, SenseKey};
pub use status::{Residual, Status, Transfer};
pub use storage::{Allocation, Properties, Storage};
