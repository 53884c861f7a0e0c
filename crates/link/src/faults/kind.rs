//! The kinds of packet that a rule can name.

use softrdma_wire::cm::{Mad, Message};
use softrdma_wire::{Aeth, Body, Packet, Qpn, Syndrome};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PacketKind {
    Any,
    Send,
    Write,
    Read,
    ReadResponse,
    Atomic,
    AtomicAck,
    Ack,
    Nak,
    RnrNak,
    /// Any message of connection management. The rest are its kinds.
    Management,
    Request,
    Reply,
    Ready,
    Reject,
    DisconnectRequest,
    DisconnectReply,
}

impl PacketKind {
    pub(super) fn includes(self, bytes: &[u8]) -> bool {
        let Ok(Packet { headers, payload }) = Packet::parse(bytes) else { return false };
        let kinds = match headers.destination {
            Qpn::MANAGEMENT => [Self::Management, Self::of_message(payload)],
            _ => [Self::of_body(headers.body); 2],
        };
        self == Self::Any || kinds.contains(&self)
    }

    fn of_body(body: Body) -> Self {
        match body {
            Body::Send(_) => Self::Send,
            Body::Write { .. } => Self::Write,
            Body::ReadRequest(_) => Self::Read,
            Body::ReadResponse(_) => Self::ReadResponse,
            Body::Atomic { .. } | Body::AtomicWrite(_) => Self::Atomic,
            Body::AtomicAcknowledge { .. } => Self::AtomicAck,
            Body::Acknowledge(Aeth { syndrome, .. }) => match syndrome {
                Syndrome::Ack { .. } => Self::Ack,
                Syndrome::Nak(_) => Self::Nak,
                Syndrome::ReceiverNotReady(_) => Self::RnrNak,
            },
        }
    }

    fn of_message(payload: &[u8]) -> Self {
        match Mad::parse(payload).map(|mad| mad.message) {
            Ok(Message::Request(_) | Message::LookupRequest(_)) => Self::Request,
            Ok(Message::Reply(_) | Message::LookupReply(_)) => Self::Reply,
            Ok(Message::Ready(_)) => Self::Ready,
            Ok(Message::Reject(_)) => Self::Reject,
            Ok(Message::DisconnectRequest(_)) => Self::DisconnectRequest,
            Ok(Message::DisconnectReply(_)) => Self::DisconnectReply,
            Ok(Message::Receipt(_)) | Err(_) => Self::Management,
        }
    }
}
