//! Keeps what this process publishes for the local link's direct path true, and takes that path.

use std::time::{Duration, Instant};

use softrdma_link::{Backing, Outbound, Revoked};
use softrdma_transport::{Access, Context, CqId, QpState, Region, Span};
use softrdma_wire::{Key, Qpn};

use super::pairs::Pair;
use super::peers::Way;
use super::{Engine, Outlets};
use crate::memory::{ProcessMemory, copy_directly};

/// A direct copy is short, unless its process is stopped.
const COPY_CHECK_INTERVAL: Duration = Duration::from_micros(200);

impl Engine {
    /// Publishes that a queue pair has begun or ceased to allow direct copies. Bytes must not land
    /// after the program has seen it fail, so its completions wait for a copy that is under way.
    #[cold]
    pub(super) fn update_offer(&mut self, qpn: Qpn) {
        let Ok(pair) = self.queues.pairs.get(qpn) else { return };
        let was_published = pair.offer.is_some();
        self.outlets.publish(pair);
        if was_published
            && pair.qp.state() == QpState::Error
            && self.outlets.is_copying(Revoked::Qp(qpn))
        {
            for cq in completion_queues(pair) {
                self.queues.resources.withhold_completions(cq, qpn);
            }
            self.failed_in_a_copy.push(qpn);
            pair.wake_by(Instant::now() + COPY_CHECK_INTERVAL, &mut self.timers);
        }
    }

    /// For a queue pair whose timer has expired.
    pub(super) fn check_copy(&mut self, qpn: Qpn, now: Instant) {
        let Ok(pair) = self.queues.pairs.get(qpn) else { return };
        if !self.failed_in_a_copy.contains(&qpn) {
            return;
        }
        if self.outlets.is_copying(Revoked::Qp(qpn)) {
            return pair.wake_by(now + COPY_CHECK_INTERVAL, &mut self.timers);
        }
        self.failed_in_a_copy.retain(|failed| *failed != qpn);
        completion_queues(pair).for_each(|cq| self.queues.resources.release_completions(cq, qpn));
    }
}

fn completion_queues(pair: &Pair) -> impl Iterator<Item = CqId> + use<> {
    [pair.qp.setup().send_cq, pair.qp.setup().receive_cq].into_iter().flatten()
}

impl Outlets {
    /// Carries out `pair`'s next request if the direct path suits it, and returns its length.
    #[inline(always)]
    pub(super) fn try_direct(
        &mut self,
        pair: &mut Pair,
        spans: &mut Vec<Span>,
        cx: &mut Context<'_, ProcessMemory>,
    ) -> Option<u32> {
        let request = pair.qp.next_one_sided()?;
        let lane = self.lane_of(pair)?;
        let is_done = !pair.qp.has_responses()
            && lane.has_room()
            && lane.is_worth_trying(&request)
            && pair.qp.carry_out(spans, cx, |source| copy_directly(lane, &request, source));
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
    pub(super) fn publish(&mut self, pair: &mut Pair) {
        pair.had_offer = pair.qp.has_offer();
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

    pub fn is_copying(&self, revoked: Revoked) -> bool {
        self.local.as_ref().is_some_and(|local| local.is_copying(revoked))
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
