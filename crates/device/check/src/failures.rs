//! Explains the requests that the transport has failed or refused.

use std::time::Instant;

use softrdma_transport::{
    Access, DomainId, ErrorRecord, KeyError, Operation, QpKind, QueuePair, ReceiveTarget, Refusal,
    Refused, Sge, Status,
};
use softrdma_wire::{Body, GRH_LENGTH, Key, Qpn, RemoteAddress};

use crate::kind::Kind;
use crate::posts::Request;
use crate::receives::is_long;
use crate::regions::{Regions, Violation};
use crate::report::Report;
use crate::sends::Posted;
use crate::site::Site;
use crate::words::{self, bytes};
use crate::{Checker, World};

const PEER_MUST_POST: &str = "have the peer post its receives before this side sends, and post \
    another for each one that completes. An rnr_retry of 7 waits for ever.";
const LONGER_RECEIVES: &str = "make every receive as long as the longest message that may come.";

impl Checker {
    /// Call before anything more is posted to the queue pair.
    pub fn explain(
        &mut self,
        qpn: Qpn,
        error_record: ErrorRecord,
        now: Instant,
        world: &impl World,
    ) {
        let (Some(shadow), Some(qp)) = (self.qps.get_mut(&qpn), world.qp(qpn)) else { return };
        match error_record {
            ErrorRecord::Refused(Refused { refusal: Refusal::Injected(_), .. }) => {
                self.has_failed_a_receive = true;
            }
            // A peer that shares this process's rules may have failed its receive by one of them.
            ErrorRecord::SendFailed {
                status: Status::RemoteAccess | Status::RemoteInvalidRequest,
                ..
            } if self.has_failed_a_receive
                || world.resources().injected_errors.awaits_receives() => {}
            ErrorRecord::Refused(refused) => self.explain_refusal(qp, &refused, now, world),
            ErrorRecord::SendFailed { unfinished, status: Status::RetryExceeded } => {
                if let Some((name, site)) =
                    shadow.sends.oldest(unfinished).map(|it| (it.name(qpn), it.site.clone()))
                {
                    shadow.explain_silence(qp, &name, &site);
                }
            }
            ErrorRecord::SendFailed { unfinished, status } => {
                if let Some(posted) = shadow.sends.oldest(unfinished) {
                    explain_failure(qp, (posted, status), &self.regions, world);
                }
            }
            ErrorRecord::PeerNotReady { unfinished } => {
                if let Some(posted) = shadow.sends.oldest(unfinished) {
                    explain_wait(qp, posted, now);
                }
            }
        }
    }

