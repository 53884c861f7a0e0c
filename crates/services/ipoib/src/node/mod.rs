//! One node of the link, with no I/O or clock.

mod connections;
mod context;
mod datagrams;
mod discovery;
mod neighbours;
mod outbox;
mod peers;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use softrdma::DatagramAddress;

pub use connections::{MAX_CONNECTIONS, MAX_STALLED, MAX_STALLED_IN_ALL};
pub use context::{Action, Pool};
pub use neighbours::{MAX_NEIGHBOURS, MAX_UNRESOLVED};
pub use outbox::{Frame, MAX_WAITING};
pub use peers::MAX_PEERS;

use self::connections::Connections;
use self::context::Context;
use self::datagrams::Datagrams;
use self::neighbours::Neighbours;
use self::outbox::Recipient;
use self::peers::Peers;
use crate::ip::Packet;
use crate::wire::{
    Content, HEADER_LENGTH, LinkAddress, Partition, PrivateData, groups, header_for,
};
use crate::{Counter, Counters};

/// The grain of every timer.
const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Config {
    pub own: LinkAddress,
    pub partition: Partition,
    /// The most bytes in a datagram, with the encapsulation.
    pub datagram_length: usize,
    /// The hosts to greet.
    pub peers: Vec<IpAddr>,
    /// Where the identifications of split packets start. It should be random.
    pub identification: u32,
}

/// Where the host's routes send a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hop {
    Neighbour(IpAddr),
    Broadcast,
}

/// How a frame arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Datagram,
    Multicast,
    Connection,
}

/// Call [`Self::handle_timeout`] at [`Self::poll_timeout`], and give it packets only while it
/// [accepts](Self::accepts_packets) them. Carry out [`Self::poll_action`] before telling it any more
/// about connections. Take frames whenever there is a descriptor for one.
pub struct Node<P: Pool> {
    own: LinkAddress,
    addresses: Vec<IpAddr>,
    announce_at: Option<Instant>,
    next_tick: Instant,
    neighbours: Neighbours<P>,
    peers: Peers,
    datagrams: Datagrams<P>,
    connections: Connections<P>,
    cx: Context<P>,
}

impl<P: Pool> Node<P> {
    pub fn new(now: Instant, config: &Config, pool: P, counters: Arc<Counters>) -> Self {
        let (own, identification) = (config.own, config.identification);
        Self {
            own,
            addresses: Vec::new(),
            announce_at: None,
            next_tick: now,
            neighbours: Neighbours::new(),
            peers: Peers::new(now, &config.peers),
            datagrams: Datagrams::new(
                own.node,
                config.partition,
                config.datagram_length - HEADER_LENGTH,
            ),
            connections: Connections::new(own.node),
            cx: Context { pool, counters, actions: VecDeque::new(), identification },
        }
    }

    pub fn accepts_packets(&self, now: Instant) -> bool {
        !self.datagrams.packets.is_full() && self.connections.hold_back_until(now).is_none()
    }

