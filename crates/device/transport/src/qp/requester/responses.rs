//! Retires requests as their acknowledgements and responses arrive (9.7.6).

use softrdma_wire::{Body, Nak, Syndrome};

use super::Requester;
use super::retry::Verdict;
use super::send_queue::Sequence;
use crate::context::Burst;
use crate::qp::{Failed, Settings};
use crate::{Context, Memory, Operation, Status};

impl Requester {
    #[inline(always)]
    pub fn handle_response<M: Memory>(
        &mut self,
        settings: &Settings,
        burst: Burst<M::Payload<'_>>,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Failed> {
        let Some((sequence, burst)) = self.unseen_part(settings, burst) else { return Ok(()) };
        let syndrome = match burst.headers.body {
            Body::Acknowledge(aeth) => Some(aeth.syndrome),
            _ => None,
        };
        // Any response acknowledges the packets before it. An ACK includes its own.
        let covered = sequence + Sequence::from(matches!(syndrome, Some(Syndrome::Ack { .. })));
        let before = self.acknowledged;
        self.acknowledge(settings, covered, cx);
        let in_order = self.acknowledged == covered;
        if in_order && syndrome.is_none() {
            self.accept_result(settings, &burst, cx)?;
        }
        let (has_progressed, was_selective) =
            (self.acknowledged > before, self.selective.is_under_way());
        if has_progressed {
            if self.has_early_responses {
                self.place_early_responses(settings, cx)?;
            }
            self.note_progress(settings, before, cx);
            if was_selective {
                self.continue_selective(burst.headers.body.is_ack());
            } else {
                self.selective.is_due = false;
            }
        }
        if self.acknowledged < sequence && matches!(burst.headers.body, Body::ReadResponse(_)) {
            self.keep_early_response(settings, &burst, cx);
        }
        // Any other retry is asking for the next gap already.
        let shows_next_gap = was_selective && has_progressed && self.has_early_responses;

        let attributes = &settings.attributes;
        let names_oldest = self.queue.get(0).is_some_and(|work| sequence < work.packets.end);
        let verdict = match syndrome {
            Some(Syndrome::Nak(nak)) if names_oldest && let Some(status) = fatal(nak) => {
                Verdict::Fail(status)
            }
            Some(Syndrome::ReceiverNotReady(timer)) if in_order => {
                self.retry.on_not_ready(cx.now, attributes, timer)
            }
            Some(Syndrome::Ack { .. }) | None if in_order && !shows_next_gap => return Ok(()),
            _ => self.retry.on_gap(attributes),
        };
        self.obey(verdict, settings, cx)
    }

    /// Where a response belongs, unless it is a duplicate or answers nothing that was sent.
    #[inline(always)]
    fn unseen_part<P: Copy>(
        &self,
        settings: &Settings,
        burst: Burst<P>,
    ) -> Option<(Sequence, Burst<P>)> {
        let lead = burst.headers.psn.lead_over(self.psn(self.acknowledged));
        let (sequence, burst) = match u32::try_from(lead) {
            Ok(lead) => (self.acknowledged + Sequence::from(lead), burst),
            Err(_) => (self.acknowledged, burst.after(lead.unsigned_abs(), settings.mtu())?),
        };
        (sequence < self.sent).then_some((sequence, burst))
    }

    /// Retires packets before `end`, but stops at a request that needs a response of its own.
    #[inline(always)]
    fn acknowledge<M>(&mut self, settings: &Settings, end: Sequence, cx: &mut Context<'_, M>) {
        while self.acknowledged < end
            && let Some(work) = self.queue.get(0).filter(|work| !work.awaits_response())
        {
            self.retire(settings, end.min(work.packets.end), cx);
        }
    }

    /// Retires packets of the oldest request, up to `end`.
    #[inline(always)]
    fn retire<M>(&mut self, settings: &Settings, end: Sequence, cx: &mut Context<'_, M>) {
        self.acknowledged = end;
        if self.queue.get(0).is_some_and(|work| work.packets.end == end) {
            self.complete_oldest(settings, cx);
        }
    }

    /// Takes a response that starts at the oldest unacknowledged packet.
    pub(super) fn accept_result<M: Memory>(
        &mut self,
        settings: &Settings,
        burst: &Burst<M::Payload<'_>>,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Failed> {
        let packets = self
            .take_result(settings, burst, cx)
            .map_err(|status| self.fail_oldest(settings, status, cx))?;
        self.retire(settings, self.acknowledged + Sequence::from(packets), cx);
        Ok(())
    }

    /// Stores what a response brings for the oldest request, and returns its packets.
    fn take_result<M: Memory>(
        &self,
        settings: &Settings,
        burst: &Burst<M::Payload<'_>>,
        cx: &mut Context<'_, M>,
    ) -> Result<u32, Status> {
        let work = self.queue.get(0).ok_or(Status::BadResponse)?;
        let list = (settings.setup.domain, self.queue.list(work));
        match (work.operation, burst.headers.body) {
            // The position is not checked: Linux replays the rest of a read without a First.
            (Operation::Read { .. }, Body::ReadResponse(_)) => {
                let mtu = settings.mtu().bytes();
                let offset = (self.acknowledged - work.packets.start) as u32 * mtu;
                let left = work.length.unwrap_or(0) - offset;
                let end = self.acknowledged + Sequence::from(burst.packets);
                let expected = left.min(burst.packets.saturating_mul(mtu));
                if !burst.well_sized || burst.length != expected || end > self.sent {
                    return Err(Status::BadResponse);
                }
                cx.scatter(list, offset, burst)
            }
            (Operation::Atomic { .. }, Body::AtomicAcknowledge { original, .. })
                if burst.length == 0 =>
            {
                cx.scatter_bytes(list, &original.to_ne_bytes())
            }
            (Operation::AtomicWrite { .. } | Operation::Flush { .. }, Body::ReadResponse(_))
                if burst.length == 0 =>
            {
                Ok(())
            }
            _ => return Err(Status::BadResponse),
        }
        .map(|()| burst.packets)
        .or(Err(Status::LocalProtection))
    }

    #[inline(always)]
    fn note_progress<M>(&mut self, settings: &Settings, before: Sequence, cx: &Context<'_, M>) {
        // Answers to the first try can overtake a retry.
        self.next = self.next.max(self.acknowledged);
        while self.awaited.front().is_some_and(|end| *end <= self.acknowledged) {
            self.awaited.pop_front();
        }
        let packets = &mut self.feedback.acknowledged_packets;
        *packets = packets.saturating_add((self.acknowledged - before) as u32);
        let is_waiting = self.acknowledged < self.next;
        let sample =
            self.retry.on_progress(cx.now, &settings.attributes, self.acknowledged, is_waiting);
        self.feedback.round_trip = sample.or(self.feedback.round_trip);
    }
}

fn fatal(nak: Nak) -> Option<Status> {
    match nak {
        Nak::Sequence => None,
        Nak::InvalidRequest => Some(Status::RemoteInvalidRequest),
        Nak::RemoteAccess => Some(Status::RemoteAccess),
        Nak::RemoteOperation => Some(Status::RemoteOperation),
    }
}
