//! Completions and asynchronous events.

use std::time::Instant;

use softrdma_wire::{Qpn, SrqNumber, Trailer};

use crate::WorkId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CqId(pub u32);

/// The discriminants are those of `ibv_wc_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success = 0,
    LocalLength = 1,
    LocalOperation = 2,
    LocalProtection = 4,
    Flushed = 5,
    WindowBind = 6,
    BadResponse = 7,
    LocalAccess = 8,
    RemoteInvalidRequest = 9,
    RemoteAccess = 10,
    RemoteOperation = 11,
    RetryExceeded = 12,
    RnrRetryExceeded = 13,
    // Only a fault rule gives these.
    RemoteAbort = 16,
    Fatal = 19,
    ResponseTimeout = 20,
    General = 21,
}

/// The discriminants are those of `ibv_wc_opcode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completed {
    Send = 0,
    Write = 1,
    Read = 2,
    CompareSwap = 3,
    FetchAdd = 4,
    Bind = 5,
    Invalidate = 6,
    Flush = 8,
    AtomicWrite = 9,
    Receive = 128,
    ReceiveWrite = 129,
}

/// After a failure, only `id`, `status` and `qpn` have a meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub id: WorkId,
    pub status: Status,
    pub operation: Completed,
    pub qpn: Qpn,
    /// For a datagram, this counts the routing header.
    pub length: u32,
    pub trailer: Trailer,
    /// The sender of a datagram, whose buffer starts with a routing header.
    pub datagram_source: Option<Qpn>,
    /// That header is IPv4's (A17.4.5.1).
    pub over_ipv4: bool,
    /// The last 16 bits of the source address there.
    pub source_suffix: u16,
    pub time: Instant,
}

/// Which completions raise the next notification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arm {
    /// Failures, and receives of messages that were sent as solicited.
    Solicited,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    CqOverrun(CqId),
    SrqLimitReached(SrqNumber),
    Qp(Qpn, QpEvent),
    Device(DeviceEvent),
}

/// The discriminants are those of `ibv_event_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceEvent {
    Fatal = 8,
    PortUp = 9,
    PortDown = 10,
    GidChange = 18,
}

/// The discriminants are those of `ibv_event_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpEvent {
    Fatal = 1,
    InvalidRequest = 2,
    AccessViolation = 3,
    Established = 4,
    SendQueueDrained = 5,
    LastReceiveReached = 16,
}
