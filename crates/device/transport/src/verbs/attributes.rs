//! What a queue pair is made with, and what can be changed later.

use softrdma_wire::{PathMtu, Psn, QKey, Qpn, RnrTimer, Route, Service, SrqNumber};

use crate::{Access, CqId, DomainId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpKind {
    Rc,
    Uc,
    Ud,
    XrcSend,
    XrcReceive,
}

impl QpKind {
    pub const fn service(self) -> Service {
        match self {
            Self::Rc => Service::Rc,
            Self::Uc => Service::Uc,
            Self::Ud => Service::Ud,
            Self::XrcSend | Self::XrcReceive => Service::Xrc,
        }
    }
}

/// The discriminants are those of `ibv_qp_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpState {
    Reset = 0,
    Init = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    SendQueueDrain = 4,
    SendQueueError = 5,
    Error = 6,
}

impl QpState {
    pub const ALL: [Self; 7] = [
        Self::Reset,
        Self::Init,
        Self::ReadyToReceive,
        Self::ReadyToSend,
        Self::SendQueueDrain,
        Self::SendQueueError,
        Self::Error,
    ];

    /// As in `IBV_QPS_RTS`.
    pub const fn name(self) -> &'static str {
        ["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacities {
    pub send_requests: u32,
    pub receive_requests: u32,
    pub send_sges: u32,
    pub receive_sges: u32,
    pub inline_bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpSetup {
    pub kind: QpKind,
    /// For [`QpKind::XrcReceive`], the XRC domain.
    pub domain: DomainId,
    /// Every kind but [`QpKind::XrcReceive`] needs one.
    pub send_cq: Option<CqId>,
    /// Every kind but XRC needs one.
    pub receive_cq: Option<CqId>,
    pub shared_queue: Option<SrqNumber>,
    pub capacities: Capacities,
    pub signal_all: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SrqSetup {
    pub domain: DomainId,
    pub requests: u32,
    pub sges: u32,
    /// For XRC: the XRC domain, and where receives complete.
    pub xrc: Option<(DomainId, CqId)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SrqAttributes {
    pub requests: u32,
    pub sges: u32,
    /// An event is raised, once, when fewer receives than this are left. Zero is off.
    pub limit: u32,
}

/// The retry count that means "never give up" for receiver-not-ready NAKs.
pub const RNR_RETRY_FOREVER: u8 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpAttributes {
    pub state: QpState,
    /// Requests that had started when the state became [`QpState::SendQueueDrain`] are unfinished.
    pub draining: bool,
    pub access: Access,
    pub qkey: QKey,
    pub route: Route,
    pub path_mtu: PathMtu,
    pub peer: Qpn,
    pub receive_psn: Psn,
    pub send_psn: Psn,
    /// Reads and atomics that this queue pair may have outstanding.
    pub initiator_depth: u8,
    /// Reads and atomics that the peer may have outstanding.
    pub responder_depth: u8,
    pub rnr_timer: RnrTimer,
    /// The wait for an acknowledgement is 4.096 µs times two to this power. Zero is for ever.
    pub ack_timeout: u8,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
}

/// One call of `ibv_modify_qp`. Each transition needs some attributes and allows some others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpChanges {
    pub state: Option<QpState>,
    pub assumed_state: Option<QpState>,
    pub notify_when_drained: Option<bool>,
    pub access: Option<Access>,
    /// Must be 0.
    pub partition_index: Option<u16>,
    /// Must be 1.
    pub port: Option<u8>,
    pub qkey: Option<QKey>,
    pub route: Option<Route>,
    pub path_mtu: Option<PathMtu>,
    pub peer: Option<Qpn>,
    pub receive_psn: Option<Psn>,
    pub send_psn: Option<Psn>,
    pub initiator_depth: Option<u8>,
    pub responder_depth: Option<u8>,
    pub rnr_timer: Option<RnrTimer>,
    pub ack_timeout: Option<u8>,
    pub retry_count: Option<u8>,
    pub rnr_retry_count: Option<u8>,
}
