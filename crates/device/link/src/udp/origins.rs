//! Which senders are softrdma's. Those use certain source ports, but an adapter may happen to as well.

use std::collections::HashSet;

use softrdma_wire::{Flow, Gid, ROCE_PORT};

use super::outbox::MAX_PACKETS;
use super::sockets::{FLOWS, OWN_PORTS};

/// More datagrams in a row than a sender that counts its identifications could keep below [`MAX_PACKETS`].
const PROOF: u16 = 2 * MAX_PACKETS;
const MAX_HOSTS: usize = 4096;

pub(super) struct Origins {
    foreign: HashSet<Gid>,
    /// By source port: the latest flow, and how many of its datagrams in a row could be ours.
    flows: [Option<(Flow, u16)>; FLOWS as usize],
}

impl Origins {
    pub fn new() -> Self {
        Self { foreign: HashSet::new(), flows: [None; FLOWS as usize] }
    }

    #[inline]
    pub fn is_foreign(&self, address: Gid) -> bool {
        !self.foreign.is_empty() && self.foreign.contains(&address)
    }

    #[inline]
    pub fn is_own(&self, flow: &Flow) -> bool {
        self.flows[usize::from(flow.source_port % FLOWS)] == Some((*flow, PROOF))
    }

    /// Takes in the IPv4 identification of a datagram's last intact packet.
    #[inline]
    pub fn note(&mut self, flow: &Flow, identification: u16) {
        // Helpers send from that port.
        if flow.source_port == ROCE_PORT {
            return;
        }
        let known = &mut self.flows[usize::from(flow.source_port % FLOWS)];
        if !OWN_PORTS.contains(&flow.source_port) || identification >= MAX_PACKETS {
            known.take_if(|(known, _)| known == flow);
            if self.foreign.len() >= MAX_HOSTS {
                self.foreign.clear();
            }
            self.foreign.insert(flow.source);
            return;
        }
        let count = known.filter(|(known, _)| known == flow).map_or(0, |(_, count)| count);
        *known = Some((*flow, PROOF.min(count + 1)));
        if count + 1 == PROOF {
            self.foreign.remove(&flow.source);
        }
    }
}
