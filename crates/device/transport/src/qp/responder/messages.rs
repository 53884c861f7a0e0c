//! The rules for incoming sends and writes, whichever service or link brought them: admit the
//! message, place its bytes, complete it.

use softrdma_wire::{Body, GRH_LENGTH, Headers, Qpn, RemoteAddress, Reth, SrqNumber, Trailer};

use super::ATOMIC_LENGTH;
use super::refusal::Refusal;
use crate::context::{Burst, order_at, total_length};
use crate::qp::Settings;
use crate::resources::{Order, ReceiveQueue, ReceiveWqe, Requestor, SrqIdentity};
use crate::{
    Access, Capacities, Completed, Completion, Context, CqId, DomainId, ErrorRecord,
    MAX_MESSAGE_LENGTH, Memory, QpKind, ReceiveInHand, ReceiveRequest, Refused, Resources, Span,
    Status, VerbError, WorkKind,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Message {
    Send,
    Write(Reth),
}

/// Where the receive in hand came from.
#[derive(Clone, Copy)]
struct Origin {
    domain: DomainId,
    cq: Option<CqId>,
    /// An XRC queue pair does not keep its queues in use, so one can go in mid-message.
    xrc_queue: Option<(SrqNumber, SrqIdentity)>,
}

impl Origin {
    #[inline]
    fn is_gone(&self, resources: &mut Resources) -> bool {
        self.xrc_queue.is_some_and(|(srq, identity)| resources.srq_identity(srq) != Some(identity))
    }
}

pub(in crate::qp) struct Messages {
    queue: ReceiveQueue,
    receive: ReceiveWqe,
    /// Set while `receive` is in hand. An unreliable message that is dropped leaves it for the next.
    origin: Option<Origin>,
    /// The message that has started and not ended, and how much of it is placed.
    current: Option<Message>,
    placed: u32,
}

impl Messages {
    pub fn new(capacities: &Capacities) -> Self {
        Self {
            queue: ReceiveQueue::new(capacities.receive_requests, capacities.receive_sges),
            receive: ReceiveWqe::default(),
            origin: None,
            current: None,
            placed: 0,
        }
    }

    #[inline(always)]
    pub fn post(&mut self, request: &ReceiveRequest<'_>) -> Result<(), VerbError> {
        self.queue.post(request)
    }

    pub fn waiting(&self) -> u32 {
        self.queue.len()
    }

    /// Call before the message is dropped.
    pub fn error_record<P>(&self, burst: &Burst<P>, refusal: Refusal) -> ErrorRecord {
        let target = match (self.current, burst.headers.body) {
            (Some(Message::Write(target)), Body::Write { .. })
            | (
                _,
                Body::Write { target, .. }
                | Body::ReadRequest(target)
                | Body::AtomicWrite(target)
                | Body::Flush(_, target),
            ) => Some(target),
            (_, Body::Atomic { target, .. }) => Some(Reth { start: target, length: ATOMIC_LENGTH }),
            _ => None,
        };
        let receive = self.origin.map(|origin| ReceiveInHand {
            id: self.receive.id,
            domain: origin.domain,
            needed: u64::from(self.placed) + u64::from(burst.length),
            waiting: self.waiting(),
        });
        ErrorRecord::Refused(Refused { refusal, headers: burst.headers, target, receive })
    }

    pub fn is_between_messages(&self) -> bool {
        self.current.is_none()
    }

    pub fn drop_message(&mut self) {
        self.current = None;
    }

    /// Takes the next burst of a send or a write. After [`Refusal::NotReady`], nothing has changed.
    #[inline(always)]
    pub fn accept<M: Memory>(
        &mut self,
        settings: &Settings,
        burst: &Burst<M::Payload<'_>>,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Refusal> {
        let starts = burst.headers.position.starts();
        let message = match (self.current, burst.headers.body) {
            (None, Body::Send(_)) if starts => Message::Send,
            (None, Body::Write { target, .. }) if starts => Message::Write(target),
            (Some(message @ Message::Send), Body::Send(_))
            | (Some(message @ Message::Write(_)), Body::Write { .. })
                if !starts =>
            {
                message
            }
            _ => return Err(Refusal::Opcode),
        };
        if !burst.well_sized {
            return Err(Refusal::Length);
        }
        if starts {
            self.placed = 0;
        }
        match message {
            Message::Send => self.accept_send(settings, burst, cx)?,
            Message::Write(target) => self.accept_write(settings, target, burst, cx)?,
        }
        self.current = (!burst.headers.position.ends()).then_some(message);
        Ok(())
    }

    #[inline(always)]
    fn accept_send<M: Memory>(
        &mut self,
        settings: &Settings,
        burst: &Burst<M::Payload<'_>>,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Refusal> {
        let domain = self.hold_receive(settings, burst.headers.shared_queue, cx.resources)?;
        self.check_room(burst.length)?;
        cx.scatter((domain, &self.receive.list), self.placed, burst)
            .map_err(Refusal::ReceiveKey)?;
        self.placed += burst.length;
        if let (true, Body::Send(trailer)) = (burst.headers.position.ends(), burst.headers.body) {
            if let Trailer::Invalidate(key) = trailer {
                let domain = requestor(settings, &burst.headers, cx.resources)?.domain;
                cx.resources
                    .invalidate(domain, key, Some(settings.qpn))
                    .map_err(Refusal::Invalidate)?;
            }
            let completion = Completion { trailer, ..self.completion(settings.qpn, cx) };
            self.complete(completion, burst.headers.solicited, cx.resources);
        }
        Ok(())
    }

    #[inline]
    fn accept_write<M: Memory>(
        &mut self,
        settings: &Settings,
        target: Reth,
        burst: &Burst<M::Payload<'_>>,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Refusal> {
        let (headers, access) = (&burst.headers, Access::REMOTE_WRITE);
        let (ends, left) = (headers.position.ends(), target.length - self.placed);
        if burst.length > left || ends != (burst.length == left) {
            return Err(Refusal::Length);
        }
        let requestor = match headers.position.starts() {
            true => {
                admit(settings, headers, target, access, cx.resources).inspect_err(|refusal| {
                    // A single packet with immediate data has taken its receive by now, which then tells of the error.
                    let has_immediate =
                        matches!(headers.body, Body::Write { immediate: Some(_), .. });
                    if has_immediate
                        && ends
                        && burst.packets == 1
                        && matches!(refusal, Refusal::RemoteKey(_))
                    {
                        let _ = self.hold_receive(settings, headers.shared_queue, cx.resources);
                    }
                })?
            }
            false => requestor(settings, headers, cx.resources)?,
        };
        // Each burst is checked again, because the region may have gone since the first.
        let range = (target.start.advance(self.placed), burst.length);
        let span = (burst.length > 0).then(|| reach(requestor, range, access, cx)).transpose()?;
        let immediate = match headers.body {
            Body::Write { immediate, .. } if ends => immediate,
            _ => None,
        };
        if immediate.is_some() {
            self.hold_receive(settings, headers.shared_queue, cx.resources)?;
        }
        if let Some(span) = span {
            let order = if span.is_relaxed() { Order::Relaxed } else { order_at(self.placed) };
            cx.place(span, burst.payload, burst.offset, order).map_err(Refusal::RemoteKey)?;
        }
        self.placed += burst.length;
        if let Some(data) = immediate {
            let (operation, trailer) = (Completed::ReceiveWrite, Trailer::Immediate(data));
            let completion = Completion { operation, trailer, ..self.completion(settings.qpn, cx) };
            self.complete(completion, headers.solicited, cx.resources);
        }
        Ok(())
    }

    pub fn accept_datagram<M: Memory>(
        &mut self,
        settings: &Settings,
        grh: &[u8; GRH_LENGTH],
        burst: &Burst<M::Payload<'_>>,
        cx: &mut Context<'_, M>,
    ) -> Result<(), Refusal> {
        let Body::Send(trailer) = burst.headers.body else { return Err(Refusal::Opcode) };
        // A shared receive must stay where other queue pairs can take it.
        let room =
            settings.setup.shared_queue.and_then(|srq| cx.resources.room_of_next_receive(srq));
        if room.is_some_and(|room| room < GRH_LENGTH as u64 + u64::from(burst.length)) {
            return Err(Refusal::Overflow);
        }
        let domain = self.hold_receive(settings, burst.headers.shared_queue, cx.resources)?;
        self.placed = GRH_LENGTH as u32;
        self.check_room(burst.length)?;
        let list = (domain, self.receive.list.as_slice());
        cx.scatter_bytes(list, grh).map_err(Refusal::ReceiveKey)?;
        cx.scatter(list, self.placed, burst).map_err(Refusal::ReceiveKey)?;
        self.placed += burst.length;
        let datagram_source = Some(burst.headers.datagram.source);
        // An IPv4 header leaves the first half empty.
        let over_ipv4 = grh[0] == 0;
        let source_end = if over_ipv4 { 36 } else { 24 };
        let source_suffix = u16::from_be_bytes([grh[source_end - 2], grh[source_end - 1]]);
        let completion = Completion {
            trailer,
            datagram_source,
            over_ipv4,
            source_suffix,
            ..self.completion(settings.qpn, cx)
        };
        self.complete(completion, burst.headers.solicited, cx.resources);
        Ok(())
    }

    /// Makes sure that a receive is in hand, and returns the domain of its keys.
    #[inline(always)]
    fn hold_receive(
        &mut self,
        settings: &Settings,
        named: SrqNumber,
        resources: &mut Resources,
    ) -> Result<DomainId, Refusal> {
        if let Some(origin) = self.origin {
            return if origin.is_gone(resources) {
                Err(Refusal::SharedQueue)
            } else {
                Ok(origin.domain)
            };
        }
        let setup = &settings.setup;
        let mut origin = Origin { domain: setup.domain, cq: setup.receive_cq, xrc_queue: None };
        let taken = if setup.kind == QpKind::XrcReceive {
            origin = xrc_origin(settings, named, resources)?;
            resources.take_shared_receive(named, &mut self.receive)
        } else if let Some(srq) = setup.shared_queue {
            origin.domain = resources.srq_setup(srq).ok_or(Refusal::SharedQueue)?.domain;
            resources.take_shared_receive(srq, &mut self.receive)
        } else {
            self.queue.take(&mut self.receive)
        };
        self.origin = taken.then_some(origin);
        if !taken {
            return Err(Refusal::NotReady);
        }
        let injected_error = resources.injected_errors.judge(settings.qpn, WorkKind::Receive);
        injected_error.map_or(Ok(origin.domain), |status| Err(Refusal::Injected(status)))
    }

    #[inline(always)]
    fn check_room(&self, length: u32) -> Result<(), Refusal> {
        let room = total_length(&self.receive.list).min(MAX_MESSAGE_LENGTH.into());
        if u64::from(self.placed) + u64::from(length) <= room {
            Ok(())
        } else {
            Err(Refusal::Overflow)
        }
    }

    #[inline]
    fn completion<M>(&self, qpn: Qpn, cx: &Context<'_, M>) -> Completion {
        Completion {
            id: self.receive.id,
            status: Status::Success,
            operation: Completed::Receive,
            qpn,
            length: self.placed,
            trailer: Trailer::None,
            datagram_source: None,
            over_ipv4: false,
            source_suffix: 0,
            time: cx.now,
        }
    }

    #[inline(always)]
    fn complete(&mut self, completion: Completion, solicited: bool, resources: &mut Resources) {
        let cq = self.origin.take().and_then(|origin| origin.cq);
        resources.complete(cq, completion, solicited);
    }

    /// Fails the receive in hand, and says whether there was one.
    pub fn fail_receive<M>(&mut self, qpn: Qpn, status: Status, cx: &mut Context<'_, M>) -> bool {
        self.origin.take_if(|origin| origin.is_gone(cx.resources));
        let in_hand = self.origin.is_some();
        (self.current, self.placed) = (None, 0);
        self.complete(Completion { status, ..self.completion(qpn, cx) }, false, cx.resources);
        in_hand
    }

    pub fn flush<M>(&mut self, settings: &Settings, cx: &mut Context<'_, M>) {
        self.fail_receive(settings.qpn, Status::Flushed, cx);
        while self.queue.take(&mut self.receive) {
            let completion =
                Completion { status: Status::Flushed, ..self.completion(settings.qpn, cx) };
            cx.resources.complete(settings.setup.receive_cq, completion, false);
        }
    }
}

fn xrc_origin(
    settings: &Settings,
    named: SrqNumber,
    resources: &mut Resources,
) -> Result<Origin, Refusal> {
    let srq = resources.srq_setup(named).ok_or(Refusal::SharedQueue)?;
    let xrc = srq.xrc.filter(|(xrc_domain, _)| *xrc_domain == settings.setup.domain);
    let (_, cq) = xrc.ok_or(Refusal::SharedQueue)?;
    let xrc_queue = resources.srq_identity(named).map(|identity| (named, identity));
    Ok(Origin { domain: srq.domain, cq: Some(cq), xrc_queue })
}

/// Whose keys a request may use. In XRC, those of the shared receive queue that it names.
#[inline]
pub(super) fn requestor(
    settings: &Settings,
    headers: &Headers,
    resources: &mut Resources,
) -> Result<Requestor, Refusal> {
    let mut requestor = settings.requestor();
    if settings.setup.kind == QpKind::XrcReceive {
        requestor.domain = xrc_origin(settings, headers.shared_queue, resources)?.domain;
    }
    Ok(requestor)
}

/// Checks a one-sided request as a whole, before any of it is carried out.
#[inline]
pub(super) fn admit(
    settings: &Settings,
    headers: &Headers,
    target: Reth,
    access: Access,
    resources: &mut Resources,
) -> Result<Requestor, Refusal> {
    if !settings.attributes.access.contains(access) {
        return Err(Refusal::Opcode);
    }
    if target.length > MAX_MESSAGE_LENGTH {
        return Err(Refusal::Length);
    }
    let requestor = requestor(settings, headers, resources)?;
    // A request for no bytes needs no valid key (9.3.3.3).
    if target.length > 0 {
        let range = (target.start, target.length);
        resources.remote(requestor, range, access).map_err(Refusal::RemoteKey)?;
    }
    Ok(requestor)
}

/// The memory for the part of a request that is carried out now.
#[inline]
pub(super) fn reach<M: Memory>(
    requestor: Requestor,
    range: (RemoteAddress, u32),
    access: Access,
    cx: &mut Context<'_, M>,
) -> Result<Span, Refusal> {
    (cx.resources.remote(requestor, range, access))
        .and_then(|span| cx.mapped(span, access != Access::REMOTE_READ))
        .map_err(Refusal::RemoteKey)
}
