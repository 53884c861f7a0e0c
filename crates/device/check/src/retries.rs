//! Why a peer gives no answer, from what it says when asked and from the link to it.

use std::io;
use std::time::Instant;

use softrdma_transport::{QueuePair, Standing, Whereabouts};
use softrdma_wire::{PathMtu, Qpn};

use crate::Checker;
use crate::checker::Qp;
use crate::kind::Kind;
use crate::peers::connection;
use crate::posts::Request;
use crate::report::Report;
use crate::site::Site;
use crate::words::bytes;

/// What lies between a queue pair and its peer, when it is connected.
pub struct Link {
    pub interface: String,
    pub mtu: PathMtu,
    /// Why the host has no route from the one GID to the other.
    pub route_error: Option<io::Error>,
}

#[derive(Default)]
pub(crate) struct Reach {
    link: Option<(Link, Instant)>,
    pub was_answered: bool,
    /// When the peer was last asked about.
    asked_at: Option<Instant>,
    whereabouts: Option<Whereabouts>,
}

impl Checker {
    pub fn connected(&mut self, qpn: Qpn, link: Link, now: Instant) {
        self.qps.entry(qpn).and_modify(|shadow| shadow.reach.link = Some((link, now)));
    }

    /// Notes a question about `qpn`'s peer, and gives the time of the one before.
    pub fn asking(&mut self, qpn: Qpn, now: Instant) -> Option<Instant> {
        self.qps.get_mut(&qpn)?.reach.asked_at.replace(now)
    }

    pub fn told_of_peer(
        &mut self,
        qpn: Qpn,
        Standing { whereabouts, age }: Standing,
        now: Instant,
    ) {
        let Some(Qp { reach, .. }) = self.qps.get_mut(&qpn) else { return };
        // One who came after the connection was made may have taken the place of the peer.
        let is_newcomer = reach.link.as_ref().is_none_or(|(_, connected)| now - *connected > age);
        let had_one = reach.whereabouts.is_some_and(|earlier| earlier != Whereabouts::NeverExisted);
        reach.whereabouts = Some(match whereabouts {
            _ if is_newcomer => Whereabouts::Gone,
            Whereabouts::NeverExisted if had_one => Whereabouts::Gone,
            _ => whereabouts,
        });
    }
}

impl Qp {
    /// Between hosts, such a request would end with `IBV_WC_RETRY_EXC_ERR`.
    pub fn check_length(&self, qp: &QueuePair, request: &Request, site: &Site) {
        let Some((Link { interface, mtu, .. }, _)) = &self.reach.link else { return };
        if qp.mtu() > *mtu && request.length() > mtu.bytes().into() {
            let what = format!(
                "{} has a path MTU of {}, but {interface} carries at most {}. Between hosts, this message of {} is \
                 lost, and ends with IBV_WC_RETRY_EXC_ERR.",
                connection(qp),
                qp.mtu().bytes(),
                mtu.bytes(),
                bytes(request.length()),
            );
            let fix = "set path_mtu no higher than the active_mtu that ibv_query_port gives, on both sides.";
            let report = Report::finding(Kind::MtuTooLarge, what, fix);
            report.at("Moved to RTR", &self.agreement.ready_to_receive).at("Posted", site).file();
        }
    }

    /// `name` is that of the request whose retries have run out.
    pub fn explain_silence(&self, qp: &QueuePair, name: &str, site: &Site) {
        // Without a timeout, the peer has answered with NAKs, which speak for themselves.
        if self.reach.asked_at.is_none() {
            return;
        }
        let what = |cause: &str| {
            format!(
                "{} got no answer to {name}, which ends with IBV_WC_RETRY_EXC_ERR. {cause}",
                connection(qp)
            )
        };
        let report = match self.reach.mistake(qp) {
            Some((cause, fix)) => Report::finding(Kind::RetryExceeded, what(&cause), fix),
            None => Report::note(
                Kind::RetryExceeded,
                what(self.reach.mishap()),
                "look at the peer and the network.",
            ),
        };
        report.at("Moved to RTR", &self.agreement.ready_to_receive).at("Posted", site).file();
    }
}

impl Reach {
    /// The cause and its fix, if it is the program's.
    fn mistake(&self, qp: &QueuePair) -> Option<(String, &'static str)> {
        let (route, link) =
            (qp.attributes().route, self.link.as_ref().filter(|_| !self.was_answered)?);
        Some(match (self.whereabouts, &link.0.route_error) {
            (None, Some(error)) => (
                format!("Its GID {} cannot reach that address: {error}.", route.source),
                "set grh.sgid_index to a GID on the peer's network; `softrdma devices` lists them.",
            ),
            (Some(Whereabouts::NeverExisted), _) => (
                "No QP with that number has existed there.".into(),
                "give dest_qp_num the peer's qp_num, and grh.dgid its GID. Check the exchange for byte order, and \
                 for local and remote values that are swapped.",
            ),
            (Some(Whereabouts::NeverReady), _) => (
                "The peer's QP has never reached RTR.".into(),
                "send only when the peer has said that its QP is in RTR.",
            ),
            (Some(Whereabouts::Connected { peer, .. }), _) if peer != qp.qpn() => (
                format!("The peer's QP is connected to QP {peer}, and answers to that."),
                "give each side's dest_qp_num the other side's qp_num.",
            ),
            (Some(Whereabouts::Connected { source, destination, .. }), _)
                if (destination, source) != (route.source, route.destination) =>
            {
                (
                    format!(
                        "It sends from {}, but the peer's QP takes only packets from {destination} to {source}.",
                        route.source
                    ),
                    "give each side's grh.dgid the GID that the other side's grh.sgid_index names.",
                )
            }
            _ => return None,
        })
    }

    fn mishap(&self) -> &'static str {
        match self.whereabouts {
            Some(Whereabouts::Connected { .. }) if !self.was_answered => {
                "The peer's QP is ready, so packets were lost or its PSN differs."
            }
            Some(Whereabouts::Connected { .. }) => {
                "The peer's QP works, but its answers no longer come."
            }
            Some(Whereabouts::Stopped) => "The peer's QP has failed, or has been reset.",
            Some(_) => "The peer has destroyed its QP, or has ended.",
            None => {
                "Nothing answers at that address. The peer may have ended or never have reached RTR, the GID may be \
                 wrong, or the network may have failed. Only a peer under --check can say more."
            }
        }
    }
}
