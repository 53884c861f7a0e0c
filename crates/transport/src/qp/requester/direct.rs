//! The requester's part in a read or write that a link carries out.

use super::Requester;
use crate::qp::Settings;
use crate::{Access, Context, Memory, OneSided, Operation, Source, Span};

impl Requester {
    /// Something must have been acknowledged before, which shows that the two ends agree.
    #[inline]
    pub fn next_one_sided(&self, settings: &Settings) -> Option<OneSided> {
        let work =
            self.queue.get(0).filter(|work| work.packets.start == self.sent && self.sent > 0)?;
        let (access, remote) = match work.operation {
            Operation::Write { to, immediate: None } => (Access::REMOTE_WRITE, to),
            Operation::Read { from } => (Access::REMOTE_READ, from),
            _ => return None,
        };
        Some(OneSided {
            initiator: settings.qpn,
            responder: settings.attributes.peer,
            mtu: settings.mtu(),
            psn: self.psn(self.sent),
            access,
            remote,
            length: work.length.filter(|length| *length > 0)?,
        })
    }

    #[inline]
    pub fn carry_out<M: Memory>(
        &mut self,
        settings: &Settings,
        spans: &mut Vec<Span>,
        cx: &mut Context<'_, M>,
        copy: impl FnOnce(Source<'_>) -> bool,
    ) -> bool {
        let Some(work) = self.queue.get(0) else { return false };
        let (length, end) = (work.length.unwrap_or(0), work.packets.end);
        let access = if work.awaits_response() { Access::LOCAL_WRITE } else { Access::empty() };
        let list = (settings.setup.domain, self.queue.list(work));
        let is_done = cx.walk(list, (0, length), access, |_, span, _| spans.push(span)).is_ok()
            && copy(match work.is_inline {
                true => Source::Inline(self.queue.inline_part(work, length)),
                false => Source::Spans(spans),
            });
        if is_done {
            (self.acknowledged, self.next, self.sent) = (end, end, end);
            self.complete_oldest(settings, cx);
        }
        is_done
    }
}
