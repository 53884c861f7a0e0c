//! `--weak-order`: takes the liberties that verbs allow an adapter, slowly enough for a program to notice.
//!
//! What arrives goes to the write buffer, and lands in a few steps with pauses between them. Nothing is sent
//! meanwhile, so an ACK still means that the data is in place, and a read sees every earlier write. A read may
//! also see later ones, and a request may leave before an earlier read has filled its buffer. Only a fence forbids
//! those two (IBTA 10.8.3.3).

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use softrdma_transport::WriteBuffer;
use softrdma_wire::Qpn;

use super::Engine;
use super::qp_table::QpEntry;
use crate::memory::ProcessMemory;

const MAX_PAUSES: u32 = 2;
const MAX_PAUSE: Duration = Duration::from_micros(200);
const MAX_HOLD: Duration = Duration::from_micros(300);
/// Longer than a round trip with all those.
const MAX_LATENESS: Duration = Duration::from_millis(2);
const CHANCE_OF_LATENESS: f64 = 0.125;
const MAX_BUFFERED: usize = 4 << 20;

#[derive(Default)]
pub(super) struct WeakOrder {
    /// While something is landing: when the pause ends, and how many more may follow.
    pause: Option<(Instant, u32)>,
    /// When the completion queue that has fallen behind catches up.
    pub late_until: Option<Instant>,
}

impl WeakOrder {
    pub fn next_step(&self) -> Option<Instant> {
        self.pause.map(|(until, _)| until)
    }
}

fn up_to(most: Duration, random: &mut StdRng) -> Duration {
    most.mul_f64(random.random())
}

impl Engine {
    pub fn weaken_order(&mut self, seed: u64) {
        self.queues.resources.write_buffer =
            Some(Box::new(WriteBuffer::new(StdRng::seed_from_u64(seed))));
        self.weak_order = Some(Box::default());
        self.clock.is_always_exact = true;
    }

    /// Says whether anything came, and breaks while that is still landing.
    #[cold]
    pub(super) fn receive_weakly(&mut self, now: Instant) -> ControlFlow<bool, bool> {
        self.queues.resources.write_buffer.iter_mut().for_each(|buffer| buffer.open());
        let received = self.receive(now);
        let resources = &mut self.queues.resources;
        let (Some(weak), Some(buffer)) = (&mut self.weak_order, &mut resources.write_buffer) else {
            return ControlFlow::Continue(received);
        };
        let was_pausing = weak.pause.is_some();
        let pauses_left = match weak.pause.take() {
            _ if buffer.is_urgent || buffer.bytes() > MAX_BUFFERED => 0,
            Some(pause @ (until, _)) if now < until => {
                weak.pause = Some(pause);
                0
            }
            Some((_, pauses_left)) => pauses_left,
            None if received => buffer.random.random_range(0..=MAX_PAUSES),
            None => 0,
        };
        if pauses_left > 0 {
            buffer.land_some(&mut ProcessMemory);
            weak.pause = Some((now + up_to(MAX_PAUSE, &mut buffer.random), pauses_left - 1));
        }
        if weak.pause.is_some() {
            self.announce(now);
            return ControlFlow::Break(received);
        }
        let has_worked = received || was_pausing;
        if has_worked && buffer.random.random_bool(CHANCE_OF_LATENESS) && buffer.choose_late_queue()
        {
            weak.late_until = Some(now + up_to(MAX_LATENESS, &mut buffer.random));
        }
        resources.land_all(&mut ProcessMemory);
        if weak.late_until.take_if(|until| *until <= now).is_some() {
            resources.release_late_queue();
            return ControlFlow::Continue(true);
        }
        ControlFlow::Continue(has_worked)
    }

    /// A buffer that is not inline belongs to the device until its completion (ibv_post_send(3)), so it may be read
    /// late. Each queue pair waits for a time of its own, since nothing orders their requests (IBTA 10.8.3.3).
    #[cold]
    pub(super) fn hold_requests(&mut self, qpn: Qpn, now: Instant) {
        if let (Ok(entry), Some(buffer)) =
            (self.queues.qps.get(qpn), &mut self.queues.resources.write_buffer)
            && entry.held_until.is_none()
            && buffer.random.random()
        {
            entry.held_until = Some(now + up_to(MAX_HOLD, &mut buffer.random));
        }
        self.queues.qps.mark_ready(qpn);
        self.announce(now);
    }

    /// Leaves nothing in the write buffer. Comes before whatever may end a key, a queue or a queue pair.
    #[inline]
    pub fn settle(&mut self, now: Instant) {
        let Some(weak) = &mut self.weak_order else { return };
        let was_pausing = std::mem::take(weak).pause.is_some();
        self.queues.resources.land_all(&mut ProcessMemory);
        self.queues.resources.release_late_queue();
        if was_pausing {
            self.serve_all(now);
            self.egress.flush(now, false);
        }
        self.announce(now);
    }
}

impl QpEntry {
    #[cold]
    pub(super) fn is_still_held(
        &mut self,
        now: Instant,
        timers: &mut BTreeSet<(Instant, Qpn)>,
    ) -> bool {
        self.held_until.take_if(|until| *until <= now);
        self.held_until.inspect(|until| self.wake_by(*until, timers)).is_some()
    }
}
