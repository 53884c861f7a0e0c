//! How much may be in flight to one peer. Nothing makes the network lossless, and the peer's socket
//! buffer is small, so the window grows until packets are lost and then halves, as TCP's does.
//!
//! All queue pairs that lead to one process share a window, since they share its socket.

use std::time::{Duration, Instant};

use softrdma_wire::PathMtu;

use crate::Feedback;

const SMALLEST: u64 = 16 << 10;
const INITIAL: u64 = 64 << 10;
/// However little it holds, a packet takes about this much of a socket's buffer.
const MIN_PACKET_COST: u64 = 1 << 10;
/// Growth for each window's worth that is acknowledged, once a loss has been seen.
const GROWTH: u64 = 4 << 10;
/// A full window with no acknowledgement for this long stops counting, so that a queue pair whose
/// peer is gone does not hold up the others.
const TIMEOUT: Duration = Duration::from_millis(20);
/// A peer that acknowledges nothing for this long may be gone. Just under the least ACK timeout.
const SILENCE: Duration = Duration::from_millis(60);

/// All sizes are in bytes.
pub struct CongestionWindow {
    size: u64,
    smallest: u64,
    largest: u64,
    /// Below this, the window doubles with each round trip.
    threshold: u64,
    in_flight: u64,
    /// Losses count as one until this much more is acknowledged.
    recovering: u64,
    epoch: u32,
    last_activity: Instant,
    /// When the oldest packet was sent that no acknowledgement has followed.
    unanswered_since: Option<Instant>,
}

/// One queue pair's part of a [`CongestionWindow`].
#[derive(Clone, Copy, Default)]
pub struct Share {
    counted: u64,
    epoch: u32,
}

impl Share {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.counted == 0
    }
}

impl CongestionWindow {
    pub fn new(largest: u64, now: Instant) -> Self {
        let largest = largest.max(SMALLEST);
        Self {
            size: INITIAL.min(largest),
            smallest: SMALLEST,
            largest,
            threshold: largest,
            in_flight: 0,
            recovering: 0,
            epoch: 0,
            last_activity: now,
            unanswered_since: None,
        }
    }

    /// For a link that loses nothing.
    pub fn fixed(size: u64, now: Instant) -> Self {
        Self { size, smallest: size, ..Self::new(size, now) }
    }

    /// Packets that a queue pair with `own` packets in flight may add. It gets none until a good
    /// part of the window is free, which keeps its bursts long.
    #[inline]
    pub fn room(&self, own: u32, mtu: PathMtu) -> u32 {
        let free = self.size.saturating_sub(self.in_flight.max(u64::from(own) * cost(mtu)));
        if free < (self.size / 4).min(INITIAL) { 0 } else { (free >> cost(mtu).ilog2()) as u32 }
    }

    #[inline]
    pub fn packets_in_flight(&self, mtu: PathMtu) -> u64 {
        self.in_flight >> cost(mtu).ilog2()
    }

    /// Takes in what has happened to a queue pair that now has `own` packets in flight.
    pub fn update(
        &mut self,
        now: Instant,
        share: &mut Share,
        own: u32,
        mtu: PathMtu,
        feedback: Feedback,
    ) {
        let was_full = self.in_flight >= self.size / 2;
        let counted = u64::from(own) * cost(mtu);
        let is_written_off = share.epoch != self.epoch;
        if feedback != Feedback::default() || counted != share.counted {
            self.in_flight =
                self.in_flight + counted - if is_written_off { 0 } else { share.counted };
            *share = Share { counted, epoch: self.epoch };
            self.last_activity = now;
        }
        let acknowledged = u64::from(feedback.acknowledged_packets) * cost(mtu);
        if acknowledged > 0 {
            self.unanswered_since = None;
        }
        if own > 0 {
            self.unanswered_since.get_or_insert(now);
        }
        self.recovering = self.recovering.saturating_sub(acknowledged);
        if feedback.lost && self.recovering == 0 {
            self.size = (self.size / 2).max(self.smallest);
            (self.threshold, self.recovering) = (self.size, self.size);
        } else if was_full && self.size < self.largest {
            let is_probing = self.size >= self.threshold;
            let growth = if is_probing { acknowledged * GROWTH / self.size } else { acknowledged };
            self.size = (self.size + growth).min(self.largest);
        }
    }

    /// Whether the peer has stopped answering every one of the window's queue pairs.
    #[inline]
    pub fn is_silent(&self, now: Instant) -> bool {
        self.unanswered_since.is_some_and(|since| now.saturating_duration_since(since) >= SILENCE)
    }

    /// When to call [`Self::write_off`], if queue pairs are still waiting then.
    pub fn stalls_at(&self) -> Instant {
        self.last_activity + TIMEOUT
    }

    /// Stops counting what is in flight, except against the queue pairs that sent it.
    pub fn write_off(&mut self, now: Instant) {
        (self.in_flight, self.epoch, self.last_activity) = (0, self.epoch.wrapping_add(1), now);
    }
}

fn cost(mtu: PathMtu) -> u64 {
    u64::from(mtu.bytes()).max(MIN_PACKET_COST)
}
