//! The way out: which link a queue pair uses, and how much that link can take now.

use std::time::Instant;

use softrdma_host::Slot;
use softrdma_link::{LocalLink, Room, UdpLink};
use softrdma_os::{PrivateFd, earlier};
use softrdma_transport::{CongestionWindow, Inquiry, SendBudget, Source, Transmit};
use softrdma_wire::{Gid, Headers, PathMtu, Qpn, Route, Service};

use super::peers::{Need, Path, Peer, Peers, WaitQueue};
use super::qp_table::QpEntry;
use super::strangers::Host;
use crate::counters::LinkDrops;
use crate::error::failed_to;
use crate::{Result, careful, memory};

/// More in the receiver's socket only pushes packets out of its cache before it reads them.
const LARGEST_BACKLOG: u64 = 1 << 20;
/// A ring limits requests by itself, so there only reads count against a window. Without it, a read's timer would
/// run out while the responder served thousands of others.
const LOCAL_WINDOW: u64 = 4 << 20;
/// With fewer in flight, the path is nearly idle, and a request leaves at once.
const PACKETS_BEFORE_BATCHING: u64 = 4;
/// What one read request asks for on the local link.
const LOCAL_READ: u32 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Link {
    Local,
    Udp,
    /// The process at the other end of a local connection is gone, or the port is down.
    Nowhere,
}

pub(super) struct LinkBudget {
    pub link: Link,
    pub budget: SendBudget,
    /// Requests have no room because of other queue pairs, so this one must join the wait queue.
    pub is_crowded: bool,
}

pub(crate) struct Egress {
    pub udp: UdpLink,
    pub local: Option<LocalLink>,
    pub is_port_down: bool,
    /// Without a local link, this keeps its name from others.
    pub reservation: Option<PrivateFd>,
    /// Connections that have fallen back to UDP, whose ports may not be open yet.
    pub ways_to_open: Vec<(Route, Slot)>,
    pub(super) host: Host,
    pub(super) peers: Peers,
    pub(super) drops: LinkDrops,
    /// A payload from on-demand memory passes through here.
    payload_copy: Vec<u8>,
}

impl Egress {
    pub fn new(udp: UdpLink, local: Option<LocalLink>) -> Self {
        Self {
            udp,
            local,
            is_port_down: false,
            reservation: None,
            ways_to_open: Vec::new(),
            host: Host::default(),
            peers: Peers::default(),
            drops: LinkDrops::default(),
            payload_copy: Vec::new(),
        }
    }

    /// The local link, if it may lead to `destination`.
    fn local_to(&mut self, destination: Gid) -> Option<&mut LocalLink> {
        self.local.as_mut().filter(|_| !self.udp.has_faults() && self.host.has(destination))
    }

    pub fn reaches_locally(&mut self, route: &Route, peer: Slot, now: Instant) -> bool {
        self.local_to(route.destination).is_some_and(|local| local.reaches(peer, now))
    }

    /// Decides the link for a connection, which keeps it until the packet faults change.
    pub(super) fn choose_path(&mut self, route: &Route, peer: Qpn, now: Instant) -> Result<Path> {
        let slot = Slot::of(peer);
        if self.reaches_locally(route, slot, now) {
            return Ok(Path::Local(slot));
        }
        self.udp.prepare(route, slot).map_err(failed_to("open a UDP socket"))?;
        // The ring may have been refused only since the caller saw to the ports.
        if self.local_to(route.destination).is_some_and(|local| local.has_refused(slot)) {
            self.ask_for_ports(route, slot);
        }
        Ok(Path::Udp(route.destination, slot))
    }

    fn ask_for_ports(&mut self, route: &Route, slot: Slot) {
        self.ways_to_open.push((*route, slot));
        self.udp.expect_socket();
    }

