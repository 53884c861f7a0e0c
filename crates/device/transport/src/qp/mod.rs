//! A queue pair: its states, and the two halves that work under them.

mod direct;
mod error_counters;
mod queues;
mod requester;
mod responder;
mod transitions;

use std::time::Instant;

use softrdma_wire::{Body, Headers, PathMtu, Psn, QKey, Qpn, RnrTimer, Route, Service};

pub use self::direct::{Offer, OneSided};
pub use self::error_counters::ErrorCounters;
use self::requester::Requester;
pub use self::requester::{Expiry, MIN_ACK_TIMEOUT};
pub use self::responder::Refusal;
use self::responder::Responder;
use crate::context::Burst;
use crate::resources::{Requestor, Uses};
use crate::{
    Access, Advice, Context, Event, Feedback, Incoming, Memory, QpAttributes, QpChanges, QpEvent,
    QpKind, QpSetup, QpState, ReceiveRequest, Recipient, Resources, SendBudget, SendRequest,
    Source, Span, Status, Transmit, VerbError,
};

/// The most reads and atomics that can be outstanding in each direction.
pub const MAX_READ_DEPTH: u8 = 128;

/// What both halves read and neither changes.
struct Settings {
    qpn: Qpn,
    setup: QpSetup,
    attributes: QpAttributes,
}

impl Settings {
    fn service(&self) -> Service {
        self.setup.kind.service()
    }

    fn mtu(&self) -> PathMtu {
        self.attributes.path_mtu
    }

    fn requestor(&self) -> Requestor {
        Requestor { domain: self.setup.domain, qpn: self.qpn }
    }

    #[inline(always)]
    fn is_from_peer(&self, route: &Route) -> bool {
        let own = &self.attributes.route;
        route.source == own.destination && route.destination == own.source
    }

    fn headers(&self, psn: Psn, body: Body) -> Headers {
        Headers::new(self.service(), self.attributes.peer, psn, body)
    }
}

/// One half has reported an error, and the queue pair must leave its working state.
struct Failed;

/// A packet that was not for this queue pair, in this state, from that sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotAdmitted;

/// After any call that takes a [`Context`], call [`Self::poll_transmit`] until it gives `None` or
/// the link is full, then look at [`Self::poll_timeout`] and at the resources' pending events.
pub struct QueuePair {
    settings: Settings,
    port_mtu: PathMtu,
    requester: Requester,
    responder: Responder,
    heard_from_peer: bool,
    notify_when_drained: bool,
}

impl From<&QpSetup> for Uses {
    fn from(setup: &QpSetup) -> Self {
        let cqs = [setup.send_cq, setup.receive_cq];
        Self { cqs, shared_queue: setup.shared_queue, ..setup.domain.into() }
    }
}

impl QueuePair {
    /// `port_mtu` limits datagrams. End with [`Self::destroy`].
    pub fn create(
        qpn: Qpn,
        setup: &QpSetup,
        port_mtu: PathMtu,
        resources: &mut Resources,
    ) -> Result<Self, VerbError> {
        let is_xrc = setup.kind.service() == Service::Xrc;
        let sends = setup.kind != QpKind::XrcReceive;
        if sends && setup.send_cq.is_none() || !is_xrc && setup.receive_cq.is_none() {
            return Err(VerbError::Invalid("the queue pair lacks a completion queue"));
        }
        let shared = setup.shared_queue.and_then(|srq| resources.srq_setup(srq));
        if shared.is_some_and(|srq| is_xrc || srq.xrc.is_some()) {
            return Err(VerbError::Invalid("XRC requests name their shared receive queue"));
        }
        let mut qp = Self::in_reset(qpn, setup, port_mtu);
        qp.requester.reserve()?;
        resources.acquire(setup.into())?;
        Ok(qp)
    }

