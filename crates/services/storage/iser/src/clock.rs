//! The time that counts against the target.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// How often timeouts are looked at, and so the longest that a session sleeps.
pub const TICK: Duration = Duration::from_millis(500);
const MAX_STEP: Duration = TICK.saturating_mul(4);

/// A clock that all but stands still while nobody reads it. A session works only during calls, so a
/// program that is busy elsewhere, or suspended, must not find its commands timed out.
pub struct Clock {
    last_read: Instant,
    now: Instant,
}

impl Clock {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { last_read: now, now }
    }

    pub fn now(&mut self) -> Instant {
        let real = Instant::now();
        self.now += (real - std::mem::replace(&mut self.last_read, real)).min(MAX_STEP);
        self.now
    }
}

/// The time that has really passed, also while the machine was suspended.
pub fn since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().expect("it is not negative")
}
