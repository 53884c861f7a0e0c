//! One reliable connection for each neighbour that has traffic (RFC 4755).

use std::collections::HashMap;
use std::time::{Duration, Instant};

use softrdma::DatagramAddress;

use super::context::{Action, Context, Pool};
use super::neighbours::MAX_NEIGHBOURS;
use super::outbox::{Frame, Outbox, Recipient};
use crate::Counter;
use crate::wire::{CONNECTED_MTU, HEADER_LENGTH, PrivateData, precedes};

pub const MAX_CONNECTIONS: usize = 64;
const SET_UP_TIME: Duration = Duration::from_secs(5);
/// How far apart two requests that cross may arrive.
const CROSSING_TIME: Duration = Duration::from_secs(1);
const IDLE_TIME: Duration = Duration::from_secs(120);
/// A full outbox that has not moved for this long stops holding the host back, and grows instead.
const STALL_TIME: Duration = Duration::from_millis(2);
/// How far it grows, unless the outboxes together hold [`MAX_STALLED_IN_ALL`].
pub const MAX_STALLED: usize = 512;
pub const MAX_STALLED_IN_ALL: usize = 1024;
/// How long a failure to connect is remembered.
const SETBACK_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Requested,
    /// The peer has rejected our request, perhaps for one of its own.
    Yielding,
    Accepted,
    Open {
        mtu: usize,
        is_ours: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Setback {
    /// The peer may only have restarted.
    FailedOnce,
    UseDatagrams,
}

struct Connection<P: Pool> {
    state: State,
    since: Instant,
    used: Instant,
    /// When the outbox last moved, or began to fill.
    moved: Instant,
    outbox: Outbox<P>,
}

impl<P: Pool> Connection<P> {
    fn new(now: Instant, state: State) -> Self {
        Self { state, since: now, used: now, moved: now, outbox: Outbox::new() }
    }

    fn enter(&mut self, now: Instant, state: State, cx: &Context<P>) {
        cx.counters.add(Counter::Closed, matches!(self.state, State::Open { .. }).into());
        cx.counters.add(Counter::Opened, matches!(state, State::Open { .. }).into());
        (self.state, self.since, self.used) = (state, now, now);
    }

    fn deadline(&self) -> Instant {
        match self.state {
            State::Requested | State::Accepted => self.since + SET_UP_TIME,
            State::Yielding => self.since + CROSSING_TIME,
            State::Open { .. } => self.used + IDLE_TIME,
        }
    }
}

pub(super) struct Connections<P: Pool> {
    own: DatagramAddress,
    table: HashMap<DatagramAddress, Connection<P>>,
    setbacks: HashMap<DatagramAddress, (Setback, Instant)>,
}

impl<P: Pool> Connections<P> {
    pub fn new(own: DatagramAddress) -> Self {
        Self { own, table: HashMap::new(), setbacks: HashMap::new() }
    }

    /// Whether `peer` has a connection, or one on its way. It is asked for if that can be done.
    pub fn ensure(&mut self, now: Instant, peer: DatagramAddress, cx: &mut Context<P>) -> bool {
        if self.table.contains_key(&peer) {
            return true;
        }
        let is_possible = self.table.len() < MAX_CONNECTIONS
            && !matches!(self.setbacks.get(&peer), Some((Setback::UseDatagrams, _)));
        if is_possible {
            self.table.insert(peer, Connection::new(now, State::Requested));
            cx.actions.push_back(Action::Connect(peer));
        }
        is_possible
    }

    /// Follows [`Self::ensure`].
    pub fn push(&mut self, now: Instant, to: Recipient, frame: P::Buffer, cx: &Context<P>) {
        let Recipient::Node(peer, _) = to else { return };
        if self.table.get(&peer).is_some_and(|it| !self.has_room(&it.outbox)) {
            return cx.counters.count(Counter::Stalled);
        }
        let Some(connection) = self.table.get_mut(&peer) else { return };
        if connection.outbox.is_empty() {
            connection.moved = now;
        }
        connection.outbox.push(to, frame);
    }

    pub fn has_frames(&self, peer: DatagramAddress) -> bool {
        let connection = self.table.get(&peer);
        connection.is_some_and(|it| matches!(it.state, State::Open { .. }) && !it.outbox.is_empty())
    }

    pub fn pop(
        &mut self,
        now: Instant,
        peer: DatagramAddress,
        cx: &mut Context<P>,
    ) -> Option<Frame<P::Buffer>> {
        let connection = self.table.get_mut(&peer)?;
        let State::Open { mtu, .. } = connection.state else { return None };
        let (_, frame) = connection.outbox.pop(mtu, cx)?;
        (connection.moved, connection.used) = (now, now);
        Some(frame)
    }

    /// When the host may go on, if it has to wait and no outbox moves.
    pub fn hold_back_until(&self, now: Instant) -> Option<Instant> {
        let full = self.table.values().filter(|it| it.outbox.is_full());
        full.map(|it| it.moved + STALL_TIME).max().filter(|end| now < *end)
    }

    fn has_room(&self, outbox: &Outbox<P>) -> bool {
        let in_all = || self.table.values().map(|it| it.outbox.packets()).sum::<usize>();
        !outbox.is_full() || outbox.packets() < MAX_STALLED && in_all() < MAX_STALLED_IN_ALL
    }

    pub fn note_use(&mut self, now: Instant, peer: DatagramAddress) {
        self.table.entry(peer).and_modify(|connection| connection.used = now);
    }

    /// Says whether to accept, in place of any other connection with `peer`.
    pub fn handle_request(&mut self, now: Instant, peer: DatagramAddress, cx: &Context<P>) -> bool {
        let has_room = self.table.len() < MAX_CONNECTIONS;
        let Some(connection) = self.table.get_mut(&peer) else {
            self.table.extend(has_room.then(|| (peer, Connection::new(now, State::Accepted))));
            return has_room;
        };
        let crosses = match connection.state {
            State::Requested => true,
            // The request that lost may arrive after the one that won has been answered.
            State::Open { is_ours, .. } => is_ours && now < connection.since + CROSSING_TIME,
            State::Yielding | State::Accepted => false,
        };
        // Of two that cross, the node with the smaller address accepts (RFC 4755, 3.3).
        let accepts = !crosses || precedes(self.own, peer);
        if accepts {
            connection.enter(now, State::Accepted, cx);
        }
        accepts
    }

    /// Both ends use the smaller of their limits (RFC 4755, 5.1).
    pub fn handle_established(&mut self, now: Instant, terms: PrivateData, cx: &Context<P>) {
        let Some(connection) = self.table.get_mut(&terms.node) else { return };
        let mtu = CONNECTED_MTU.min(terms.receive_mtu - HEADER_LENGTH);
        connection.enter(
            now,
            State::Open { mtu, is_ours: connection.state == State::Requested },
            cx,
        );
        self.setbacks.remove(&terms.node);
    }

    /// Says whether to wait for the peer's own request. If not, [`Self::remove`] must follow.
    pub fn handle_rejection(
        &mut self,
        now: Instant,
        peer: DatagramAddress,
        cx: &Context<P>,
    ) -> bool {
        self.table.entry(peer).and_modify(|connection| connection.enter(now, State::Yielding, cx));
        precedes(self.own, peer)
    }

    /// Returns what was waiting to be sent.
    pub fn remove(
        &mut self,
        now: Instant,
        peer: DatagramAddress,
        cx: &Context<P>,
    ) -> Option<Outbox<P>> {
        let connection = self.table.remove(&peer)?;
        let setback = match connection.state {
            State::Open { .. } => {
                cx.counters.count(Counter::Closed);
                return Some(connection.outbox);
            }
            State::Yielding => Setback::UseDatagrams,
            _ if self.setbacks.contains_key(&peer) => Setback::UseDatagrams,
            _ => Setback::FailedOnce,
        };
        if self.setbacks.len() >= MAX_NEIGHBOURS {
            self.setbacks.clear();
        }
        self.setbacks.insert(peer, (setback, now));
        Some(connection.outbox)
    }

    /// Returns the peers whose connections are to end.
    pub fn handle_timeout(&mut self, now: Instant) -> Vec<DatagramAddress> {
        self.setbacks.retain(|_, (_, since)| now < *since + SETBACK_TIME);
        self.table.iter().filter(|(_, it)| it.deadline() <= now).map(|(peer, _)| *peer).collect()
    }
}
