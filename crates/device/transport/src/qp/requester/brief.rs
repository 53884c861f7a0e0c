//! The requester's part in brief sends.

use std::slice;
use std::time::Instant;

use softrdma_wire::{Psn, Route, Trailer};

use super::Requester;
use super::requests::MOST_IN_FLIGHT;
use super::send_queue::Sequence;
use crate::qp::Settings;
use crate::{Access, Brief, Context, Operation, Says, SendFlags, Source};

impl Requester {
    #[inline(always)]
    pub fn send_brief<M>(
        &mut self,
        settings: &Settings,
        cx: &mut Context<'_, M>,
        send: impl FnOnce(&Route, Brief, Source<'_>, u32) -> Instant,
    ) -> bool {
        let Some(work) = self.queue.get(self.cursor) else { return false };
        let (immediate, length) = match (&work.operation, work.length) {
            (Operation::Send(Trailer::None), Some(length)) => (None, length),
            (Operation::Send(Trailer::Immediate(data)), Some(length)) => (Some(*data), length),
            _ => return false,
        };
        let end = self.sent + 1;
        if work.packets != (self.sent..end)
            || work.flags.contains(SendFlags::FENCE)
            || self.retry.is_paused()
            || self.in_flight() >= MOST_IN_FLIGHT
        {
            return false;
        }
        let span;
        let source = match self.queue.list(work) {
            [] => Source::Inline(self.queue.inline_part(work, length)),
            [only] => {
                let found = cx.resources.keys.local(settings.setup.domain, *only, Access::empty());
                let Some(resident) = found.ok().filter(|it| !it.is_on_demand()) else {
                    return false;
                };
                span = resident;
                Source::Spans(slice::from_ref(&span))
            }
            _ => return false,
        };
        let attributes = &settings.attributes;
        let brief = Brief {
            destination: attributes.peer,
            psn: self.psn(self.sent),
            mtu: attributes.path_mtu,
            says: Says::Send { solicited: work.flags.contains(SendFlags::SOLICITED), immediate },
        };
        cx.now = send(&attributes.route, brief, source, length);
        self.advance(settings, end, true, cx);
        true
    }

    /// Takes an ACK that brings news, while nothing is being retried or awaits a response.
    #[inline(always)]
    pub fn take_ack<M>(&mut self, settings: &Settings, psn: Psn, cx: &mut Context<'_, M>) -> bool {
        let before = self.acknowledged;
        let covered = before + Sequence::from(psn.since(self.psn(before))) + 1;
        let is_plain = covered <= self.sent
            && self.next == self.sent
            && self.awaited.is_empty()
            && !self.mending.is_under_way();
        if is_plain {
            self.acknowledge(settings, covered, cx);
            self.note_progress(settings, before, cx);
        }
        is_plain
    }
}
