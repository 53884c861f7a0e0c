//! A path's round trip, estimated as in section 5 of RFC 9002.

use std::time::Duration;

/// Longer waits are a stopped peer or an outage, and say nothing of the path.
const MAX_BACKOFF: Duration = Duration::from_secs(1);
const MIN_SAMPLE: Duration = Duration::from_micros(1);
/// The most that a sample on a short path counts for.
const MAX_SURPRISE: Duration = Duration::from_millis(50);
/// Timers and wake-ups are no more exact than this.
const GRANULARITY: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Default)]
pub(super) struct RoundTrip {
    /// All are zero before the first answer.
    pub smoothed: Duration,
    pub least: Duration,
    variation: Duration,
    /// What a packet that was sent twice has taken, until there is a sample again (RFC 6298, 5.7).
    backoff: Duration,
    pub is_measured: bool,
}

impl RoundTrip {
    pub fn is_known(&self) -> bool {
        !self.smoothed.is_zero()
    }

    pub fn add(&mut self, sample: Duration) {
        if !self.is_measured {
            self.guess(sample);
            self.is_measured = true;
        }
        // A process that was stopped finds ACKs that have waited for it.
        let sample = sample.clamp(MIN_SAMPLE, (self.bound() * 2).max(MAX_SURPRISE));
        self.variation = (self.variation * 3 + self.smoothed.abs_diff(sample)) / 4;
        self.smoothed = (self.smoothed * 7 + sample) / 8;
        (self.least, self.backoff) = (self.least.min(sample), Duration::ZERO);
    }

    /// Holds until the first sample, which may be long in coming if the first packets were lost.
    pub fn guess(&mut self, guess: Duration) {
        let guess = guess.clamp(MIN_SAMPLE, MAX_BACKOFF);
        (self.smoothed, self.least, self.variation) = (guess, guess, guess / 2);
    }

    pub fn back_off(&mut self, at_most: Duration) {
        self.backoff = (at_most + at_most / 4).min(self.bound() * 2).min(MAX_BACKOFF);
    }

    /// An answer that takes longer is overdue.
    pub fn bound(&self) -> Duration {
        (self.smoothed + (self.variation * 4).max(self.smoothed / 4).max(GRANULARITY))
            .max(self.backoff)
    }
}
