//! What peers do to connections: new requests, and events on those that exist.

use std::time::Instant;

use softrdma_host::cm::Delivery;
use softrdma_transport::cm::{self, Admission, RoutedMad};
use softrdma_wire::cm::{CommId, IpHeader, LookupStatus, Message, Reason, Reply, Request};
use softrdma_wire::{PathMtu, Route, Service};

use crate::cm::address::HOP_LIMIT;
use crate::cm::id::{Entry, Phase};
use crate::cm::manager::State;
use crate::cm::negotiated::timeout_allowing;
use crate::cm::routing::socket_address;
use crate::cm::{Addresses, Destination, Enhancement, EventKind, IdKey, Parameters, Path, Timeout};

/// A request that a listener could take.
struct Candidate {
    listener: IdKey,
    has_room: bool,
    addresses: Addresses,
    offer: Parameters,
}

impl State {
    pub(super) fn handle_delivery(
        &mut self,
        now: Instant,
        Delivery { routed, listener }: &Delivery,
    ) {
        let listener = listener.and_then(|claim| self.entries.get(&IdKey::of_claim(claim)));
        let candidate =
            listener.ok_or(Reason::NO_LISTENER).and_then(|listener| self.examine(listener, routed));
        let admission = match &candidate {
            Ok(Candidate { has_room: true, .. }) => Admission::Admit,
            Ok(_) => Admission::Defer,
            Err(reason) => Admission::Refuse(*reason),
        };
        let admitted = self.protocol.handle_mad(now, routed, admission);
        // The will must be with the helper before the program hears of the request.
        self.flush();
        if let (Some(id), Ok(candidate)) = (admitted, candidate) {
            self.admit(id, candidate, &routed.mad.message);
        }
    }

    /// The addresses are the packet's own. Those inside it could point the queue pair at anyone.
    fn examine(
        &self,
        listener: &Entry,
        RoutedMad { route, mad }: &RoutedMad,
    ) -> Result<Candidate, Reason> {
        let ip = route.destination.ip();
        let port = self.devices.of(Some(ip)).port_with(ip);
        let (Phase::Listening { backlog }, Some(bound), Some(local)) =
            (listener.phase, listener.addresses.local, port.address(ip))
        else {
            return Err(Reason::NO_LISTENER);
        };
        let back = Route { hop_limit: HOP_LIMIT, ..Route::new(route.destination, route.source) };
        let most = if route.source.ip().is_loopback() {
            PathMtu::Bytes4096
        } else {
            PathMtu::fitting(local.mtu)
        };
        let (transport, data, offer, path) = match &mad.message {
            Message::Request(request) => {
                let mtu = PathMtu::from_code(request.mtu_code).filter(|mtu| *mtu <= most);
                let route = Route { traffic_class: request.traffic_class, ..back };
                let path = Path {
                    route,
                    mtu: mtu.ok_or(Reason::INVALID_MTU)?,
                    ack_timeout: request.ack_timeout,
                };
                (request.transport(), &request.data.0[..], requested(request, mad.modifier), path)
            }
            Message::LookupRequest(lookup) => {
                let path = Path { route: back, mtu: most, ack_timeout: Timeout::default() };
                (Some(Service::Ud), &lookup.data.0[..], Parameters::default(), path)
            }
            _ => return Err(Reason::UNSUPPORTED_REQUEST),
        };
        if transport != Some(listener.kind.service()) {
            return Err(Reason::INVALID_TRANSPORT);
        }
        let (peer_port, data) = match IpHeader::parse(data) {
            _ if !listener.space.is_ip() => (0, data),
            Some((header, rest)) => (header.source.port(), rest),
            None => return Err(Reason::UNSUPPORTED_REQUEST),
        };
        Ok(Candidate {
            listener: listener.key,
            has_room: listener.waiting.len() < backlog && self.has_room_for_id(),
            addresses: Addresses {
                local: Some(socket_address(local.ip, bound.port(), local)),
                peer: Some(socket_address(route.source.ip(), peer_port, local)),
                path: Some(path),
            },
            offer: Parameters { data: data.to_vec(), ..offer },
        })
    }

    fn admit(
        &mut self,
        id: CommId,
        Candidate { listener, addresses, offer, .. }: Candidate,
        message: &Message,
    ) {
        let Entry { channel, space, kind, .. } = self.entry(listener);
        let (channel, space, kind) = (channel.clone(), *space, *kind);
        let key = self.add_entry(channel, space, kind);
        self.owners.insert(id, key);
        let entry = self.entry(key);
        (entry.phase, entry.addresses, entry.unaccepted) = (Phase::Engaged(id), addresses, true);
        if let Message::Request(request) = message {
            entry.negotiated.agree(&offer, request.psn);
            entry.negotiated.retry_count = offer.retry_count;
        }
        let listener = self.entry(listener);
        listener.waiting.insert(key);
        listener.report(EventKind::Requested { request: key, offer });
    }

    pub(super) fn handle_event(&mut self, id: CommId, event: cm::Event) {
        let Some(entry) = self.owners.get(&id).and_then(|key| self.entries.get_mut(key)) else {
            return;
        };
        let (Some(path), false) = (&mut entry.addresses.path, entry.unaccepted) else { return };
        let kind = match event {
            cm::Event::Replied { reply, modifier } => {
                let offer = replied(&reply, modifier);
                entry.negotiated.agree(&offer, reply.psn);
                path.ack_timeout = timeout_allowing(path.ack_timeout, reply.ack_delay);
                EventKind::Replied(offer)
            }
            cm::Event::LookedUp(reply) if reply.status == LookupStatus::FOUND => {
                let server = Destination { route: path.route, qpn: reply.qpn, qkey: reply.qkey };
                EventKind::LookedUp { server, data: reply.data.0.into() }
            }
            cm::Event::LookedUp(reply) => {
                EventKind::LookupFailed { status: reply.status, data: reply.data.0.into() }
            }
            cm::Event::Established => EventKind::Established,
            cm::Event::Rejected(reason, data) => {
                EventKind::Rejected { reason, data: data.0.into() }
            }
            cm::Event::Unreachable => EventKind::Unreachable,
            cm::Event::Disconnected { timed_out } => EventKind::Disconnected { timed_out },
            cm::Event::TimeWaitOver => EventKind::TimeWaitOver,
        };
        entry.report(kind);
    }
}

fn requested(request: &Request, options: u32) -> Parameters {
    Parameters {
        qpn: request.qpn,
        responder_depth: request.initiator_depth,
        initiator_depth: request.responder_depth,
        flow_control: request.flow_control,
        retry_count: request.retry_count,
        rnr_retry_count: request.rnr_retry_count,
        shared_queue: request.shared_queue,
        enhancement: Enhancement { vendor: request.vendor, options },
        ..Parameters::default()
    }
}

fn replied(reply: &Reply, options: u32) -> Parameters {
    Parameters {
        data: reply.data.0.into(),
        qpn: reply.sender_qpn(),
        responder_depth: reply.initiator_depth,
        initiator_depth: reply.responder_depth,
        flow_control: reply.flow_control,
        retry_count: 0,
        rnr_retry_count: reply.rnr_retry_count,
        shared_queue: reply.shared_queue,
        ack_delay: reply.ack_delay,
        enhancement: Enhancement { vendor: reply.vendor(), options },
    }
}
