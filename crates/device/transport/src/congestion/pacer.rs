//! Spreads a window over its round trip (RFC 9002, 7.7), in bursts that are worth a system call.

use std::time::{Duration, Instant};

/// A burst is about this much of the path's time, and a late sender may catch up by as much.
const BURST_TIME: Duration = Duration::from_micros(250);
const MIN_BURST: u64 = 2 << 10;
/// One GSO batch.
const MAX_BURST: u64 = 64 << 10;

pub(super) struct Pacer {
    /// In bytes.
    pub burst: u64,
    /// The path takes whole batches faster than timers could space them, at over 2 Gbit/s.
    pub is_fast: bool,
    seconds_per_byte: f64,
    pub ready_at: Instant,
}

impl Pacer {
    /// It holds nothing back until it has a rate.
    pub fn new(now: Instant) -> Self {
        Self { burst: MAX_BURST, is_fast: false, seconds_per_byte: 0.0, ready_at: now }
    }

    pub fn set_rate(&mut self, window: u64, round_trip: Duration, is_starting: bool) {
        let rate = window as f64 / round_trip.as_secs_f64();
        let burst = (rate * BURST_TIME.as_secs_f64()) as u64;
        (self.burst, self.is_fast) = (burst.clamp(MIN_BURST, MAX_BURST), burst >= MAX_BURST);
        self.seconds_per_byte =
            if self.is_fast { 0.0 } else { 1.0 / rate / if is_starting { 2.0 } else { 1.25 } };
    }

    #[inline]
    pub fn on_sent(&mut self, now: Instant, bytes: u64) {
        if self.seconds_per_byte > 0.0 {
            let start = self.ready_at.max(now - BURST_TIME);
            self.ready_at = start + Duration::from_secs_f64(self.seconds_per_byte * bytes as f64);
        }
    }
}
