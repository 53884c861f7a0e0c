//! One end of one connection or lookup (12.9).

mod reactions;

use std::time::{Duration, Instant};

use softrdma_wire::cm::{
    CommId, DisconnectRequest, LookupReply, LookupStatus, Mad, Message, PrivateData, Ready, Reason,
    Receipt, Reject, Reply, ServiceId, Subject, Timeout, TransactionId,
};
use softrdma_wire::{Gid, Qpn, Route};

use super::history::Origin;
use super::retry::Retry;
use super::{CmError, Event, Output, RoutedMad, TIMEOUT};

/// The time that a receipt asks for, 8.6 s. Each repeat of the message draws another.
pub(super) const MORE_TIME: Timeout = Timeout(21);
/// As on Linux: twice the time that a packet is taken to live.
const TIME_WAIT: Duration = Duration::from_millis(512);

#[derive(Debug)]
enum State {
    /// A request or a lookup is on its way.
    Requesting(Retry),
    /// The program has the reply, and is making its queue pair ready.
    Replied,
    /// The program has the request, and is deciding.
    Requested,
    LookupRequested(ServiceId),
    Accepting {
        reply: Retry,
        then_disconnect: bool,
    },
    Established,
    Disconnecting(Retry),
    /// The peer has disconnected, and this end's program has not yet.
    PeerLeft,
    TimeWait {
        until: Instant,
    },
    /// With the last word, if it was this end's.
    Closed(Option<Mad>),
}

/// Where a connection leaves what it wants done.
pub(super) struct Context<'a> {
    pub now: Instant,
    pub outputs: &'a mut Vec<Output>,
}

#[derive(Debug)]
pub(super) struct Connection {
    id: CommId,
    guid: [u8; 8],
    route: Route,
    transaction: TransactionId,
    passive: bool,
    peer: CommId,
    own_qpn: Qpn,
    peer_qpn: Qpn,
    state: State,
    /// The program has let go, and hears no more.
    released: bool,
}

impl Connection {
    /// Sends `request`, a connection request or a lookup.
    pub fn open(context: &mut Context, guid: [u8; 8], request: RoutedMad) -> Self {
        let RoutedMad { route, mad } = request;
        context.outputs.push(Output::Transmit(request));
        Self {
            id: mad.message.sender(),
            guid,
            route,
            transaction: mad.transaction,
            passive: false,
            peer: CommId::UNKNOWN,
            own_qpn: requesting_qpn(&mad),
            peer_qpn: Qpn::default(),
            state: State::Requesting(Retry::new(context.now, mad, TIMEOUT)),
            released: false,
        }
    }

    /// Takes `request`, a connection request or a lookup.
    pub fn admit(id: CommId, guid: [u8; 8], request: &RoutedMad) -> Self {
        Self {
            id,
            guid,
            route: Route::new(request.route.destination, request.route.source),
            transaction: request.mad.transaction,
            passive: true,
            peer: request.mad.message.sender(),
            own_qpn: Qpn::default(),
            peer_qpn: requesting_qpn(&request.mad),
            state: match request.mad.message {
                Message::LookupRequest(lookup) => State::LookupRequested(lookup.service),
                _ => State::Requested,
            },
            released: false,
        }
    }

    pub fn accept(
        &mut self,
        context: &mut Context,
        reply: Reply,
        modifier: u32,
    ) -> Result<(), CmError> {
        let State::Requested = self.state else { return Err(CmError::WrongState("accept")) };
        self.own_qpn = reply.sender_qpn();
        let reply = Reply { sender: self.id, recipient: self.peer, guid: self.guid, ..reply };
        let reply = self.send_until_answered(context, Mad { modifier, ..self.mad(reply) });
        self.state = State::Accepting { reply, then_disconnect: false };
        Ok(())
    }

    pub fn answer_lookup(
        &mut self,
        context: &mut Context,
        reply: LookupReply,
    ) -> Result<(), CmError> {
        let State::LookupRequested(service) = self.state else {
            return Err(CmError::WrongState("answer a lookup"));
        };
        self.close_with(context, self.mad(LookupReply { recipient: self.peer, service, ..reply }));
        Ok(())
    }

    pub fn reject(
        &mut self,
        context: &mut Context,
        reason: Reason,
        data: PrivateData<148>,
    ) -> Result<(), CmError> {
        let (State::Requested | State::Replied | State::Accepting { .. }) = self.state else {
            return Err(CmError::WrongState("reject"));
        };
        self.close_with(context, self.mad(Reject { data, ..self.rejection(reason) }));
        Ok(())
    }

    pub fn establish(&mut self, context: &mut Context) -> Result<(), CmError> {
        match self.state {
            State::Replied => {
                self.state = State::Established;
                self.send_ready(context);
                Ok(())
            }
            // The program will hear next that the connection is already over.
            State::PeerLeft if !self.passive => Ok(()),
            _ => Err(CmError::WrongState("be established")),
        }
    }

    /// Data has arrived, which confirms the connection as well as the peer's word would.
    pub fn notice_data(&mut self, context: &mut Context) -> Result<(), CmError> {
        match self.state {
            State::Accepting { .. } => {
                self.confirm(context);
                Ok(())
            }
            State::Established => Err(CmError::AlreadyEstablished),
            _ => Err(CmError::WrongState("be established")),
        }
    }

    pub fn disconnect(&mut self, context: &mut Context) {
        match &mut self.state {
            State::Accepting { then_disconnect, .. } => *then_disconnect = true,
            State::Established => self.start_disconnecting(context),
            State::PeerLeft => self.start_time_wait(context),
            _ => {}
        }
    }

