//! Asks for the checker why a peer is silent, and answers such questions.

use std::time::{Duration, Instant};

use softrdma_transport::{Inquiry, QpKind, QpState, Standing, Whereabouts};
use softrdma_wire::{Gid, Qpn, Route};

use super::{Engine, Queues};

/// For a queue pair that would fail before its first question could be answered.
pub(super) const ANSWER_TIME: Duration = Duration::from_millis(100);
const MAX_UNANSWERED: usize = 256;

impl Engine {
    /// Comes before a queue pair's timer is handled, and may put its last ACK timeout off.
    #[cold]
    pub(super) fn inquire(&mut self, asker: Qpn, now: Instant) {
        let (Ok(entry), Some(checking)) = (self.queues.qps.get(asker), &mut self.queues.checking)
        else {
            return;
        };
        let Some(expiry) = entry.qp.expiry(now) else { return };
        let earlier = checking.checker.asking(asker, now);
        if expiry.is_last && earlier.is_none_or(|at| now > at + 2 * expiry.length.max(ANSWER_TIME))
        {
            entry.qp.wait_for_peer(now + ANSWER_TIME, false);
        }
        let attributes = entry.qp.attributes();
        self.egress.send_inquiry(
            &attributes.route,
            &Inquiry { asker, subject: attributes.peer, answer: None },
            now,
        );
    }

    #[cold]
    pub(super) fn answer_inquiries(&mut self, now: Instant) {
        for (route, answer) in std::mem::take(&mut self.queues.answers) {
            self.egress.send_inquiry(&route, &answer, now);
        }
    }
}

impl Queues {
    /// Only the peer's host may answer a question about the peer.
    pub(super) fn is_connected(&self, qpn: Qpn, peer: (Gid, Qpn)) -> bool {
        let attributes = self.qps.peek(qpn).map(|entry| entry.qp.attributes());
        attributes.is_some_and(|it| (it.route.destination, it.peer) == peer)
    }

    #[cold]
    pub(super) fn take_inquiry(&mut self, route: &Route, inquiry: Inquiry, now: Instant) {
        let Inquiry { asker, subject, answer } = inquiry;
        match answer {
            Some(standing) if self.is_connected(asker, (route.source, subject)) => {
                self.check(|checker, _| checker.told_of_peer(asker, standing, now));
            }
            // Queue pair numbers are hard to guess, and stay so for the network unless a test is running.
            None if self.checking.is_none() && !self.is_own(route.source) => {}
            None if self.answers.len() < MAX_UNANSWERED => {
                let standing = Standing {
                    whereabouts: self.whereabouts(subject, asker),
                    age: self.ledger.age(),
                };
                self.answers
                    .push((route.reversed(), Inquiry { answer: Some(standing), ..inquiry }));
            }
            _ => {}
        }
    }

    fn whereabouts(&self, qpn: Qpn, asker: Qpn) -> Whereabouts {
        let Some(entry) = self.qps.peek(qpn) else {
            return if self.qps.has_had(qpn) {
                Whereabouts::Gone
            } else {
                Whereabouts::NeverExisted
            };
        };
        let attributes = entry.qp.attributes();
        let Route { source, destination, .. } = attributes.route;
        match attributes.state {
            QpState::Reset | QpState::Init if !entry.has_been_ready => Whereabouts::NeverReady,
            QpState::Reset | QpState::Init | QpState::Error => Whereabouts::Stopped,
            _ if entry.qp.setup().kind == QpKind::Ud => Whereabouts::NeverExisted,
            // It may have left the asker for another, as in a pool.
            _ if entry.has_been_reset && attributes.peer != asker => Whereabouts::Stopped,
            _ => Whereabouts::Connected { peer: attributes.peer, source, destination },
        }
    }
}
