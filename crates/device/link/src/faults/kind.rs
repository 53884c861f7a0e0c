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
            Body::ReadRequest(_) | Body::Flush(..) => Self::Read,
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

#[cfg(test)]
mod tests {
    use softrdma_wire::cm::{self, TransactionId};
    use softrdma_wire::{Headers, Msn, Psn, Reth, Service, Trailer};

    use super::PacketKind::*;
    use super::*;

    #[test]
    fn a_packet_is_of_its_own_kind_and_of_those_that_include_it() {
        let packet = |body| {
            let headers = Headers::new(Service::Rc, Qpn::new(2), Psn::new(0), body);
            Packet { headers, payload: &[] }.to_bytes()
        };
        let answer = |syndrome| packet(Body::Acknowledge(Aeth { syndrome, msn: Msn::default() }));
        let mad = Mad::new(TransactionId::default(), cm::DisconnectRequest::default()).to_bytes();
        let all = [Any, Send, Read, Ack, Nak, RnrNak, Management, DisconnectRequest];
        for (bytes, expected) in [
            (packet(Body::Send(Trailer::None)), &[Any, Send][..]),
            (packet(Body::ReadRequest(Reth::default())), &[Any, Read]),
            (answer(Syndrome::ACK), &[Any, Ack]),
            (answer(Syndrome::Nak(softrdma_wire::Nak::Sequence)), &[Any, Nak]),
            (answer(Syndrome::ReceiverNotReady(Default::default())), &[Any, RnrNak]),
            (
                Packet { headers: Headers::management(), payload: &mad }.to_bytes(),
                &[Any, Management, DisconnectRequest],
            ),
        ] {
            let found: Vec<_> = all.into_iter().filter(|kind| kind.includes(&bytes)).collect();
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn a_connection_message_is_of_one_kind() {
        let messages: [(Message, _); 6] = [
            (cm::Request::default().into(), Request),
            (cm::Reply::default().into(), Reply),
            (cm::Ready::default().into(), Ready),
            (cm::Reject::default().into(), Reject),
            (cm::DisconnectRequest::default().into(), DisconnectRequest),
            (cm::DisconnectReply::default().into(), DisconnectReply),
        ];
        for (message, own) in messages {
            let mad = Mad::new(TransactionId::default(), message).to_bytes();
            let bytes = Packet { headers: Headers::management(), payload: &mad }.to_bytes();
            assert!(messages.iter().all(|(_, kind)| kind.includes(&bytes) == (*kind == own)));
        }
    }
}