    pub(super) fn attach(&mut self, entry: &mut QpEntry, path: Path, now: Instant) {
        if entry.peer.is_none_or(|id| self.peers[id].path != path) {
            entry.log_path(path);
        }
        let window = match path {
            Path::Local(slot) => {
                entry.peer_user = self.local.as_ref().and_then(|local| local.other_user(slot));
                CongestionWindow::fixed(LOCAL_WINDOW, now)
            }
            // The peer's buffer is unknown, so take it for ours. The kernel's overhead can fill half.
            Path::Udp(..) => CongestionWindow::new(
                LARGEST_BACKLOG.min(self.udp.receive_buffer() as u64 / 2),
                entry.qp.mtu(),
                now,
            ),
        };
        self.peers.attach(entry, path, window, now);
    }

    /// While the UDP link is idle, the engine's time is too coarse to measure a round trip from.
    #[inline(always)]
    pub(super) fn time_for(&self, entry: &QpEntry, now: Instant) -> Instant {
        let takes_udp = |id| matches!(self.peers[id].path, Path::Udp(..));
        if entry.peer.is_some_and(takes_udp) && self.udp.is_idle() {
            now.min(Instant::now())
        } else {
            now
        }
    }

    /// Tells the window what has become of `entry`'s packets.
    #[inline(always)]
    pub(super) fn account(&mut self, entry: &mut QpEntry, now: Instant) {
        let Some(id) = entry.peer else { return };
        let Peer { path, window, .. } = &mut self.peers[id];
        if matches!(path, Path::Udp(..)) || entry.qp.awaits_responses() || !entry.share.is_empty() {
            window.account(now, &mut entry.share, &mut entry.qp);
        }
    }

    /// Whether so much is in flight over UDP to `entry`'s peer that an ACK will soon come. New requests
    /// can then wait for that, and leave together.
    #[inline(always)]
    pub(super) fn expects_ack(&self, entry: &QpEntry) -> bool {
        entry.peer.is_some_and(|id| {
            let Peer { path, window, .. } = &self.peers[id];
            matches!(path, Path::Udp(..))
                && window.packets_in_flight(entry.qp.mtu()) >= PACKETS_BEFORE_BATCHING
        })
    }

    /// What `entry` may send now, or `None` if its ring is full. Unless it `has_turn`, its requests
    /// go behind those that wait already.
    #[inline]
    pub(super) fn clear(
        &mut self,
        entry: &mut QpEntry,
        has_turn: bool,
        now: Instant,
    ) -> Option<LinkBudget> {
        if self.is_port_down | self.udp.has_faults() {
            return self.clear_hindered(entry, has_turn, now);
        }
        self.clear_link(entry, has_turn, now)
    }

    #[inline(always)]
    pub(super) fn clear_link(
        &mut self,
        entry: &mut QpEntry,
        has_turn: bool,
        now: Instant,
    ) -> Option<LinkBudget> {
        let (mtu, service) = (entry.qp.mtu(), entry.qp.setup().kind.service());
        if service == Service::Ud {
            return self.clear_datagram(entry, now);
        }
        let Some(id) = entry.peer else { return Some(LinkBudget::open(Link::Nowhere, mtu)) };
        let peer = &self.peers[id];
        let link = match (peer.path, &mut self.local) {
            (Path::Local(slot), Some(local)) => match local.room(slot, now) {
                Room::Yes if local.other_user(slot) != entry.peer_user => Link::Nowhere,
                Room::Yes => Link::Local,
                Room::NoRing => return Some(self.clear_without_ring(entry, slot, now)),
                // Other queue pairs' data must not hold up an acknowledgement: the program can see
                // the completion already, and may be about to end.
                Room::Full { .. } => {
                    let may_pass =
                        entry.qp.owes_only_acknowledgement() && local.has_room_for_headers(slot);
                    return may_pass.then(|| LinkBudget::open(Link::Local, mtu).within(0, true));
                }
            },
            _ => Link::Udp,
        };
        if !service.is_reliable() && link == Link::Udp {
            let attributes = entry.qp.attributes();
            return self.clear_unreliable(entry, &attributes.route, attributes.peer, now);
        }
        let (open, window, own) = (LinkBudget::open(link, mtu), &peer.window, entry.qp.in_flight());
        Some(if service.is_reliable() && window.is_silent(now) {
            // Each queue pair must try for itself, or its retries would run at the pace of the wait queue.
            open.within(u32::from(own == 0), false)
        } else if !has_turn && peer.has_waiters() {
            open.within(0, true)
        } else if service.is_reliable() {
            let budget = window.limit(open.budget, &entry.qp, now);
            LinkBudget {
                link,
                budget,
                is_crowded: budget.window == 0 && window.room(0, mtu, now) == 0,
            }
        } else {
            open
        })
    }

