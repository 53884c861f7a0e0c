//! A node on its channels.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use smallvec::SmallVec;
use softrdma::{Channel, DatagramAddress, Destination, Device, Message, QueueOptions};

use super::connections::Connections;
use super::line::{Line, Turn, work};
use super::peer_discovery::PeerDiscovery;
use crate::error::failed_to;
use crate::node::{Action, Config, MAX_NEIGHBOURS, Node, Path};
use crate::wire::{LinkAddress, Partition, PrivateData, groups};
use crate::{Counter, Counters, Error};

/// Nothing paces datagrams, and one packet may be 66 of them.
const RECEIVE_DEPTH: usize = 1024;

#[derive(Clone, Debug)]
pub struct StationSettings {
    /// One of the device's addresses.
    pub gid: IpAddr,
    pub partition: Partition,
    pub is_connected: bool,
    pub peers: Vec<IpAddr>,
    /// The cap on each channel's pool of send descriptors.
    pub descriptors: usize,
    pub counters: Arc<Counters>,
}

pub struct Station {
    pub node: Node<Device>,
    own: LinkAddress,
    partition: Partition,
    counters: Arc<Counters>,
    datagrams: Line,
    joined: BTreeSet<IpAddr>,
    destinations: HashMap<DatagramAddress, Destination>,
    connections: Connections,
    peer_discovery: PeerDiscovery,
    has_requests: bool,
}

impl Station {
    pub fn new(now: Instant, device: &Device, settings: StationSettings) -> Result<Self, Error> {
        let StationSettings { gid, partition, is_connected, peers, descriptors, counters } =
            settings;
        let queues =
            QueueOptions::new().datagram_key(partition.qkey()).descriptors(descriptors).sges(2);
        let queues = queues.receive_depth(RECEIVE_DEPTH.min(device.limits().queue_depth));
        let datagrams = Line::new(now, Channel::datagram(device, gid, &queues)?)?;
        let node = datagrams.channel.datagram_address()?;
        let own = LinkAddress { node, takes_connections: is_connected };
        let datagram_length = device.limits().datagram_length;
        let connections = Connections::new(device, own, descriptors, Arc::clone(&counters))?;
        let greeting = PrivateData { node, receive_mtu: datagram_length };
        let peer_discovery = PeerDiscovery::new(device, greeting, partition, !peers.is_empty())?;
        let identification = RandomState::new().hash_one(node) as u32;
        let config = Config { own, partition, datagram_length, peers, identification };
        Ok(Self {
            node: Node::new(now, &config, device.clone(), Arc::clone(&counters)),
            own,
            partition,
            counters,
            datagrams,
            joined: BTreeSet::new(),
            destinations: HashMap::new(),
            connections,
            peer_discovery,
            has_requests: false,
        })
    }

    pub fn address(&self) -> LinkAddress {
        self.own
    }

    pub fn counters(&self) -> &Arc<Counters> {
        &self.counters
    }

    /// Those of all its channels that belong to unfinished sends.
    pub fn descriptors_in_use(&mut self) -> usize {
        self.lines().map(|line| line.channel.usage().descriptors).sum()
    }

    /// Hears these IP groups, and broadcasts, from now on. After a failure it tries the rest.
    pub fn set_groups(&mut self, wanted: impl IntoIterator<Item = IpAddr>) -> softrdma::Result<()> {
        let wanted = wanted.into_iter().chain([groups::BROADCAST]);
        let wanted: BTreeSet<_> =
            wanted.map(|it| groups::carrier(self.own.node.ip(), self.partition, it)).collect();
        let channel = &self.datagrams.channel;
        self.joined.retain(|group| wanted.contains(group) || channel.leave(*group).is_err());
        let join = |group| channel.join(group).map(|()| _ = self.joined.insert(group));
        wanted.into_iter().map(join).fold(Ok(()), Result::and)
    }

