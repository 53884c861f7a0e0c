//! All the connections of one process: finds the one that a message is for, and keeps their timers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use rand::Rng;
use rand::rngs::StdRng;
use softrdma_wire::cm::{
    CommId, LookupReply, LookupRequest, Mad, Message, PrivateData, Reason, Receipt, Reply, Request,
    Subject, Timeout, TransactionId,
};
use softrdma_wire::{Gid, PartitionKey, Qpn, Route};

use super::connection::{Connection, Context, MORE_TIME};
use super::history::{History, Origin};
use super::{CmError, Output, RoutedMad};

pub(super) const MAX_CONNECTIONS: usize = 1 << 16;
/// How soon a Linux peer repeats its messages, 0.5 s, and how often.
const ANSWER_TIME: Timeout = Timeout(17);
const PEER_RETRIES: u8 = 15;

/// What to do with a request, should it be a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Admit,
    /// The listener's backlog is full: the sender is to keep trying.
    Defer,
    Refuse(Reason),
}

/// After any call, carry out [`Self::take_outputs`]. Call [`Self::handle_timeout`] at
/// [`Self::poll_timeout`]. Every id stays valid until it is given to [`Self::release`].
#[derive(Debug)]
pub struct Manager {
    prefix: u16,
    guid: [u8; 8],
    random: StdRng,
    connections: BTreeMap<CommId, Connection>,
    /// Passive ends, by the peer's name for them.
    by_request: HashMap<(Gid, CommId), CommId>,
    by_peer_qp: HashMap<(Gid, Qpn), CommId>,
    timers: BTreeSet<(Instant, CommId)>,
    history: History,
    outputs: Vec<Output>,
}

/// What the manager's indexes, and the keeper of wills, know of a connection.
#[derive(Default)]
struct Standing {
    deadline: Option<Instant>,
    claim: Option<(Gid, Qpn)>,
    will: Option<RoutedMad>,
}

impl Standing {
    fn of(connection: &Connection) -> Self {
        Self { deadline: connection.deadline(), claim: connection.claim(), will: connection.will() }
    }
}

impl Manager {
    /// Every id will have `prefix`, which is not 0.
    pub fn new(prefix: u16, guid: [u8; 8], random: StdRng) -> Self {
        Self {
            prefix,
            guid,
            random,
            connections: BTreeMap::new(),
            by_request: HashMap::new(),
            by_peer_qp: HashMap::new(),
            timers: BTreeSet::new(),
            history: History::default(),
            outputs: Vec::new(),
        }
    }

    /// Sends `request`, after filling in the ids, the addresses and the protocol's own timing.
    pub fn connect(
        &mut self,
        now: Instant,
        route: Route,
        request: Request,
        modifier: u32,
    ) -> Result<CommId, CmError> {
        const NO_LID: u16 = 0xffff;
        let request = Request {
            sender: self.unused_id()?,
            guid: self.guid,
            partition: PartitionKey::DEFAULT.0,
            sender_lid: NO_LID,
            recipient_lid: NO_LID,
            sender_gid: route.source,
            recipient_gid: route.destination,
            traffic_class: route.traffic_class,
            hop_limit: route.hop_limit,
            sender_timeout: ANSWER_TIME,
            recipient_timeout: ANSWER_TIME,
            message_retries: PEER_RETRIES,
            ..request
        };
        Ok(self.open(now, route, request.into(), modifier))
    }

    pub fn look_up(
        &mut self,
        now: Instant,
        route: Route,
        request: LookupRequest,
    ) -> Result<CommId, CmError> {
        let (sender, partition) = (self.unused_id()?, PartitionKey::DEFAULT.0);
        Ok(self.open(now, route, LookupRequest { sender, partition, ..request }.into(), 0))
    }

    /// Sends `reply`, after filling in the ids.
    pub fn accept(
        &mut self,
        now: Instant,
        id: CommId,
        reply: Reply,
        modifier: u32,
    ) -> Result<(), CmError> {
        self.update(now, id, |connection, context| connection.accept(context, reply, modifier))?
    }

