//! What a peer's packets show of its settings. This works against any peer.

use std::time::Duration;

use softrdma_transport::{Incoming, QpChanges, QpKind, QueuePair};
use softrdma_wire::{Body, Headers, Nak, PathMtu, Psn, Qpn, Syndrome};

use crate::kind::Kind;
use crate::report::Report;
use crate::site::Site;
use crate::{Checker, World};

/// A first request that is further ahead than this was not preceded by lost ones.
const MAX_LOST: i32 = 1 << 16;
/// A quick responder never sees a second read. So the first few times that a queue pair has all
/// that it allows, its answers wait this long.
const HOLD: Duration = Duration::from_millis(5);
const MAX_HOLDS: u8 = 4;

/// When a queue pair may answer the packet that has just come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    AtOnce,
    After(Duration),
}

#[derive(Default)]
pub(crate) struct Agreement {
    /// The first PSNs, until a packet shows that the peer agrees.
    receive_psn: Option<Psn>,
    send_psn: Option<Psn>,
    pub ready_to_receive: Option<Site>,
    ready_to_send: Option<Site>,
    holds: u8,
}

impl Agreement {
    pub fn note(&mut self, changes: &QpChanges) {
        if changes.receive_psn.is_some() {
            (self.receive_psn, self.ready_to_receive) = (changes.receive_psn, Some(Site::here()));
        }
        if changes.send_psn.is_some() {
            (self.send_psn, self.ready_to_send) = (changes.send_psn, Some(Site::here()));
        }
    }

    fn check_mtu<P>(&self, qp: &QueuePair, packet: &Incoming<'_, P>) {
        let (own, length) = (qp.mtu().bytes(), packet.length);
        let is_full = !packet.headers.position.ends();
        let theirs = match packet.burst_mtu.map(PathMtu::bytes) {
            Some(theirs) if theirs != own => theirs.to_string(),
            None if is_full && length != own => length.to_string(),
            None if length > own => format!("at least {}", length.next_power_of_two()),
            _ => return,
        };
        let what = format!(
            "{} has a path MTU of {own} bytes, and the peer's is {theirs}. Any message that is \
             longer than the smaller of them fails.",
            connection(qp)
        );
        let fix = "exchange the ports' active_mtu, and give both QPs the smaller as path_mtu.";
        Report::finding(Kind::MtuMismatch, what, fix)
            .at("Moved to RTR", &self.ready_to_receive)
            .file();
    }

    fn check_request(&mut self, qp: &QueuePair, psn: Psn) {
        let Some(expected) = self.receive_psn else { return };
        let outcome = match psn.lead_over(expected) {
            0 => return self.receive_psn = None,
            1..MAX_LOST => return,
            ..0 => "It is taken for a duplicate, and dropped.",
            MAX_LOST.. => "It is refused as out of sequence.",
        };
        let (expected, psn) = (number(expected), number(psn));
        let what = format!(
            "{} has rq_psn {expected}, but the peer's first request has PSN {psn}. {outcome}",
            connection(qp)
        );
        psn_mismatch(what).at("Moved to RTR", &self.ready_to_receive).file();
    }

    fn check_response(&mut self, qp: &QueuePair, headers: &Headers) {
        let Some(first) = self.send_psn.take() else { return };
        if headers.psn.since(first) < qp.attributes().send_psn.since(first) {
            return;
        }
        let expected = match headers.body {
            Body::Acknowledge(aeth) if aeth.syndrome == Syndrome::Nak(Nak::Sequence) => headers.psn,
            _ => headers.psn.advance(1),
        };
        let what = format!(
            "{} has sq_psn {}, but the peer expects PSN {}. Requests will end with \
             IBV_WC_RETRY_EXC_ERR.",
            connection(qp),
            number(first),
            number(expected)
        );
        psn_mismatch(what).at("Moved to RTS", &self.ready_to_send).file();
    }

    fn check_depth(&mut self, qp: &QueuePair) -> Pace {
        let (outstanding, allowed) = (qp.unanswered_reads() + 1, qp.attributes().responder_depth);
        if outstanding > usize::from(allowed) {
            let what = format!(
                "{} has max_dest_rd_atomic {allowed}, but the peer has had at least {outstanding} \
                 of its RDMA reads and atomics outstanding at once. An adapter may fail the \
                 connection for that.",
                connection(qp)
            );
            let fix = "make each side's max_rd_atomic no more than the other's max_dest_rd_atomic. \
                       With librdmacm, those are initiator_depth and responder_resources.";
            let report = Report::finding(Kind::ReadDepthMismatch, what, fix);
            report.at("Moved to RTR", &self.ready_to_receive).file();
        } else if outstanding == usize::from(allowed) && self.holds < MAX_HOLDS {
            self.holds += 1;
            return Pace::After(HOLD);
        }
        Pace::AtOnce
    }
}

fn psn_mismatch(what: String) -> Report {
    let fix = "give each side's rq_psn the other side's sq_psn. Check the exchange for byte order, \
               and for local and remote values that are swapped.";
    Report::finding(Kind::PsnMismatch, what, fix)
}

fn number(psn: Psn) -> String {
    format!("{0} ({0:#x})", psn.get())
}

pub(crate) fn connection(qp: &QueuePair) -> String {
    let attributes = qp.attributes();
    format!(
        "QP {}, connected to QP {} at {},",
        qp.qpn(),
        attributes.peer,
        attributes.route.destination
    )
}

impl Checker {
    /// Call before the packet is delivered. `is_from_here` if its source is one of the device's GIDs.
    pub fn arriving<P>(
        &mut self,
        packet: &Incoming<'_, P>,
        is_from_here: bool,
        world: &impl World,
    ) -> Pace {
        let headers = &packet.headers;
        let qp = world.qp(headers.destination).filter(|qp| qp.admits(packet.route, headers));
        let connected = qp.filter(|qp| qp.setup().kind != QpKind::Ud);
        if !matches!(headers.body, Body::Acknowledge(_))
            && (qp.is_some() || headers.destination == Qpn::MULTICAST)
        {
            let sender = connected.map_or(headers.datagram.source, |qp| qp.attributes().peer);
            self.release_sent(is_from_here.then_some(sender), world);
        }
        let (Some(qp), Some(shadow)) = (connected, self.qps.get_mut(&headers.destination)) else {
            return Pace::AtOnce;
        };
        let agreement = &mut shadow.agreement;
        agreement.check_mtu(qp, packet);
        if headers.body.is_response() {
            shadow.reach.was_answered = true;
            agreement.check_response(qp, headers);
        } else if headers.service.is_reliable() {
            agreement.check_request(qp, headers.psn);
            let is_new = headers.psn == qp.attributes().receive_psn;
            if is_new && !matches!(headers.body, Body::Send(_) | Body::Write { .. }) {
                return agreement.check_depth(qp);
            }
        }
        Pace::AtOnce
    }
}
