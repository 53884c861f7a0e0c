//! Changes to a queue pair that also concern its link, its timer or its groups.

use std::time::Instant;

use softrdma_check::Count;
use softrdma_transport::{QpChanges, QpKind, QpState, VerbError};
use softrdma_wire::{Gid, Qpn};

use super::Engine;
use crate::error::failed_to;
use crate::limits::room_for;
use crate::{Limits, Result};

impl Engine {
    pub fn modify_qp(&mut self, qpn: Qpn, changes: &QpChanges, now: Instant) -> Result<()> {
        let (entry, mut cx) = self.queues.entry(qpn, now)?;
        let peer = changes.peer.unwrap_or(entry.qp.attributes().peer);
        let path =
            changes.route.map(|route| self.egress.choose_path(&route, peer, now)).transpose()?;
        let counters = entry.all_counters();
        entry.qp.modify(changes, &mut cx)?;
        if entry.qp.state() == QpState::Reset {
            entry.counters = counters;
            entry.has_been_reset |= entry.has_been_ready;
        }
        let is_newly_ready = entry.qp.state() == QpState::ReadyToReceive && !entry.has_been_ready;
        entry.has_been_ready |= is_newly_ready;
        match path {
            Some(path) => self.egress.attach(entry, path, now),
            None if entry.qp.state() == QpState::Reset => self.egress.peers.detach(entry, now),
            None => {}
        }
        if let Some(meter) = &self.queues.meter {
            meter.add(Count::QpsConnected, is_newly_ready.into());
        }
        self.update_offer(qpn);
        self.push(qpn);
        Ok(())
    }

    pub fn destroy_qp(&mut self, qpn: Qpn, now: Instant) -> Result<()> {
        if self.queues.groups.values().any(|members| members.contains(&qpn)) {
            return Err(VerbError::Busy("queue pair, as a member of a multicast group,").into());
        }
        let mut entry = self.queues.qps.remove(qpn)?;
        self.egress.peers.detach(&mut entry, now);
        self.egress.publish(&mut entry);
        if let Some(due) = entry.timer {
            self.timers.remove(&(due, qpn));
        }
        self.failed_in_a_copy.retain(|failed| *failed != qpn);
        entry.observer.withdraw();
        self.queues.ledger.retired += entry.all_counters();
        tracing::debug!("QP {qpn} is destroyed");
        entry.qp.destroy(&mut self.queues.resources);
        self.queues.check(|checker, _| checker.qp_destroyed(qpn));
        // The process may be about to end, with the peer's last acknowledgement still delayed.
        self.egress.udp.drain(now);
        Ok(())
    }

    /// Attaching twice is attaching once.
    pub fn attach_multicast(&mut self, qpn: Qpn, group: Gid, limits: &Limits) -> Result<()> {
        let kind = self.queues.qps.get(qpn)?.qp.setup().kind;
        if kind != QpKind::Ud {
            return Err(VerbError::WrongKind { kind, action: "join a multicast group" }.into());
        }
        if !group.is_multicast() {
            return Err(VerbError::Invalid("the GID is not a multicast address").into());
        }
        let groups = &mut self.queues.groups;
        match groups.get_mut(&group) {
            Some(members) if members.contains(&qpn) => {}
            Some(members) => {
                room_for(
                    "member of that multicast group",
                    members.len(),
                    limits.max_group_members,
                )?;
                members.push(qpn);
            }
            None => {
                room_for("multicast group", groups.len(), limits.max_multicast_groups)?;
                self.egress.udp.join_group(group).map_err(failed_to("join a multicast group"))?;
                groups.insert(group, vec![qpn]);
            }
        }
        Ok(())
    }

    pub fn detach_multicast(&mut self, qpn: Qpn, group: Gid) -> Result<()> {
        let members = self.queues.groups.get_mut(&group).filter(|members| members.contains(&qpn));
        let members = members.ok_or(VerbError::NoSuch("member of that multicast group"))?;
        members.retain(|member| *member != qpn);
        if members.is_empty() {
            self.queues.groups.remove(&group);
            self.egress.udp.leave_group(group);
        }
        Ok(())
    }
}
