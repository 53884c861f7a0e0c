//! Keeps what this process publishes for the local link's direct path true, and takes that path.

use std::time::{Duration, Instant};

use softrdma_link::{Backing, Outbound, Revoked};
use softrdma_transport::{Access, Context, CqId, OneSided, QpState, Region, Span};
use softrdma_wire::{Key, Qpn};

use super::peers::Path;
use super::qp_table::QpEntry;
use super::{Egress, Engine};
use crate::memory::{ProcessMemory, copy_directly};

/// A direct copy is short, unless its process is stopped.
const COPY_CHECK_INTERVAL: Duration = Duration::from_micros(200);

impl Engine {
    /// Publishes that a queue pair has begun or ceased to allow direct copies. Bytes must not land
    /// after the program has seen it fail, so its completions wait for a copy that is under way.
    #[cold]
    pub(super) fn update_offer(&mut self, qpn: Qpn) {
        let Ok(entry) = self.queues.qps.get(qpn) else { return };
        self.egress.publish(entry);
        if entry.qp.state() == QpState::Error
            && !self.failed_in_a_copy.contains(&qpn)
            && self.egress.is_copying(Revoked::Qp(qpn))
        {
            for cq in completion_queues(entry) {
                self.queues.resources.withhold_completions(cq, qpn);
            }
            self.failed_in_a_copy.push(qpn);
            entry.wake_by(Instant::now() + COPY_CHECK_INTERVAL, &mut self.timers);
        }
    }

    /// For a queue pair whose timer has expired.
    pub(super) fn check_copy(&mut self, qpn: Qpn, now: Instant) {
        let Ok(entry) = self.queues.qps.get(qpn) else { return };
        if !self.failed_in_a_copy.contains(&qpn) {
            return;
        }
        if self.egress.is_copying(Revoked::Qp(qpn)) {
            return entry.wake_by(now + COPY_CHECK_INTERVAL, &mut self.timers);
        }
        self.failed_in_a_copy.retain(|failed| *failed != qpn);
        completion_queues(entry).for_each(|cq| self.queues.resources.release_completions(cq, qpn));
    }
}

fn completion_queues(entry: &QpEntry) -> impl Iterator<Item = CqId> + use<> {
    [entry.qp.setup().send_cq, entry.qp.setup().receive_cq].into_iter().flatten()
}

impl Egress {
    /// Carries out `entry`'s next request if the direct path suits it, and returns it.
    #[inline(always)]
    pub(super) fn try_direct(
        &mut self,
        entry: &mut QpEntry,
        spans: &mut Vec<Span>,
        cx: &mut Context<'_, ProcessMemory>,
    ) -> Option<OneSided> {
        let request = entry.qp.next_one_sided()?;
        let ring = self.ring_of(entry)?;
        let is_done = !entry.qp.has_responses()
            && ring.has_room()
            && ring.is_worth_trying(&request)
            && entry.qp.carry_out(spans, cx, |source| copy_directly(ring, &request, source));
        if is_done {
            entry.counters.count_own_copy(&request);
        }
        is_done.then_some(request)
    }

    /// Whether `entry`'s next request should wait for those in flight. A stream that has once taken
    /// the ring would otherwise never leave it.
    #[inline]
    pub(super) fn is_direct_worth_waiting(&mut self, entry: &QpEntry) -> bool {
        let Some(request) = entry.qp.one_sided_in_stream() else { return false };
        self.ring_of(entry).is_some_and(|ring| ring.is_mapped(&request))
    }

    #[inline(always)]
    fn ring_of(&mut self, entry: &QpEntry) -> Option<&mut Outbound> {
        let Path::Local(slot) = self.peers[entry.peer?].path else { return None };
        self.local.as_mut()?.ring(slot)
    }

    /// Call after anything that may have changed what `entry` allows.
    pub(super) fn publish(&mut self, entry: &mut QpEntry) {
        entry.had_offer = entry.qp.has_offer();
        let is_local = |id| matches!(self.peers[id].path, Path::Local(_));
        let offer =
            entry.qp.offer().filter(|_| entry.peer.is_some_and(is_local) && !self.is_port_down);
        if offer != entry.offer
            && let Some(local) = &self.local
        {
            entry.offer = offer;
            local.set_offer(entry.qp.qpn(), offer);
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

    pub fn publish_region(&self, key: Key, region: Region, backing: Option<Backing>) {
        if Self::lists(&region) {
            self.local.iter().for_each(|local| local.list(key, region.rebased(), backing));
        }
    }

    pub fn withdraw_region(&self, key: Key) {
        self.local.iter().for_each(|local| local.withdraw(key));
    }
}
