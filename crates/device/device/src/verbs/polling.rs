//! Polling a completion queue, which also does the device's work.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use softrdma_os::Spin;
use softrdma_transport::{Completion, CqId};

use crate::{Device, Result, Verb};

/// A poll that moves data takes longer, and counts as this many towards "polling hard".
pub(super) const WEIGHT_OF_A_BUSY_POLL: u64 = 8;
/// The first two may each take a single frame from a lane, and leave the rest.
const MOST_ROUNDS: u32 = 3;
const POLLS_PER_LOOK_AT_THE_CLOCK: u32 = 32;

/// How long the program's polls have found nothing.
#[derive(Default)]
pub(crate) struct Idleness {
    polls: u32,
    since: Option<Instant>,
}

impl Idleness {
    pub fn is_idle(&self) -> bool {
        self.polls > 0
    }

    #[inline(always)]
    pub fn end(&mut self) {
        self.polls = 0;
    }

    /// Counts an empty poll, and says whether they have lasted for another whole spin.
    #[inline(always)]
    fn has_lasted(&mut self) -> bool {
        self.polls = self.polls.saturating_add(1);
        if !self.polls.is_multiple_of(POLLS_PER_LOOK_AT_THE_CLOCK) {
            return false;
        }
        let now = Instant::now();
        let is_first_look = std::mem::replace(&mut self.polls, POLLS_PER_LOOK_AT_THE_CLOCK)
            == POLLS_PER_LOOK_AT_THE_CLOCK;
        let has_lasted =
            !is_first_look && self.since.is_some_and(|since| now >= since + Spin::LENGTH);
        if is_first_look || has_lasted {
            self.since = Some(now);
        }
        has_lasted
    }
}

impl Device {
    /// Comes before a poll by a program that may be spinning, while it holds no lock. Whoever it waits
    /// for may need its core. After the poll, that would make an empty answer stale.
    #[inline(always)]
    pub fn offer_core(&self) {
        let Ok(shared) = self.shared() else { return };
        shared.let_others_lock();
        if shared.yield_is_due.load(Relaxed) {
            std::hint::cold_path();
            shared.yield_is_due.store(false, Relaxed);
            std::thread::yield_now();
        }
    }

    /// Hands over up to `most` completions, and returns how many. If so many are there already, it
    /// does no other work. `each` runs under the device's lock, so it must not call the device.
    #[inline(always)]
    pub fn poll_cq(
        &self,
        cq: CqId,
        most: usize,
        mut each: impl FnMut(&Completion),
    ) -> Result<usize> {
        self.called(Verb::PollCq)?;
        let (shared, profile) = (self.shared()?, self.profile());
        let mut state = shared.lock();
        let (mut count, mut rounds, mut was_busy) = (0, 0, false);
        loop {
            let polled = state.engine.queues.poll_cq(
                cq,
                most - count,
                #[inline(always)]
                |it| profile.report(it, &mut each),
            );
            // An overrun is for the next call to report: these completions must not be lost.
            count += if rounds == 0 { polled? } else { polled.unwrap_or(0) };
            if count == most || rounds > 0 && count > 0 || rounds == MOST_ROUNDS {
                break;
            }
            rounds += 1;
            if !state.engine.progress() {
                break;
            }
            was_busy = true;
        }
        if count > 0 || was_busy {
            state.idleness.end();
        } else if state.idleness.has_lasted() {
            shared.yield_is_due.store(true, Relaxed);
        }
        if rounds > 0 {
            shared.count_polls(if was_busy { WEIGHT_OF_A_BUSY_POLL } else { 1 });
            shared.unlock(state);
        }
        Ok(count)
    }
}
