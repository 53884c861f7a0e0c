//! When a reliable requester sends again, and when it gives up (9.7.6.1, 9.9.2).

use std::time::{Duration, Instant};

use softrdma_wire::RnrTimer;

use super::send_queue::Sequence;
use crate::{QpAttributes, RNR_RETRY_FOREVER, Status};

/// Shorter ACK timeouts count as this one, 67 ms: the peer is a process that must first be
/// scheduled. The specification leaves the least timeout to the adapter (9.7.6.1.3).
pub const MIN_ACK_TIMEOUT: u8 = 14;

/// A tail-loss probe waits at least this long, and this many round trips.
const MIN_PROBE_TIMEOUT: Duration = Duration::from_micros(500);
const PROBE_ROUND_TRIPS: u32 = 3;
/// One that sends a single packet may be in vain more often.
const MIN_SELECTIVE_PROBE_TIMEOUT: Duration = Duration::from_micros(150);
/// Round trips that must have been measured first.
const PROBE_SAMPLES: u32 = 8;
/// Tail-loss probes happen only this long after a loss, so a path without loss never sees one.
const LOSS_MEMORY: Duration = Duration::from_secs(10);

/// An ACK timeout that is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiry {
    pub length: Duration,
    /// No retry is left.
    pub is_last: bool,
}

/// What the requester must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Nothing,
    /// Send again, from the oldest unacknowledged packet.
    Resend(Cause),
    Fail(Status),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Gap,
    Timeout,
    ProbeTimeout,
    NotReady,
}

#[derive(Default)]
pub(super) struct Retry {
    retries_used: u8,
    rnr_retries_used: u8,
    /// A retry has started, and nothing has been acknowledged since.
    retrying: bool,
    /// When the program's ACK timeout expires. Tail-loss probes do not move it.
    timeout: Option<Instant>,
    /// When the next tail-loss probe is due, and the wait that led to it.
    next_probe: Option<(Instant, Duration)>,
    paused_until: Option<Instant>,
    last_loss: Option<Instant>,
    round_trip: RoundTrip,
    /// A tail-loss probe will be a single packet.
    pub is_selective: bool,
}

impl Retry {
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.paused_until.or(self.next_probe.map(|(due, _)| due)).or(self.timeout)
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    /// Whether the round trip is known well enough for tail-loss probes to follow a loss.
    pub fn sends_probes(&self) -> bool {
        self.round_trip.estimate().is_some()
    }

    /// Packets before `end` were sent; `is_new` if the last of them for the first time.
    #[inline]
    pub fn on_sent(
        &mut self,
        now: Instant,
        attributes: &QpAttributes,
        end: Sequence,
        is_new: bool,
    ) {
        if is_new {
            self.round_trip.timed.get_or_insert((end, now));
        }
        if self.timeout.is_none() {
            self.start_timers(now, attributes);
        }
    }

    /// More was acknowledged, up to `acknowledged`; `is_waiting` if some packets are still out.
    #[inline]
    pub fn on_progress(
        &mut self,
        now: Instant,
        attributes: &QpAttributes,
        acknowledged: Sequence,
        is_waiting: bool,
    ) {
        self.round_trip.sample(now, acknowledged);
        (self.retries_used, self.rnr_retries_used, self.retrying) = (0, 0, false);
        (self.timeout, self.next_probe, self.paused_until) = (None, None, None);
        if is_waiting {
            self.start_timers(now, attributes);
        }
    }

    /// A sequence NAK or an out-of-order response showed a gap. Each gap gets one retry at once;
    /// the next needs a timeout or progress.
    pub fn on_gap(&mut self, now: Instant, attributes: &QpAttributes) -> Verdict {
        if self.retrying { Verdict::Nothing } else { self.spend_retry(now, attributes, Cause::Gap) }
    }

    pub fn on_not_ready(
        &mut self,
        now: Instant,
        attributes: &QpAttributes,
        timer: RnrTimer,
    ) -> Verdict {
        if self.is_paused() {
            return Verdict::Nothing;
        }
        if attributes.rnr_retry_count != RNR_RETRY_FOREVER {
            if self.rnr_retries_used >= attributes.rnr_retry_count {
                return Verdict::Fail(Status::RnrRetryExceeded);
            }
            self.rnr_retries_used += 1;
        }
        // The peer is alive, so losses during a long wait for it must not add up to a failure.
        self.retries_used = 0;
        self.restart();
        self.paused_until = Some(now + timer.duration());
        Verdict::Resend(Cause::NotReady)
    }

