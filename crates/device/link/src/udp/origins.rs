//! Which senders are softrdma's. Those use certain source ports, but an adapter may happen to as well.

use rustc_hash::{FxHashMap, FxHashSet};
use softrdma_wire::{Flow, Gid, ROCE_PORT};

use super::outbox::MAX_PACKETS;
use super::sockets::OWN_PORTS;

/// More datagrams in a row than a sender that counts its identifications could keep below [`MAX_PACKETS`].
const PROOF: u16 = 2 * MAX_PACKETS;
const MAX_ENTRIES: usize = 4096;

#[derive(Default)]
pub(super) struct Origins {
    foreign: FxHashSet<Gid>,
    /// How many of each flow's datagrams in a row could be ours.
    flows: FxHashMap<Flow, u16>,
}

impl Origins {
    #[inline]
    pub fn is_foreign(&self, address: Gid) -> bool {
        !self.foreign.is_empty() && self.foreign.contains(&address)
    }

    #[inline]
    pub fn is_own(&self, flow: &Flow) -> bool {
        self.flows.get(flow) == Some(&PROOF)
    }

    /// Takes in the IPv4 identification of a datagram's last intact packet.
    #[inline]
    pub fn note(&mut self, flow: &Flow, identification: u16) {
        // Helpers send from that port.
        if flow.source_port == ROCE_PORT {
            return;
        }
        if self.foreign.len().max(self.flows.len()) >= MAX_ENTRIES {
            *self = Self::default();
        }
        if !OWN_PORTS.contains(&flow.source_port) || identification >= MAX_PACKETS {
            self.flows.remove(flow);
            self.foreign.insert(flow.source);
            return;
        }
        let count = self.flows.entry(*flow).or_default();
        *count = PROOF.min(*count + 1);
        if *count == PROOF {
            self.foreign.remove(&flow.source);
        }
    }
}
