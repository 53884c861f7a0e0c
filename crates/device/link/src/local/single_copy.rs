//! The local link's calls for the owner's side of the direct path.

use std::sync::Arc;

use softrdma_transport::{Offer, Region};
use softrdma_wire::{Key, Qpn};

use super::LocalLink;
use super::direct::{Backing, LivenessFutex, MrEntry, Publisher, Revoked};

impl LocalLink {
    pub fn liveness_futex(&self) -> Option<LivenessFutex> {
        self.publisher.as_deref().map(Publisher::liveness_futex)
    }

    /// All shards of a device share it.
    pub fn publisher(&self) -> Option<Arc<Publisher>> {
        self.publisher.clone()
    }

    pub fn set_offer(&self, qpn: Qpn, offer: Option<Offer>) {
        self.publisher.iter().for_each(|publisher| publisher.set_offer(qpn, offer));
    }

    pub fn list(&self, key: Key, region: Region, backing: Option<Backing>) {
        self.publisher
            .iter()
            .for_each(|publisher| publisher.list(key, MrEntry { region, backing }));
    }

    pub fn withdraw(&self, key: Key) {
        self.publisher.iter().for_each(|publisher| publisher.withdraw(key));
    }

    /// While paused, every request takes the ring. Copies that have begun go on.
    pub fn pause_direct_path(&self, is_paused: bool) {
        self.publisher.iter().for_each(|publisher| publisher.pause(is_paused));
    }

    /// Whether a living peer may still be in a copy that began before `revoked` was taken back.
    pub fn is_copying(&self, revoked: Revoked) -> bool {
        self.publisher.is_some() && self.inbound.iter().any(|ring| ring.is_copying(revoked))
    }
}
