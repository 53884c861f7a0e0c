//! The half of a queue pair that serves its peer: puts packets in sequence and answers them
//! (9.7.4, 9.8). What a message does to memory is in [`messages`].

mod gaps;
mod messages;
mod refusal;
mod replies;

use softrdma_wire::{
    Aeth, Body, Feth, Headers, Msn, Position, Psn, RemoteAddress, Reth, Service, Syndrome, Trailer,
    packet_length,
};

use self::messages::{Messages, admit, reach};
pub use self::refusal::Refusal;
use self::replies::{Answer, Replies};
use super::{ErrorCounters, Failed, Settings};
use crate::context::Burst;
use crate::resources::Requestor;
use crate::{
    Access, Capacities, Context, ErrorRecord, Event, Incoming, Memory, ReceiveRequest, Refused,
    Resources, SendBudget, Span, Status, VerbError,
};

const ATOMIC_LENGTH: u32 = 8;

pub(super) struct Responder {
    messages: Messages,
    replies: Replies,
    expected: Psn,
    finished: Msn,
    /// The next ACK or NAK. It follows all replies, and a newer one replaces it.
    acknowledgement: Option<(Psn, Syndrome)>,
    /// A NAK has named `expected`, so later packets draw no other.
    has_refused: bool,
    /// That NAK was for a gap, and what follows it is worth keeping.
    may_keep: bool,
    /// While later requests are in a reorder buffer: `expected` when that was last looked at.
    kept_since: Option<Psn>,
    /// A request has been carried out, so the requester's PSNs agree with ours.
    is_in_step: bool,
    /// The last packet asked for no ACK, so its sender has more on the way.
    is_unacknowledged: bool,
    pub error_counters: ErrorCounters,
}

impl Responder {
    pub fn new(capacities: &Capacities) -> Self {
        Self {
            messages: Messages::new(capacities),
            replies: Replies::default(),
            expected: Psn::default(),
            finished: Msn::default(),
            acknowledgement: None,
            has_refused: false,
            may_keep: false,
            kept_since: None,
            is_in_step: false,
            is_unacknowledged: false,
            error_counters: ErrorCounters::default(),
        }
    }

    pub fn start(&mut self, expected: Psn) {
        self.expected = expected;
    }

    pub fn expected_psn(&self) -> Psn {
        self.expected
    }

    #[inline]
    pub fn post(&mut self, request: &ReceiveRequest<'_>) -> Result<(), VerbError> {
        self.messages.post(request)
    }

    pub fn flush<M>(&mut self, settings: &Settings, cx: &mut Context<'_, M>) {
        self.messages.flush(settings, cx);
    }

    #[inline]
    pub fn is_in_step(&self) -> bool {
        self.is_in_step
    }

    pub fn waiting_receives(&self) -> u32 {
        self.messages.waiting()
    }

    pub fn pass_over(&mut self, psn: Psn, packets: u32, requests: u32) {
        if psn == self.expected {
            self.expected = psn.advance(packets);
            self.finished = Msn::new(self.finished.get().wrapping_add(requests));
        }
    }

    pub fn unanswered_reads(&self) -> usize {
        self.replies.unanswered()
    }

    pub fn abandon_replies(&mut self) {
        self.replies = Replies::default();
    }

    #[inline]
    pub fn has_responses(&self) -> bool {
        self.acknowledgement.is_some() || self.replies.has_unsent()
    }

    pub fn owes_only_acknowledgement(&self) -> bool {
        self.acknowledgement.is_some() && !self.replies.has_unsent()
    }

