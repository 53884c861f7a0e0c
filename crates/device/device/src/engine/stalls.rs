//! An adapter answers while its program is stopped. We cannot, so a requester waits for a peer that lives
//! but has yet to see the request, and spends no retry on it.

use std::time::{Duration, Instant};

use softrdma_host::{Slot, Stall};
use softrdma_link::Arrival;
use softrdma_transport::Inquiry;
use softrdma_wire::{QKey, Qpn};

use super::inquiries::ANSWER_TIME;
use super::peers::Path;
use super::{Engine, Queues};

/// A ring is stalled if what was in it stays unread for this long.
const OBSERVATION: Duration = Duration::from_millis(10);
const QUESTION_INTERVAL: Duration = Duration::from_millis(30);
const MIN_ANSWER_LIFETIME: Duration = Duration::from_millis(200);

impl Engine {
    /// Comes before a queue pair's timer is handled, and may put its ACK timeout off.
    pub(super) fn excuse_stalled_peer(&mut self, qpn: Qpn, now: Instant) {
        let Ok(entry) = self.queues.qps.get(qpn) else { return };
        let (Some(expiry), Some(id), false) =
            (entry.qp.expiry(now), entry.peer, self.egress.is_port_down)
        else {
            return;
        };
        let peer = &mut self.egress.peers[id];
        match (peer.path, &self.egress.local) {
            (Path::Local(slot), Some(local)) => match entry.unread_mark.take() {
                Some(mark)
                    if local.is_behind(slot, mark) && local.other_user(slot) == entry.peer_user =>
                {
                    entry.qp.wait_for_peer(now + expiry.length, true);
                }
                None if local.is_behind(slot, u64::MAX) => {
                    entry.unread_mark = Some(local.position(slot));
                    entry.qp.wait_for_peer(now + OBSERVATION, false);
                }
                _ => {}
            },
            (Path::Udp(address, slot), _) => {
                let lifetime = MIN_ANSWER_LIFETIME.max(expiry.length * 3 / 2);
                let is_fresh = |at: &Instant| now < *at + lifetime;
                if self.queues.stalled.get(&(address, slot)).is_some_and(is_fresh) {
                    entry.qp.wait_for_peer(now + expiry.length, true);
                } else if expiry.is_last && !entry.asked_at.as_ref().is_some_and(is_fresh) {
                    entry.qp.wait_for_peer(now + ANSWER_TIME, false);
                }
                entry.asked_at = Some(now);
                if peer.asked_at.is_none_or(|at| now >= at + QUESTION_INTERVAL) {
                    peer.asked_at = Some(now);
                    let attributes = entry.qp.attributes();
                    self.egress.send_mad(
                        &attributes.route,
                        &Stall { asker: qpn, subject: attributes.peer }.to_bytes(),
                        now,
                    );
                }
            }
            _ => {}
        }
    }
}

impl Queues {
    /// Says whether `arrival` is a far helper's answer, or an [`Inquiry`].
    pub(super) fn take_mad(&mut self, arrival: &Arrival<'_>, now: Instant) -> bool {
        let mut mad = [0; 256];
        if arrival.headers.datagram.qkey != QKey::MANAGEMENT || arrival.payload.len() != mad.len() {
            return false;
        }
        arrival.payload.copy_to(&mut mad);
        if let Some(inquiry) = Inquiry::parse(&mad) {
            self.take_inquiry(arrival.route, inquiry, now);
            return true;
        }
        let Some(Stall { asker, subject }) = Stall::parse(&mad) else { return false };
        if self.is_connected(asker, (arrival.route.source, subject)) {
            if self.stalled.len() >= Slot::QPS as usize {
                self.stalled.clear();
            }
            self.stalled.insert((arrival.route.source, Slot::of(subject)), now);
        }
        true
    }
}
