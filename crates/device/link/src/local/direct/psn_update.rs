//! What an initiator tells the responder of the copies that it has made.

use softrdma_transport::{Access, OneSided};
use softrdma_wire::{Psn, Qpn};

const REQUEST_BITS: u32 = 14;
const PACKET_BITS: u32 = 20;
const BYTE_BITS: u32 = 30;

/// Consecutive reads, or writes, of one queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PsnUpdate {
    pub qpn: Qpn,
    /// Of the first.
    pub psn: Psn,
    pub is_read: bool,
    pub requests: u32,
    pub packets: u32,
    pub bytes: u32,
}

impl PsnUpdate {
    #[inline]
    pub(in crate::local) fn of(request: &OneSided) -> Self {
        let &OneSided { responder: qpn, psn, mtu, length: bytes, access, .. } = request;
        let is_read = access == Access::REMOTE_READ;
        Self { qpn, psn, is_read, requests: 1, packets: mtu.packets(bytes), bytes }
    }

    /// One PSN update for both, if `next` carries on from this one and the tally has room.
    #[inline]
    pub(in crate::local) fn joined(self, next: Self) -> Option<Self> {
        let requests = self.requests + next.requests;
        let (packets, bytes) = (self.packets + next.packets, self.bytes + next.bytes);
        let follows = (next.qpn, next.psn, next.is_read)
            == (self.qpn, self.psn.advance(self.packets), self.is_read);
        let fits = requests >> REQUEST_BITS | packets >> PACKET_BITS | bytes >> BYTE_BITS == 0;
        (follows && fits).then_some(Self { requests, packets, bytes, ..self })
    }

    /// The three counts in one word, which is never zero.
    #[inline]
    pub(in crate::local) fn tally(self) -> u64 {
        let [requests, packets, bytes] = [self.requests, self.packets, self.bytes].map(u64::from);
        (bytes << PACKET_BITS | packets) << REQUEST_BITS | requests
    }

    #[inline]
    pub(in crate::local) fn from_tally(qpn: Qpn, psn: Psn, is_read: bool, tally: u64) -> Self {
        let field = |skipped: u32, bits: u32| (tally >> skipped) as u32 & ((1 << bits) - 1);
        let (requests, packets) = (field(0, REQUEST_BITS), field(REQUEST_BITS, PACKET_BITS));
        Self {
            qpn,
            psn,
            is_read,
            requests,
            packets,
            bytes: field(REQUEST_BITS + PACKET_BITS, BYTE_BITS),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: PsnUpdate = PsnUpdate {
        qpn: Qpn::new(7),
        psn: Psn::new(0xff_fff0),
        is_read: false,
        requests: 1,
        packets: 1,
        bytes: 8,
    };

    #[test]
    fn notes_join_until_a_count_is_full_and_the_tally_keeps_them() {
        for (packets, bytes, most) in [(1, 8, 16_383), (256, 1 << 16, 4095), (1024, 1 << 22, 255)] {
            let one = PsnUpdate { packets, bytes, ..FIRST };
            let next = |all: &PsnUpdate| {
                all.joined(PsnUpdate { psn: all.psn.advance(all.packets), ..one })
            };
            let all = std::iter::successors(Some(one), next).last().unwrap();
            assert_eq!(
                (all.requests, all.packets, all.bytes),
                (most, most * packets, most * bytes)
            );
            assert_eq!(PsnUpdate::from_tally(all.qpn, all.psn, all.is_read, all.tally()), all);
        }
    }

    #[test]
    fn a_note_joins_only_the_one_that_it_follows() {
        let next = PsnUpdate { psn: FIRST.psn.advance(1), ..FIRST };
        for other in
            [FIRST, PsnUpdate { qpn: Qpn::new(8), ..next }, PsnUpdate { is_read: true, ..next }]
        {
            assert_eq!(FIRST.joined(other), None);
        }
    }
}
