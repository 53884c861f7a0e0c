//! Counts and traces what passes, and gathers the counts. A burst costs two additions and two tests.

use std::time::{Duration, Instant};

use softrdma_check::{Count, Meter};
use softrdma_link::Arrival;
use softrdma_transport::{Access, OneSided, QpAttributes, QpKind, Resources, Transmit};
use softrdma_wire::{Body, Headers, Qpn, Syndrome};
use tracing::level_filters::LevelFilter;
use tracing::{debug, trace};

use super::peers::Path;
use super::qp_table::QpEntry;
use super::{Egress, Engine};
use crate::control::{Connection, Depth, QpStatistics, Statistics};
use crate::counters::{Counters, LinkDrops, Naks, QpDrops, Retries};

/// What outlasts the queue pairs.
pub(crate) struct Ledger {
    opened: Instant,
    /// Those of the queue pairs that were destroyed.
    pub(super) retired: Counters,
    /// The drops that have been taken for the helper.
    pub reported: softrdma_host::Drops,
    /// Packets that came while the port was down.
    shut_out: u64,
}

impl Ledger {
    pub(super) fn new() -> Self {
        let (retired, reported) = Default::default();
        Self { opened: Instant::now(), retired, reported, shut_out: 0 }
    }

    pub(super) fn age(&self) -> Duration {
        self.opened.elapsed()
    }

    pub(super) fn shut_out(&mut self, arrival: &Arrival<'_>) {
        self.shut_out += u64::from(packets(arrival));
        log_drop(arrival, "the port is down");
    }
}

impl Counters {
    #[inline]
    pub(super) fn count_sent(&mut self, qpn: Qpn, burst: &Transmit<'_>) {
        self.sent.count(burst.length, burst.mtu.packets(burst.length));
        if is_notable(&burst.headers) {
            note(&mut self.naks_sent, qpn, "sends", &burst.headers, burst.length);
        }
    }

    #[inline]
    pub(super) fn count_received(&mut self, qpn: Qpn, arrival: &Arrival<'_>) {
        self.received.count(arrival.length, packets(arrival));
        if is_notable(&arrival.headers) {
            note(&mut self.naks_received, qpn, "receives", &arrival.headers, arrival.length);
        }
    }

    /// Counts a direct copy, by either end.
    #[inline]
    pub(super) fn count_copy(&mut self, is_outward: bool, length: u32, packets: u32) {
        if is_outward { &mut self.sent } else { &mut self.received }.count(length, packets);
    }

    #[inline]
    pub(super) fn count_own_copy(&mut self, request: &OneSided) {
        let packets = request.mtu.packets(request.length);
        self.count_copy(request.access == Access::REMOTE_WRITE, request.length, packets);
        if is_tracing() {
            trace_copy(request);
        }
    }
}

#[inline]
pub(super) fn packets(arrival: &Arrival<'_>) -> u32 {
    arrival.burst_mtu.map_or(1, |mtu| mtu.packets(arrival.length))
}

#[derive(Clone, Copy)]
pub(super) enum Flow {
    In,
    Out,
}

#[cold]
pub(super) fn meter_flow(meter: &Meter, flow: Flow, bytes: u32, packets: u32, is_success: bool) {
    let [byte_count, packet_count] = match flow {
        Flow::In => [Count::BytesReceived, Count::PacketsReceived],
        Flow::Out => [Count::BytesSent, Count::PacketsSent],
    };
    meter.add(byte_count, bytes.into());
    meter.add(packet_count, packets.into());
    meter.add(Count::Successes, is_success.into());
}

/// Whether the packet says that a reliable request has been carried out.
pub(super) fn is_consent(headers: &Headers) -> bool {
    headers.body.is_response() && nak(headers).is_none()
}

#[inline]
fn is_tracing() -> bool {
    LevelFilter::current() == LevelFilter::TRACE
}

#[inline]
pub(super) fn nak(headers: &Headers) -> Option<Syndrome> {
    let Body::Acknowledge(aeth) = &headers.body else { return None };
    Some(aeth.syndrome).filter(|syndrome| !matches!(syndrome, Syndrome::Ack { .. }))
}

#[inline]
fn is_notable(headers: &Headers) -> bool {
    nak(headers).is_some() || is_tracing()
}

#[cold]
fn note(naks: &mut Naks, qpn: Qpn, does: &str, headers: &Headers, length: u32) {
    let Headers { position, body, .. } = headers;
    let psn = headers.psn.get();
    match nak(headers) {
        Some(syndrome) => {
            naks.count(syndrome);
            debug!("QP {qpn} {does} a NAK for PSN {psn}: {syndrome:?}");
        }
        None => trace!("QP {qpn} {does} {length} bytes at PSN {psn}: {position:?} {body:?}"),
    }
}

