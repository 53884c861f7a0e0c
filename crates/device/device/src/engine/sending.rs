//! Gives queue pairs their turns on the links, and keeps their timers.

use std::time::Instant;

use softrdma_transport::Context;
use softrdma_wire::Qpn;

use super::Engine;
use super::outlets::Link;
use super::peers::Need;
use crate::memory::ProcessMemory;

/// What one queue pair may send before the others, and receiving, get a turn.
const BYTES_PER_TURN: u32 = 128 << 10;
const LEAST_COST_OF_A_RUN: u32 = 1 << 10;

impl Engine {
    /// Serves each queue pair that is ready or whose wait is over. Says whether any was.
    #[inline]
    pub(super) fn serve_all(&mut self, now: Instant) -> bool {
        let ready = self.queues.pairs.ready_count();
        for _ in 0..ready {
            if let Some(qpn) = self.queues.pairs.take_ready() {
                self.serve(qpn, false, now);
            }
        }
        let any_called = !self.outlets.peers.blocked.is_empty() && self.serve_lines(now);
        ready > 0 || any_called
    }

    fn serve_lines(&mut self, now: Instant) -> bool {
        let mut any = false;
        // Serving changes the list. A line that is missed because of that comes next time.
        for index in (0..self.outlets.peers.blocked.len()).rev() {
            let Some(&line @ (_, need)) = self.outlets.peers.blocked.get(index) else { continue };
            for _ in 0..self.outlets.peers.line_length(line) {
                if !self.outlets.peers.is_blocked(line)
                    || self.outlets.blocked_until(line, now).is_some()
                {
                    break;
                }
                let Some(qpn) = self.outlets.peers.call_next(line) else { break };
                if let Ok(pair) = self.queues.pairs.get(qpn) {
                    pair.is_waiting[need as usize] = false;
                }
                self.serve(qpn, true, now);
                any = true;
            }
        }
        // Two lines share a lane, so each must sometimes be first.
        if any && !self.outlets.peers.blocked.is_empty() {
            self.outlets.peers.blocked.rotate_right(1);
        }
        any
    }

    #[inline(never)]
    pub(super) fn serve(&mut self, qpn: Qpn, has_turn: bool, now: Instant) {
        let Ok(pair) = self.queues.pairs.get(qpn) else { return };
        let cx =
            &mut Context { now, resources: &mut self.queues.resources, memory: &mut ProcessMemory };
        let mut spent = 0;
        loop {
            self.outlets.account(pair, now);
            if !pair.qp.wants_to_transmit() || spent >= BYTES_PER_TURN {
                break;
            }
            let Some(mut clearance) = self.outlets.clear(pair, has_turn, now) else {
                self.outlets.peers.join_line(pair, Need::Lane);
                break;
            };
            if clearance.link == Link::Local
                && !clearance.is_crowded
                && let Some(length) = self.outlets.try_direct(pair, &mut self.spans, cx)
            {
                spent += length.max(LEAST_COST_OF_A_RUN);
                continue;
            }
            if clearance.link == Link::Local && self.outlets.is_direct_worth_waiting(pair) {
                clearance = clearance.within(0, false);
            }
            let Some(run) = pair.qp.poll_transmit(clearance.allowance, &mut self.spans, cx) else {
                // If it is not crowded out, it waits for an answer or a timer, which make it ready.
                if clearance.is_crowded && pair.qp.wants_to_transmit() {
                    self.outlets.peers.join_line(pair, Need::Window);
                }
                self.outlets.account(pair, now);
                break;
            };
            spent += run.length.max(LEAST_COST_OF_A_RUN);
            pair.counters.count_sent(qpn, &run);
            self.outlets.send(clearance.link, &run, now);
        }
        if let Some(due) = pair.qp.poll_timeout() {
            pair.wake_by(due, &mut self.timers);
        }
        let has_new_offer = pair.qp.has_offer() != pair.had_offer;
        if spent >= BYTES_PER_TURN && pair.qp.wants_to_transmit() {
            self.queues.pairs.mark_ready(qpn);
        }
        if has_new_offer {
            self.update_offer(qpn);
        }
    }

    /// Says whether any had expired. `soon` may be ahead of the time.
    #[inline(always)]
    pub(super) fn expire_timers(&mut self, soon: Instant) -> bool {
        if let Some(local) = &mut self.outlets.local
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
            if let Ok((pair, mut cx)) = self.queues.pair(qpn, now) {
                pair.timer = None;
                pair.qp.handle_timeout(&mut cx);
            }
            self.check_copy(qpn, now);
            self.queues.pairs.mark_ready(qpn);
            any = true;
        }
        any
    }
}
