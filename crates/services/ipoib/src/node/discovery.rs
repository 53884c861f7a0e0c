//! Asks, answers and announces: ARP and IPv6 neighbour discovery, by one set of rules.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use softrdma::DatagramAddress;

use super::{Node, Pool};
use crate::Counter;
use crate::wire::{Discovery, LinkAddress, Purpose};

/// An announcement is made twice, since it may be lost (RFC 5227, 2.3).
const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(2);

impl<P: Pool> Node<P> {
    /// Sets the addresses that the node answers for, and announces those that are new. That also
    /// tells its neighbours of a restart.
    pub fn set_addresses(&mut self, now: Instant, addresses: Vec<IpAddr>) {
        for address in &addresses {
            if !self.addresses.contains(address) {
                self.tell(None, *address, Purpose::Announce);
                self.announce_at = Some(now + ANNOUNCE_INTERVAL);
            }
        }
        self.addresses = addresses;
    }

    /// `node` has greeted us, or has answered our greeting. Says whether it is a peer now.
    pub fn handle_greeting(&mut self, now: Instant, node: DatagramAddress) -> bool {
        let was_known = self.peers.contains(node);
        let is_peer = node != self.own.node && self.peers.hear(now, node);
        if is_peer && !was_known {
            self.announce(Some(node));
            self.neighbours.ask(node);
            self.send_probes();
        }
        is_peer
    }

    pub(super) fn handle_discovery(
        &mut self,
        now: Instant,
        from: DatagramAddress,
        message: Discovery,
    ) {
        let Discovery { sender, link, purpose } = message;
        // No node speaks for another, so nobody can have our packets sent to a third party.
        if link.is_some_and(|link| link.node != from) || sender.is_multicast() {
            return self.cx.counters.count(Counter::Malformed);
        }
        if self.addresses.contains(&sender) {
            return self.cx.counters.count(Counter::AddressConflict);
        }
        let link = link.filter(|_| !sender.is_unspecified());
        if let Purpose::Ask(target) = purpose
            && self.addresses.contains(&target)
        {
            self.tell(Some(from), target, Purpose::Answer(sender, link));
            // Whoever asks is about to send, and will want an answer (RFC 826).
            link.inspect(|_| self.neighbours.admit(now, sender, &self.cx));
        }
        link.inspect(|link| self.confirm(now, sender, *link));
    }

    pub(super) fn announce(&mut self, to: Option<DatagramAddress>) {
        for address in self.addresses.clone() {
            self.tell(to, address, Purpose::Announce);
        }
    }

    pub(super) fn send_probes(&mut self) {
        while let Some(probe) = self.neighbours.probes.pop_front() {
            self.tell(probe.node, self.address_near(probe.target), Purpose::Ask(probe.target));
        }
    }

    fn confirm(&mut self, now: Instant, ip: IpAddr, link: LinkAddress) {
        for frame in self.neighbours.confirm(now, ip, link) {
            self.enqueue(now, ip, link, frame);
        }
    }

    /// The own address that shares the longest prefix with `target`.
    fn address_near(&self, target: IpAddr) -> IpAddr {
        let distance = |own: &IpAddr| match (own, target) {
            (IpAddr::V4(own), IpAddr::V4(target)) => {
                Some((own.to_bits() ^ target.to_bits()).into())
            }
            (IpAddr::V6(own), IpAddr::V6(target)) => Some(own.to_bits() ^ target.to_bits()),
            _ => None,
        };
        let nearest = self.addresses.iter().filter_map(|own| Some((distance(own)?, *own))).min();
        let none = if target.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        nearest.map_or(none, |(_, own)| own)
    }

    fn tell(&mut self, to: Option<DatagramAddress>, sender: IpAddr, purpose: Purpose) {
        self.datagrams.tell(to, Discovery { sender, link: Some(self.own), purpose }, &self.cx);
    }
}
