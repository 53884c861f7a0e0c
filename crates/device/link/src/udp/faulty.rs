//! Changing the link's packet faults while it runs.

use std::time::Instant;

use softrdma_transport::{Strikes, Which};
use softrdma_wire::{Gid, PathMtu};

use super::UdpLink;
use crate::faults::Injectors;
use crate::{Faults, PacketKind, Peers};

impl UdpLink {
    #[inline]
    pub fn has_faults(&self) -> bool {
        self.injector.is_some()
    }

    /// Whether packets to that address may meet any.
    pub(super) fn has_faults_towards(&self, address: Gid) -> bool {
        let strikes =
            |it: &Injectors<_>| !it.drops.is_empty() || it.towards(address).faults().are_on();
        self.injector.as_ref().is_some_and(strikes)
    }

    /// Packets that are delayed already keep their times, unless no fault is left.
    pub fn change_faults(
        &mut self,
        peers: &Peers,
        change: impl Fn(Faults) -> Faults,
        now: Instant,
    ) {
        let injector = self.injector.get_or_insert_with(|| Injectors::new(self.faults));
        injector.change(peers, change);
        self.faults = injector.general_faults();
        if !injector.are_on() {
            self.remove_injector(now);
        }
    }

    /// Takes on the faults of another shard's link.
    pub fn follow_faults(&mut self, first: &Self, now: Instant) {
        match &first.injector {
            Some(theirs) => {
                self.injector.get_or_insert_with(|| Injectors::new(first.faults)).follow(theirs)
            }
            None => self.remove_injector(now),
        }
        self.faults = first.faults;
    }

    pub fn clear_faults(&mut self, now: Instant) {
        self.remove_injector(now);
        self.faults = Faults { seed: self.faults.seed, ..Faults::default() };
    }

    fn remove_injector(&mut self, now: Instant) {
        self.drain(now);
        self.injector = None;
    }

    pub fn add_drop(&mut self, which: Which, kind: PacketKind, peers: Peers, strikes: Strikes) {
        self.injector.get_or_insert_with(|| Injectors::new(self.faults)).drops.add(
            which,
            (kind, peers),
            strikes,
        );
    }

    /// The `drop` rules that wait, and the addresses with faults of their own.
    pub fn rules(&self) -> usize {
        self.injector.as_ref().map_or(0, Injectors::rules)
    }

    /// When the rate limit next lets a burst go, if that is not now.
    #[inline]
    pub fn paced_until(&self, destination: Gid, now: Instant) -> Option<Instant> {
        self.injector.as_ref()?.towards(destination).paced_until(now)
    }

    /// The most packets that the rate limit lets go at once.
    pub fn paced_burst(&self, destination: Gid, mtu: PathMtu) -> u32 {
        self.injector.as_ref().map_or(u32::MAX, |it| it.towards(destination).paced_burst(mtu))
    }
}
