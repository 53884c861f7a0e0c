//! Congestion control for the path to one process. All queue pairs that lead there share it, for their
//! requests and for the responses that their reads ask for.

mod cubic;
mod pacer;
mod round_trip;
mod signals;

use std::time::{Duration, Instant};

use softrdma_wire::PathMtu;

use self::cubic::Cubic;
use self::pacer::Pacer;
use self::round_trip::RoundTrip;
pub use self::signals::{Advice, Feedback, Loss, Sample};
use crate::{QueuePair, SendBudget};

const INITIAL_PACKETS: u64 = 16;
/// However little it holds, a packet takes about this much of a socket's buffer.
const MIN_PACKET_COST: u64 = 1 << 10;
/// Packets on a long path are in no socket, so each microsecond of it allows this many more bytes.
const BYTES_PER_MICROSECOND: u64 = 1250;
/// This much of any round trip is the two hosts' own.
const TIME_IN_HOSTS: Duration = Duration::from_micros(100);
/// A full window with no acknowledgement for at least this long stops counting, so that a queue pair whose
/// peer is gone does not hold up the others.
const MIN_STALL: Duration = Duration::from_millis(20);
/// A peer that acknowledges nothing for at least this long may be gone. Just under the least ACK timeout.
const MIN_SILENCE: Duration = Duration::from_millis(60);
const INITIAL_PROBE_TIMEOUT: Duration = Duration::from_millis(200);
/// On a path that loses nothing, silence is far more often a peer that waits for a core.
const LOSSLESS_PROBE_TIMEOUT: Duration = Duration::from_millis(50);
const LOSS_MEMORY: Duration = Duration::from_secs(10);
const CONGESTION_MEMORY: Duration = Duration::from_secs(1);

/// All sizes are in bytes.
pub struct CongestionWindow {
    cubic: Cubic,
    pacer: Pacer,
    round_trip: RoundTrip,
    /// What the peer's socket may have to hold. `None` for a link that loses nothing, whose window is fixed.
    buffer: Option<u64>,
    in_flight: u64,
    epoch: u32,
    last_activity: Instant,
    last_sent: Instant,
    /// When the oldest packet was sent that no acknowledgement has followed.
    unanswered_since: Option<Instant>,
    /// When the window last shrank. What was sent before cannot shrink it again.
    last_reduction: Option<Instant>,
    last_progress: Option<Instant>,
    last_loss: Option<Instant>,
    last_full: Option<Instant>,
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
    pub fn new(buffer: u64, mtu: PathMtu, now: Instant) -> Self {
        let buffer = buffer.max(INITIAL_PACKETS * MIN_PACKET_COST);
        Self { buffer: Some(buffer), ..Self::fixed(buffer.min(INITIAL_PACKETS * cost(mtu)), now) }
    }

    pub fn fixed(size: u64, now: Instant) -> Self {
        Self {
            cubic: Cubic::new(size),
            pacer: Pacer::new(now),
            round_trip: RoundTrip::default(),
            buffer: None,
            in_flight: 0,
            epoch: 0,
            last_activity: now,
            last_sent: now,
            unanswered_since: None,
            last_reduction: None,
            last_progress: None,
            last_loss: None,
            last_full: None,
        }
    }

    /// Narrows what a link can take to what `qp` may send now.
    #[inline]
    pub fn limit(&self, budget: SendBudget, qp: &QueuePair, now: Instant) -> SendBudget {
        let (own, mtu) = (qp.in_flight(), qp.mtu());
        let window = self.room(own, mtu, now);
        if self.buffer.is_none() {
            return SendBudget { window, ..budget };
        }
        // Nothing paces a read's responses, so it asks for one burst. With few reads allowed, each must be longer.
        let shares = u64::from(qp.read_depth());
        let read = match self.pacer.is_fast {
            true => self.cubic.size() / 2,
            false => self.burst().max((u64::from(own) * cost(mtu) + self.free(own, mtu)) / shares),
        };
        SendBudget { window, read: packets(read, mtu).min(budget.read), ..budget }
    }

