//! The reliable channels of connected mode.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use softrdma::{
    Channel, ConnectOptions, DatagramAddress, Device, ErrorKind, Listener, QueueOptions, Result,
    Transfer,
};

use super::line::{Line, Turn, work};
use super::peer_discovery::{REQUESTS_PER_TURN, introducing};
use crate::node::{Node, Path};
use crate::wire::{CONNECTED_MTU, HEADER_LENGTH, LinkAddress, PrivateData};
use crate::{Counter, Counters, Error};

const RECEIVE_MTU: usize = HEADER_LENGTH + CONNECTED_MTU;
const DEPTH: usize = 64;

pub struct Connection {
    pub line: Line,
    is_established: bool,
    unfinished: VecDeque<Transfer>,
    counters: Arc<Counters>,
}

pub struct Connections {
    device: Device,
    queues: QueueOptions,
    terms: ConnectOptions,
    own: PrivateData,
    counters: Arc<Counters>,
    /// `None` in datagram mode.
    pub listener: Option<Listener>,
    pub table: HashMap<DatagramAddress, Connection>,
}

impl Connections {
    pub fn new(
        device: &Device,
        address: LinkAddress,
        descriptors: usize,
        counters: Arc<Counters>,
    ) -> Result<Self, Error> {
        let listen = || Listener::bind(device, LinkAddress::service(address.node));
        let listener = address.takes_connections.then(listen).transpose().map_err(|error| {
            match error.kind() {
                ErrorKind::Unsupported => Error::ConnectedModeUnsupported(device.name().into()),
                _ => error.into(),
            }
        })?;
        let depth = DEPTH.min(device.limits().queue_depth);
        let queues = QueueOptions::new().send_depth(depth).receive_depth(depth).sges(2);
        let queues = queues.receive_length(RECEIVE_MTU).descriptors(descriptors.min(DEPTH));
        let own = PrivateData { node: address.node, receive_mtu: RECEIVE_MTU };
        let terms = introducing(own);
        let (device, table) = (device.clone(), HashMap::new());
        Ok(Self { device, queues, terms, own, counters, listener, table })
    }

    pub fn connect(&mut self, now: Instant, peer: DatagramAddress, node: &mut Node<Device>) {
        let service = LinkAddress::service(peer);
        self.start(now, peer, node, |channel, terms| channel.start_connect(service, terms));
    }

    /// Stops early if the node has anything to be done first.
    pub fn answer(&mut self, now: Instant, node: &mut Node<Device>) {
        for _ in 0..REQUESTS_PER_TURN {
            let listener = self.listener.as_ref().filter(|_| !node.has_actions());
            let Some(Ok(Some(request))) = listener.map(Listener::try_request) else { return };
            match PrivateData::parse(request.peer().address.ip(), &request.peer().private_data) {
                Some(PrivateData { node: peer, .. }) if node.handle_request(now, peer) => {
                    self.start(now, peer, node, |channel, terms| {
                        channel.start_accept(request, terms)
                    });
                }
                terms => {
                    self.counters.add(Counter::Malformed, terms.is_none().into());
                    // Every rejection names our queue pair (RFC 4755, 3.2).
                    let _ = request.reject(&self.own.to_bytes());
                }
            }
        }
    }

    /// Says whether any frame moved.
    pub fn turn(
        &mut self,
        now: Instant,
        node: &mut Node<Device>,
        deliver: &mut impl FnMut(&[u8]),
    ) -> bool {
        let mut has_moved = false;
        self.table.retain(|&peer, connection| {
            let outcome = connection.turn(now, peer, node, deliver);
            match &outcome {
                Ok(moved) => has_moved |= moved,
                Err(error) if error.kind() == ErrorKind::Rejected && !connection.is_established => {
                    node.handle_rejection(now, peer);
                }
                Err(error) => {
                    tracing::debug!("the connection with {} has ended: {error}", peer.ip());
                    node.handle_closed(now, peer);
                }
            }
            outcome.is_ok()
        });
        has_moved
    }

    fn start(
        &mut self,
        now: Instant,
        peer: DatagramAddress,
        node: &mut Node<Device>,
        begin: impl FnOnce(&Channel, &ConnectOptions) -> Result<()>,
    ) {
        self.table.remove(&peer);
        let line = Channel::reliable(&self.device, &self.queues).and_then(|channel| {
            begin(&channel, &self.terms).and_then(|()| Line::new(now, channel))
        });
        match line {
            Ok(line) => {
                let (unfinished, counters) = (VecDeque::new(), Arc::clone(&self.counters));
                self.table
                    .insert(peer, Connection { line, is_established: false, unfinished, counters });
            }
            Err(error) => {
                tracing::debug!("cannot connect with {}: {error}", peer.ip());
                node.handle_closed(now, peer);
            }
        }
    }
}

impl Connection {
    fn turn(
        &mut self,
        now: Instant,
        peer: DatagramAddress,
        node: &mut Node<Device>,
        deliver: &mut impl FnMut(&[u8]),
    ) -> Result<bool> {
        let is_awake = self.line.begin_turn(now);
        if !(self.is_established || is_awake && self.establish(now, peer, node)?) {
            return Ok(false);
        }
        let has_sent = self.send(now, peer, node)?;
        let has_received = is_awake
            && self.line.receive(now, |message| {
                node.handle_frame(now, peer, Path::Connection, &message.data).map(&mut *deliver);
            })?;
        self.reap();
        Ok(has_sent || has_received)
    }

    fn establish(
        &mut self,
        now: Instant,
        peer: DatagramAddress,
        node: &mut Node<Device>,
    ) -> Result<bool> {
        let Some(reply) = self.line.channel.try_connected()? else { return Ok(false) };
        match PrivateData::parse(peer.ip(), &reply.private_data).filter(|terms| terms.node == peer)
        {
            Some(terms) => node.handle_established(now, terms),
            None => {
                self.counters.count(Counter::Malformed);
                self.line.channel.close();
            }
        }
        self.is_established = true;
        Ok(true)
    }

    fn send(
        &mut self,
        now: Instant,
        peer: DatagramAddress,
        node: &mut Node<Device>,
    ) -> Result<bool> {
        let mut turn = Turn::default();
        // A closed channel still has messages to give, and `receive` tells of its end after those.
        while turn.goes_on()
            && node.has_frames_for(peer)
            && let Ok(Some(permit)) = self.line.channel.try_reserve()
            && let Some(frame) = node.poll_frame_for(now, peer)
        {
            turn.spend(frame.body.len());
            self.unfinished.push_back(permit.submit(work(frame, node.has_frames_for(peer)))?);
            self.counters.count(Counter::SentConnected);
        }
        if turn.has_begun() {
            self.line.wake(now);
        }
        Ok(turn.has_begun())
    }

    /// Frees the buffers of finished sends, and counts those that failed.
    fn reap(&mut self) {
        let finished = self.unfinished.len().saturating_sub(self.line.channel.usage().descriptors);
        let failed =
            self.unfinished.drain(..finished).filter(|it| it.wait(Duration::ZERO).is_err());
        self.counters.add(Counter::Unacknowledged, failed.count());
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.line.channel.close();
        self.reap();
    }
}
