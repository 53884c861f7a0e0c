//! Turns the send queue into bursts of request packets.

use softrdma_wire::{Body, Deth, Headers, PathMtu, Position, Psn, Reth};

use super::Requester;
use super::send_queue::{SendWqe, Sequence};
use crate::qp::{Failed, Settings};
use crate::{
    Access, Context, Memory, Operation, QpState, Recipient, SendBudget, SendFlags, Source, Span,
    Status, Transmit,
};

/// Bounds both the window and one read request, which may overshoot the window. Together they stay
/// within half the PSN circle, so old packets and new ones cannot be confused.
const MAX_IN_FLIGHT: u32 = Psn::HALF / 2;

pub(in crate::qp) struct Request {
    headers: Headers,
    length: u32,
    inline_start: Option<usize>,
}

/// The part of a work request that goes out next.
struct Part {
    /// Bytes of the message before it, and in it.
    offset: u32,
    length: u32,
    end: Sequence,
    position: Position,
}

impl Requester {
    /// Fills `spans` unless the request is inline.
    #[inline(always)]
    pub fn poll_request<M: Memory>(
        &mut self,
        settings: &Settings,
        budget: SendBudget,
        spans: &mut Vec<Span>,
        cx: &mut Context<'_, M>,
    ) -> Result<Option<Request>, Failed> {
        while let Some(work) =
            self.queue.get(self.cursor).filter(|work| self.may_go(settings, work))
        {
            // Local work and local errors wait for every earlier request, which keeps completions
            // in order and keeps a key valid while a retry may need it.
            let is_oldest = self.cursor == 0;
            let outcome = if !work.packets.is_empty() {
                match self.prepare(settings, budget, spans, cx) {
                    Ok(request) => return Ok(request),
                    Err(status) => Err(status),
                }
            } else if is_oldest && let Some(status) = work.injected_error {
                return Err(self.fail_oldest(settings, status, cx));
            } else if is_oldest {
                do_locally(settings, work, cx)
            } else {
                break;
            };
            match outcome {
                Ok(()) => self.complete_oldest(settings, cx),
                Err(status) if is_oldest => return Err(self.fail_oldest(settings, status, cx)),
                Err(_) => break,
            }
        }
        Ok(None)
    }

    #[inline(always)]
    pub fn transmit<'a>(
        &'a self,
        request: Request,
        settings: &'a Settings,
        spans: &'a [Span],
    ) -> Transmit<'a> {
        let Request { headers, length, inline_start } = request;
        let route = self.datagram_route.as_ref().unwrap_or(&settings.attributes.route);
        let source = match inline_start {
            Some(start) => Source::Inline(self.queue.inline(start, length)),
            None => Source::Spans(spans),
        };
        Transmit { route, headers, mtu: settings.mtu(), length, source }
    }

    #[inline(always)]
    fn may_go(&self, settings: &Settings, work: &SendWqe) -> bool {
        let attributes = &settings.attributes;
        let held = attributes.state == QpState::SendQueueDrain && work.packets.start >= self.sent;
        let fenced = work.flags.contains(SendFlags::FENCE)
            && self.awaited.front().is_some_and(|end| *end <= work.packets.start);
        // Adapters treat a depth of zero as one.
        let too_deep = work.awaits_response()
            && self.awaited_before_next() >= usize::from(attributes.initiator_depth.max(1));
        !(self.retry.is_paused() || held || fenced || too_deep)
    }

    #[inline(always)]
    fn prepare<M: Memory>(
        &mut self,
        settings: &Settings,
        budget: SendBudget,
        spans: &mut Vec<Span>,
        cx: &mut Context<'_, M>,
    ) -> Result<Option<Request>, Status> {
        let window = budget.window.min(MAX_IN_FLIGHT.saturating_sub(self.in_flight()));
        let Some(work) = self.queue.get(self.cursor).filter(|_| window > 0) else {
            return Ok(None);
        };
        let most_packets = match work.operation {
            Operation::Read { .. } => self.read_request_packets(budget),
            _ => budget.burst.min(window),
        };
        let part = next_part(work, self.next, most_packets, settings.mtu());
        let carries_data =
            !matches!(work.operation, Operation::Read { .. } | Operation::Atomic { .. });
        // As on an adapter, the list of a read or an atomic is judged when its answer comes.
        if carries_data {
            self.gather(settings, work, &part, spans, cx)?;
        }
        if let Recipient::Datagram { route, .. } = work.recipient {
            self.datagram_route = Some(route);
        }
        let request = Request {
            headers: headers_of(settings, work, self.psn(self.next), &part),
            length: if carries_data { part.length } else { 0 },
            inline_start: work
                .is_inline
                .then(|| self.queue.inline_start(work) + part.offset as usize),
        };
        if work.awaits_response() && part.end > self.sent {
            self.awaited.push_back(part.end);
        }
        self.advance(settings, part.end, part.end == work.packets.end, cx);
        Ok(Some(request))
    }

    /// The responses that the next request of a read asks for.
    fn read_request_packets(&self, budget: SendBudget) -> u32 {
        let missing = self.selective.missing_responses.filter(|_| self.next == self.acknowledged);
        let as_before =
            self.awaited.get(self.awaited_before_next()).map(|end| (end - self.next) as u32);
        missing.or(as_before).unwrap_or(budget.read.min(MAX_IN_FLIGHT))
    }

    fn awaited_before_next(&self) -> usize {
        self.awaited.partition_point(|end| *end <= self.next)
    }

    /// Finds the part's data for `spans`.
    /// The whole list is checked first, so a request with a bad key has no effect at all.
    #[inline(always)]
    fn gather<M: Memory>(
        &self,
        settings: &Settings,
        work: &SendWqe,
        part: &Part,
        spans: &mut Vec<Span>,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Status> {
        let (domain, list) = (settings.setup.domain, self.queue.list(work));
        let access = Access::empty();
        if part.offset == 0 && part.position != Position::Only {
            for sge in list.iter().filter(|sge| sge.length > 0) {
                cx.resources.local(domain, *sge, access).or(Err(Status::LocalProtection))?;
            }
        }
        cx.collect((domain, list), (part.offset, part.length), access, spans)
            .or(Err(Status::LocalProtection))
    }

    #[inline(always)]
    fn advance<M>(
        &mut self,
        settings: &Settings,
        end: Sequence,
        ends_work: bool,
        cx: &mut Context<'_, M>,
    ) {
        let is_new = end > self.sent;
        let packets = (end - self.next) as u32;
        (self.next, self.sent) = (end, self.sent.max(end));
        self.cursor += usize::from(ends_work);
        if settings.service().is_reliable() {
            self.feedback.sent_packets = self.feedback.sent_packets.wrapping_add(packets);
            self.retry.on_sent(cx.now, &settings.attributes, end, is_new);
        } else {
            self.acknowledged = end;
            if ends_work {
                self.complete_oldest(settings, cx);
            }
        }
    }
}