    fn explain_refusal(
        &mut self,
        qp: &QueuePair,
        refused: &Refused,
        now: Instant,
        world: &impl World,
    ) {
        let Refused { refusal, headers, target, .. } = *refused;
        let (noun, needed) = match headers.body {
            Body::Send(_) => ("A send", Access::empty()),
            Body::ReadRequest(_) => ("An RDMA read", Access::REMOTE_READ),
            Body::Atomic { .. } => ("An atomic", Access::REMOTE_ATOMIC),
            Body::Flush(feth, _) => ("A flush", Access::for_flush(feth)),
            _ => ("An RDMA write", Access::REMOTE_WRITE),
        };
        let (qpn, setup, attributes) = (qp.qpn(), qp.setup(), qp.attributes());
        let sender =
            if setup.kind == QpKind::Ud { headers.datagram.source } else { attributes.peer };
        let who = format!("{noun} from the peer's QP {sender} to QP {qpn}");
        let queue = match (setup.kind, setup.shared_queue) {
            (QpKind::XrcReceive, _) => ReceiveTarget::Shared(headers.shared_queue),
            (_, shared) => shared.map_or(ReceiveTarget::Qp(qpn), ReceiveTarget::Shared),
        };
        let receive = refused.receive.and_then(|receive| {
            Some((receive, self.receives.get(&queue)?.taken(receive.id, receive.waiting)?))
        });
        let created = self.qps.get(&qpn).map(|shadow| &shadow.created);
        match (refusal, receive, target) {
            // A member of a group gets its own messages too, whether or not it wants any.
            (Refusal::NotReady, ..) if headers.destination != Qpn::MULTICAST => {
                let is_reliable = headers.service.is_reliable();
                self.receives.entry(queue).and_modify(|it| it.ran_dry(&who, is_reliable, now));
            }
            (_, _, Some(target)) if target.start.key == Key::INJECTED => {}
            (Refusal::RemoteKey(error), _, Some(target)) => {
                let RemoteAddress { address, key } = target.start;
                let range = Sge { address, length: target.length, key };
                self.regions
                    .report(Violation { who, range, needed, error, posted: None, created }, world);
            }
            (Refusal::Invalidate(_), ..) => {
                let what = format!("{who} asks to invalidate a key that it may not.");
                let fix = "invalidate only the current key of a type 2 window that this QP bound.";
                Report::finding(Kind::BadKey, what, fix).at("QP created", created).file();
            }
            (Refusal::ReceiveKey(_), Some((receive, (request, site))), _) => {
                let name = request.name(queue);
                explain_list((request, &name, site), receive.domain, &self.regions, world);
            }
            (Refusal::Overflow, Some((receive, (request, site))), _) => {
                let (needed, room) = (receive.needed, request.length());
                let least = if headers.position.ends() { "" } else { "at least " };
                let (header, outcome) = match setup.kind {
                    QpKind::Ud => (
                        format!(", with the {GRH_LENGTH} of a datagram's routing header"),
                        "so it is dropped",
                    ),
                    _ => (String::new(), "which ends with IBV_WC_LOC_LEN_ERR"),
                };
                let what = format!(
                    "{who} needs {least}{}{header}. That is {} more than the {room} of {}, {outcome}.",
                    bytes(needed),
                    needed.saturating_sub(room),
                    request.name(queue),
                );
                Report::finding(Kind::OutOfBounds, what, LONGER_RECEIVES).at("Posted", site).file();
            }
            (Refusal::Overflow, None, _) if setup.kind == QpKind::Ud => {
                let what = format!(
                    "{who} is longer than the next receive of {}, so it is dropped.",
                    words::queue(queue)
                );
                Report::finding(Kind::OutOfBounds, what, LONGER_RECEIVES)
                    .at("QP created", created)
                    .file();
            }
            (Refusal::Opcode, ..) if !attributes.access.contains(needed) => {
                let (needed, given) = (words::access(needed), words::access(attributes.access));
                let what = format!("{who} needs {needed}, but the QP has {given}.");
                let fix = format!("add {needed} to qp_access_flags when the QP goes to INIT.");
                Report::finding(Kind::AccessDenied, what, fix).at("QP created", created).file();
            }
            (Refusal::Misaligned, _, Some(target)) => {
                let what =
                    format!("{who} names {:#x}, which is not aligned.", target.start.address);
                let report = Report::finding(Kind::InvalidRequest, what, "align it to 8 bytes.");
                report.at("Region registered", self.regions.site(target.start.key)).file();
            }
            // The rest show in the packets themselves, or are the doing of the network or the user.
            _ => {}
        }
    }
}

/// Reports the first bad SGE of a request, which comes with its name and its site.
fn explain_list(
    (request, name, site): (&Request, &str, &Site),
    domain: DomainId,
    regions: &Regions,
    world: &impl World,
) {
    let writes = request.takes_data();
    let needed = if writes { Access::LOCAL_WRITE } else { Access::empty() };
    let violation = |(index, &range): (usize, &Sge)| {
        let error = match world.resources().span(domain, range, needed) {
            _ if range.length == 0 => return None,
            Ok(span) if world.is_mapped(span, writes) => return None,
            Ok(_) => KeyError::Unmapped,
            Err(error) => error,
        };
        let who = format!("SGE {index} of {name}");
        Some(Violation { who, range, needed, error, posted: Some(site), created: None })
    };
    if let Some(violation) = request.list.iter().enumerate().find_map(violation) {
        regions.report(violation, world);
    }
}

