//! What iSER's two ends share. Internal to softrdma: nothing here is a stable interface.
//!
//! No input makes a function of this crate panic. Section numbers refer to RFC 7143 (iSCSI) unless
//! they name RFC 7145 (iSER).

#![forbid(unsafe_code)]

pub mod chap;
pub mod iser;
mod name;
pub mod negotiation;
mod numbers;
pub mod pdu;
pub mod secrets;
pub mod text;

pub use name::{Name, NameError};
pub use numbers::{CmdSn, StatSn, TaskTag, TransferTag};
pub use softrdma_scsi::Lun;

/// The port of iSCSI, and of iSER.
pub const PORT: u16 = 3260;