    /// Ends the connection from any state, as the process's death would.
    pub fn release(&mut self, context: &mut Context) {
        self.released = true;
        match (&self.state, self.will()) {
            (State::Disconnecting(_) | State::Closed(_), _) => {}
            (State::Accepting { .. } | State::Established, _) => self.start_disconnecting(context),
            (_, Some(will)) => self.close_with(context, will.mad),
            (_, None) => self.state = State::Closed(None),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match &self.state {
            State::Requesting(retry)
            | State::Accepting { reply: retry, .. }
            | State::Disconnecting(retry) => Some(retry.deadline()),
            State::TimeWait { until } => Some(*until),
            _ => None,
        }
    }

    /// What the peer must be told if this end vanishes now.
    pub fn will(&self) -> Option<RoutedMad> {
        let mad = match self.state {
            State::Requesting(_) if self.is_looking_up() => return None,
            State::Requesting(_) => self.mad(self.rejection(Reason::TIMEOUT)),
            State::Requested | State::Replied => self.mad(self.rejection(Reason::CONSUMER)),
            State::LookupRequested(service) => {
                let (recipient, status) = (self.peer, LookupStatus::REJECTED);
                self.mad(LookupReply { recipient, status, service, ..LookupReply::default() })
            }
            // Data can outrun the confirmation, so an accepted connection may be in full use.
            State::Accepting { .. } | State::Established | State::Disconnecting(_) => {
                self.disconnect_request()
            }
            State::PeerLeft | State::TimeWait { .. } | State::Closed(_) => return None,
        };
        Some(RoutedMad { route: self.route, mad })
    }

    /// The peer's queue pair, for as long as no other connection may name it.
    pub fn claim(&self) -> Option<(Gid, Qpn)> {
        use State::{Accepting, Established, Replied, Requested};
        matches!(self.state, Requested | Replied | Accepting { .. } | Established)
            .then_some((self.route.destination, self.peer_qpn))
    }

    /// The request that made a passive end.
    pub fn origin(&self) -> Option<Origin> {
        let (transaction, host) = (self.transaction, self.route.destination);
        self.passive.then_some(Origin { transaction, sender: self.peer, host })
    }

    pub fn awaits_reply_from(&self, host: Gid) -> bool {
        matches!(self.state, State::Requesting(_)) && self.route.destination == host
    }

    pub fn is_finished(&self) -> bool {
        self.released && matches!(self.state, State::TimeWait { .. } | State::Closed(_))
    }

    pub fn last_word(&self) -> Option<Mad> {
        if let State::Closed(mad) = self.state { mad } else { None }
    }

    fn is_looking_up(&self) -> bool {
        matches!(&self.state, State::Requesting(retry) if matches!(retry.mad.message, Message::LookupRequest(_)))
    }

    fn confirm(&mut self, context: &mut Context) {
        self.report(context, Event::Established);
        match self.state {
            State::Accepting { then_disconnect: true, .. } => self.start_disconnecting(context),
            _ => self.state = State::Established,
        }
    }

    fn start_disconnecting(&mut self, context: &mut Context) {
        self.state =
            State::Disconnecting(self.send_until_answered(context, self.disconnect_request()));
    }

    fn finish_disconnecting(&mut self, context: &mut Context, timed_out: bool) {
        self.start_time_wait(context);
        self.report(context, Event::Disconnected { timed_out });
    }

    fn start_time_wait(&mut self, context: &Context) {
        self.state = State::TimeWait { until: context.now + TIME_WAIT };
    }

    fn close_with(&mut self, context: &mut Context, mad: Mad) {
        self.send(context, mad);
        self.state = State::Closed(Some(mad));
    }

    fn rejection(&self, reason: Reason) -> Reject {
        let subject = match self.state {
            State::Requested => Subject::REQUEST,
            State::Replied => Subject::REPLY,
            _ => Subject::OTHER,
        };
        // The peer may have no id of its own in a timeout, and finds the connection by this GUID.
        let detail: &[u8] = if reason == Reason::TIMEOUT { &self.guid } else { &[] };
        Reject {
            sender: self.id,
            recipient: self.peer,
            subject,
            reason,
            detail_length: detail.len() as u8,
            detail: PrivateData::new(detail).unwrap_or_default(),
            data: PrivateData::default(),
        }
    }

    fn disconnect_request(&self) -> Mad {
        // A transaction of its own, which differs between the ends in case their requests cross.
        let transaction = TransactionId(self.transaction.0 ^ u64::from(self.id.0));
        let (sender, recipient, recipient_qpn) = (self.id, self.peer, self.peer_qpn);
        Mad::new(transaction, DisconnectRequest { sender, recipient, recipient_qpn })
    }

    fn send_ready(&self, context: &mut Context) {
        self.send(context, self.mad(Ready { sender: self.id, recipient: self.peer }));
    }

    fn send_receipt(&self, context: &mut Context, subject: Subject) {
        let receipt = Receipt { sender: self.id, recipient: self.peer, subject, wait: MORE_TIME };
        self.send(context, self.mad(receipt));
    }

    fn send_until_answered(&self, context: &mut Context, mad: Mad) -> Retry {
        self.send(context, mad);
        Retry::new(context.now, mad, TIMEOUT)
    }

    fn mad(&self, message: impl Into<Message>) -> Mad {
        Mad::new(self.transaction, message)
    }

    fn send(&self, context: &mut Context, mad: Mad) {
        context.outputs.push(Output::Transmit(RoutedMad { route: self.route, mad }));
    }

    fn report(&self, context: &mut Context, event: Event) {
        if !self.released {
            context.outputs.push(Output::Event(self.id, event));
        }
    }
}

fn requesting_qpn(mad: &Mad) -> Qpn {
    if let Message::Request(request) = &mad.message { request.qpn } else { Qpn::default() }
}
