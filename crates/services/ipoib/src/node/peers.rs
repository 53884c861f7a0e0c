//! The nodes that get a copy of each group's frames, for networks without multicast.
//!
//! A host's name does not tell its queue pair's number, so peers greet each other. Either end of a
//! greeting takes the other as a peer, for as long as greetings go on.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use softrdma::DatagramAddress;

pub const MAX_PEERS: usize = 256;
const UNANSWERED_INTERVAL: Duration = Duration::from_secs(1);
const ANSWERED_INTERVAL: Duration = Duration::from_secs(5);
const LIFETIME: Duration = Duration::from_secs(20);

pub(super) struct Peers {
    /// Those that the user named, with when to greet them next.
    named: BTreeMap<IpAddr, Instant>,
    /// With when each was last heard.
    known: BTreeMap<IpAddr, (DatagramAddress, Instant)>,
}

impl Peers {
    pub fn new(now: Instant, named: &[IpAddr]) -> Self {
        Self { named: named.iter().map(|host| (*host, now)).collect(), known: BTreeMap::new() }
    }

    pub fn nodes(&self) -> impl Iterator<Item = DatagramAddress> {
        self.known.values().map(|(node, _)| *node)
    }

    pub fn contains(&self, node: DatagramAddress) -> bool {
        self.known.get(&node.ip()).is_some_and(|(known, _)| *known == node)
    }

    /// Says whether the node is a peer now. Strangers cannot take the places of named hosts.
    pub fn hear(&mut self, now: Instant, node: DatagramAddress) -> bool {
        let host = node.ip();
        let strangers = self.known.keys().filter(|host| !self.named.contains_key(host)).count();
        if let Some(next) = self.named.get_mut(&host) {
            *next = now + ANSWERED_INTERVAL;
        } else if !self.known.contains_key(&host) && self.named.len() + strangers >= MAX_PEERS {
            return false;
        }
        self.known.insert(host, (node, now));
        true
    }

    /// Returns the hosts to greet.
    pub fn handle_timeout(&mut self, now: Instant) -> impl Iterator<Item = IpAddr> {
        self.known.retain(|_, (_, heard)| now < *heard + LIFETIME);
        self.named.iter_mut().filter(move |(_, next)| **next <= now).map(move |(host, next)| {
            *next = now + UNANSWERED_INTERVAL;
            *host
        })
    }
}