#[cold]
fn trace_copy(OneSided { initiator, length, psn, access, remote, .. }: &OneSided) {
    let does = if *access == Access::REMOTE_WRITE { "writes" } else { "reads" };
    trace!("QP {initiator} {does} {length} bytes directly at PSN {}: {remote:?}", psn.get());
}

#[cold]
pub(super) fn log_drop(arrival: &Arrival<'_>, reason: &str) {
    let (source, qpn) = (arrival.route.source, arrival.headers.destination);
    debug!("dropped a packet from {source} for QP {qpn}: {reason}");
}

impl QpEntry {
    /// With those that the transport keeps until a reset.
    pub(super) fn all_counters(&self) -> Counters {
        let (mut all, error_counters) = (self.counters, self.qp.error_counters());
        all.retries += Retries {
            timeout: error_counters.timeouts,
            sequence: error_counters.gaps,
            receiver_not_ready: error_counters.waits_for_receiver,
        };
        all.drops +=
            QpDrops { no_receive: error_counters.unreceived, refused: error_counters.refused };
        all
    }

    #[cold]
    pub(super) fn log_path(&self, path: Path) {
        let QpAttributes { peer, route, path_mtu, .. } = self.qp.attributes();
        let link = if let Path::Local(_) = path { "shared memory" } else { "UDP" };
        if self.qp.setup().kind != QpKind::Ud {
            let (qpn, host, mtu) = (self.qp.qpn(), route.destination, path_mtu.bytes());
            debug!("QP {qpn} leads to QP {peer} at {host}, over {link}, with MTU {mtu}");
        }
    }

    fn statistics(&self, egress: &Egress, resources: &Resources) -> QpStatistics {
        let (setup, attributes) = (self.qp.setup(), self.qp.attributes());
        let peer = self.peer.filter(|_| setup.kind != QpKind::Ud);
        let capacities = setup.capacities;
        let (posted, capacity) = (setup.shared_queue)
            .and_then(|srq| resources.waiting_receives(srq).zip(resources.srq_capacity(srq)))
            .unwrap_or((self.qp.waiting_receives(), capacities.receive_requests));
        QpStatistics {
            number: self.qp.qpn().get(),
            kind: setup.kind,
            state: attributes.state,
            connection: peer.map(|id| Connection {
                address: attributes.route.destination.ip(),
                number: attributes.peer.get(),
                is_local: matches!(egress.peers[id].path, Path::Local(_)),
            }),
            sends: Depth { posted: self.qp.taken_send_slots(), capacity: capacities.send_requests },
            receives: Depth { posted, capacity },
            shares_receives: setup.shared_queue.is_some(),
            counters: self.all_counters(),
        }
    }
}

impl Engine {
    /// Adds this shard's counts to `all`, and returns its queue pairs with the times of their creation.
    pub fn add_statistics(&self, all: &mut Statistics) -> Vec<(Instant, QpStatistics)> {
        let (queues, egress) = (&self.queues, &self.egress);
        let describe =
            |entry: &QpEntry| (entry.created, entry.statistics(egress, &queues.resources));
        let qps: Vec<_> = queues.qps.iter().map(describe).collect();
        all.age = all.age.max(queues.ledger.age());
        all.is_port_down = egress.is_port_down;
        all.has_packet_faults = egress.udp.has_faults();
        all.counters += queues.ledger.retired;
        qps.iter().for_each(|(_, entry)| all.counters += entry.counters);
        all.link_drops += self.link_drops();
        qps
    }

    fn link_drops(&self) -> LinkDrops {
        let (ledger, egress) = (&self.queues.ledger, &self.egress);
        let (mut arrived, udp) = (ledger.reported, egress.udp.losses());
        arrived += self.queues.drops;
        let mut drops = egress.drops;
        drops += LinkDrops {
            malformed: arrived.malformed,
            bad_crc: arrived.bad_crc,
            no_such_qp: arrived.no_such_qp,
            not_admitted: arrived.not_admitted,
            socket_overflow: udp.overflows,
            fault: udp.to_faults,
            port_down: ledger.shut_out,
            send_failed: udp.unsent,
            ..LinkDrops::default()
        };
        drops
    }
}

impl Egress {
    /// Counts a burst that has no link, or whose ring has stayed full.
    #[cold]
    pub(super) fn lose(&mut self, burst: &Transmit<'_>, has_ring: bool) {
        let (count, reason) = match (self.is_port_down, has_ring) {
            (true, _) => (&mut self.drops.port_down, "the port is down"),
            (false, true) => (&mut self.drops.peer_stalled, "its process takes nothing"),
            (false, false) => (&mut self.drops.peer_gone, "its process is gone"),
        };
        let (packets, qpn) = (burst.mtu.packets(burst.length), burst.headers.destination);
        *count += u64::from(packets);
        debug!("dropped {packets} packet(s) to QP {qpn}: {reason}");
    }
}
