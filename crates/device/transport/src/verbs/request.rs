//! Work requests.

use softrdma_wire::{
    AtomicOperation, Feth, Immediate, Key, QKey, Qpn, RemoteAddress, Reth, Route, SrqNumber,
    Trailer,
};

use crate::WindowBinding;

/// The longest message (9.3.3.3).
pub const MAX_MESSAGE_LENGTH: u32 = 1 << 31;

/// The program's own name for a work request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct WorkId(pub u64);

/// One element of a scatter/gather list, laid out as `ibv_sge`. It may be at any address, because
/// C programs keep their lists in packed structures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, packed)]
pub struct Sge {
    pub address: u64,
    pub length: u32,
    pub key: Key,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send(Trailer),
    Write {
        to: RemoteAddress,
        immediate: Option<Immediate>,
    },
    Read {
        from: RemoteAddress,
    },
    Atomic {
        at: RemoteAddress,
        operation: AtomicOperation,
    },
    /// Stores the request's eight bytes of data in one step.
    AtomicWrite {
        to: RemoteAddress,
    },
    /// Is answered when the earlier writes to that range are where `feth` says.
    Flush {
        range: Reth,
        feth: Feth,
    },
    Invalidate(Key),
    Bind(WindowBinding),
}

#[derive(Clone, Copy, Debug)]
pub enum Data<'a> {
    List(&'a [Sge]),
    /// Copied when the request is posted.
    Inline(&'a [u8]),
}

bitflags::bitflags! {
    /// The bits are those of `ibv_send_flags`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendFlags: u8 {
        const FENCE = 1;
        const SIGNALLED = 1 << 1;
        const SOLICITED = 1 << 2;
    }
}

/// Whom a request is for, where the queue pair does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipient {
    Peer,
    Datagram { route: Route, qpn: Qpn, qkey: QKey },
    SharedQueue(SrqNumber),
}

#[derive(Clone, Copy, Debug)]
pub struct SendRequest<'a> {
    pub id: WorkId,
    pub operation: Operation,
    pub data: Data<'a>,
    pub flags: SendFlags,
    pub recipient: Recipient,
}

#[derive(Clone, Copy, Debug)]
pub struct ReceiveRequest<'a> {
    pub id: WorkId,
    pub list: &'a [Sge],
}

/// Where a receive is posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReceiveTarget {
    Qp(Qpn),
    Shared(SrqNumber),
}
