//! The short way through the engine, for brief packets on the local link. It reads no exact time,
//! and leaves everything else to [`Engine::progress`] and [`Engine::push`]. It has no hooks, so
//! it is only for a device that is [unwatched](crate::shared::Shared::unwatched).

use softrdma_link::{Glance, SharedBytes};
use softrdma_transport::Context;
use softrdma_wire::Qpn;

use super::Engine;
use super::peers::Way;
use crate::memory::{self, ProcessMemory};

/// Polls in a row that may leave the timers alone. Empty ones take a few microseconds in all.
pub(super) const MOST_GLANCES: u32 = 256;

impl Engine {
    /// Takes and acknowledges the brief packets that have come. Anything but [`Glance::More`] stands
    /// in for a round of progress.
    #[inline(always)]
    pub fn glance(&mut self) -> Glance {
        let Some(local) = &mut self.outlets.local else { return Glance::More };
        let found = if local.look() { self.take_briefs() } else { Glance::Nothing };
        if self.glances_left == 0 || !self.is_settled() {
            return Glance::More;
        }
        self.glances_left -= 1;
        found
    }

    /// Follows whatever sent brief packets. It waits for them to reach the other core, so after a
    /// glance it is best left until the completions have been handed over.
    #[inline(always)]
    pub fn flush_briefs(&mut self) {
        if let Some(local) = &mut self.outlets.local {
            local.flush();
        }
    }

    /// Sends what was just posted, if it is brief. Says whether that was all.
    #[inline(always)]
    pub fn push_briefly(&mut self, qpn: Qpn) -> bool {
        let is_all = self.is_line_empty() && self.serve_briefly(qpn);
        self.flush_briefs();
        is_all
    }

    #[inline(always)]
    fn is_settled(&self) -> bool {
        self.queues.pairs.ready_count() == 0 && self.is_line_empty()
    }

    /// No queue pair waits for room, so none can be overtaken.
    #[inline(always)]
    pub(super) fn is_line_empty(&self) -> bool {
        self.outlets.peers.blocked.is_empty()
    }

    #[inline(never)]
    fn take_briefs(&mut self) -> Glance {
        let is_line_empty = self.is_line_empty();
        let Some(local) = self.outlets.local.as_mut().filter(|_| is_line_empty) else {
            return Glance::More;
        };
        // Otherwise a stream would hold up the timers for so many whole rounds, which are rare.
        self.rounds_without_timers += 1;
        let (pairs, now) = (&mut self.queues.pairs, self.clock.soon());
        let cx =
            &mut Context { now, resources: &mut self.queues.resources, memory: &mut ProcessMemory };
        let mut found = local.take_briefs(
            #[inline(always)]
            |route, brief, payload| {
                let (Ok(pair), length) = (pairs.get(brief.destination), payload.len() as u32)
                else {
                    return false;
                };
                let is_taken = pair.qp.take_brief(route, brief, (payload, length), cx);
                if is_taken {
                    pair.counters.received.count(length, 1);
                    // An ACK mostly leaves nothing to do: a timer that is too early does no harm.
                    if pair.qp.wants_to_transmit() || !pair.share.is_empty() {
                        pairs.mark_ready(brief.destination);
                    }
                }
                is_taken
            },
        );
        while let Some(qpn) = self.queues.pairs.take_ready() {
            if !self.serve_briefly(qpn) {
                self.queues.pairs.mark_ready(qpn);
                found = Glance::More;
                break;
            }
        }
        if self.queues.resources.has_notices() { Glance::More } else { found }
    }

    /// Does what [`Self::serve`] would, and says whether that was all.
    #[inline(always)]
    fn serve_briefly(&mut self, qpn: Qpn) -> bool {
        let Ok(pair) = self.queues.pairs.get(qpn) else { return false };
        let (Some(id), Some(local)) = (pair.peer, &mut self.outlets.local) else { return false };
        let Way::Local(slot) = self.outlets.peers[id].way else { return false };
        let Some(lane) = local.lane(slot).filter(|_| pair.qp.takes_briefs()) else { return false };
        let (now, resources) = (self.clock.last(), &mut self.queues.resources);
        let cx = &mut Context { now, resources, memory: &mut ProcessMemory };
        let (sent, mut has_sent) = (&mut pair.counters.sent, false);
        while pair.qp.wants_to_transmit() && lane.has_room() {
            let is_sent = pair.qp.acknowledge_briefly(
                #[inline(always)]
                |route, brief| {
                    lane.send_brief(route, brief, SharedBytes::from(&[][..]));
                    sent.count(0, 1);
                },
            ) || pair.qp.send_brief(
                cx,
                #[inline(always)]
                |route, brief, source, length| {
                    lane.send_brief(route, brief, memory::only_piece(source));
                    sent.count(length, 1);
                    self.clock.soon()
                },
            );
            if !is_sent {
                break;
            }
            has_sent = true;
        }
        if has_sent {
            local.flush_later(slot);
        }
        if let Some(due) = pair.qp.poll_timeout() {
            pair.wake_by(due, &mut self.timers);
        }
        // Brief sends take no part in the window, since the lane limits them. Earlier requests did.
        if !pair.share.is_empty() {
            self.outlets.account(pair, self.clock.soon());
        }
        !pair.qp.wants_to_transmit()
    }
}