    pub fn answer_lookup(
        &mut self,
        now: Instant,
        id: CommId,
        reply: LookupReply,
    ) -> Result<(), CmError> {
        self.update(now, id, |connection, context| connection.answer_lookup(context, reply))?
    }

    pub fn reject(
        &mut self,
        now: Instant,
        id: CommId,
        reason: Reason,
        data: PrivateData<148>,
    ) -> Result<(), CmError> {
        self.update(now, id, |connection, context| connection.reject(context, reason, data))?
    }

    /// Tells the peer that the queue pair is ready, after [`Event::Replied`](super::Event::Replied).
    pub fn establish(&mut self, now: Instant, id: CommId) -> Result<(), CmError> {
        self.update(now, id, Connection::establish)?
    }

    /// Takes an accepted connection as established, because its queue pair has received data.
    pub fn notice_data(&mut self, now: Instant, id: CommId) -> Result<(), CmError> {
        self.update(now, id, Connection::notice_data)?
    }

    /// Does nothing to a connection that is not up.
    pub fn disconnect(&mut self, now: Instant, id: CommId) -> Result<(), CmError> {
        self.update(now, id, Connection::disconnect)
    }

    /// Rejects or disconnects if need be. No more events come for `id`.
    pub fn release(&mut self, now: Instant, id: CommId) {
        let _ = self.update(now, id, Connection::release);
    }

    /// Returns the id of a new connection or lookup, for the program to accept or reject.
    pub fn handle_mad(
        &mut self,
        now: Instant,
        routed: &RoutedMad,
        admission: Admission,
    ) -> Option<CommId> {
        let message = &routed.mad.message;
        if message.wanted_service().is_some() {
            return self.handle_request(now, routed, admission);
        }
        let host = routed.route.source;
        let id = match message.recipient() {
            CommId::UNKNOWN => self.by_request.get(&(host, message.sender())).copied(),
            id => Some(id),
        };
        let awaited = id
            .and_then(|id| self.connections.get(&id))
            .is_some_and(|end| end.awaits_reply_from(host));
        let stale = matches!(message, Message::Reply(reply) if awaited && self.end_stale(now, host, reply.sender_qpn()));
        match id {
            Some(id) if stale => {
                let _ = self
                    .update(now, id, |end, context| end.refuse_stale(context, message.sender()));
            }
            Some(id) if self.deliver(now, id, routed) => {}
            _ => self.refuse(routed, Reason::INVALID_COMM_ID),
        }
        None
    }