fn explain_failure(
    qp: &QueuePair,
    (posted, status): (&Posted, Status),
    regions: &Regions,
    world: &impl World,
) {
    let (request, name, peer) = (&posted.request, posted.name(qp.qpn()), qp.attributes().peer);
    let target = match request.operation {
        Some(
            Operation::Write { to: at, .. }
            | Operation::Read { from: at }
            | Operation::Atomic { at, .. }
            | Operation::AtomicWrite { to: at },
        ) => format!(", for address {:#x} with rkey {:#x},", at.address, at.key.0),
        _ => String::new(),
    };
    let refusal = |status| format!("The peer's QP {peer} refused {name}{target} with {status}.");
    let report = match status {
        Status::LocalProtection => {
            return explain_list((request, &name, &posted.site), qp.setup().domain, regions, world);
        }
        Status::LocalLength => Report::finding(
            Kind::InvalidRequest,
            format!(
                "The {name} has {}, and ends with IBV_WC_LOC_LEN_ERR.",
                bytes(request.length())
            ),
            format!(
                "give an atomic 8 bytes, a datagram at most the MTU of {}, and any other request at \
                 most 2 GiB.",
                qp.mtu().bytes()
            ),
        ),
        Status::WindowBind => Report::finding(
            Kind::BadKey,
            format!("The {name} ends with IBV_WC_MW_BIND_ERR."),
            "bind within a region of the same domain that has IBV_ACCESS_MW_BIND. Invalidate only \
             type 2 windows, and do so before binding one again.",
        ),
        Status::RnrRetryExceeded => Report::finding(
            Kind::ReceiveQueueDry,
            format!(
                "The peer's QP {peer} had no receive posted for {name}. With an rnr_retry of {}, \
                 it ends with IBV_WC_RNR_RETRY_EXC_ERR.",
                qp.attributes().rnr_retry_count
            ),
            PEER_MUST_POST,
        ),
        Status::RemoteAccess => Report::finding(
            Kind::PeerRefused,
            refusal("IBV_WC_REM_ACCESS_ERR"),
            "compare the rkey, the address and the length with the peer's region, which also needs \
             the right access flags. Under --check, the peer's own report says which is wrong.",
        ),
        Status::RemoteInvalidRequest => Report::finding(
            Kind::PeerRefused,
            refusal("IBV_WC_REM_INV_REQ_ERR"),
            "check the length of the peer's receive, and its QP's access flags, path MTU and read \
             depth. Under --check, the peer's own report says which is wrong.",
        ),
        Status::RemoteOperation => Report::note(
            Kind::PeerRefused,
            refusal("IBV_WC_REM_OP_ERR"),
            "look at the peer, whose own receive failed.",
        ),
        _ => return,
    };
    report.at("Posted", &posted.site).file();
}

fn explain_wait(qp: &QueuePair, posted: &mut Posted, now: Instant) {
    let (since, refusals) =
        posted.not_ready.map_or((now, 1), |(since, n)| (since, n.saturating_add(1)));
    posted.not_ready = Some((since, refusals));
    let what = || {
        let (peer, name) = (qp.attributes().peer, posted.name(qp.qpn()));
        format!("The peer's QP {peer} had no receive posted for {name} (receiver not ready, RNR)")
    };
    let report = if refusals == 1 {
        Report::note(
            Kind::ReceiveQueueDry,
            format!("{}, so that had to wait.", what()),
            PEER_MUST_POST,
        )
    } else if is_long(since, refusals, now) {
        let what = format!("{}, and {:.1?} later it still has none.", what(), now - since);
        Report::finding(Kind::ReceiveQueueDry, what, PEER_MUST_POST)
    } else {
        return;
    };
    report.at("Posted", &posted.site).file();
}
