//! Gives queue pairs their turns on the links, and keeps their timers.

use std::time::Instant;

use softrdma_transport::{Access, Context, OneSided};
use softrdma_wire::Qpn;

use super::Engine;
use super::counting::{Flow, is_consent, meter_flow};
use super::egress::Link;
use super::peers::Need;
use crate::memory::ProcessMemory;

/// What one queue pair may send before the others, and receiving, get a turn.
const BYTES_PER_TURN: u32 = 128 << 10;
const MIN_BURST_COST: u32 = 1 << 10;

impl Engine {
    /// Serves each queue pair that is ready or whose wait is over. Says whether any was.
    #[inline]
    pub(super) fn serve_all(&mut self, now: Instant) -> bool {
        let ready = self.queues.qps.ready_count();
        for _ in 0..ready {
            if let Some(qpn) = self.queues.qps.take_ready() {
                self.serve(qpn, false, now);
            }
        }
        let any_called = !self.egress.peers.blocked.is_empty() && self.serve_wait_queues(now);
        ready > 0 || any_called
    }

    fn serve_wait_queues(&mut self, now: Instant) -> bool {
        let mut any = false;
        // Serving changes the list. A wait queue that is missed because of that comes next time.
        for index in (0..self.egress.peers.blocked.len()).rev() {
            let Some(&wait_queue @ (_, need)) = self.egress.peers.blocked.get(index) else {
                continue;
            };
            for _ in 0..self.egress.peers.wait_queue_length(wait_queue) {
                if !self.egress.peers.is_blocked(wait_queue)
                    || self.egress.blocked_until(wait_queue, now).is_some()
                {
                    break;
                }
                let Some(qpn) = self.egress.peers.call_next(wait_queue) else { break };
                if let Ok(entry) = self.queues.qps.get(qpn) {
                    entry.is_waiting[need as usize] = false;
                }
                self.serve(qpn, true, now);
                any = true;
            }
        }
        // Two wait queues share a ring, so each must sometimes be first.
        if any && !self.egress.peers.blocked.is_empty() {
            self.egress.peers.blocked.rotate_right(1);
        }
        any
    }

    #[inline(never)]
    pub(super) fn serve(&mut self, qpn: Qpn, has_turn: bool, now: Instant) {
        let Ok(entry) = self.queues.qps.get(qpn) else { return };
        let now = self.egress.time_for(entry, now);
        let cx =
            &mut Context { now, resources: &mut self.queues.resources, memory: &mut ProcessMemory };
        let mut spent = 0;
        let is_held = entry.held_until.is_some() && entry.is_still_held(now, &mut self.timers);
        self.egress.account(entry, now);
        while entry.qp.wants_to_transmit() && spent < BYTES_PER_TURN {
            let Some(mut link_budget) = self.egress.clear(entry, has_turn, now) else {
                self.egress.peers.enqueue(entry, Need::Ring);
                break;
            };
            if is_held {
                link_budget = link_budget.within(0, false);
            } else if link_budget.link == Link::Local
                && !link_budget.is_crowded
                && let Some(OneSided { length, access, mtu, .. }) =
                    self.egress.try_direct(entry, &mut self.spans, cx)
            {
                if let Some(meter) = &self.queues.meter {
                    let flow = if access == Access::REMOTE_READ { Flow::In } else { Flow::Out };
                    meter_flow(meter, flow, length, mtu.packets(length), true);
                }
                spent += length.max(MIN_BURST_COST);
                continue;
            }
            if link_budget.link == Link::Local && self.egress.is_direct_worth_waiting(entry) {
                link_budget = link_budget.within(0, false);
            }
            let sent = entry.qp.poll_transmit(
                link_budget.budget,
                &mut self.spans,
                cx,
                #[inline(always)]
                |burst| {
                    entry.counters.count_sent(qpn, &burst);
                    if let Some(meter) = &self.queues.meter {
                        // Nothing comes back for an unreliable packet, so a clear way must do.
                        let is_success = is_consent(&burst.headers)
                            || !burst.headers.service.is_reliable()
                                && link_budget.link != Link::Nowhere
                                && !self.egress.udp.has_faults();
                        let packets = burst.mtu.packets(burst.length);
                        meter_flow(meter, Flow::Out, burst.length, packets, is_success);
                    }
                    self.egress.send(link_budget.link, &burst, now);
                    burst.length
                },
            );
            self.egress.account(entry, now);
            let Some(length) = sent else {
                // If it is not crowded out, it waits for an answer or a timer, which make it ready.
                if link_budget.is_crowded && entry.qp.wants_to_transmit() {
                    self.egress.peers.enqueue(entry, Need::Window);
                }
                break;
            };
            spent += length.max(MIN_BURST_COST);
        }
        if let Some(due) = entry.qp.poll_timeout() {
            entry.wake_by(due, &mut self.timers);
        }
        let has_new_offer = entry.qp.has_offer() != entry.had_offer;
        if spent >= BYTES_PER_TURN && entry.qp.wants_to_transmit() {
            self.queues.qps.mark_ready(qpn);
        }
        if has_new_offer {
            self.update_offer(qpn);
        }
    }

    /// Says whether any had expired. `soon` may be ahead of the time.
    #[inline(always)]
    pub(super) fn expire_timers(&mut self, soon: Instant) -> bool {
        if let Some(local) = &mut self.egress.local
            && local.deadline().is_some_and(|due| due <= soon)
        {
            local.sweep(soon);
        }
        self.timers.first().is_some_and(|(due, _)| *due <= soon)
            && self.expire_timers_at(Instant::now())
    }

    #[cold]
    fn expire_timers_at(&mut self, now: Instant) -> bool {
        let mut any = false;
        while let Some(&(due, qpn)) = self.timers.first()
            && due <= now
        {
            self.timers.pop_first();
            _ = self.queues.qps.get(qpn).map(|entry| self.egress.account(entry, now));
            self.excuse_stalled_peer(qpn, now);
            if self.queues.checking.is_some() {
                self.inquire(qpn, now);
            }
            if let Ok((entry, mut cx)) = self.queues.entry(qpn, now) {
                entry.timer = None;
                entry.qp.handle_timeout(&mut cx);
            }
            self.check_copy(qpn, now);
            self.queues.qps.mark_ready(qpn);
            any = true;
        }
        any
    }
}