    /// Packets that a queue pair with `own` packets in flight may add. It gets none until a burst fits.
    #[inline]
    pub fn room(&self, own: u32, mtu: PathMtu, now: Instant) -> u32 {
        match (self.free(own, mtu), self.burst()) {
            (free, burst) if free < burst => 0,
            (free, _) if self.buffer.is_none() || self.pacer.is_fast => packets(free, mtu),
            _ if now < self.pacer.ready_at => 0,
            (_, burst) => packets(burst, mtu),
        }
    }

    /// `None` if a queue pair with nothing in flight has room; else when to look again at the latest.
    pub fn blocked_until(&mut self, now: Instant) -> Option<Instant> {
        if self.room(0, PathMtu::Bytes1024, now) > 0 || self.is_silent(now) {
            return None;
        }
        if self.free(0, PathMtu::Bytes1024) >= self.burst() {
            return Some(self.pacer.ready_at);
        }
        let stalls_at = self.last_activity + MIN_STALL.max(self.round_trip.bound());
        if now < stalls_at {
            return Some(stalls_at);
        }
        // What is in flight now counts only against the queue pairs that sent it.
        (self.in_flight, self.epoch, self.last_activity) = (0, self.epoch.wrapping_add(1), now);
        None
    }

    #[inline]
    pub fn packets_in_flight(&self, mtu: PathMtu) -> u64 {
        self.in_flight >> cost(mtu).ilog2()
    }

    /// Call whenever `qp` may have sent or received something, and before its timer is handled.
    #[inline]
    pub fn account(&mut self, now: Instant, share: &mut Share, qp: &mut QueuePair) {
        let feedback = qp.take_feedback();
        self.update(now, share, qp.in_flight(), qp.mtu(), feedback);
        qp.advise(self.advice(now));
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
        let counted = u64::from(own) * cost(mtu);
        if feedback == Feedback::default() && counted == share.counted {
            return;
        }
        let written_off = if share.epoch == self.epoch { 0 } else { share.counted };
        self.in_flight = self.in_flight + counted + written_off - share.counted;
        (*share, self.last_activity) = (Share { counted, epoch: self.epoch }, now);
        if self.buffer.is_some() {
            self.adapt(now, mtu, feedback);
        }
        if feedback.acknowledged_packets > 0 {
            (self.unanswered_since, self.last_progress) = (None, Some(now));
        }
        if self.in_flight > 0 {
            self.unanswered_since.get_or_insert(now);
        }
    }

    /// A congestion notification has come, or a response with ECN's mark.
    pub fn on_mark(&mut self, now: Instant) {
        if self.buffer.is_some() {
            self.shrink_for_packet_of(now - self.round_trip.smoothed, now);
        }
    }

    /// Whether the peer has stopped answering every one of the window's queue pairs.
    #[inline]
    pub fn is_silent(&self, now: Instant) -> bool {
        self.unanswered_since.is_some_and(|since| {
            now >= since + MIN_SILENCE && now >= since + self.round_trip.bound() * 2
        })
    }

    fn adapt(&mut self, now: Instant, mtu: PathMtu, feedback: Feedback) {
        if feedback.acknowledged_packets > 0 && !self.round_trip.is_known() {
            self.round_trip.guess(now.saturating_duration_since(self.last_sent));
        }
        if feedback.sent_packets > 0 {
            self.last_sent = now;
        }
        match feedback.round_trip {
            Some(Sample::Exact(sample)) => self.round_trip.add(sample),
            Some(Sample::AtMost(wait)) => self.round_trip.back_off(wait),
            None => {}
        }
        let smoothed = self.round_trip.smoothed;
        feedback.loss.inspect(|loss| self.on_loss(*loss, now));
        if self.in_flight >= self.cubic.size() / 2 {
            self.last_full = Some(now);
        }
        if feedback.acknowledged_packets > 0 {
            if self.was_full(now, smoothed * 2) && !is_within(self.last_reduction, smoothed, now) {
                let on_the_way =
                    self.round_trip.least.saturating_sub(TIME_IN_HOSTS).as_micros() as u64;
                let largest = self.buffer.unwrap_or(0) + on_the_way * BYTES_PER_MICROSECOND;
                let acknowledged = u64::from(feedback.acknowledged_packets) * cost(mtu);
                self.cubic.grow(now, acknowledged, smoothed, self.pacer.is_fast, largest);
            }
            self.set_rate();
        }
        self.pacer.on_sent(now, u64::from(feedback.sent_packets) * cost(mtu));
    }