/// Carries out a request that has no packets.
fn do_locally<M>(
    settings: &Settings,
    work: &SendWqe,
    cx: &mut Context<'_, M>,
) -> Result<(), Status> {
    match &work.operation {
        Operation::Bind(binding) => cx.resources.bind(settings.requestor(), binding),
        Operation::Invalidate(key) => cx.resources.invalidate(settings.setup.domain, *key, None),
        _ => return Err(Status::LocalLength),
    }
    .or(Err(Status::WindowBind))
}

#[inline(always)]
fn next_part(work: &SendWqe, next: Sequence, most_packets: u32, mtu: PathMtu) -> Part {
    let done = (next - work.packets.start) as u32;
    let end = work.packets.end.min(next + Sequence::from(most_packets));
    let offset = done * mtu.bytes();
    let length = ((end - next) as u32 * mtu.bytes()).min(work.length.unwrap_or(0) - offset);
    Part { offset, length, end, position: Position::new(done == 0, end == work.packets.end) }
}

#[inline(always)]
fn headers_of(settings: &Settings, work: &SendWqe, psn: Psn, part: &Part) -> Headers {
    let length = work.length.unwrap_or(0);
    let (body, may_solicit) = match work.operation {
        Operation::Send(trailer) => (Body::Send(trailer), true),
        Operation::Write { to, immediate } => {
            (Body::Write { target: Reth { start: to, length }, immediate }, immediate.is_some())
        }
        Operation::Read { from } => (
            Body::ReadRequest(Reth { start: from.advance(part.offset), length: part.length }),
            false,
        ),
        Operation::Atomic { at, operation } => (Body::Atomic { target: at, operation }, false),
        Operation::AtomicWrite { to } => (Body::AtomicWrite(Reth { start: to, length }), false),
        Operation::Flush { range, feth } => (Body::Flush(feth, range), false),
        Operation::Invalidate(_) | Operation::Bind(_) => unreachable!("local work has no packets"),
    };
    let mut headers = settings.headers(psn, body);
    if !work.awaits_response() {
        headers.position = part.position;
    }
    headers.ack_request = settings.service().is_reliable();
    headers.solicited =
        may_solicit && part.position.ends() && work.flags.contains(SendFlags::SOLICITED);
    match work.recipient {
        Recipient::Peer => {}
        Recipient::SharedQueue(number) => headers.shared_queue = number,
        Recipient::Datagram { qpn, qkey, .. } => {
            let qkey = if qkey.is_controlled() { settings.attributes.qkey } else { qkey };
            (headers.destination, headers.datagram) = (qpn, Deth { qkey, source: settings.qpn });
        }
    }
    headers
}
