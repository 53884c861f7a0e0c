//! Retries that begin with the missing packet alone, for a peer that keeps what follows a gap. They take a round
//! trip for each gap, which pays only on a fast path.
//!
//! RoCEv2 has no word for such a peer, so it is known by its answer: one that leaps past the packet
//! that was sent again. After any other answer the retry goes on with all that is outstanding.

use super::Requester;
use super::retry::Cause;
use super::send_queue::Sequence;
use crate::qp::Settings;
use crate::{Context, Loss};

/// Ordinary retries before a peer is first tried, and before it is tried again. Trying one that
/// keeps nothing costs a round trip.
const RETRIES_BEFORE_TRIAL: u8 = 3;
const RETRIES_BETWEEN_TRIALS: u8 = 32;
/// Answers in a row without a leap, before a peer that has leapt is doubted.
const FULL_TRUST: u8 = 3;
/// Gaps that are repaired selectively are taken for congestion if they come oftener than one in so many packets, beyond a
/// burst of so many. A socket that overflows loses whole GSO batches, which are never repaired selectively.
const PACKETS_PER_GAP: Sequence = 32;
const BURST_OF_GAPS: Sequence = 16;

pub(super) struct SelectiveRetransmit {
    /// The oldest unacknowledged packet is to go again.
    pub is_due: bool,
    /// If that is a read request, how many responses it asks for.
    pub missing_responses: Option<u32>,
    under_way: Option<Selective>,
    /// The packets before this have had their first tail-loss probe.
    probed_until: Sequence,
    trust: u8,
    retries_until_trial: u8,
    /// The gaps so far are within the tolerance once this much is acknowledged.
    tolerated_at: Sequence,
}

#[derive(Clone, Copy)]
struct Selective {
    gap: Sequence,
    /// Packets before this left first, so the answer covers them unless they were lost too.
    horizon: Sequence,
    /// A NAK has said that the packet was missing, so the answer shows what the peer has kept.
    is_telling: bool,
}

impl Default for SelectiveRetransmit {
    fn default() -> Self {
        Self {
            is_due: false,
            missing_responses: None,
            under_way: None,
            probed_until: 0,
            trust: 0,
            retries_until_trial: RETRIES_BEFORE_TRIAL,
            tolerated_at: 0,
        }
    }
}

impl SelectiveRetransmit {
    #[inline]
    pub fn is_under_way(&self) -> bool {
        self.under_way.is_some()
    }

    pub fn cancel(&mut self) {
        (self.is_due, self.missing_responses, self.under_way) = (false, None, None);
    }

    fn is_worth_trying(&mut self, cause: Cause) -> bool {
        match cause {
            Cause::Timeout | Cause::NotReady => false,
            Cause::ProbeTimeout => self.trust > 0,
            Cause::Gap if self.trust > 0 => true,
            Cause::Gap => {
                let left = self.retries_until_trial.checked_sub(1);
                self.retries_until_trial = left.unwrap_or(RETRIES_BETWEEN_TRIALS);
                left.is_none()
            }
        }
    }

    fn tolerates_gap(&mut self, gap: Sequence) -> bool {
        let owed = self.tolerated_at.max(gap) + PACKETS_PER_GAP;
        let is_tolerated = owed <= gap + BURST_OF_GAPS * PACKETS_PER_GAP;
        if is_tolerated {
            self.tolerated_at = owed;
        }
        is_tolerated
    }
}

/// Where the requester was in its queue.
pub(in crate::qp) struct Place {
    cursor: usize,
    next: Sequence,
}

impl Requester {
    /// Starts a retry: with the oldest packet alone, if that is likely to do.
    pub(super) fn resend<M>(&mut self, cause: Cause, settings: &Settings, cx: &mut Context<'_, M>) {
        let (is_fast, since) =
            (self.retry.advice.is_fast, self.retry.waiting_since.unwrap_or(cx.now));
        if is_fast
            && matches!(cause, Cause::Gap | Cause::ProbeTimeout)
            && let Some(missing) = self.missing_responses(settings, cx)
        {
            self.retransmit_one(false);
            self.selective.missing_responses = Some(missing);
            return;
        }
        if is_fast && self.can_be_selective() && self.selective.is_worth_trying(cause) {
            return self.retransmit_one(cause == Cause::Gap);
        }
        match cause {
            // The first probe of a flight is the oldest request alone, since nothing may be lost at all.
            Cause::ProbeTimeout if self.acknowledged >= self.selective.probed_until => {
                self.selective.cancel();
                (self.selective.is_due, self.selective.probed_until) = (true, self.next);
                self.report(Some(Loss::Suspected(since)));
            }
            Cause::ProbeTimeout => self.go_back(Some(Loss::Tail(since))),
            Cause::Gap => self.go_back(Some(Loss::Gap)),
            Cause::Timeout => self.go_back(Some(Loss::Timeout)),
            Cause::NotReady => self.go_back(None),
        }
    }

    /// Follows an answer that has acknowledged more.
    #[cold]
    pub(super) fn continue_selective(&mut self, is_ack: bool) {
        let Some(Selective { gap, horizon, is_telling }) = self.selective.under_way else { return };
        let was_read = self.selective.missing_responses.is_some();
        self.selective.cancel();
        if was_read {
            // The reorder buffer shows what else is missing.
            return;
        }
        let (has_leapt, trust) = (self.acknowledged > gap + 1, &mut self.selective.trust);
        if is_telling && horizon > gap + 1 {
            *trust = if has_leapt { FULL_TRUST } else { trust.saturating_sub(1) };
            self.retry.is_selective = *trust > 0;
        }
        if self.acknowledged >= horizon {
            return;
        }
        if !has_leapt {
            self.go_back(Some(Loss::Gap));
        } else if is_ack && self.can_be_selective() {
            // The leap has ended at the next gap.
            self.retry.on_retry();
            self.retransmit_one(false);
        }
    }

    /// Makes the missing packet the next to go. Follow with [`Self::come_back`].
    #[cold]
    pub fn go_to_gap(&mut self) -> Place {
        let place = Place { cursor: self.cursor, next: self.next };
        (self.cursor, self.next, self.selective.is_due) = (0, self.acknowledged, false);
        place
    }

    #[cold]
    pub fn come_back(&mut self, place: Place) {
        Place { cursor: self.cursor, next: self.next } = place;
    }

    /// A lost request for a read or an atomic is never repaired selectively.
    fn can_be_selective(&self) -> bool {
        self.acknowledged < self.next && self.queue.get(0).is_some_and(|it| !it.awaits_response())
    }

    fn retransmit_one(&mut self, is_telling: bool) {
        let gap = self.acknowledged;
        let is_stray = self.selective.tolerates_gap(gap);
        self.report(Some(if is_stray { Loss::Stray } else { Loss::Gap }));
        self.selective.under_way = Some(Selective { gap, horizon: self.next, is_telling });
        self.selective.is_due = true;
    }

    fn go_back(&mut self, loss: Option<Loss>) {
        (self.cursor, self.next) = (0, self.acknowledged);
        self.selective.cancel();
        self.report(loss);
    }

    fn report(&mut self, loss: Option<Loss>) {
        self.feedback.loss = self.feedback.loss.max(loss);
    }
}