    fn in_reset(qpn: Qpn, setup: &QpSetup, port_mtu: PathMtu) -> Self {
        let attributes = QpAttributes {
            state: QpState::Reset,
            draining: false,
            access: Access::empty(),
            qkey: QKey::default(),
            route: Route::default(),
            path_mtu: port_mtu,
            peer: Qpn::default(),
            receive_psn: Psn::default(),
            send_psn: Psn::default(),
            initiator_depth: 0,
            responder_depth: 0,
            rnr_timer: RnrTimer::default(),
            ack_timeout: 0,
            retry_count: 0,
            rnr_retry_count: 0,
        };
        Self {
            settings: Settings { qpn, setup: *setup, attributes },
            port_mtu,
            requester: Requester::new(&setup.capacities),
            responder: Responder::new(&setup.capacities),
            heard_from_peer: false,
            notify_when_drained: false,
        }
    }

    pub fn destroy(self, resources: &mut Resources) {
        self.withdraw_completions(resources);
        resources.release((&self.settings.setup).into());
    }

    /// As adapters do on reset and destruction. Programs count on it, and free what the ids name.
    fn withdraw_completions(&self, resources: &mut Resources) {
        let QpSetup { send_cq, receive_cq, .. } = self.settings.setup;
        for cq in [send_cq, receive_cq].into_iter().flatten() {
            resources.withdraw_completions(cq, self.qpn());
        }
    }

    pub fn qpn(&self) -> Qpn {
        self.settings.qpn
    }

    pub fn setup(&self) -> &QpSetup {
        &self.settings.setup
    }

    pub fn state(&self) -> QpState {
        self.settings.attributes.state
    }

    pub fn mtu(&self) -> PathMtu {
        self.settings.mtu()
    }

    /// The PSNs are those of the next packet in each direction.
    pub fn attributes(&self) -> QpAttributes {
        QpAttributes {
            draining: self.state() == QpState::SendQueueDrain && !self.requester.is_drained(),
            send_psn: self.requester.next_psn(),
            receive_psn: self.responder.expected_psn(),
            ..self.settings.attributes
        }
    }

    /// Changes nothing if it fails.
    pub fn modify<M>(
        &mut self,
        changes: &QpChanges,
        cx: &mut Context<'_, M>,
    ) -> Result<(), VerbError> {
        let Settings { qpn, setup, attributes } = self.settings;
        let new = changes.applied_to(setup.kind, &attributes)?;
        match new.state {
            QpState::Reset => {
                self.withdraw_completions(cx.resources);
                *self = Self::in_reset(qpn, &setup, self.port_mtu);
                self.settings.log_change(attributes.state);
            }
            QpState::Error => {
                self.responder.abandon_replies();
                self.enter_error(cx);
            }
            _ => {
                self.settings.attributes = new;
                self.settings.log_change(attributes.state);
                changes.receive_psn.inspect(|psn| self.responder.start(*psn));
                changes.send_psn.inspect(|psn| self.requester.start(*psn));
                if new.state != attributes.state {
                    self.notify_when_drained = changes.notify_when_drained == Some(true);
                }
                self.note_drained(cx.resources);
            }
        }
        Ok(())
    }

    /// Stops the queue pair for a cause outside it, such as an overrun completion queue.
    pub fn fail<M>(&mut self, cx: &mut Context<'_, M>) {
        if !matches!(self.state(), QpState::Reset | QpState::Error) {
            cx.resources.raise(Event::Qp(self.qpn(), QpEvent::Fatal));
            self.responder.abandon_replies();
            self.enter_error(cx);
        }
    }

    /// Queues a request. Nothing happens to it before [`Self::flush_if_stopped`] or
    /// [`Self::poll_transmit`], so until then [`Self::take_back_sends`] can undo this.
    #[inline(always)]
    pub fn post_send(&mut self, request: &SendRequest<'_>) -> Result<(), VerbError> {
        match self.state() {
            state @ (QpState::Reset | QpState::Init | QpState::ReadyToReceive) => {
                Err(VerbError::WrongState { state, action: "send" })
            }
            _ => self.requester.post(&self.settings, request),
        }
    }

    /// Has the request that was just posted fail with `status`, once those before it are done.
    #[cold]
    pub fn fail_newest_send(&mut self, status: Status) {
        self.requester.fail_newest(&self.settings, status);
    }

    pub fn take_back_sends(&mut self, count: usize) {
        self.requester.take_back(count);
    }