    pub fn expiry(&self, now: Instant, attributes: &QpAttributes) -> Option<Expiry> {
        let is_last = self.retries_used >= attributes.retry_count;
        self.timeout
            .filter(|due| *due <= now)
            .map(|_| Expiry { length: ack_timeout(attributes), is_last })
    }

    pub fn wait_for_peer(&mut self, until: Instant, is_stalled: bool) {
        (self.timeout, self.next_probe) = (Some(until), None);
        if is_stalled {
            (self.retries_used, self.round_trip.timed) = (0, None);
        }
    }

    pub fn on_timer(&mut self, now: Instant, attributes: &QpAttributes) -> Verdict {
        if self.paused_until.take_if(|until| *until <= now).is_some() {
            return Verdict::Nothing;
        }
        if self.timeout.is_some_and(|timeout| timeout <= now) {
            return self.spend_retry(now, attributes, Cause::Timeout);
        }
        let Some((_, wait)) = self.next_probe.take_if(|(due, _)| *due <= now) else {
            return Verdict::Nothing;
        };
        self.plan_probe(now, wait * 2);
        (self.retrying, self.round_trip.timed) = (true, None);
        Verdict::Resend(Cause::ProbeTimeout)
    }

    fn spend_retry(&mut self, now: Instant, attributes: &QpAttributes, cause: Cause) -> Verdict {
        if self.retries_used >= attributes.retry_count {
            return Verdict::Fail(Status::RetryExceeded);
        }
        self.retries_used += 1;
        self.last_loss = Some(now);
        self.restart();
        Verdict::Resend(cause)
    }

    /// The timers start again with the next packet sent, which may have to wait for the link.
    fn restart(&mut self) {
        (self.retrying, self.timeout, self.next_probe) = (true, None, None);
        self.round_trip.timed = None;
    }

    #[inline]
    fn start_timers(&mut self, now: Instant, attributes: &QpAttributes) {
        if attributes.ack_timeout == 0 {
            return;
        }
        self.timeout = Some(now + ack_timeout(attributes));
        // After a whole timeout's worth of tail-loss probes, more of them will not help.
        if self.last_loss.is_some_and(|loss| now < loss + LOSS_MEMORY)
            && self.retries_used <= 1
            && let Some(round_trip) = self.round_trip.estimate()
        {
            let shortest =
                if self.is_selective { MIN_SELECTIVE_PROBE_TIMEOUT } else { MIN_PROBE_TIMEOUT };
            self.plan_probe(now, (round_trip * PROBE_ROUND_TRIPS).max(shortest));
        }
    }

    fn plan_probe(&mut self, now: Instant, wait: Duration) {
        let due = now + wait;
        self.next_probe = self.timeout.is_some_and(|timeout| due < timeout).then_some((due, wait));
    }
}

#[inline]
fn ack_timeout(attributes: &QpAttributes) -> Duration {
    Duration::from_nanos(4096 << attributes.ack_timeout.max(MIN_ACK_TIMEOUT))
}

/// Times one packet at a time, and never one that was sent twice.
#[derive(Default)]
struct RoundTrip {
    timed: Option<(Sequence, Instant)>,
    smoothed_nanoseconds: u64,
    samples: u32,
}

impl RoundTrip {
    #[inline]
    fn sample(&mut self, now: Instant, acknowledged: Sequence) {
        if let Some((_, sent)) = self.timed.take_if(|(end, _)| *end <= acknowledged) {
            let sample = now.saturating_duration_since(sent).as_nanos() as u64;
            let before = if self.samples == 0 { sample } else { self.smoothed_nanoseconds };
            self.smoothed_nanoseconds = before - before / 8 + sample / 8;
            self.samples = self.samples.saturating_add(1);
        }
    }

    fn estimate(&self) -> Option<Duration> {
        (self.samples >= PROBE_SAMPLES).then(|| Duration::from_nanos(self.smoothed_nanoseconds))
    }
}