    /// Sleeps while there is nothing to do, for at most `timeout`. Says which of `others` are readable.
    pub fn wait<const N: usize>(
        &mut self,
        timeout: Duration,
        others: [Option<BorrowedFd<'_>>; N],
    ) -> Result<[bool; N], Error> {
        let listeners = [&self.connections.listener, &self.peer_discovery.listener];
        let listeners = listeners.map(|listener| listener.as_ref().map(AsFd::as_fd));
        let connections = self.connections.table.values().map(|connection| &connection.line);
        let lines = [&self.datagrams].into_iter().chain(connections);
        let alarms = lines.chain(self.peer_discovery.unanswered.values()).map(Line::alarm);
        let is_idle = !self.node.has_actions() && alarms.clone().all(|alarm| alarm.is_some());
        let timeout = if is_idle { timeout } else { Duration::ZERO };
        let ready = readable(others.into_iter().chain(listeners).chain(alarms), timeout)?;

        let (of_listeners, of_lines) = ready[N..].split_at(listeners.len());
        self.has_requests |= of_listeners.contains(&true);
        self.lines().zip(of_lines).filter(|(_, rang)| **rang).for_each(|(line, _)| line.ring());
        Ok(std::array::from_fn(|index| ready[index]))
    }

    /// Does a round of work, and gives `deliver` the host's packets. Says whether any frame moved.
    pub fn turn(&mut self, now: Instant, mut deliver: impl FnMut(&[u8])) -> Result<bool, Error> {
        self.node.handle_timeout(now);
        while let Some(action) = self.node.poll_action() {
            match action {
                Action::Connect(peer) => self.connections.connect(now, peer, &mut self.node),
                Action::Disconnect(peer) => drop(self.connections.table.remove(&peer)),
                Action::Greet(host) => self.peer_discovery.greet(now, host),
                Action::Deliver(packet) => deliver(&packet),
            }
        }
        if std::mem::take(&mut self.has_requests) {
            self.connections.answer(now, &mut self.node);
            self.peer_discovery.answer(now, &mut self.node);
        }
        self.peer_discovery.take_answers(now, &mut self.node);
        let mut has_moved = self.connections.turn(now, &mut self.node, &mut deliver);
        has_moved |= self.datagrams.begin_turn(now)
            && self.datagrams.receive(now, |Message { data, arrival, .. }| {
                let from = arrival.source.expect("a datagram has a source");
                let path = if arrival.is_multicast { Path::Multicast } else { Path::Datagram };
                self.node.handle_frame(now, from, path, &data).map(&mut deliver);
            })?;
        Ok(self.send_datagrams(now)? || has_moved)
    }

    fn send_datagrams(&mut self, now: Instant) -> softrdma::Result<bool> {
        let (channel, mut turn) = (&self.datagrams.channel, Turn::default());
        if self.destinations.len() > 2 * MAX_NEIGHBOURS {
            self.destinations.clear();
        }
        while turn.goes_on()
            && self.node.has_datagrams()
            && let Some(permit) = channel.try_reserve()?
            && let Some((to, frame)) = self.node.poll_datagram()
        {
            turn.spend(frame.body.len());
            let destination = match self.destinations.entry(to) {
                Entry::Occupied(known) => Ok(known.into_mut()),
                Entry::Vacant(place) => channel.destination(to).map(|new| place.insert(new)),
            };
            let Ok(destination) = destination else {
                self.counters.count(Counter::NoRoute);
                continue;
            };
            let has_more = turn.goes_on() && self.node.has_datagrams();
            permit.submit(work(frame, has_more).to(destination))?;
            self.counters.count(Counter::SentDatagram);
        }
        if turn.has_begun() {
            self.datagrams.wake(now);
        }
        Ok(turn.has_begun())
    }

    /// In the order in which `wait` lists their alarms.
    fn lines(&mut self) -> impl Iterator<Item = &mut Line> {
        let connections =
            self.connections.table.values_mut().map(|connection| &mut connection.line);
        let lines = [&mut self.datagrams].into_iter().chain(connections);
        lines.chain(self.peer_discovery.unanswered.values_mut())
    }
}

/// Waits for any of the descriptors. An error on one counts, since reading it tells what is wrong.
fn readable<'a>(
    descriptors: impl Iterator<Item = Option<BorrowedFd<'a>>> + Clone,
    timeout: Duration,
) -> Result<SmallVec<[bool; 128]>, Error> {
    let watch = |descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN);
    let mut watched: SmallVec<[_; 128]> = descriptors.clone().flatten().map(watch).collect();
    match poll(&mut watched, Timespec::try_from(timeout).ok().as_ref()) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(error) => return Err(failed_to("wait for traffic")(error)),
    }
    let mut outcomes = watched.iter().map(|it| !it.revents().is_empty());
    Ok(descriptors.map(|it| it.is_some() && outcomes.next() == Some(true)).collect())
}