    #[inline(always)]
    pub fn post_receive(&mut self, request: &ReceiveRequest<'_>) -> Result<(), VerbError> {
        let QpSetup { kind, shared_queue, .. } = self.settings.setup;
        if kind.service() == Service::Xrc || shared_queue.is_some() {
            return Err(VerbError::Invalid("the queue pair has no receive queue of its own"));
        }
        match self.state() {
            state @ QpState::Reset => Err(VerbError::WrongState { state, action: "receive" }),
            _ => self.responder.post(request),
        }
    }

    /// Whether requests that are posted now complete as flushed.
    #[inline]
    pub fn is_stopped(&self) -> bool {
        matches!(self.state(), QpState::SendQueueError | QpState::Error)
    }

    #[inline]
    pub fn flush_if_stopped<M>(&mut self, cx: &mut Context<'_, M>) {
        if self.is_stopped() {
            self.requester.flush(&self.settings, cx);
        }
        if self.state() == QpState::Error {
            self.responder.flush(&self.settings, cx);
        }
    }

    #[inline(always)]
    pub fn handle_packet<M: Memory>(
        &mut self,
        incoming: &Incoming<'_, M::Payload<'_>>,
        cx: &mut Context<'_, M>,
    ) -> Result<(), NotAdmitted> {
        if !self.admits(incoming.route, &incoming.headers) {
            return Err(NotAdmitted);
        }
        let outcome = if self.settings.setup.kind == QpKind::Ud {
            self.responder.handle_datagram(&self.settings, incoming, cx)
        } else {
            let burst = Burst::new(incoming, self.mtu());
            if burst.headers.body.is_response() {
                self.requester.handle_response(&self.settings, burst, cx)
            } else {
                self.note_established(cx.resources);
                self.responder.handle_request(&self.settings, burst, cx)
            }
        };
        match outcome {
            Ok(()) => self.note_drained(cx.resources),
            Err(Failed) => self.enter_error(cx),
        }
        Ok(())
    }

    /// Whether a packet is for this queue pair, in this state, from that sender.
    #[inline(always)]
    pub fn admits(&self, route: &Route, headers: &Headers) -> bool {
        let Settings { setup, attributes, .. } = &self.settings;
        let from_peer = match setup.kind {
            QpKind::Ud => headers.datagram.qkey == attributes.qkey,
            QpKind::XrcSend if !headers.body.is_response() => false,
            _ => self.settings.is_from_peer(route),
        };
        from_peer
            && headers.service == setup.kind.service()
            && headers.partition.is_default_partition()
            && !matches!(attributes.state, QpState::Reset | QpState::Init | QpState::Error)
    }

    /// Whether [`Self::poll_transmit`] might have something, given the room.
    #[inline]
    pub fn wants_to_transmit(&self) -> bool {
        self.has_responses() || self.requester.has_unsent()
    }

    /// Whether something waits that needs no room in the window.
    #[inline]
    pub fn has_responses(&self) -> bool {
        self.responder.has_responses()
    }

    /// Whether the next burst is an ACK or a NAK, which has no payload.
    pub fn owes_only_acknowledgement(&self) -> bool {
        self.responder.owes_only_acknowledgement()
    }

    /// Where a datagram queue pair's next packet goes.
    pub fn next_datagram(&self) -> Option<(Route, Qpn)> {
        match self.requester.next_recipient()? {
            Recipient::Datagram { route, qpn, .. } => Some((route, qpn)),
            _ => None,
        }
    }

    /// Hands the next burst to `send`: a response if there is one, else a request. `spans` is scratch space.
    #[inline(always)]
    pub fn poll_transmit<'a, M: Memory, T>(
        &'a mut self,
        budget: SendBudget,
        spans: &'a mut Vec<Span>,
        cx: &mut Context<'_, M>,
        send: impl FnOnce(Transmit<'a>) -> T,
    ) -> Option<T> {
        while self.has_responses() {
            spans.clear();
            match self.responder.poll_response(&self.settings, budget, spans, cx) {
                Ok(Some((headers, length))) => {
                    let (route, source) = (&self.settings.attributes.route, Source::Spans(spans));
                    return Some(send(Transmit {
                        route,
                        headers,
                        mtu: self.mtu(),
                        length,
                        source,
                    }));
                }
                Ok(None) => {}
                Err(Failed) => self.enter_error(cx),
            }
        }
        if self.is_stopped() {
            return None;
        }
        spans.clear();
        let detour = self.requester.must_retransmit_one().then(|| self.requester.go_to_gap());
        let budget = if detour.is_some() { SendBudget { window: 1, ..budget } } else { budget };
        match self.requester.poll_request(&self.settings, budget, spans, cx) {
            Ok(request) => {
                if let Some(place) = detour {
                    self.requester.come_back(place);
                }
                self.note_drained(cx.resources);
                Some(send(self.requester.transmit(request?, &self.settings, spans)))
            }
            Err(Failed) => {
                self.fail_sending(cx);
                None
            }
        }
    }