    /// Sends the host's packet, which follows room for the encapsulation in `frame`. `route` is asked
    /// for any destination that is not plainly a group.
    pub fn handle_packet(
        &mut self,
        now: Instant,
        mut frame: P::Buffer,
        route: impl FnOnce(&Packet<'_>) -> Option<Hop>,
    ) {
        let whole = |bytes| Packet::parse(bytes).filter(|packet| packet.bytes.len() == bytes.len());
        let Some(packet) = frame.get(HEADER_LENGTH..).and_then(whole) else {
            return self.cx.counters.count(Counter::Malformed);
        };
        if packet.source == self.own.node.ip() && packet.is_roce() {
            return self.cx.counters.count(Counter::RoutingLoop);
        }
        let destination = packet.destination;
        let is_group = destination.is_multicast() || destination == groups::BROADCAST;
        let hop = (!is_group).then(|| route(&packet));
        frame[..HEADER_LENGTH].copy_from_slice(&header_for(destination));
        match hop {
            None => self.datagrams.packets.push(Recipient::Group(destination), frame),
            Some(Some(Hop::Broadcast)) => {
                self.datagrams.packets.push(Recipient::Group(groups::BROADCAST), frame);
            }
            Some(Some(Hop::Neighbour(ip))) => self.send_to(now, ip, frame),
            Some(None) => self.cx.counters.count(Counter::NoRoute),
        }
    }

    /// Returns the packet that the host is to get. `frame` may be anything.
    pub fn handle_frame<'a>(
        &mut self,
        now: Instant,
        from: DatagramAddress,
        path: Path,
        frame: &'a [u8],
    ) -> Option<&'a [u8]> {
        match path {
            // A group echoes our own frames, and a peer sends us a copy as well.
            Path::Multicast if from == self.own.node || self.peers.contains(from) => return None,
            Path::Multicast | Path::Datagram => self.cx.counters.count(Counter::ReceivedDatagram),
            Path::Connection => {
                self.cx.counters.count(Counter::ReceivedConnected);
                self.connections.note_use(now, from);
            }
        }
        match Content::parse(frame) {
            Ok(Content::Packet(packet)) => return Some(packet),
            Ok(Content::Discovery(message)) => self.handle_discovery(now, from, message),
            Err(reason) => self.cx.counters.count(reason),
        }
        None
    }

    /// Says whether to accept the request, in place of any other connection with `peer`.
    pub fn handle_request(&mut self, now: Instant, peer: DatagramAddress) -> bool {
        self.connections.handle_request(now, peer, &self.cx)
    }

    pub fn handle_established(&mut self, now: Instant, terms: PrivateData) {
        self.connections.handle_established(now, terms, &self.cx);
    }

    pub fn handle_rejection(&mut self, now: Instant, peer: DatagramAddress) {
        if !self.connections.handle_rejection(now, peer, &self.cx) {
            self.handle_closed(now, peer);
        }
    }

    /// The connection has ended, or could not be made. The peer may be gone or may have a new link
    /// address, so what was waiting starts again from its IP address.
    pub fn handle_closed(&mut self, now: Instant, peer: DatagramAddress) {
        let Some(outbox) = self.connections.remove(now, peer, &self.cx) else { return };
        self.neighbours.forget(peer);
        for (to, frame) in outbox.abandon(&self.cx) {
            if let Recipient::Node(_, ip) = to {
                self.send_to(now, ip, frame);
            }
        }
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        if now < self.next_tick {
            return;
        }
        self.next_tick = now + TICK;
        for peer in self.connections.handle_timeout(now) {
            self.cx.actions.push_back(Action::Disconnect(peer));
            self.handle_closed(now, peer);
        }
        self.cx.actions.extend(self.peers.handle_timeout(now).map(Action::Greet));
        self.neighbours.handle_timeout(now, &mut self.cx);
        self.send_probes();
        if self.announce_at.take_if(|at| *at <= now).is_some() {
            self.announce(None);
        }
    }

    pub fn poll_timeout(&self, now: Instant) -> Instant {
        self.connections.hold_back_until(now).map_or(self.next_tick, |end| end.min(self.next_tick))
    }

    pub fn has_actions(&self) -> bool {
        !self.cx.actions.is_empty()
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.cx.actions.pop_front()
    }

    pub fn has_datagrams(&self) -> bool {
        !self.datagrams.is_empty()
    }

    pub fn poll_datagram(&mut self) -> Option<(DatagramAddress, Frame<P::Buffer>)> {
        self.datagrams.pop(&self.peers, &mut self.cx)
    }

    /// Whether anything waits for the established connection with `peer`.
    pub fn has_frames_for(&self, peer: DatagramAddress) -> bool {
        self.connections.has_frames(peer)
    }

    pub fn poll_frame_for(
        &mut self,
        now: Instant,
        peer: DatagramAddress,
    ) -> Option<Frame<P::Buffer>> {
        self.connections.pop(now, peer, &mut self.cx)
    }

    fn send_to(&mut self, now: Instant, ip: IpAddr, frame: P::Buffer) {
        if let Some((link, frame)) = self.neighbours.resolve(now, ip, frame, &self.cx) {
            self.enqueue(now, ip, link, frame);
        }
        self.send_probes();
    }

    fn enqueue(&mut self, now: Instant, ip: IpAddr, link: LinkAddress, frame: P::Buffer) {
        let to = Recipient::Node(link.node, ip);
        let both_connect = self.own.takes_connections && link.takes_connections;
        if both_connect && self.connections.ensure(now, link.node, &mut self.cx) {
            self.connections.push(now, to, frame, &self.cx);
        } else {
            self.datagrams.packets.push(to, frame);
        }
    }
}