    fn handle_request(
        &mut self,
        now: Instant,
        routed: &RoutedMad,
        admission: Admission,
    ) -> Option<CommId> {
        let (host, sender) = (routed.route.source, routed.mad.message.sender());
        let origin = Origin { transaction: routed.mad.transaction, sender, host };
        let known = self.by_request.get(&(host, sender)).copied();
        if let Some(id) = known.filter(|id| self.connections[id].origin() == Some(origin)) {
            self.deliver(now, id, routed);
        } else if let Some(record) = self.history.find(now, origin) {
            match &record.answer {
                Some(mad) => self.outputs.push(Output::Transmit(routed.answer(mad.message))),
                None => self.refuse(routed, Reason::STALE_CONNECTION),
            }
        } else if let Admission::Refuse(reason) = admission {
            self.refuse(routed, reason);
        } else if matches!(routed.mad.message, Message::Request(request) if self.end_stale(now, host, request.qpn))
        {
            self.history.remember(now, origin, None);
            self.refuse(routed, Reason::STALE_CONNECTION);
        } else if let (Admission::Admit, Ok(id)) = (admission, self.unused_id()) {
            let guid = self.guid;
            self.by_request.insert((host, sender), id);
            self.insert(now, id, |_| Connection::admit(id, guid, routed));
            return Some(id);
        } else if let Message::Request(_) = routed.mad.message {
            let (recipient, subject) = (sender, Subject::REQUEST);
            let receipt = Receipt { sender: CommId::UNKNOWN, recipient, subject, wait: MORE_TIME };
            self.outputs.push(Output::Transmit(routed.answer(receipt)));
        }
        None
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some(&(_, id)) = self.timers.first().filter(|(deadline, _)| *deadline <= now) {
            let _ = self.update(now, id, Connection::handle_timeout);
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.timers.first().map(|(deadline, _)| *deadline)
    }

    pub fn take_outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.outputs)
    }

    #[cfg(test)]
    pub(super) fn wills(&self) -> impl Iterator<Item = (CommId, RoutedMad)> {
        self.connections.iter().filter_map(|(id, connection)| Some((*id, connection.will()?)))
    }

    #[cfg(test)]
    pub(super) fn entries(&self) -> usize {
        self.connections.len() + self.by_request.len() + self.by_peer_qp.len() + self.timers.len()
    }

    fn unused_id(&mut self) -> Result<CommId, CmError> {
        if self.connections.len() >= MAX_CONNECTIONS {
            return Err(CmError::Exhausted);
        }
        loop {
            let id = CommId::new(self.prefix, self.random.random());
            if !self.connections.contains_key(&id) {
                return Ok(id);
            }
        }
    }

    fn open(&mut self, now: Instant, route: Route, message: Message, modifier: u32) -> CommId {
        let mad = Mad { transaction: TransactionId(self.random.random()), modifier, message };
        let (id, guid) = (message.sender(), self.guid);
        self.insert(now, id, |context| Connection::open(context, guid, RoutedMad { route, mad }));
        id
    }

    /// True if a connection to this queue pair was still up.
    fn end_stale(&mut self, now: Instant, host: Gid, qpn: Qpn) -> bool {
        let stale = self.by_peer_qp.get(&(host, qpn)).copied();
        stale.is_some_and(|id| self.update(now, id, Connection::end_as_stale).is_ok())
    }

    fn refuse(&mut self, routed: &RoutedMad, reason: Reason) {
        self.outputs.extend(routed.refusal(reason).map(Output::Transmit));
    }

    fn deliver(&mut self, now: Instant, id: CommId, routed: &RoutedMad) -> bool {
        self.update(now, id, |connection, context| connection.handle_mad(context, routed))
            == Ok(true)
    }

    fn insert(&mut self, now: Instant, id: CommId, make: impl FnOnce(&mut Context) -> Connection) {
        let first_output = self.outputs.len();
        let connection = make(&mut Context { now, outputs: &mut self.outputs });
        self.reindex(id, Standing::default(), Standing::of(&connection), first_output);
        self.connections.insert(id, connection);
    }

    /// Every change to a connection goes through here, which keeps the indexes true.
    fn update<R>(
        &mut self,
        now: Instant,
        id: CommId,
        change: impl FnOnce(&mut Connection, &mut Context) -> R,
    ) -> Result<R, CmError> {
        let connection = self.connections.get_mut(&id).ok_or(CmError::WrongState("be used"))?;
        let (before, first_output) = (Standing::of(connection), self.outputs.len());
        let result = change(connection, &mut Context { now, outputs: &mut self.outputs });
        let mut after = Standing::of(connection);
        if connection.is_finished() {
            after = Standing::default();
            if let Some(origin) = connection.origin() {
                self.history.remember(now, origin, connection.last_word());
                if self.by_request.get(&(origin.host, origin.sender)) == Some(&id) {
                    self.by_request.remove(&(origin.host, origin.sender));
                }
            }
            self.connections.remove(&id);
        }
        self.reindex(id, before, after, first_output);
        Ok(result)
    }

    fn reindex(&mut self, id: CommId, before: Standing, after: Standing, first_output: usize) {
        if let Some(deadline) = before.deadline {
            self.timers.remove(&(deadline, id));
        }
        self.timers.extend(after.deadline.map(|deadline| (deadline, id)));
        if let Some(claim) = before.claim {
            self.by_peer_qp.remove(&claim);
        }
        self.by_peer_qp.extend(after.claim.map(|claim| (claim, id)));
        if before.will != after.will {
            // A new will must be in force before the peer hears anything, and an old one until then.
            let at = if after.will.is_some() { first_output } else { self.outputs.len() };
            self.outputs.insert(at, Output::Will(id, after.will));
        }
    }
}
