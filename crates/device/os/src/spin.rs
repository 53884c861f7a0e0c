//! The one policy for how long a thread looks for work before it sleeps.
//!
//! Waking a thread costs more than a short wait, so spinning pays while work follows work. But a
//! thread that spins keeps its core, perhaps from the very peer that it waits for. That shows as
//! spins that end in vain, or that the scheduler cuts short, and then most waits go without one.

use std::time::{Duration, Instant};

/// A look that comes this late shows that another thread had the core.
const LOST_SLICE: Duration = Duration::from_millis(1);
/// After so many, one wait in 255 still spins, to find out whether that pays again.
const MAX_FAILURES: u32 = 8;

#[derive(Clone, Copy, Debug)]
enum Phase {
    Busy,
    Spinning { until: Instant },
    Over,
}

#[derive(Clone, Copy, Debug)]
pub struct Spin {
    length: Duration,
    adapts: bool,
    phase: Phase,
    failures: u32,
    /// The waits that are to go without a spin.
    skips: u32,
}

impl Default for Spin {
    fn default() -> Self {
        Self { adapts: true, ..Self::fixed(Self::LENGTH) }
    }
}

impl Spin {
    pub const LENGTH: Duration = Duration::from_micros(50);

    /// For a user who has chosen the length.
    pub const fn fixed(length: Duration) -> Self {
        Self { length, adapts: false, phase: Phase::Busy, failures: 0, skips: 0 }
    }

    /// A look has found nothing. Says whether to look again instead of sleeping.
    pub fn goes_on(&mut self, now: Instant) -> bool {
        match self.phase {
            Phase::Busy if self.skips > 0 || self.length.is_zero() => {
                (self.skips, self.phase) = (self.skips.saturating_sub(1), Phase::Over);
            }
            Phase::Busy => {
                // A hundred years stand in for any length that the clock cannot hold.
                let length = self.length.min(Duration::from_hours(100 * 365 * 24));
                self.phase = Phase::Spinning { until: now + length };
            }
            Phase::Spinning { until } if now >= until => {
                let failures = if now >= until + LOST_SLICE { MAX_FAILURES } else { 1 };
                self.failures = (self.failures + failures).min(MAX_FAILURES);
                self.skips = if self.adapts { (1 << self.failures) - 2 } else { 0 };
                self.phase = Phase::Over;
            }
            Phase::Spinning { .. } | Phase::Over => {}
        }
        matches!(self.phase, Phase::Spinning { .. })
    }

    /// The wait has ended, as when a look has found work.
    #[inline]
    pub fn end(&mut self) {
        if let Phase::Spinning { .. } = std::mem::replace(&mut self.phase, Phase::Busy) {
            self.failures = self.failures.saturating_sub(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of so many waits that each last `wait`, how many spin.
    fn spins(spin: &mut Spin, waits: usize, wait: Duration) -> usize {
        let start = Instant::now();
        let one = |_: &usize| {
            let has_spun = spin.goes_on(start);
            assert_eq!(spin.goes_on(start + wait), has_spun && wait < Spin::LENGTH);
            spin.end();
            has_spun
        };
        (0..waits).filter(one).count()
    }

    #[test]
    fn spinning_becomes_rare_while_it_fails_and_returns_when_it_pays() {
        let (mut spin, short) = (Spin::default(), Spin::LENGTH / 2);
        assert_eq!(spins(&mut spin, 1000, short), 1000);
        assert!(spins(&mut spin, 1000, Spin::LENGTH) <= 10);
        assert!(spins(&mut spin, 1000, short) > 740);
    }

    #[test]
    fn a_lost_time_slice_stops_it_at_once() {
        let mut spin = Spin::default();
        assert_eq!(spins(&mut spin, 255, LOST_SLICE * 2), 1);
    }

    #[test]
    fn a_chosen_length_is_kept() {
        assert_eq!(spins(&mut Spin::fixed(Spin::LENGTH), 100, LOST_SLICE * 2), 100);
        assert!(!Spin::fixed(Duration::ZERO).goes_on(Instant::now()));
        assert!(Spin::fixed(Duration::MAX).goes_on(Instant::now()));
    }
}
