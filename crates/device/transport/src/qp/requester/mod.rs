//! The half of a queue pair that carries out its own send queue.

mod direct;
mod gaps;
mod requests;
mod responses;
mod retry;
mod selective;
mod send_queue;

use std::collections::VecDeque;
use std::time::Instant;

use softrdma_wire::{Psn, Route};

use self::retry::{Cause, Retry, Verdict};
pub use self::retry::{Expiry, MIN_ACK_TIMEOUT};
use self::selective::SelectiveRetransmit;
use self::send_queue::{SendQueue, Sequence};
use super::{ErrorCounters, Failed, Settings};
use crate::{
    Advice, Capacities, Context, ErrorRecord, Feedback, Recipient, SendRequest, Status, VerbError,
};

pub(super) struct Requester {
    queue: SendQueue,
    /// The request that `next` belongs to.
    cursor: usize,
    first_psn: Psn,
    /// `acknowledged <= next <= sent`: a retry takes `next` back to `acknowledged`.
    acknowledged: Sequence,
    next: Sequence,
    sent: Sequence,
    /// Where each read or atomic request ends that was sent and is not yet answered. A retry keeps to these,
    /// since a responder serves a duplicate only within one request.
    awaited: VecDeque<Sequence>,
    retry: Retry,
    selective: SelectiveRetransmit,
    /// Read responses that have come early are in a reorder buffer.
    has_early_responses: bool,
    /// That of the latest datagram, whose WQE is gone when it leaves.
    datagram_route: Option<Route>,
    feedback: Feedback,
    pub error_counters: ErrorCounters,
}

impl Requester {
    pub fn new(capacities: &Capacities) -> Self {
        Self {
            queue: SendQueue::new(capacities),
            cursor: 0,
            first_psn: Psn::default(),
            acknowledged: 0,
            next: 0,
            sent: 0,
            awaited: VecDeque::new(),
            retry: Retry::default(),
            selective: SelectiveRetransmit::default(),
            has_early_responses: false,
            datagram_route: None,
            feedback: Feedback::default(),
            error_counters: ErrorCounters::default(),
        }
    }

    pub fn reserve(&mut self) -> Result<(), VerbError> {
        self.queue.reserve().or(Err(VerbError::Exhausted("send queue of that size")))
    }

    pub fn start(&mut self, first_psn: Psn) {
        self.first_psn = first_psn;
    }

    pub fn taken_slots(&self) -> u32 {
        self.queue.taken_slots()
    }

    pub fn next_psn(&self) -> Psn {
        self.psn(self.sent)
    }

    #[inline]
    fn psn(&self, sequence: Sequence) -> Psn {
        self.first_psn.advance(sequence as u32)
    }

    #[inline(always)]
    pub fn post(
        &mut self,
        settings: &Settings,
        request: &SendRequest<'_>,
    ) -> Result<(), VerbError> {
        self.queue.post(settings, request)
    }

    pub fn fail_newest(&mut self, settings: &Settings, status: Status) {
        self.queue.fail_newest(settings, status);
    }

    pub fn take_back(&mut self, count: usize) {
        (0..count).for_each(|_| self.queue.take_back_newest());
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.queue.get(self.cursor).is_some() && !self.retry.is_paused()
            || self.must_retransmit_one()
    }

    #[inline]
    pub fn must_retransmit_one(&self) -> bool {
        self.selective.is_due
    }

    pub fn unfinished(&self) -> usize {
        self.queue.len()
    }

    pub fn unsent(&self) -> usize {
        self.queue.len().saturating_sub(self.cursor)
    }

    pub fn next_recipient(&self) -> Option<Recipient> {
        Some(self.queue.get(self.cursor)?.recipient)
    }

    /// No request is started but unfinished.
    pub fn is_drained(&self) -> bool {
        self.queue.get(0).is_none_or(|work| work.packets.start >= self.sent)
    }

    #[inline]
    pub fn in_flight(&self) -> u32 {
        (self.next - self.acknowledged) as u32
    }

    #[inline]
    pub fn awaits_responses(&self) -> bool {
        !self.awaited.is_empty()
    }

    #[inline]
    pub fn take_feedback(&mut self) -> Feedback {
        std::mem::take(&mut self.feedback)
    }

    #[inline]
    pub fn advise(&mut self, advice: Advice) {
        self.retry.advice = advice;
    }

    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.retry.deadline()
    }

    pub fn expiry(&self, now: Instant, settings: &Settings) -> Option<Expiry> {
        self.retry.expiry(now, &settings.attributes)
    }

    pub fn wait_for_peer(&mut self, until: Instant, is_stalled: bool) {
        self.retry.wait_for_peer(until, is_stalled);
    }

    pub fn handle_timeout<M>(
        &mut self,
        settings: &Settings,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Failed> {
        let verdict = self.retry.on_timer(cx.now, &settings.attributes);
        self.obey(verdict, settings, cx)
    }

    fn count_retry(&mut self, cause: Cause, settings: &Settings) {
        let (count, cause) = match cause {
            Cause::Timeout | Cause::ProbeTimeout => {
                (&mut self.error_counters.timeouts, "no answer came")
            }
            Cause::Gap => (&mut self.error_counters.gaps, "a packet was lost"),
            Cause::NotReady => {
                (&mut self.error_counters.waits_for_receiver, "the peer has no receive")
            }
        };
        *count += 1;
        let psn = self.psn(self.acknowledged).get();
        tracing::debug!("QP {} retries from PSN {psn}: {cause}", settings.qpn);
    }

    fn obey<M>(
        &mut self,
        verdict: Verdict,
        settings: &Settings,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Failed> {
        match verdict {
            Verdict::Nothing => {}
            Verdict::Resend(cause) => {
                self.count_retry(cause, settings);
                self.resend(cause, settings, cx);
                if cause == Cause::NotReady {
                    let unfinished = self.unfinished();
                    cx.resources.note(settings.qpn, ErrorRecord::PeerNotReady { unfinished });
                }
            }
            Verdict::Fail(status) => return Err(self.fail_oldest(settings, status, cx)),
        }
        Ok(())
    }

    #[inline(always)]
    fn complete_oldest<M>(&mut self, settings: &Settings, cx: &mut Context<'_, M>) {
        self.queue.complete(settings, Status::Success, cx);
        self.cursor = self.cursor.saturating_sub(1);
    }

    #[cold]
    fn fail_oldest<M>(
        &mut self,
        settings: &Settings,
        status: Status,
        cx: &mut Context<'_, M>,
    ) -> Failed {
        tracing::debug!("QP {}: a request fails with {status:?}", settings.qpn);
        if self.queue.get(0).is_some_and(|work| work.injected_error.is_none()) {
            let unfinished = self.unfinished();
            cx.resources.note(settings.qpn, ErrorRecord::SendFailed { unfinished, status });
        }
        self.queue.complete(settings, status, cx);
        Failed
    }

    pub fn flush<M>(&mut self, settings: &Settings, cx: &mut Context<'_, M>) {
        while self.queue.get(0).is_some() {
            self.queue.complete(settings, Status::Flushed, cx);
        }
        // An unreliable queue pair may send again later, after the packets that it skipped.
        let end = self.queue.end();
        (self.cursor, self.acknowledged, self.next, self.sent) = (0, end, end, end);
        self.awaited.clear();
        self.retry = Retry::default();
        self.has_early_responses = false;
        self.selective.cancel();
    }
}