    #[inline]
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.requester.deadline()
    }

    /// The ACK timeout, if [`Self::handle_timeout`] would now act on it.
    pub fn expiry(&self, now: Instant) -> Option<Expiry> {
        self.requester.expiry(now, &self.settings)
    }

    /// Puts that timeout off. For a peer that is known to live but not to run, it also refills the retries.
    pub fn wait_for_peer(&mut self, until: Instant, is_stalled: bool) {
        self.requester.wait_for_peer(until, is_stalled);
    }

    pub fn handle_timeout<M>(&mut self, cx: &mut Context<'_, M>) {
        if let Err(Failed) = self.requester.handle_timeout(&self.settings, cx) {
            self.enter_error(cx);
        }
    }

    /// Request packets that were sent and are neither acknowledged nor given up as lost.
    #[inline]
    pub fn in_flight(&self) -> u32 {
        self.requester.in_flight()
    }

    /// Whether a read or an atomic is in flight.
    #[inline]
    pub fn awaits_responses(&self) -> bool {
        self.requester.awaits_responses()
    }

    /// What the network has done since the last call.
    #[inline]
    pub fn take_feedback(&mut self) -> Feedback {
        self.requester.take_feedback()
    }

    #[inline]
    pub fn advise(&mut self, advice: Advice) {
        self.requester.advise(advice);
    }

    /// How many reads and atomics may be outstanding. Adapters treat zero as one.
    pub fn read_depth(&self) -> u8 {
        self.settings.attributes.initiator_depth.max(1)
    }

    /// Whether the peer has packets on the way, whose loss it would not hear of before its timeout.
    pub fn awaits_more_packets(&self) -> bool {
        self.state() != QpState::Error && self.responder.awaits_more_packets()
    }

    /// Those have found the socket full, so a sequence NAK is owed.
    pub fn note_overflow(&mut self) {
        if self.awaits_more_packets() {
            self.responder.name_gap();
        }
    }

    #[inline]
    fn note_established(&mut self, resources: &mut Resources) {
        if !std::mem::replace(&mut self.heard_from_peer, true)
            && self.state() == QpState::ReadyToReceive
        {
            resources.raise(Event::Qp(self.qpn(), QpEvent::Established));
        }
    }

    #[inline]
    fn note_drained(&mut self, resources: &mut Resources) {
        if self.notify_when_drained && self.requester.is_drained() {
            self.notify_when_drained = false;
            resources.raise(Event::Qp(self.qpn(), QpEvent::SendQueueDrained));
        }
    }

    /// An unreliable queue pair goes on receiving after a send has failed (10.3.1.6).
    fn fail_sending<M>(&mut self, cx: &mut Context<'_, M>) {
        if self.settings.service().is_reliable() {
            self.enter_error(cx);
        } else {
            let before =
                std::mem::replace(&mut self.settings.attributes.state, QpState::SendQueueError);
            self.settings.log_change(before);
            self.flush_if_stopped(cx);
        }
    }

    #[cold]
    fn enter_error<M>(&mut self, cx: &mut Context<'_, M>) {
        let before = std::mem::replace(&mut self.settings.attributes.state, QpState::Error);
        self.settings.log_change(before);
        self.notify_when_drained = false;
        self.flush_if_stopped(cx);
        let QpSetup { kind, shared_queue, .. } = self.settings.setup;
        if before != QpState::Error && (shared_queue.is_some() || kind == QpKind::XrcReceive) {
            cx.resources.raise(Event::Qp(self.qpn(), QpEvent::LastReceiveReached));
        }
    }
}
