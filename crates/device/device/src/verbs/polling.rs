//! Polling a completion queue, which also does the device's work.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use smallvec::SmallVec;
use softrdma_os::Spin;
use softrdma_os::sanitizer::{self, Topic};
use softrdma_transport::{Completed, Completion, CqId};

use crate::placement::MAX_SHARDS;
use crate::shard::Shard;
use crate::shared::Shared;
use crate::{Device, Result, Verb};

/// A poll that moves data takes longer, and counts as this many towards "polling hard".
pub(super) const WEIGHT_OF_A_BUSY_POLL: u64 = 8;
/// The first two may each take a single frame from a ring, and leave the rest.
const MAX_ROUNDS: u32 = 3;
/// After so many empty polls, a poller looks at the clock and at the other shards.
const POLLS_PER_LOOK: u32 = 32;
/// Empty polls that also serve other shards, after one that nobody polled had work.
const HELPING_POLLS: u8 = 255;

/// How long the program's polls have found nothing.
#[derive(Default)]
pub(crate) struct Idleness {
    polls: u32,
    since: Option<Instant>,
    helping_polls: u8,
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
        if !self.polls.is_multiple_of(POLLS_PER_LOOK) {
            return false;
        }
        let now = Instant::now();
        let is_first_look = std::mem::replace(&mut self.polls, POLLS_PER_LOOK) == POLLS_PER_LOOK;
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
    pub fn offer_core(&self, cq: CqId) {
        let Ok(shard) = self.shared().map(|shared| shared.shard_of_cq(cq)) else { return };
        shard.let_others_lock();
        if shard.yield_is_due.load(Relaxed) {
            std::hint::cold_path();
            shard.yield_is_due.store(false, Relaxed);
            std::thread::yield_now();
        }
    }

    /// Hands over up to `most` completions, and returns how many. If so many are there already, it
    /// does no other work. `each` runs under a shard's lock, so it must not call the device.
    #[inline(always)]
    pub fn poll_cq(
        &self,
        cq: CqId,
        most: usize,
        mut each: impl FnMut(&Completion),
    ) -> Result<usize> {
        self.called(Verb::PollCq)?;
        let (shared, profile) = (self.shared()?, self.profile());
        let each = |completion: &Completion| {
            if sanitizer::is_present() {
                tell_sanitizer(completion);
            }
            profile.report(completion, &mut each);
        };
        match shared.cq_homes.get(cq.0) {
            home if home.has_several() => shared.poll_parts(cq, most, each),
            home => shared.poll(shared.shard(home.first()), cq, most, each),
        }
    }
}

#[cold]
fn tell_sanitizer(completion: &Completion) {
    Topic::QueuePair(completion.qpn.get()).acquire();
    if let Completed::Receive | Completed::ReceiveWrite = completion.operation {
        Topic::AnyReceive.acquire();
    }
}

impl Shared {
    /// For a completion queue whose queue pairs are in several shards. Those take turns at being first.
    #[cold]
    fn poll_parts(
        &self,
        cq: CqId,
        most: usize,
        mut each: impl FnMut(&Completion),
    ) -> Result<usize> {
        let mut parts: SmallVec<[_; MAX_SHARDS]> = self.cq_homes.get(cq.0).iter().collect();
        let turn = self.turns.fetch_add(1, Relaxed).checked_rem(parts.len()).unwrap_or(0);
        parts.rotate_left(turn);
        let (mut count, mut outcome) = (0, Ok(0));
        for index in parts {
            match self.poll(self.shard(index), cq, most - count, &mut each) {
                Ok(polled) => count += polled,
                error => outcome = error,
            }
        }
        if count > 0 { Ok(count) } else { outcome }
    }

    #[inline(always)]
    fn poll(
        &self,
        shard: &Shard,
        cq: CqId,
        most: usize,
        mut each: impl FnMut(&Completion),
    ) -> Result<usize> {
        let mut state = shard.lock();
        let (mut count, mut rounds, mut was_busy) = (0, 0, false);
        loop {
            let polled = state.engine.queues.poll_cq(cq, most - count, &mut each);
            // An overrun is for the next call to report: these completions must not be lost.
            count += if rounds == 0 { polled? } else { polled.unwrap_or(0) };
            if count == most || rounds > 0 && count > 0 || rounds == MAX_ROUNDS {
                break;
            }
            rounds += 1;
            if !state.engine.progress() {
                break;
            }
            was_busy = true;
        }
        if rounds == 0 {
            state.idleness.end();
            return Ok(count);
        }
        shard.count_polls(if was_busy { WEIGHT_OF_A_BUSY_POLL } else { 1 });
        let idleness = &mut state.idleness;
        if count > 0 || was_busy {
            idleness.end();
        } else {
            if idleness.has_lasted() {
                shard.yield_is_due.store(true, Relaxed);
            }
            if idleness.helping_polls > 0 || idleness.polls.is_multiple_of(POLLS_PER_LOOK) {
                self.help_others(shard, &mut idleness.helping_polls);
            }
        }
        shard.unlock(state);
        Ok(count)
    }

    /// Serves the shards that nobody has polled since the last look. One thread may be waiting here for
    /// a queue pair of its own over there, which would otherwise need a background thread to wake.
    /// It only tries their locks, so it may hold its own.
    #[inline(never)]
    fn help_others(&self, own: &Shard, helping_polls: &mut u8) {
        let is_helping = *helping_polls > 0;
        *helping_polls = helping_polls.saturating_sub(1);
        for shard in self.all().filter(|shard| shard.index != own.index) {
            if shard.polls.load(Relaxed) == shard.polls_seen.load(Relaxed)
                && let Some(mut state) = shard.try_lock()
            {
                if state.engine.progress() && !is_helping {
                    *helping_polls = HELPING_POLLS;
                }
                shard.count_polls(u64::from(*helping_polls > 0));
                shard.unlock(state);
            }
            shard.polls_seen.store(shard.polls.load(Relaxed), Relaxed);
        }
    }
}
