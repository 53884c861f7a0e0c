//! When a reliable requester sends again, and when it gives up (9.7.6.1, 9.9.2).

use std::time::{Duration, Instant};

use softrdma_wire::RnrTimer;

use super::send_queue::Sequence;
use crate::{Advice, QpAttributes, RNR_RETRY_FOREVER, Sample, Status};

/// Shorter ACK timeouts count as this one, 67 ms: the peer is a process that must first be
/// scheduled. The specification leaves the least timeout to the adapter (9.7.6.1.3).
pub const MIN_ACK_TIMEOUT: u8 = 14;

const MIN_PROBE_TIMEOUT: Duration = Duration::from_micros(500);
/// One that sends a single packet may be in vain more often.
const MIN_SELECTIVE_PROBE_TIMEOUT: Duration = Duration::from_micros(150);
/// The first timeout lasts so many of the path's longest round trips, which leaves time for two probes.
const ROUND_TRIPS_IN_FIRST_TIMEOUT: u32 = 4;
/// More timeouts in a row are not put down to congestion: the peer's queue pair may be gone.
const MAX_FREE_TIMEOUTS: u8 = 16;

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

struct Timed {
    end: Sequence,
    sent: Instant,
    is_repeated: bool,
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
    free_timeouts: u8,
    /// When the timers last started.
    pub waiting_since: Option<Instant>,
    /// One packet at a time is timed.
    timed: Option<Timed>,
    pub advice: Advice,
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
            self.timed.get_or_insert(Timed { end, sent: now, is_repeated: false });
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
    ) -> Option<Sample> {
        (self.retries_used, self.rnr_retries_used, self.free_timeouts, self.retrying) =
            (0, 0, 0, false);
        (self.timeout, self.next_probe, self.paused_until) = (None, None, None);
        if is_waiting {
            self.start_timers(now, attributes);
        }
        let Timed { sent, is_repeated, .. } =
            self.timed.take_if(|timed| timed.end <= acknowledged)?;
        let sample = if is_repeated { Sample::AtMost } else { Sample::Exact };
        self.advice.probe_timeout.map(|_| sample(now.saturating_duration_since(sent)))
    }

    /// A sequence NAK or an out-of-order response showed a gap. Each gap gets one retry at once;
    /// the next needs a timeout or progress.
    pub fn on_gap(&mut self, attributes: &QpAttributes) -> Verdict {
        if self.retrying {
            return Verdict::Nothing;
        }
        self.timed = None;
        self.retry(attributes, Cause::Gap, self.advice.is_full)
    }

    /// A retry has begun without a verdict, so a NAK for the same gap must start no other.
    pub fn on_retry(&mut self) {
        (self.retrying, self.timed) = (true, None);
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
        (self.retries_used, self.timed) = (0, None);
        self.restart();
        self.paused_until = Some(now + timer.duration());
        Verdict::Resend(Cause::NotReady)
    }

    pub fn expiry(&self, now: Instant, attributes: &QpAttributes) -> Option<Expiry> {
        let is_last = self.retries_used >= attributes.retry_count && !self.advice.is_congested;
        self.timeout
            .filter(|due| *due <= now)
            .map(|_| Expiry { length: ack_timeout(attributes), is_last })
    }

    pub fn wait_for_peer(&mut self, until: Instant, is_stalled: bool) {
        (self.timeout, self.next_probe) = (Some(until), None);
        if is_stalled {
            (self.retries_used, self.timed) = (0, None);
        }
    }

    pub fn on_timer(&mut self, now: Instant, attributes: &QpAttributes) -> Verdict {
        if self.paused_until.take_if(|until| *until <= now).is_some() {
            return Verdict::Nothing;
        }
        if self.timeout.is_some_and(|timeout| timeout <= now) {
            let is_free = self.advice.is_congested && self.free_timeouts < MAX_FREE_TIMEOUTS;
            self.free_timeouts += u8::from(is_free);
            return self.retry(attributes, Cause::Timeout, is_free);
        }
        let Some((_, wait)) = self.next_probe.take_if(|(due, _)| *due <= now) else {
            return Verdict::Nothing;
        };
        self.plan_probe(now, wait * 2);
        self.retrying = true;
        self.timed.iter_mut().for_each(|timed| timed.is_repeated = true);
        Verdict::Resend(Cause::ProbeTimeout)
    }

    /// Congestion that we cause ourselves costs none of the program's retries.
    fn retry(&mut self, attributes: &QpAttributes, cause: Cause, is_free: bool) -> Verdict {
        if !is_free && self.retries_used >= attributes.retry_count {
            return Verdict::Fail(Status::RetryExceeded);
        }
        self.retries_used += u8::from(!is_free);
        self.restart();
        Verdict::Resend(cause)
    }

    /// The timers start again with the next packet sent, which may have to wait for the link.
    fn restart(&mut self) {
        (self.retrying, self.timeout, self.next_probe) = (true, None, None);
        self.timed.iter_mut().for_each(|timed| timed.is_repeated = true);
    }

    #[inline]
    fn start_timers(&mut self, now: Instant, attributes: &QpAttributes) {
        if attributes.ack_timeout == 0 {
            return;
        }
        let Some(probe_timeout) = self.advice.probe_timeout else {
            self.timeout = Some(now + ack_timeout(attributes));
            return;
        };
        let round_trips = if self.retries_used == 0 { ROUND_TRIPS_IN_FIRST_TIMEOUT } else { 1 };
        let length = ack_timeout(attributes).max(self.advice.least_timeout * round_trips);
        (self.timeout, self.waiting_since) = (Some(now + length), Some(now));
        // After a whole timeout's worth of tail-loss probes, more of them will not help.
        if self.retries_used <= 1 {
            let shortest =
                if self.is_selective { MIN_SELECTIVE_PROBE_TIMEOUT } else { MIN_PROBE_TIMEOUT };
            self.plan_probe(now, probe_timeout.max(shortest).min(length / 2));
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
