//! Keeps what this process publishes for the local link's direct path true, and takes that path.

use softrdma_link::{Backing, Means, Outbound};
use softrdma_transport::{Access, Context, Region, Span};
use softrdma_wire::{Key, Qpn};

use super::pairs::Pair;
use super::peers::Way;
use super::{Engine, Outlets};
use crate::memory::{ProcessMemory, copy_directly};

impl Engine {
    /// The short way for a read or write that was just posted, if it is one `memcpy`. Says whether
    /// that was all, which then leaves nothing for the background thread either.
    #[inline(never)]
    pub fn copy_briefly(&mut self, qpn: Qpn) -> bool {
        if !self.is_line_empty() {
            return false;
        }
        let Ok(pair) = self.queues.pairs.get(qpn) else { return false };
        let (now, resources) = (self.clock.soon(), &mut self.queues.resources);
        let cx = &mut Context { now, resources, memory: &mut ProcessMemory };
        pair.share.is_empty()
            && self.outlets.try_direct(pair, Means::Mapping, &mut self.spans, cx).is_some()
            && !(pair.qp.wants_to_transmit() || self.queues.resources.has_notices())
    }
}

impl Outlets {
    /// Carries out `pair`'s next request if the direct path suits it, and returns its length.
    #[inline(always)]
    pub(super) fn try_direct(
        &mut self,
        pair: &mut Pair,
        means: Means,
        spans: &mut Vec<Span>,
        cx: &mut Context<'_, ProcessMemory>,
    ) -> Option<u32> {
        let request = pair.qp.next_one_sided()?;
        let lane = self.lane_of(pair)?;
        let is_done = !pair.qp.has_responses()
            && lane.has_room()
            && lane.is_worth_trying(&request, means)
            && pair.qp.carry_out(spans, cx, |source| copy_directly(lane, &request, source, means));
        if is_done {
            pair.counters.count_own_copy(&request);
        }
        is_done.then_some(request.length)
    }

    /// Whether `pair`'s next request should wait for those in flight. A stream that has once taken
    /// the ring would otherwise never leave it.
    #[inline]
    pub(super) fn is_direct_worth_waiting(&mut self, pair: &Pair) -> bool {
        let Some(request) = pair.qp.one_sided_in_stream() else { return false };
        self.lane_of(pair).is_some_and(|lane| lane.is_mapped(&request))
    }

    #[inline(always)]
    fn lane_of(&mut self, pair: &Pair) -> Option<&mut Outbound> {
        let Way::Local(slot) = self.peers[pair.peer?].way else { return None };
        self.local.as_mut()?.lane(slot)
    }

    /// Call after anything that may have changed what `pair` allows.
    #[inline]
    pub(super) fn publish(&mut self, pair: &mut Pair) {
        let is_local = |id| matches!(self.peers[id].way, Way::Local(_));
        let offer =
            pair.qp.offer().filter(|_| pair.peer.is_some_and(is_local) && !self.is_port_down);
        if offer != pair.offer
            && let Some(local) = &self.local
        {
            pair.offer = offer;
            local.set_offer(pair.qp.qpn(), offer);
        }
    }

    /// Only the responder can find out whether an on-demand page is there.
    pub fn lists(region: &Region) -> bool {
        region.access.intersects(Access::REMOTE_READ | Access::REMOTE_WRITE)
            && !region.access.contains(Access::ON_DEMAND)
    }

    pub fn pause_direct_path(&self, is_paused: bool) {
        self.local.iter().for_each(|local| local.pause_direct_path(is_paused));
    }

    pub fn list_region(&self, key: Key, region: Region, backing: Option<Backing>) {
        if Self::lists(&region) {
            self.local.iter().for_each(|local| local.list(key, region.rebased(), backing));
        }
    }

    pub fn unlist_region(&self, key: Key) {
        self.local.iter().for_each(|local| local.unlist(key));
    }
}
