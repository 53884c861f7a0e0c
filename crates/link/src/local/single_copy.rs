//! The local link's calls for the direct path, on the owner's side and on the initiator's.

use std::time::Instant;

use softrdma_host::Slot;
use softrdma_transport::{Offer, OneSided, Region};
use softrdma_wire::{Key, Qpn};

use super::direct::{Backing, Listing, Revoked};
use super::lane::Outbound;
use super::{Destination, LocalLink};
use crate::SharedBytes;

impl LocalLink {
    pub fn set_offer(&self, qpn: Qpn, offer: Option<Offer>) {
        self.publisher.iter().for_each(|publisher| publisher.set_offer(qpn, offer));
    }

    pub fn list(&self, key: Key, region: Region, backing: Option<Backing>) {
        self.publisher
            .iter()
            .for_each(|publisher| publisher.list(key, Listing { region, backing }));
    }

    pub fn unlist(&self, key: Key) {
        self.publisher.iter().for_each(|publisher| publisher.unlist(key));
    }

    /// While paused, every request takes the ring. Copies that have begun go on.
    pub fn pause_direct_path(&self, is_paused: bool) {
        self.publisher.iter().for_each(|publisher| publisher.pause(is_paused));
    }

    /// Whether a living peer may still be in a copy that began before `revoked` was taken back.
    pub fn is_copying(&self, revoked: Revoked) -> bool {
        self.publisher.is_some() && self.inbound.iter().any(|lane| lane.is_copying(revoked))
    }

    /// Ask after [`Self::room`] has said yes.
    #[inline]
    pub fn is_worth_trying(&mut self, request: &OneSided) -> bool {
        self.lane_for(request).is_some_and(|lane| lane.is_worth_trying(request))
    }

    /// Carries out `request` on `pieces`. False if it must take the ring instead.
    ///
    /// # Safety
    /// For a read, `pieces` must be valid for writing.
    #[inline]
    pub unsafe fn copy<'a>(
        &mut self,
        request: &OneSided,
        pieces: impl Iterator<Item = SharedBytes<'a>> + Clone,
        now: Instant,
    ) -> bool {
        // SAFETY: as the caller promises.
        self.lane_for(request).is_some_and(|lane| unsafe { lane.copy(request, pieces, now) })
    }

    #[inline]
    fn lane_for(&mut self, request: &OneSided) -> Option<&mut Outbound> {
        match self.destination(Slot::of(request.responder)) {
            Destination::Lane { lane, full_until: None } => Some(lane),
            _ => None,
        }
    }
}
