//! Changes to a queue pair that also concern its link, its timer or its groups.

use std::time::Instant;

use softrdma_transport::{QpChanges, QpKind, QpState, VerbError};
use softrdma_wire::{Gid, Qpn};

use super::Engine;
use crate::error::failed_to;
use crate::limits::room_for;
use crate::{Limits, Result};

impl Engine {
    pub fn modify_qp(&mut self, qpn: Qpn, changes: &QpChanges, now: Instant) -> Result<()> {
        let (pair, mut cx) = self.queues.pair(qpn, now)?;
        let peer = changes.peer.unwrap_or(pair.qp.attributes().peer);
        let way =
            changes.route.map(|route| self.outlets.choose_way(&route, peer, now)).transpose()?;
        let counters = pair.all_counters();
        pair.qp.modify(changes, &mut cx)?;
        if pair.qp.state() == QpState::Reset {
            pair.counters = counters;
        }
        match way {
            Some(way) => self.outlets.attach(pair, way, now),
            None if pair.qp.state() == QpState::Reset => self.outlets.peers.detach(pair, now),
            None => {}
        }
        self.update_offer(qpn);
        self.push(qpn);
        Ok(())
    }

    pub fn destroy_qp(&mut self, qpn: Qpn, now: Instant) -> Result<()> {
        if self.queues.groups.values().any(|members| members.contains(&qpn)) {
            return Err(VerbError::Busy("queue pair, as a member of a multicast group,").into());
        }
        let mut pair = self.queues.pairs.remove(qpn)?;
        self.outlets.peers.detach(&mut pair, now);
        self.outlets.publish(&mut pair);
        if let Some(due) = pair.timer {
            self.timers.remove(&(due, qpn));
        }
        self.failed_in_a_copy.retain(|failed| *failed != qpn);
        pair.observer.withdraw();
        self.queues.ledger.retired += pair.all_counters();
        tracing::debug!("QP {qpn} is destroyed");
        pair.qp.destroy(&mut self.queues.resources);
        self.queues.check(|checker, _| checker.qp_destroyed(qpn));
        // The process may be about to end, with the peer's last acknowledgement still delayed.
        self.outlets.udp.drain(now);
        Ok(())
    }

    /// Attaching twice is attaching once.
    pub fn attach_multicast(&mut self, qpn: Qpn, group: Gid, limits: &Limits) -> Result<()> {
        let kind = self.queues.pairs.get(qpn)?.qp.setup().kind;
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
                self.outlets.udp.join_group(group).map_err(failed_to("join a multicast group"))?;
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
            self.outlets.udp.leave_group(group);
        }
        Ok(())
    }
}
