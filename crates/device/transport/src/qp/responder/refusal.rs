//! Why a responder turns a request down, and what each side is then told (9.9.3).

use softrdma_wire::Nak;

use crate::resources::KeyError;
use crate::{QpEvent, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// No receive is posted. Alone among these, it can pass.
    NotReady,
    /// The packet cannot follow the one before, or the queue pair does not allow the operation.
    Opcode,
    /// A packet's length disagrees with the path MTU or with its message's headers.
    Length,
    Misaligned,
    TooManyReads,
    /// The XRC header names no shared receive queue of this domain.
    SharedQueue,
    RemoteKey(KeyError),
    /// A send names a key that it may not invalidate.
    Invalidate(KeyError),
    /// The message is longer than the receive.
    Overflow,
    /// The receive's own scatter list is bad.
    ReceiveKey(KeyError),
    /// A fault rule has chosen this status for the receive.
    Injected(Status),
}

impl Refusal {
    pub(super) fn nak(self) -> Nak {
        match self {
            Self::RemoteKey(_) | Self::SharedQueue => Nak::RemoteAccess,
            Self::ReceiveKey(_) => Nak::RemoteOperation,
            Self::Injected(Status::LocalLength | Status::RemoteInvalidRequest) => {
                Nak::InvalidRequest
            }
            Self::Injected(Status::LocalAccess) => Nak::RemoteAccess,
            Self::Injected(_) => Nak::RemoteOperation,
            _ => Nak::InvalidRequest,
        }
    }

    /// For the receive that the request was using.
    pub(super) fn status(self) -> Status {
        match self {
            Self::Length | Self::Overflow => Status::LocalLength,
            Self::RemoteKey(_) => Status::LocalAccess,
            Self::ReceiveKey(_) => Status::LocalProtection,
            Self::Injected(status) => status,
            _ => Status::RemoteInvalidRequest,
        }
    }

    /// For a request that was using no receive (11.6.3.2).
    pub(super) fn event(self) -> QpEvent {
        match self {
            Self::Opcode | Self::SharedQueue => QpEvent::InvalidRequest,
            _ => QpEvent::AccessViolation,
        }
    }
}