    #[cold]
    fn on_loss(&mut self, loss: Loss, now: Instant) {
        let smoothed = self.round_trip.smoothed;
        match loss {
            Loss::Stray => {}
            // The path may be longer than was guessed.
            Loss::Suspected(_) | Loss::Tail(_) if !self.round_trip.is_measured => return,
            // Unless later packets of other queue pairs have got through.
            Loss::Suspected(since)
                if self.last_progress.is_none_or(|last| last <= since + smoothed * 2) =>
            {
                return;
            }
            Loss::Suspected(since) | Loss::Tail(since) => {
                self.shrink_for_packet_of(since - smoothed, now)
            }
            Loss::Gap => self.shrink_for_packet_of(now - smoothed, now),
            // One queue pair's peer may be gone.
            Loss::Timeout if !self.is_silent(now) => return,
            Loss::Timeout => {
                self.cubic.start_again(self.round_trip.is_measured);
                self.set_rate();
            }
        }
        self.last_loss = Some(now);
    }

    fn shrink_for_packet_of(&mut self, sent: Instant, now: Instant) {
        if self.last_reduction.is_none_or(|last| last < sent) {
            self.cubic.shrink();
            self.last_reduction = Some(now);
            self.set_rate();
        }
    }

    fn set_rate(&mut self) {
        if self.round_trip.is_known() {
            self.pacer.set_rate(
                self.cubic.size(),
                self.round_trip.smoothed,
                self.cubic.is_starting(),
            );
        }
    }

    fn was_full(&self, now: Instant, memory: Duration) -> bool {
        is_within(self.last_full, memory, now)
    }

    fn advice(&self, now: Instant) -> Advice {
        if self.buffer.is_none() {
            return Advice::default();
        }
        let (bound, is_fast) = (self.round_trip.bound(), self.pacer.is_fast);
        let memory = CONGESTION_MEMORY + bound * 4;
        let is_full = self.was_full(now, memory);
        let probe_timeout = match is_within(self.last_loss, LOSS_MEMORY, now) {
            _ if !self.round_trip.is_known() => INITIAL_PROBE_TIMEOUT.max(bound),
            true if is_fast => self.round_trip.smoothed * 3,
            false if is_fast || !is_full => LOSSLESS_PROBE_TIMEOUT.max(bound),
            _ => bound,
        };
        let is_congested =
            is_full && is_within(self.last_reduction, memory, now) && !self.is_silent(now);
        Advice {
            probe_timeout: Some(probe_timeout),
            least_timeout: bound,
            is_fast,
            is_full,
            is_congested,
        }
    }

    #[inline]
    fn free(&self, own: u32, mtu: PathMtu) -> u64 {
        self.cubic.size().saturating_sub(self.in_flight.max(u64::from(own) * cost(mtu)))
    }

    /// Each burst draws an ACK, and a window needs several of those.
    #[inline]
    fn burst(&self) -> u64 {
        self.pacer.burst.min(self.cubic.size() / 4)
    }
}

fn is_within(last: Option<Instant>, length: Duration, now: Instant) -> bool {
    last.is_some_and(|last| now <= last + length)
}

#[inline]
fn cost(mtu: PathMtu) -> u64 {
    u64::from(mtu.bytes()).max(MIN_PACKET_COST)
}

/// At least one.
#[inline]
fn packets(bytes: u64, mtu: PathMtu) -> u32 {
    (bytes >> cost(mtu).ilog2()).clamp(1, u32::MAX.into()) as u32
}