    #[cold]
    fn clear_without_ring(&mut self, entry: &mut QpEntry, slot: Slot, now: Instant) -> LinkBudget {
        if !self.local.as_mut().is_some_and(|local| local.has_refused(slot)) {
            return LinkBudget::open(Link::Nowhere, entry.qp.mtu());
        }
        let route = entry.qp.attributes().route;
        self.attach(entry, Path::Udp(route.destination, slot), now);
        self.ask_for_ports(&route, slot);
        self.publish(entry);
        LinkBudget::open(Link::Udp, entry.qp.mtu())
    }

    /// Over UDP, the receiver's credits pace UC and UD.
    fn clear_unreliable(
        &mut self,
        entry: &QpEntry,
        route: &Route,
        to: Qpn,
        now: Instant,
    ) -> Option<LinkBudget> {
        let (open, qp) = (LinkBudget::open(Link::Udp, entry.qp.mtu()), &entry.qp);
        if self.is_port_down {
            return Some(open);
        }
        let room = self.udp.unreliable_room(route, [qp.qpn(), to], qp.mtu(), now);
        (room > 0).then(|| open.within(room, false))
    }

    fn clear_datagram(&mut self, entry: &mut QpEntry, now: Instant) -> Option<LinkBudget> {
        let (route, qpn) = entry.qp.next_datagram()?;
        let slot = Slot::of(qpn);
        match self.local_to(route.destination).map_or(Room::NoRing, |local| local.room(slot, now)) {
            Room::Yes => Some(LinkBudget::open(Link::Local, entry.qp.mtu())),
            Room::NoRing => {
                let link_budget = self.clear_unreliable(entry, &route, qpn, now);
                if link_budget.is_none() {
                    self.attach(entry, Path::Udp(route.destination, slot), now);
                }
                link_budget
            }
            Room::Full { .. } => {
                self.attach(entry, Path::Local(slot), now);
                None
            }
        }
    }

    #[inline(always)]
    pub(super) fn send(&mut self, link: Link, burst: &Transmit<'_>, now: Instant) {
        let pieces = memory::pieces(match burst.source {
            Source::Spans(spans) if spans.iter().any(|span| span.is_on_demand()) => {
                // As if it were lost. A retry will find that the memory has gone.
                let Some(bytes) = careful::gather(spans, &mut self.payload_copy) else { return };
                Source::Inline(bytes)
            }
            source => source,
        });
        let is_sent = match (link, &mut self.local) {
            (Link::Local, Some(local)) => local.send(burst, pieces),
            // The answer will come to the socket of that address. Without one, this host's port is another user's.
            (Link::Udp, _)
                if self.udp.warm(burst.route.source, now)
                    || !self.host.has(burst.route.destination) =>
            {
                return self.udp.send(now, burst, pieces);
            }
            _ => {
                drop(pieces);
                false
            }
        };
        if !is_sent {
            self.lose(burst, link == Link::Local);
        }
    }

    /// The bytes that `entry`'s peer can send at once without loss, if that knows no congestion control.
    pub fn burst_limit(&self, entry: &QpEntry) -> Option<usize> {
        let Path::Udp(address, _) = self.peers[entry.peer?].path else { return None };
        self.udp.is_foreign(address).then(|| self.udp.capacity())
    }