    pub fn handle_datagram<M: Memory>(
        &mut self,
        settings: &Settings,
        incoming: &Incoming<'_, M::Payload<'_>>,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Failed> {
        let burst = Burst::new(incoming, settings.mtu());
        let immediate = matches!(burst.headers.body, Body::Send(Trailer::Immediate(_)));
        let headers_length = if immediate { 24 } else { 20 };
        let grh = incoming.route.grh(packet_length(headers_length, burst.length as usize) as u16);
        let outcome = self.messages.accept_datagram(settings, &grh, &burst, cx);
        outcome.or_else(|refusal| self.refuse_unreliably(settings, &burst, refusal, cx))
    }

    #[inline(always)]
    pub fn handle_request<M: Memory>(
        &mut self,
        settings: &Settings,
        burst: Burst<M::Payload<'_>>,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Failed> {
        if !settings.service().is_reliable() {
            return self.handle_unreliable(settings, &burst, cx);
        }
        let burst = match burst.headers.psn.lead_over(self.expected) {
            0 => burst,
            1.. => {
                self.handle_early(settings, &burst, cx);
                return Ok(());
            }
            lead => match burst.after(lead.unsigned_abs(), settings.mtu()) {
                Some(unseen) => unseen,
                None => {
                    self.handle_duplicate(settings, &burst.headers, cx);
                    return Ok(());
                }
            },
        };
        self.carry_out(settings, &burst, cx)?;
        if self.kept_since.is_some() {
            self.resume(settings, burst.headers.psn, cx)
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    fn carry_out<M: Memory>(
        &mut self,
        settings: &Settings,
        burst: &Burst<M::Payload<'_>>,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Failed> {
        self.execute(settings, burst, cx)
            .or_else(|refusal| self.refuse(settings, burst, refusal, cx))
    }

    /// A lost packet costs its message. The next message starts afresh, whatever its PSN (9.8.1).
    fn handle_unreliable<M: Memory>(
        &mut self,
        settings: &Settings,
        burst: &Burst<M::Payload<'_>>,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Failed> {
        if burst.headers.position.starts() || burst.headers.psn != self.expected {
            self.messages.drop_message();
        }
        self.expected = burst.headers.psn.advance(burst.packets);
        let outcome = self.messages.accept(settings, burst, cx);
        outcome.or_else(|refusal| self.refuse_unreliably(settings, burst, refusal, cx))
    }

    #[inline(always)]
    fn execute<M: Memory>(
        &mut self,
        settings: &Settings,
        burst: &Burst<M::Payload<'_>>,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Refusal> {
        let packets = if let Body::Send(_) | Body::Write { .. } = burst.headers.body {
            self.messages.accept(settings, burst, cx)?;
            // A NAK that has not left yet is out of date, but still owes its acknowledgement.
            self.is_unacknowledged = !burst.headers.ack_request;
            if burst.headers.ack_request || self.acknowledgement.is_some() {
                self.acknowledgement =
                    Some((self.expected.advance(burst.packets - 1), Syndrome::ACK));
            }
            burst.packets
        } else {
            let (packets, answer) = self.answer(settings, burst, cx)?;
            self.replies.push(self.expected, packets, self.finished.next(), answer);
            (self.acknowledgement, self.is_unacknowledged) = (None, false);
            packets
        };
        self.expected = self.expected.advance(packets);
        (self.has_refused, self.is_in_step) = (false, true);
        if burst.headers.position.ends() {
            self.finished = self.finished.next();
        }
        Ok(())
    }

    /// Admits a read, or carries out an atomic. Returns the packets of its answer.
    fn answer<M: Memory>(
        &mut self,
        settings: &Settings,
        burst: &Burst<M::Payload<'_>>,
        cx: &mut Context<'_, M>,
    ) -> Result<(u32, Answer), Refusal> {
        let headers = &burst.headers;
        if !self.messages.is_between_messages() {
            return Err(Refusal::Opcode);
        }
        if settings.attributes.responder_depth == 0 {
            return Err(Refusal::TooManyReads);
        }
        self.replies.make_room()?;
        match (headers.body, burst.length) {
            (Body::ReadRequest(source), 0) => read_answer(settings, headers, source, cx),
            (Body::Atomic { target, operation }, 0) => {
                let (_, at) = admit_atomic(settings, headers, target, Access::REMOTE_ATOMIC, cx)?;
                Ok((
                    1,
                    Answer::Atomic {
                        original: cx
                            .settled_memory()
                            .atomic(at, operation)
                            .map_err(Refusal::RemoteKey)?,
                    },
                ))
            }
            (Body::AtomicWrite(Reth { start, length: ATOMIC_LENGTH }), ATOMIC_LENGTH) => {
                let (requestor, at) =
                    admit_atomic(settings, headers, start, Access::REMOTE_WRITE, cx)?;
                cx.settled_memory().atomic_write(at, burst.payload).map_err(Refusal::RemoteKey)?;
                Ok((1, Answer::Read { requestor, source: Reth::default(), has_started: false }))
            }
            // What was written is visible by the time that any answer leaves.
            (Body::Flush(feth, range), 0) => {
                let requestor = admit(
                    settings,
                    headers,
                    flushed(feth, range, cx.resources)?,
                    Access::for_flush(feth),
                    cx.resources,
                )?;
                Ok((1, Answer::Read { requestor, source: Reth::default(), has_started: false }))
            }
            _ => Err(Refusal::Length),
        }
    }

    /// A duplicate that cannot be served is dropped: it may be a stray copy of a request that
    /// finished long ago, whose key is rightly gone.
    fn handle_duplicate<M>(
        &mut self,
        settings: &Settings,
        headers: &Headers,
        cx: &mut Context<'_, M>,
    ) {
        match headers.body {
            Body::ReadRequest(source) => {
                if let Ok((packets, answer)) = read_answer(settings, headers, source, cx) {
                    self.replies.replay(headers.psn, packets, Some(answer));
                }
            }
            Body::AtomicWrite(_) | Body::Flush(..) => {
                let (requestor, source) = (settings.requestor(), Reth::default());
                let answer = Answer::Read { requestor, source, has_started: false };
                self.replies.replay(headers.psn, 1, Some(answer));
            }
            Body::Atomic { .. } => self.replies.replay(headers.psn, 1, None),
            _ => _ = self.acknowledgement.get_or_insert((self.expected.previous(), Syndrome::ACK)),
        }
    }

    #[cold]
    fn refuse<M, P>(
        &mut self,
        settings: &Settings,
        burst: &Burst<P>,
        refusal: Refusal,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Failed> {
        cx.resources.note(settings.qpn, self.messages.error_record(burst, refusal));
        (self.has_refused, self.may_keep) = (true, false);
        if refusal == Refusal::NotReady {
            let timer = settings.attributes.rnr_timer;
            self.acknowledgement = Some((self.expected, Syndrome::ReceiverNotReady(timer)));
            return Ok(());
        }
        self.acknowledgement = Some(match refusal {
            // The message has arrived, and the fault is the responder's alone (class J).
            Refusal::Invalidate(_) => (self.expected.advance(burst.packets - 1), Syndrome::ACK),
            _ => (self.expected, Syndrome::Nak(refusal.nak())),
        });
        tracing::debug!("QP {} refuses a request: {refusal:?}", settings.qpn);
        if !self.messages.fail_receive(settings.qpn, refusal.status(), cx) {
            cx.resources.raise(Event::Qp(settings.qpn, refusal.event()));
        }
        Err(Failed)
    }

    /// A read has lost its memory since it was admitted. A receive in hand is a later request's,
    /// and is only flushed.
    #[cold]
    fn fail_reply<M>(
        &mut self,
        settings: &Settings,
        (psn, source): (Psn, Reth),
        refusal: Refusal,
        cx: &mut Context<'_, M>,
    ) -> Failed {
        let (headers, target) = (settings.headers(psn, Body::ReadRequest(source)), Some(source));
        let refused = Refused { refusal, headers, target, receive: None };
        cx.resources.note(settings.qpn, ErrorRecord::Refused(refused));
        self.abandon_replies();
        self.acknowledgement = Some((psn, Syndrome::Nak(refusal.nak())));
        cx.resources.raise(Event::Qp(settings.qpn, refusal.event()));
        Failed
    }

    /// No sender can stop an unreliable queue pair: only a bad receive of its own does that.
    #[cold]
    fn refuse_unreliably<M, P>(
        &mut self,
        settings: &Settings,
        burst: &Burst<P>,
        refusal: Refusal,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Failed> {
        cx.resources.note(settings.qpn, self.messages.error_record(burst, refusal));
        self.messages.drop_message();
        match refusal {
            Refusal::NotReady => self.error_counters.unreceived += 1,
            _ => self.error_counters.refused += 1,
        }
        tracing::debug!("QP {} drops what it has received: {refusal:?}", settings.qpn);
        // A datagram that is too long leaves its receive for the next (class D).
        let keeps_receive = refusal == Refusal::Overflow && settings.service() == Service::Ud;
        if !keeps_receive
            && matches!(refusal, Refusal::Overflow | Refusal::ReceiveKey(_) | Refusal::Injected(_))
        {
            self.messages.fail_receive(settings.qpn, refusal.status(), cx);
            if refusal.status() != Status::LocalLength {
                return Err(Failed);
            }
        }
        Ok(())
    }

    /// The next response and the length of its payload, which `spans` then holds. `None` only
    /// means that this call found nothing; [`Self::has_responses`] says whether to ask again.
    #[inline(always)]
    pub fn poll_response<M: Memory>(
        &mut self,
        settings: &Settings,
        budget: SendBudget,
        spans: &mut Vec<Span>,
        cx: &mut Context<'_, M>,
    ) -> Result<Option<(Headers, u32)>, Failed> {
        let aeth = |syndrome| Aeth { syndrome, msn: self.finished };
        let Some(reply) = self.replies.oldest_unsent() else {
            let headers =
                |(psn, syndrome)| settings.headers(psn, Body::Acknowledge(aeth(syndrome)));
            return Ok(self.acknowledgement.take().map(|pending| (headers(pending), 0)));
        };
        let (psn, is_replay) = (reply.next_psn(), reply.is_replay);
        let ack = Aeth { syndrome: Syndrome::ACK, msn: reply.msn };
        let (requestor, source, has_started) = match &mut reply.answer {
            Answer::Read { requestor, source, has_started } => (*requestor, source, has_started),
            &mut Answer::Atomic { original } => {
                self.replies.advance(None);
                let body = Body::AtomicAcknowledge { aeth: ack, original };
                return Ok(Some((settings.headers(psn, body), 0)));
            }
        };
        let length = source.length.min(budget.burst.saturating_mul(settings.mtu().bytes()));
        if length > 0 {
            match reach(requestor, (source.start, length), Access::REMOTE_READ, cx) {
                Ok(span) => spans.push(span),
                Err(_) if is_replay => {
                    self.replies.advance(None);
                    return Ok(None);
                }
                Err(refusal) => {
                    let rest = (psn, *source);
                    return Err(self.fail_reply(settings, rest, refusal, cx));
                }
            }
        }
        *source = Reth { start: source.start.advance(length), length: source.length - length };
        let position = Position::new(!std::mem::replace(has_started, true), source.length == 0);
        self.replies.advance((!position.ends()).then(|| psn.advance(budget.burst)));
        Ok(Some((Headers { position, ..settings.headers(psn, Body::ReadResponse(ack)) }, length)))
    }
}

/// The range that a flush must be allowed. For a whole region, its first byte stands for it.
fn flushed(feth: Feth, range: Reth, resources: &Resources) -> Result<Reth, Refusal> {
    match (feth.placement, feth.selectivity) {
        (1..=3, 0) => Ok(range),
        (1..=3, 1) => {
            let address = resources.view(range.start.key).map_or(0, |region| region.iova);
            Ok(Reth { start: RemoteAddress { address, ..range.start }, length: 1 })
        }
        _ => Err(Refusal::Opcode),
    }
}

fn read_answer<M>(
    settings: &Settings,
    headers: &Headers,
    source: Reth,
    cx: &mut Context<'_, M>,
) -> Result<(u32, Answer), Refusal> {
    let requestor = admit(settings, headers, source, Access::REMOTE_READ, cx.resources)?;
    Ok((
        settings.mtu().packets(source.length),
        Answer::Read { requestor, source, has_started: false },
    ))
}

fn admit_atomic<M: Memory>(
    settings: &Settings,
    headers: &Headers,
    start: RemoteAddress,
    access: Access,
    cx: &mut Context<'_, M>,
) -> Result<(Requestor, Span), Refusal> {
    let aligned = |address: u64| match address.is_multiple_of(ATOMIC_LENGTH.into()) {
        true => Ok(()),
        false => Err(Refusal::Misaligned),
    };
    aligned(start.address)?;
    let requestor =
        admit(settings, headers, Reth { start, length: ATOMIC_LENGTH }, access, cx.resources)?;
    let span = reach(requestor, (start, ATOMIC_LENGTH), access, cx)?;
    // A region's own addresses need not share the alignment of the ones that peers use.
    aligned(span.address())?;
    Ok((requestor, span))
}
