//! Port 4791 on every address in use: lends sockets to members, and reads the others.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::rc::Rc;

use rustix::io::{Errno, Result};
use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery};
use rustix::net::{self, RecvFlags, SendFlags};
use softrdma_wire::{Flow, ROCE_PORT};

use super::fd_store::FdStore;
use super::group::Group;
use super::poller::{Poller, Source};
use crate::protocol::Endpoint;
use crate::{Slot, options};

/// More than a socket's buffer holds, yet an end to the work if a sender keeps up with us.
const MAX_DISCARDED: usize = 1 << 16;

pub(super) struct Port {
    poller: Rc<Poller>,
    groups: Vec<Group>,
    /// Each socket that a member has, by its slot and its group.
    lent: BTreeSet<(Slot, usize)>,
}

impl Port {
    pub fn new(poller: Rc<Poller>) -> Self {
        Self { poller, groups: Vec::new(), lent: BTreeSet::new() }
    }

    /// Stops reading the slot's socket, and returns it, empty, with its fd store's ends.
    pub fn lend(&mut self, endpoint: Endpoint, slot: Slot) -> Result<[BorrowedFd<'_>; 3]> {
        let index = match self.find(endpoint) {
            Some(index) => index,
            None => self.add(Group::create(endpoint)?, |_| true),
        };
        let before = self.groups[index].slots().len();
        let grown = self.groups[index].grow_to_hold(slot);
        self.groups[index].slots().skip(before).for_each(|slot| self.watch(index, slot));
        grown?;
        let is_new = self.lent.insert((slot, index));
        let socket = self.release(index, slot)?;
        if is_new {
            empty(socket);
        }
        let [inlet, store] = self.groups[index].fd_store.ends();
        Ok([socket, inlet, store])
    }

    /// Notes that `slot` has its socket from an earlier helper, and takes the group over.
    pub fn restore(&mut self, endpoint: Endpoint, slot: Slot, fd_store: FdStore) -> Result<()> {
        let index = match self.find(endpoint) {
            Some(index) => index,
            // Members that have yet to rejoin are still reading their sockets.
            None => self.add(Group::recover(endpoint, fd_store)?, Slot::is_free),
        };
        self.lent.insert((slot, index));
        self.release(index, slot).map(drop)
    }

    /// Takes back the sockets of a member that has left.
    pub fn reclaim(&mut self, slot: Slot) {
        self.lent.retain(|(borrower, _)| *borrower != slot);
        (0..self.groups.len()).for_each(|index| self.watch(index, slot));
    }

    pub fn is_lent(&self, endpoint: Endpoint, slot: Slot) -> bool {
        self.find(endpoint).is_some_and(|index| self.lent.contains(&(slot, index)))
    }

    pub fn holds(&self, ip: IpAddr) -> bool {
        self.groups.iter().any(|group| group.endpoint.ip == ip)
    }

    /// The start of the oldest datagram that a member has yet to read.
    pub fn oldest_unread(&self, ip: IpAddr, slot: Slot) -> Option<[u8; 16]> {
        let index = self.groups.iter().position(|group| group.endpoint.ip == ip)?;
        let socket =
            self.groups[index].socket(slot).filter(|_| self.lent.contains(&(slot, index)))?;
        let mut start = [0; 16];
        net::recv(socket, &mut start, RecvFlags::PEEK | RecvFlags::DONTWAIT).ok().map(|_| start)
    }

    /// The next datagram on a socket that [`Source::Socket`] named.
    pub fn receive<'a>(
        &self,
        index: usize,
        slot: Slot,
        buffer: &'a mut [u8],
    ) -> Option<(Flow, &'a mut [u8])> {
        let group = self.groups.get(index)?;
        let socket = group.socket(slot)?;
        let (length, _, sender) = net::recvfrom(socket, &mut *buffer, RecvFlags::DONTWAIT).ok()?;
        let sender = SocketAddr::try_from(sender?).ok()?;
        let (source, destination) = (sender.ip().into(), group.endpoint.ip.into());
        Some((Flow { source, destination, source_port: sender.port() }, &mut buffer[..length]))
    }

    /// Sends from the helper's own socket. A packet that cannot go is lost, as on a network.
    pub fn send(&self, flow: &Flow, packet: &[u8]) {
        let group = self.groups.iter().find(|group| group.endpoint.ip == flow.source.ip());
        if let Some(socket) = group.and_then(|group| group.socket(Slot::HELPER)) {
            // This makes the IPv4 identification 0, which the packet's CRC covers.
            let _ = sockopt::set_ip_mtu_discover(socket, Ipv4PathMtuDiscovery::DO);
            let destination = SocketAddr::new(flow.destination.ip(), ROCE_PORT);
            let _ = net::sendto(socket, packet, SendFlags::DONTWAIT, &destination);
        }
    }

    fn find(&self, endpoint: Endpoint) -> Option<usize> {
        self.groups.iter().position(|group| group.endpoint == endpoint)
    }

    fn add(&mut self, group: Group, is_unused: impl Fn(Slot) -> bool) -> usize {
        let (index, slots) = (self.groups.len(), group.slots());
        self.groups.push(group);
        slots.filter(|slot| is_unused(*slot)).for_each(|slot| self.watch(index, slot));
        index
    }

    fn watch(&self, index: usize, slot: Slot) {
        let Some(socket) = self.groups[index].socket(slot) else { return };
        // A failure means that it is watched already, or else only that its drops go uncounted.
        let newly = self.poller.add(socket, Source::Socket { group: index, slot }).is_ok();
        if newly && slot != Slot::HELPER {
            // What its owner left behind may be coalesced, and would be miscounted.
            empty(socket);
        }
    }

    fn release(&self, index: usize, slot: Slot) -> Result<BorrowedFd<'_>> {
        let socket = self.groups[index].socket(slot).ok_or(Errno::PROTO)?;
        self.poller.remove(socket);
        Ok(socket)
    }
}

fn empty(socket: BorrowedFd<'_>) {
    // Where the option is refused, nobody has set it.
    let _ = options::stop_coalescing(socket);
    for _ in 0..MAX_DISCARDED {
        if net::recv(socket, &mut [0], RecvFlags::DONTWAIT) == Err(Errno::AGAIN) {
            break;
        }
    }
}
