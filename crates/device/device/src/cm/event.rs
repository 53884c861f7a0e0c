//! What an id reports, and what the two ends tell each other.

use std::sync::Arc;

use softrdma_os::EventQueue;
use softrdma_wire::cm::{LookupStatus, Reason, Timeout};
use softrdma_wire::{QKey, Qpn, Route};

use crate::cm::IdKey;

pub type Channel = Arc<EventQueue<Event>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub id: IdKey,
    pub kind: EventKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventKind {
    AddressResolved,
    /// The destination can be reached, but from none of the device's addresses.
    NoSourceAddress,
    RouteResolved,
    /// For a listener, which gives the new id by [`Id::take_request`](crate::cm::Id::take_request).
    /// Of a lookup's parameters, only the data means anything.
    Requested {
        request: IdKey,
        offer: Parameters,
    },
    Replied(Parameters),
    Established,
    /// A datagram id's `connect` has found the server's queue pair.
    LookedUp {
        server: Destination,
        data: Vec<u8>,
    },
    LookupFailed {
        status: LookupStatus,
        data: Vec<u8>,
    },
    Rejected {
        reason: Reason,
        data: Vec<u8>,
    },
    /// The peer never answered.
    Unreachable,
    Disconnected {
        timed_out: bool,
    },
    /// Follows a disconnection, if this end called `disconnect`.
    TimeWaitOver,
    /// The device has failed for good. All that is left is to drop the id.
    DeviceRemoved,
    Joined {
        group: Destination,
        cookie: u64,
    },
    /// From [`Id::post`](crate::cm::Id::post).
    Posted {
        code: u32,
        status: i32,
        argument: u64,
    },
}

impl EventKind {
    /// For the log, and so without the programs' private data.
    pub(super) fn summary(&self) -> String {
        match self {
            Self::Requested { offer, .. } => format!("Requested by QP {}", offer.qpn),
            Self::Replied(offer) => format!("Accepted by QP {}", offer.qpn),
            Self::LookedUp { server, .. } => format!("Found QP {}", server.qpn),
            Self::LookupFailed { status, .. } => format!("Not found: {status:?}"),
            Self::Rejected { reason, .. } => format!("Rejected: {reason:?}"),
            other => format!("{other:?}"),
        }
    }
}

/// All that it takes to send a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    pub route: Route,
    pub qpn: Qpn,
    pub qkey: QKey,
}

/// One end's terms. In an event they are the peer's, but with the two depths exchanged, so that
/// they are what this end needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parameters {
    /// Arrives padded with zeroes to the most that its message holds.
    pub data: Vec<u8>,
    pub qpn: Qpn,
    /// Reads and atomics that the peer may have outstanding.
    pub responder_depth: u8,
    /// Reads and atomics that this end may have outstanding.
    pub initiator_depth: u8,
    pub flow_control: bool,
    /// The client's applies to both queue pairs.
    pub retry_count: u8,
    /// For the other end's queue pair.
    pub rnr_retry_count: u8,
    pub shared_queue: bool,
    /// From a server: how late its acknowledgements may be. A long one raises the client's timeout.
    pub ack_delay: Timeout,
    pub enhancement: Enhancement,
}

/// Vendor options of enhanced connection establishment. They are carried, and mean nothing here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Enhancement {
    pub vendor: u32,
    pub options: u32,
}