    /// To queue pair 1, over UDP.
    pub fn send_mad(&mut self, route: &Route, mad: &[u8; 256], now: Instant) {
        let burst = mad_burst(route, Headers::management(), mad);
        self.udp.send(now, &burst, memory::pieces(burst.source));
        self.udp.flush(now);
    }

    pub(super) fn send_inquiry(&mut self, route: &Route, inquiry: &Inquiry, now: Instant) {
        let mad = inquiry.to_bytes();
        let burst = mad_burst(route, inquiry.headers(), &mad);
        let slot = Slot::of(burst.headers.destination);
        let link = match self
            .local_to(route.destination)
            .map_or(Room::NoRing, |local| local.room(slot, now))
        {
            _ if self.is_port_down => return,
            Room::Full { .. } => return,
            Room::Yes => Link::Local,
            Room::NoRing => Link::Udp,
        };
        self.send(link, &burst, now);
    }

    #[inline(always)]
    pub(super) fn flush(&mut self, now: Instant, may_batch: bool) {
        self.local.as_mut().map(LocalLink::flush);
        match may_batch {
            _ if self.udp.is_idle() => {}
            true => self.udp.flush_if_full(now),
            false => self.udp.flush(now),
        }
    }

    /// `None` if the first in a wait queue can go now; else when to look again at the latest.
    pub(super) fn blocked_until(&mut self, (id, need): WaitQueue, now: Instant) -> Option<Instant> {
        let Peer { path, window, .. } = &mut self.peers[id];
        if let Path::Udp(address, _) = *path
            && let Some(until) = self.udp.paced_until(address, now)
        {
            return Some(until);
        }
        if let (Path::Local(slot), Some(local)) = (*path, &mut self.local)
            && let Room::Full { until } = local.room(slot, now)
        {
            return Some(until);
        }
        match (need, *path) {
            (Need::Ring, Path::Udp(address, slot)) => {
                self.udp.awaits_credit_until(address, slot, now)
            }
            (Need::Ring, Path::Local(_)) => None,
            (Need::Window, _) => window.blocked_until(now),
        }
    }

    /// When the links next need the engine, if no packet or doorbell comes first. Asks for the
    /// doorbell of each full ring.
    #[inline]
    pub(super) fn deadline(&mut self) -> Option<Instant> {
        let sweep = self.local.as_ref().and_then(LocalLink::deadline);
        let mut deadline = earlier(self.udp.deadline(), sweep);
        for index in 0..self.peers.blocked.len() {
            let wait_queue @ (id, _) = self.peers.blocked[index];
            if let (Path::Local(slot), Some(local)) = (self.peers[id].path, &mut self.local) {
                local.ask_for_room(slot);
            }
            let now = Instant::now();
            let until = self.blocked_until(wait_queue, now).unwrap_or(now);
            deadline = earlier(deadline, Some(until));
        }
        deadline
    }
}

fn mad_burst<'a>(route: &'a Route, headers: Headers, mad: &'a [u8; 256]) -> Transmit<'a> {
    let mtu = PathMtu::Bytes256;
    Transmit { route, headers, mtu, length: mtu.bytes(), source: Source::Inline(mad) }
}

impl LinkBudget {
    #[inline]
    pub(super) fn within(self, window: u32, is_crowded: bool) -> Self {
        Self { budget: SendBudget { window, ..self.budget }, is_crowded, ..self }
    }

    #[inline]
    fn open(link: Link, mtu: PathMtu) -> Self {
        let (burst, read) = match link {
            // A read's responses are not paced, so it asks for no more than one burst.
            Link::Udp => (UdpLink::max_burst(mtu), UdpLink::max_burst(mtu)),
            Link::Local | Link::Nowhere => {
                (mtu.packets(LocalLink::MAX_BURST), mtu.packets(LOCAL_READ))
            }
        };
        Self { link, budget: SendBudget { burst, window: u32::MAX, read }, is_crowded: false }
    }
}
