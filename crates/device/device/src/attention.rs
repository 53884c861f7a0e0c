//! Chooses between interrupt mode, where a packet wakes the background thread, and polling mode, where
//! the program finds it.
//!
//! Interrupt mode is always correct, but takes a core from a program that would have found the message
//! by itself. So while the program polls hard, the thread only naps, and looks in now and then to see
//! that it still does. The cost is one late answer when
//! a program stops polling without arming a completion queue, as one that spins on its memory does.
//! Each time that happens, the thread asks for more evidence before it naps again.

use std::time::{Duration, Instant};

pub(crate) const NAP: Duration = Duration::from_millis(1);
/// A program polls hard if it averages a poll this often.
const HARD_POLLING: Duration = Duration::from_micros(64);
/// Needless wake-ups in a row, before the thread naps.
const MIN_EVIDENCE: u32 = 8;
const MAX_EVIDENCE: u32 = 8192;
/// So many naps without harm halve the evidence that the next needs.
const NAPS_TO_FORGIVE: u32 = 64;

pub(crate) struct Attention {
    last_look: Instant,
    last_polls: u64,
    evidence: u32,
    evidence_needed: u32,
    naps: u32,
    has_just_woken: bool,
}

impl Attention {
    pub fn new(now: Instant) -> Self {
        Self {
            last_look: now,
            last_polls: 0,
            evidence: 0,
            evidence_needed: MIN_EVIDENCE,
            naps: 0,
            has_just_woken: false,
        }
    }

    /// Call on each wake-up, with the program's count of polls.
    pub fn is_polling_mode(&mut self, now: Instant, polls: u64) -> bool {
        let was_polling_mode = self.evidence >= self.evidence_needed;
        let new_polls = u32::try_from(polls - self.last_polls).unwrap_or(u32::MAX);
        let elapsed = now.saturating_duration_since(self.last_look);
        if new_polls > 0 && HARD_POLLING * new_polls >= elapsed {
            self.evidence = self.evidence.saturating_add(1);
        } else if elapsed >= NAP {
            self.evidence = 0;
        } else {
            // Too short a time to tell.
            return was_polling_mode;
        }
        (self.last_look, self.last_polls) = (now, polls);
        let naps = self.evidence >= self.evidence_needed;
        self.has_just_woken = was_polling_mode && !naps;
        self.naps += u32::from(naps);
        if self.naps >= NAPS_TO_FORGIVE {
            (self.naps, self.evidence_needed) = (0, (self.evidence_needed / 2).max(MIN_EVIDENCE));
        }
        naps
    }

    /// The program has armed a completion queue, so it may be about to sleep.
    pub fn note_arming(&mut self) {
        self.evidence = 0;
    }

    /// The thread has served a request that the program was not polling for.
    pub fn note_needed(&mut self) {
        self.evidence = 0;
        if std::mem::take(&mut self.has_just_woken) {
            self.evidence_needed = (self.evidence_needed * 4).min(MAX_EVIDENCE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Program {
        attention: Attention,
        now: Instant,
        polls: u64,
    }

    impl Program {
        fn new() -> Self {
            let now = Instant::now();
            Self { attention: Attention::new(now), now, polls: 0 }
        }

        fn naps_after(&mut self, polls: u64) -> bool {
            (self.now, self.polls) = (self.now + NAP, self.polls + polls);
            self.attention.is_polling_mode(self.now, self.polls)
        }

        fn wake_ups_until_nap(&mut self) -> u32 {
            (1..).find(|_| self.naps_after(1000)).unwrap()
        }
    }

    #[test]
    fn the_thread_naps_only_while_the_program_polls_hard() {
        let mut program = Program::new();
        assert!((0..100).all(|_| !program.naps_after(2)));
        assert_eq!(program.wake_ups_until_nap(), MIN_EVIDENCE);
        assert!(program.naps_after(1000));
        assert!(!program.naps_after(0));
    }

    #[test]
    fn arming_ends_a_nap() {
        let mut program = Program::new();
        program.wake_ups_until_nap();
        program.attention.note_arming();
        assert_eq!(program.wake_ups_until_nap(), MIN_EVIDENCE);
    }

    #[test]
    fn a_nap_that_delayed_a_request_makes_the_next_rarer_for_a_while() {
        let mut program = Program::new();
        program.wake_ups_until_nap();
        assert!(!program.naps_after(0));
        program.attention.note_needed();
        assert_eq!(program.wake_ups_until_nap(), 4 * MIN_EVIDENCE);
        assert!((0..2 * NAPS_TO_FORGIVE).all(|_| program.naps_after(1000)));
        assert!(!program.naps_after(0));
        assert_eq!(program.wake_ups_until_nap(), MIN_EVIDENCE);
    }
}
