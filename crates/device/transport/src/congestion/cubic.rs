//! The window's size, by CUBIC (RFC 9438). Sizes are in bytes.

use std::time::{Duration, Instant};

/// TCP's on Ethernet, whatever our path MTU is, so that the two grow alike.
const SEGMENT: f64 = 1460.0;
const C: f64 = 0.4 * SEGMENT;
const BETA: f64 = 0.7;
const ALPHA: f64 = 3.0 * (1.0 - BETA) / (1.0 + BETA);
/// Slow start has overshot by a whole round trip's doubling.
const BETA_AFTER_SLOW_START: f64 = 0.5;
const SMALLEST: f64 = 2.0 * SEGMENT;
/// For each round trip on a fast path. Those are far too short for the cubic to count.
const FAST_GROWTH: f64 = 4096.0;

pub(super) struct Cubic {
    size: f64,
    slow_start_threshold: f64,
    /// The size at the last congestion event, or less if that came early.
    plateau: f64,
    avoidance: Option<Avoidance>,
}

struct Avoidance {
    last_ack: Instant,
    /// Seconds past the plateau's time, of those in which the window was full.
    time: f64,
    /// What Reno would have.
    estimate: f64,
}

impl Cubic {
    pub fn new(size: u64) -> Self {
        Self {
            size: size as f64,
            slow_start_threshold: f64::INFINITY,
            plateau: 0.0,
            avoidance: None,
        }
    }

    pub fn size(&self) -> u64 {
        self.size as u64
    }

    pub fn is_starting(&self) -> bool {
        self.size < self.slow_start_threshold
    }

    pub fn grow(
        &mut self,
        now: Instant,
        acknowledged: u64,
        round_trip: Duration,
        is_fast: bool,
        largest: u64,
    ) {
        let (size, acknowledged) = (self.size, self.size.min(acknowledged as f64));
        if self.is_starting() {
            self.size = (size + acknowledged).min(self.slow_start_threshold).min(largest as f64);
            return;
        }
        let avoidance = self.avoidance.get_or_insert_with(|| {
            self.plateau = self.plateau.max(size);
            Avoidance { last_ack: now, time: -((self.plateau - size) / C).cbrt(), estimate: size }
        });
        let gap = now.saturating_duration_since(std::mem::replace(&mut avoidance.last_ack, now));
        avoidance.time += gap.min(round_trip * 2).as_secs_f64();
        let target = C * (avoidance.time + round_trip.as_secs_f64()).powi(3) + self.plateau;
        let growth = match is_fast {
            true => FAST_GROWTH,
            false => SEGMENT * if avoidance.estimate < self.plateau { ALPHA } else { 1.0 },
        };
        avoidance.estimate =
            (avoidance.estimate + growth * acknowledged / size).min(largest as f64);
        let cubic = size + (target.clamp(size, 1.5 * size) - size) * acknowledged / size;
        self.size = cubic.max(avoidance.estimate).min(largest as f64);
        self.slow_start_threshold = self.slow_start_threshold.min(self.size);
    }

    pub fn shrink(&mut self) {
        let beta =
            if self.slow_start_threshold.is_infinite() { BETA_AFTER_SLOW_START } else { BETA };
        let reached = self.size * beta / BETA;
        self.plateau = if reached < self.plateau { reached * (1.0 + BETA) / 2.0 } else { reached };
        self.size = (self.size * beta).max(SMALLEST);
        (self.slow_start_threshold, self.avoidance) = (self.size, None);
    }

    /// Nothing at all has got through for a whole timeout. The first may only be shorter than the path.
    pub fn start_again(&mut self, is_path_known: bool) {
        if is_path_known && self.size > SMALLEST {
            self.slow_start_threshold =
                (self.size * BETA).max(self.slow_start_threshold.min(self.plateau * BETA));
        }
        (self.size, self.avoidance) = (SMALLEST, None);
    }
}
