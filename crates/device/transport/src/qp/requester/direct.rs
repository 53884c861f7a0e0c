//! The requester's part in a read or write that a link carries out.

use super::Requester;
use super::send_queue::SendWqe;
use crate::qp::Settings;
use crate::{Access, Context, Memory, OneSided, Operation, Source, Span};

/// So many unfinished requests in a row make a stream.
const STREAM: usize = 8;

impl Requester {
    /// Something must have been acknowledged before, which shows that the two ends agree.
    #[inline]
    pub fn next_one_sided(&self, settings: &Settings) -> Option<OneSided> {
        self.unsent_one_sided(settings, 0)
    }

    /// The first unsent request, if the newest are all plain reads and writes, and earlier ones
    /// keep it from being carried out.
    #[inline]
    pub fn one_sided_in_stream(&self, settings: &Settings) -> Option<OneSided> {
        let newest = self.queue.len().checked_sub(STREAM)?..self.queue.len();
        let is_plain = |work: &SendWqe| {
            matches!(
                work.operation,
                Operation::Write { immediate: None, .. } | Operation::Read { .. }
            )
        };
        self.unsent_one_sided(settings, self.cursor).filter(|_| {
            self.in_flight() > 0
                && newest.into_iter().all(|index| self.queue.get(index).is_some_and(is_plain))
        })
    }

    #[inline(always)]
    fn unsent_one_sided(&self, settings: &Settings, index: usize) -> Option<OneSided> {
        let work = self
            .queue
            .get(index)
            .filter(|work| work.packets.start == self.sent && self.sent > 0)?;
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
        let is_done = cx.collect(list, (0, length), access, spans).is_ok()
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
