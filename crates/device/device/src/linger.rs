//! Decides whether the background thread, with nothing left to do, looks for more before it sleeps.
//!
//! Waking costs more than that when requests follow each other. But a thread that lingers keeps its
//! core from others: from the program, and from peers that run on the same machine.

use std::time::{Duration, Instant};

/// How long it looks after the last piece of work.
const LINGER: Duration = Duration::from_micros(50);
/// A program that has made a call this lately may be about to make the next.
const LATELY: Duration = Duration::from_micros(250);
/// An offer of the core that lasts this long went to something that does not give it back.
const LOST_SLICE: Duration = Duration::from_millis(1);
/// After one, there is no offer for so many times as long.
const PAUSE_PER_LOSS: u32 = 4;

pub(crate) struct Linger {
    calls: u64,
    last_call: Instant,
    next_offer: Instant,
}

impl Linger {
    pub fn new(now: Instant) -> Self {
        Self { calls: 0, last_call: now, next_offer: now }
    }

    /// Call after each round, with the program's count of calls.
    pub fn goes_on(&mut self, now: Instant, calls: u64, last_work: Option<Instant>) -> bool {
        if std::mem::replace(&mut self.calls, calls) != calls {
            self.last_call = now;
        }
        now >= self.last_call + LATELY && last_work.is_some_and(|last| now < last + LINGER)
    }

    /// For an idle round while there are several peers. Otherwise those on other cores would keep
    /// the thread lingering for ever, and those on its own would starve.
    pub fn offer_core(&mut self, now: Instant, offer: impl FnOnce() -> Instant) {
        if now >= self.next_offer {
            let back = offer();
            let away = back.saturating_duration_since(now);
            if away >= LOST_SLICE {
                self.next_offer = back + away * PAUSE_PER_LOSS;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_thread_lingers_just_after_work_for_a_program_that_makes_no_calls() {
        let start = Instant::now();
        let (mut linger, now) = (Linger::new(start), start + LATELY);
        assert!(!linger.goes_on(now, 0, None));
        assert!(linger.goes_on(now + LINGER / 2, 0, Some(now)));
        assert!(!linger.goes_on(now + LINGER, 0, Some(now)));
        let seen = [now, now + LATELY / 2, now + LATELY].map(|at| linger.goes_on(at, 1, Some(at)));
        assert_eq!(seen, [false, false, true]);
    }

    #[test]
    fn a_lost_time_slice_pauses_the_offers() {
        let start = Instant::now();
        let mut linger = Linger::new(start);
        let mut offers = |now, away| {
            let mut has_offered = false;
            linger.offer_core(now, || {
                has_offered = true;
                now + away
            });
            has_offered
        };
        assert!(offers(start, LOST_SLICE / 2) && offers(start, LOST_SLICE));
        assert!(!offers(start + LOST_SLICE * PAUSE_PER_LOSS, LINGER));
        assert!(offers(start + LOST_SLICE * (PAUSE_PER_LOSS + 1), LINGER));
    }
}
