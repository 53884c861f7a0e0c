//! The RoCEv2 packet formats. Internal to softrdma: nothing here is a stable interface.
//!
//! No input makes a function of this crate panic. Section numbers refer to volume 1 of the
//! InfiniBand Architecture Specification (IBTA) and to its annex A17, RoCEv2.

#![forbid(unsafe_code)]

mod address;
pub mod cm;
mod cnp;
mod extended;
mod headers;
mod icrc;
mod numbers;
mod opcode;
mod packet;
mod vendor;

pub use address::{GRH_LENGTH, Gid, Route};
pub use cnp::Cnp;
pub use extended::{
    Aeth, AtomicOperation, Deth, Feth, Nak, RemoteAddress, Reth, RnrTimer, Syndrome,
};
pub use headers::{Body, Headers, MAX_HEADERS_LENGTH, ParseError, Parsed, Trailer};
pub use icrc::{Flow, ICRC_LENGTH, Icrc};
pub use numbers::{Immediate, Key, Msn, PartitionKey, PathMtu, Psn, QKey, Qpn, SrqNumber};
pub use opcode::{Position, Service};
pub use packet::{ACK_LENGTH, MAX_PACKET_LENGTH, Packet, packet_length, padding};
pub use vendor::VendorMethod;

/// The UDP port that every RoCEv2 packet is sent to.
pub const ROCE_PORT: u16 = 4791;
