//! A storage target for iSER and iSCSI/TCP. Internal to softrdma: nothing here is a stable interface.
//!
//! Each connection has a thread, which joins a `Session` (the protocol, without I/O) to a `Mover`
//! (TCP or RDMA). Commands that would block go to that connection's own workers. Section numbers
//! refer to RFC 7143 unless they name another.

#![forbid(unsafe_code)]

mod access;
mod catalog;
mod config;
mod connection;
mod counters;
mod memory;
mod mover;
mod replay;
mod server;
mod session;
mod slots;

pub use access::{Access, Allowed};
pub use config::{Config, TargetConfig, Timeouts};
pub use counters::{Counters, Direction, LATENCY_BOUNDS, Totals};
pub use replay::replay;
pub use server::Server;
pub use slots::SessionStatus;
pub use softrdma_service::{BindError, Stopper};

#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use softrdma_service::Job;

    pub use crate::memory::Memory;
    pub use crate::session::{Action, Capacity, Incoming, Outgoing, Session};
    pub use crate::slots::ConnectionSlots;
}
