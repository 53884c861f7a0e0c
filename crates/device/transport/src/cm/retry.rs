//! When to repeat a message, and when to give up.
//!
//! The specification lets a sender wait seconds before each repeat. Recipients must cope with
//! duplicates anyway, so repeating much sooner is safe, and makes a loss cheap.

use std::time::{Duration, Instant};

use softrdma_wire::cm::{Mad, Message};

/// How long a silent peer is waited for.
pub const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a peer that keeps asking for more time is waited for.
pub const MAX_WAIT: Duration = Duration::from_secs(600);

const FIRST_INTERVAL: Duration = Duration::from_millis(50);
/// Linux forgets a lookup once it has answered, and shows its program a duplicate as a new one.
const FIRST_LOOKUP_INTERVAL: Duration = Duration::from_millis(250);
const MAX_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct Retry {
    pub mad: Mad,
    started: Instant,
    interval: Duration,
    next: Instant,
    give_up: Instant,
}

impl Retry {
    /// For a message that is first sent `now`.
    pub fn new(now: Instant, mad: Mad, timeout: Duration) -> Self {
        let interval = match mad.message {
            Message::LookupRequest(_) => FIRST_LOOKUP_INTERVAL,
            _ => FIRST_INTERVAL,
        };
        Self { mad, started: now, interval, next: now + interval, give_up: now + timeout }
    }

    pub fn deadline(&self) -> Instant {
        self.next.min(self.give_up)
    }

    /// At the deadline: the message to send again, or `None` to give up.
    pub fn repeat(&mut self, now: Instant) -> Option<Mad> {
        self.interval = (self.interval * 2).min(MAX_INTERVAL);
        self.next = now + self.interval;
        (now < self.give_up).then_some(self.mad)
    }

    /// The peer has asked for time. Repeats go on, since its answer may be lost.
    pub fn extend(&mut self, now: Instant, wait: Duration) {
        self.give_up = (now + wait.max(TIMEOUT)).min(self.started + MAX_WAIT);
    }
}
