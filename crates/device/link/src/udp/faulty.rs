//! Changing the link's packet faults while it runs.

use std::time::Instant;

use softrdma_transport::Which;
use softrdma_wire::PathMtu;

use super::UdpLink;
use crate::faults::Injector;
use crate::{Faults, PacketKind};

impl UdpLink {
    #[inline]
    pub fn has_faults(&self) -> bool {
        self.injector.is_some()
    }

    pub fn faults(&self) -> Faults {
        self.faults
    }

    /// Packets that are delayed already keep their times, unless no fault is left.
    pub fn set_faults(&mut self, faults: Faults, now: Instant) {
        self.faults = faults;
        if faults.are_on() || self.waiting_drops() > 0 {
            self.injector.get_or_insert_with(|| Injector::new(faults)).change(faults);
        } else {
            self.clear_faults(now);
            self.faults = faults;
        }
    }

    /// Takes on the faults of another shard's link.
    pub fn follow_faults(&mut self, first: &Self, now: Instant) {
        match &first.injector {
            Some(theirs) => {
                let own = self.injector.get_or_insert_with(|| Injector::new(first.faults));
                own.change(first.faults);
                own.share(theirs);
            }
            None => self.clear_faults(now),
        }
        self.faults = first.faults;
    }

    pub fn clear_faults(&mut self, now: Instant) {
        self.drain(now);
        self.injector = None;
        self.faults = Faults { seed: self.faults.seed, ..Faults::default() };
    }

    pub fn add_drop(&mut self, which: Which, kind: PacketKind) {
        self.injector.get_or_insert_with(|| Injector::new(self.faults)).drops.add(which, kind);
    }

    pub fn waiting_drops(&self) -> usize {
        self.injector.as_ref().map_or(0, |injector| injector.drops.len())
    }

    /// When the rate limit next lets a burst go, if that is not now.
    #[inline]
    pub fn paced_until(&self, now: Instant) -> Option<Instant> {
        self.injector.as_ref()?.paced_until(now)
    }

    /// The most packets that the rate limit lets go at once.
    pub fn paced_burst(&self, mtu: PathMtu) -> u32 {
        self.injector.as_ref().map_or(u32::MAX, |injector| injector.paced_burst(mtu))
    }
}
