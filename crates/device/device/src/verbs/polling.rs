//! Polling a completion queue, which also does the device's work.

use std::hint::cold_path;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use softrdma_link::Glance;
use softrdma_transport::{Completion, CqId, Skim};

use crate::engine::{Engine, is_tracing};
use crate::shared::{Shared, State};
use crate::{Device, Result, Verb};

/// A program that spins on an empty queue offers its core this often, since whoever it waits for
/// may need that core. Any sooner, and an unrelated process would take it for a whole time slice
/// while the answer is on its way.
const SPIN_BEFORE_YIELD: Duration = Duration::from_micros(50);
/// A poll that moves data takes longer, and counts as this many towards "polling hard".
const WEIGHT_OF_A_BUSY_POLL: u64 = 8;

impl Device {
    /// Hands over up to `most` completions, and returns how many. If so many are there already, it
    /// does no other work. `each` runs under the device's lock, so it must not call the device.
    #[inline(always)]
    pub fn poll_cq(&self, cq: CqId, most: usize, each: impl FnMut(&Completion)) -> Result<usize> {
        let shared = self.shared()?;
        match shared.unwatched(shared.lock_after_others()) {
            Some(state) => self.poll(
                shared,
                state,
                (cq, most),
                #[inline(always)]
                |engine| engine.glance(),
                each,
            ),
            None => self.poll_watched(cq, most, each),
        }
    }

    #[cold]
    #[inline(never)]
    fn poll_watched(
        &self,
        cq: CqId,
        most: usize,
        mut each: impl FnMut(&Completion),
    ) -> Result<usize> {
        self.called(Verb::PollCq)?;
        let (shared, mut polled) = (self.shared()?, Vec::new());
        let hand_over = |completion: &Completion| {
            polled.extend(self.is_checked().then_some(*completion));
            each(completion);
        };
        let count =
            self.poll(shared, shared.lock_after_others(), (cq, most), |_| Glance::More, hand_over)?;
        if count > 0 {
            self.check(|checker, view| polled.iter().for_each(|it| checker.polled(it, view)));
        }
        Ok(count)
    }

    #[inline(always)]
    fn poll(
        &self,
        shared: &Shared,
        mut state: MutexGuard<'_, State>,
        (cq, most): (CqId, usize),
        glance: impl FnOnce(&mut Engine) -> Glance,
        mut each: impl FnMut(&Completion),
    ) -> Result<usize> {
        let profile = self.profile();
        state.calls += 1;
        let mut count = state.engine.queues.resources.poll_cq(
            cq,
            most,
            #[inline(always)]
            |it| profile.report(it, &mut each),
        )?;
        if count == most {
            state.spin_until = None;
            return Ok(count);
        }
        let look = Look::take(shared, &mut state, glance);
        if look.may_have_completed() {
            // An overrun is for the next call to report: these completions must not be lost.
            let resources = &mut state.engine.queues.resources;
            count += resources
                .poll_cq(
                    cq,
                    most - count,
                    #[inline(always)]
                    |it| profile.report(it, &mut each),
                )
                .unwrap_or(0);
        }
        look.end(shared, state, count > 0);
        Ok(count)
    }

    /// A shorter poll, for a queue that cannot overrun and seldom holds more than two completions.
    /// `take` is offered the successes, under the device's lock, while their ACK is on the way.
    #[inline(always)]
    pub fn skim_cq(&self, cq: CqId, take: impl FnMut(&Completion) -> bool) -> Skim {
        let Ok(shared) = self.shared() else {
            cold_path();
            return Skim::NOT_TRIED;
        };
        let Some(mut state) = shared.unwatched(shared.lock_after_others()) else {
            cold_path();
            return Skim::NOT_TRIED;
        };
        state.calls += 1;
        let look = Look::take(
            shared,
            &mut state,
            #[inline(always)]
            |engine| engine.glance(),
        );
        let skim = state.engine.queues.resources.skim_cq(cq, take);
        look.end(shared, state, skim != Skim::Empty);
        skim
    }
}

/// The work on the links that a poll does.
#[derive(Clone, Copy)]
struct Look {
    /// When it made a whole round of progress, if a glance was not enough.
    round: Option<Instant>,
    was_busy: bool,
}

impl Look {
    #[inline(always)]
    fn take(
        shared: &Shared,
        state: &mut State,
        glance: impl FnOnce(&mut Engine) -> Glance,
    ) -> Self {
        let found = glance(&mut state.engine);
        let needs_round = found == Glance::More || shared.round_is_due.load(Relaxed);
        let round = needs_round.then(|| whole_round(shared, state));
        let was_busy = found == Glance::Briefs || round.is_some_and(|(_, was_busy)| was_busy);
        Self { round: round.map(|(now, _)| now), was_busy }
    }

    #[inline(always)]
    fn may_have_completed(self) -> bool {
        self.round.is_some() || self.was_busy
    }

    #[inline(always)]
    fn end(self, shared: &Shared, mut state: MutexGuard<'_, State>, has_completions: bool) {
        let weight = if self.was_busy { WEIGHT_OF_A_BUSY_POLL } else { 1 };
        shared.polls.store(shared.polls.load(Relaxed) + weight, Relaxed);
        if has_completions {
            state.spin_until = None;
        }
        match self.round {
            Some(now) if !has_completions => spin_on(shared, state, now, self.was_busy),
            Some(now) => shared.unlock(state, now),
            None if self.was_busy => {
                state.engine.flush_briefs();
                shared.unlock_briefly(state);
            }
            None => {}
        }
    }
}

/// Gives the time, and whether there was anything to do.
#[inline(never)]
fn whole_round(shared: &Shared, state: &mut State) -> (Instant, bool) {
    shared.round_is_due.store(false, Relaxed);
    // A Rust program can turn tracing on at any time.
    if is_tracing() {
        shared.leave_short_way();
    }
    let now = Instant::now();
    (now, state.engine.progress(now))
}

/// Ends a poll that has found no completion.
#[inline(never)]
fn spin_on(shared: &Shared, mut state: MutexGuard<'_, State>, now: Instant, was_busy: bool) {
    let yields = state.spin_until.take_if(|until| *until <= now).is_some() && !was_busy;
    if was_busy || state.spin_until.is_none() {
        state.spin_until = Some(now + SPIN_BEFORE_YIELD);
    }
    shared.unlock(state, now);
    if yields {
        std::thread::yield_now();
    }
}
