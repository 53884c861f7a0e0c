//! Retries that begin with the missing packet alone, for a peer that keeps what follows a gap.
//!
//! RoCEv2 has no word for such a peer, so it is known by its answer: one that leaps past the packet
//! that was sent again. After any other answer the retry goes on with all that is outstanding.

use super::Requester;
use super::requests::Request;
use super::retry::Cause;
use super::send_queue::Sequence;
use crate::qp::{Failed, Settings};
use crate::{Allowance, Context, Memory, Span};

/// Ordinary retries before a peer is first tried, and before it is tried again. Trying one that
/// keeps nothing costs a round trip.
const RETRIES_BEFORE_TRIAL: u8 = 3;
const RETRIES_BETWEEN_TRIALS: u8 = 32;
/// Answers in a row without a leap, before a peer that has leapt is doubted.
const FULL_TRUST: u8 = 3;
/// Mended gaps are taken for congestion if they come oftener than one in so many packets, beyond a
/// burst of so many. A socket that overflows loses whole trains, which are never mended.
const PACKETS_PER_GAP: Sequence = 32;
const BURST_OF_GAPS: Sequence = 16;

pub(super) struct Mending {
    /// The oldest unacknowledged packet is to go again.
    pub is_due: bool,
    /// If that is a read request, how many responses it asks for.
    pub missing_responses: Option<u32>,
    under_way: Option<Mend>,
    trust: u8,
    retries_until_trial: u8,
    /// The gaps so far are within the tolerance once this much is acknowledged.
    tolerated_at: Sequence,
}

#[derive(Clone, Copy)]
struct Mend {
    gap: Sequence,
    /// Packets before this left first, so the answer covers them unless they were lost too.
    horizon: Sequence,
    /// A NAK has said that the packet was missing, so the answer shows what the peer has kept.
    is_telling: bool,
}

impl Default for Mending {
    fn default() -> Self {
        Self {
            is_due: false,
            missing_responses: None,
            under_way: None,
            trust: 0,
            retries_until_trial: RETRIES_BEFORE_TRIAL,
            tolerated_at: 0,
        }
    }
}

impl Mending {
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
            Cause::EarlyTimeout => self.trust > 0,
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

impl Requester {
    /// Starts a retry: with the oldest packet alone, if that is likely to do.
    pub(super) fn resend<M>(&mut self, cause: Cause, settings: &Settings, cx: &mut Context<'_, M>) {
        // If that packet is lost again, an early retry must follow.
        if !self.retry.retries_early() {
            self.go_back(cause != Cause::NotReady);
        } else if matches!(cause, Cause::Gap | Cause::EarlyTimeout)
            && let Some(missing) = self.missing_responses(settings, cx)
        {
            self.mend(false);
            self.mending.missing_responses = Some(missing);
        } else if self.can_mend() && self.mending.is_worth_trying(cause) {
            self.mend(cause == Cause::Gap);
        } else {
            self.go_back(cause != Cause::NotReady);
        }
    }

    /// Follows an answer that has acknowledged more.
    #[cold]
    pub(super) fn continue_mending(&mut self, is_ack: bool) {
        let Some(Mend { gap, horizon, is_telling }) = self.mending.under_way else { return };
        let was_read = self.mending.missing_responses.is_some();
        self.mending.cancel();
        if was_read {
            // The shelf shows what else is missing.
            return;
        }
        let (has_leapt, trust) = (self.acknowledged > gap + 1, &mut self.mending.trust);
        if is_telling && horizon > gap + 1 {
            *trust = if has_leapt { FULL_TRUST } else { trust.saturating_sub(1) };
            self.retry.mends = *trust > 0;
        }
        if self.acknowledged >= horizon {
            return;
        }
        if !has_leapt {
            self.go_back(true);
        } else if is_ack && self.can_mend() {
            // The peer has nothing after this gap, so it cannot know of it.
            self.mend(false);
        }
    }

    /// The packet that is due. It has its place in the window already.
    #[cold]
    pub fn poll_mending<M: Memory>(
        &mut self,
        settings: &Settings,
        allowance: Allowance,
        spans: &mut Vec<Span>,
        cx: &mut Context<'_, M>,
    ) -> Result<Option<Request>, Failed> {
        let place = (self.cursor, self.next, std::mem::take(&mut self.awaited));
        (self.cursor, self.next, self.mending.is_due) = (0, self.acknowledged, false);
        let request =
            self.poll_request(settings, Allowance { window: 1, ..allowance }, spans, cx)?;
        (self.cursor, self.next, self.awaited) = place;
        Ok(request)
    }

    /// A lost request for a read or an atomic is never mended.
    fn can_mend(&self) -> bool {
        self.acknowledged < self.next && self.queue.get(0).is_some_and(|it| !it.awaits_response())
    }

    fn mend(&mut self, is_telling: bool) {
        let gap = self.acknowledged;
        self.feedback.lost |= !self.mending.tolerates_gap(gap);
        self.mending.under_way = Some(Mend { gap, horizon: self.next, is_telling });
        self.mending.is_due = true;
    }

    fn go_back(&mut self, is_lost: bool) {
        (self.cursor, self.next) = (0, self.acknowledged);
        self.awaited.clear();
        self.mending.cancel();
        self.feedback.lost |= is_lost;
    }
}
