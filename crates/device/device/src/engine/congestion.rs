//! Signs of congestion that come from outside the transport: ECN, and a socket that has overflowed.

use std::time::{Duration, Instant};

use softrdma_link::Arrival;
use softrdma_wire::{Body, Psn, Qpn, Route, Service};

use super::peers::Path;
use super::{Engine, Queues};

/// For one queue pair, as in DCQCN.
const NOTIFICATION_INTERVAL: Duration = Duration::from_micros(50);

/// After an overflow, a queue pair that has moved on within this time has lost nothing.
const OVERFLOW_PATIENCE: Duration = Duration::from_millis(5);

/// The queue pairs that an overflow may have hit, each with the PSN that it expected then.
pub(super) struct Suspects {
    pub due: Instant,
    qps: Vec<(Qpn, Psn)>,
}

impl Queues {
    /// Answers a packet that has ECN's mark.
    #[cold]
    pub(super) fn note_mark(&mut self, Arrival { route, headers, .. }: &Arrival<'_>, now: Instant) {
        let Ok(entry) = self.qps.get(headers.destination) else { return };
        if !entry.qp.admits(route, headers) || matches!(headers.body, Body::Acknowledge(_)) {
            return;
        }
        if entry.notified_at.is_none_or(|at| now >= at + NOTIFICATION_INTERVAL) {
            entry.notified_at = Some(now);
            entry.counters.congestion.notifications_sent += 1;
            let sender = if headers.service == Service::Ud {
                headers.datagram.source
            } else {
                entry.qp.attributes().peer
            };
            let own = headers.body.is_response().then_some(headers.destination);
            self.marks.push(Mark {
                back: Route::new(route.destination, route.source),
                sender,
                own,
            });
        }
    }
}

pub(super) struct Mark {
    back: Route,
    sender: Qpn,
    /// The queue pair whose read has asked for the packet. Only that can slow a softrdma responder down.
    own: Option<Qpn>,
}

impl Engine {
    /// Follows receiving over UDP.
    #[inline]
    pub(super) fn heed_congestion(&mut self, now: Instant) {
        while let Some(Mark { back, sender, own }) = self.queues.marks.pop() {
            self.egress.udp.notify_of_congestion(&back, sender);
            own.inspect(|qpn| self.slow_down(*qpn, &back, now));
        }
        while let Some((route, qpn)) = self.egress.udp.notifications.pop() {
            match self.queues.qps.get(qpn) {
                Ok(entry) => entry.counters.congestion.notifications_received += 1,
                Err(_) => self.queues.drops.no_such_qp += 1,
            }
            self.slow_down(qpn, &route.reversed(), now);
        }
        if std::mem::take(&mut self.egress.udp.has_overflowed) {
            self.suspect_overflow(now);
        }
    }

    fn slow_down(&mut self, qpn: Qpn, route: &Route, now: Instant) {
        let peers = &mut self.egress.peers;
        if let Some(id) = self.queues.qps.peek(qpn).and_then(|entry| entry.peer)
            && matches!(peers[id].path, Path::Udp(address, _) if address == route.destination)
        {
            peers[id].window.on_mark(now);
        }
    }

    /// An adapter sends far more than a socket holds before it asks for an ACK, so the end of its burst may be all
    /// that is missing.
    #[cold]
    fn suspect_overflow(&mut self, now: Instant) {
        let qps = self.queues.qps.iter().filter(|entry| entry.qp.awaits_more_packets());
        let qps = qps.map(|entry| (entry.qp.qpn(), entry.qp.attributes().receive_psn)).collect();
        let due = self.suspects.as_ref().map_or(now + OVERFLOW_PATIENCE, |earlier| earlier.due);
        self.suspects = Some(Suspects { due, qps });
    }

    /// A NAK in vain would end a connection that allows no retry.
    pub(super) fn report_overflow(&mut self, now: Instant) {
        let Some(Suspects { qps, .. }) = self.suspects.take_if(|it| it.due <= now) else { return };
        for (qpn, psn) in qps {
            if let Ok(entry) = self.queues.qps.get(qpn)
                && entry.qp.attributes().receive_psn == psn
            {
                entry.qp.note_overflow();
                self.queues.qps.mark_ready(qpn);
            }
        }
    }
}
