//! Room for the requests or read responses that come after a lost packet, so that only that packet need come again.
//!
//! A device has a few reorder buffers, which its queue pairs borrow while they have a gap. Whatever finds no
//! room is dropped, as on any adapter.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use softrdma_wire::{Headers, PathMtu, Psn, Qpn};

use crate::context::Burst;
use crate::{Memory, Resources};

/// A reorder buffer reaches this far past the gap, in bytes and in packets: a sender's largest window.
const REACH: u32 = 1 << 20;
const MAX_PACKETS: u32 = 1 << 10;
/// A burst lies in one piece, so the last may stick out.
const MAX_BURST: u32 = 64 << 10;
/// Another queue pair may take a reorder buffer that has been left alone for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum User {
    Requester(Qpn),
    Responder(Qpn),
}

#[derive(Default)]
pub(crate) struct ReorderBuffers {
    most: usize,
    reorder_buffers: Vec<ReorderBuffer>,
}

impl ReorderBuffers {
    /// Takes out the reorder buffer that `user` last put back, unless another queue pair has had it since.
    pub fn take_own(&mut self, user: User) -> Option<ReorderBuffer> {
        let index =
            self.reorder_buffers.iter().position(|reorder_buffer| reorder_buffer.user == user)?;
        Some(self.reorder_buffers.swap_remove(index))
    }

    pub fn own(&self, user: User) -> Option<&ReorderBuffer> {
        self.reorder_buffers.iter().find(|reorder_buffer| reorder_buffer.user == user)
    }

    /// Takes out an empty reorder buffer, which [`Self::take_own`] will find as `user`'s only one.
    pub fn take_empty(&mut self, user: User, now: Instant) -> Option<ReorderBuffer> {
        let is_free = |reorder_buffer: &ReorderBuffer| {
            reorder_buffer.is_empty() || now >= reorder_buffer.last_use + ABANDONED_AFTER
        };
        let used = self.take_own(user).or_else(|| {
            self.reorder_buffers
                .iter()
                .position(is_free)
                .map(|index| self.reorder_buffers.swap_remove(index))
        });
        let (mut bursts, bytes) = match used {
            Some(ReorderBuffer { bursts, bytes, .. }) => (bursts, bytes),
            None if self.reorder_buffers.len() >= self.most => return None,
            None => (VecDeque::new(), vec![0; (REACH + MAX_BURST) as usize]),
        };
        bursts.clear();
        Some(ReorderBuffer { user, last_use: now, bursts, bytes })
    }

    pub fn put_back(&mut self, reorder_buffer: ReorderBuffer, now: Instant) {
        self.reorder_buffers.push(ReorderBuffer { last_use: now, ..reorder_buffer });
    }
}

pub(crate) struct ReorderBuffer {
    user: User,
    last_use: Instant,
    /// By PSN, no two with the same, and all within reach of the gap.
    bursts: VecDeque<Kept>,
    /// A ring, in which each PSN has its place.
    bytes: Vec<u8>,
}

struct Kept {
    headers: Headers,
    packets: u32,
    place: Range<usize>,
}

impl ReorderBuffer {
    pub fn is_empty(&self) -> bool {
        self.bursts.is_empty()
    }

    pub fn clear(&mut self) {
        self.bursts.clear();
    }

    /// Where the first burst starts.
    pub fn first_psn(&self) -> Option<Psn> {
        Some(self.bursts.front()?.headers.psn)
    }

    /// Keeps a burst that leads `expected`, if it is sound and within reach.
    pub fn keep<M: Memory>(&mut self, burst: &Burst<M::Payload<'_>>, expected: Psn, mtu: PathMtu) {
        let places = (REACH / mtu.bytes()).min(MAX_PACKETS);
        let lead = burst.headers.psn.lead_over(expected);
        if !burst.well_sized || burst.length > MAX_BURST || lead as u32 + burst.packets > places {
            return;
        }
        let lead_of = |kept: &Kept| kept.headers.psn.lead_over(expected);
        let Err(index) = self.bursts.binary_search_by_key(&lead, lead_of) else { return };
        let start = (burst.headers.psn.get() % places * mtu.bytes()) as usize;
        let place = start..start + burst.length as usize;
        M::copy_payload(burst.payload, burst.offset, &mut self.bytes[place.clone()]);
        self.bursts.insert(index, Kept { headers: burst.headers, packets: burst.packets, place });
    }

    /// Takes out what starts at `expected`, and forgets what is before it.
    pub fn take<M: Memory>(
        &mut self,
        expected: Psn,
        mtu: PathMtu,
    ) -> Option<Burst<M::Payload<'_>>> {
        loop {
            let Kept { headers, packets, place } =
                self.bursts.pop_front_if(|kept| kept.headers.psn.lead_over(expected) <= 0)?;
            let (length, payload) = (place.len() as u32, M::payload_of(&self.bytes[place]));
            let burst = Burst { headers, payload, offset: 0, length, packets, well_sized: true };
            let unseen = match expected.since(headers.psn) {
                0 => Some(burst),
                seen => burst.after(seen, mtu),
            };
            if unseen.is_some() {
                return unseen;
            }
        }
    }
}

impl Resources {
    /// Lets so many queue pairs at a time keep about 1 MiB each past a gap. At first none may.
    pub fn with_reorder_buffers(mut self, most: usize) -> Self {
        self.reorder_buffers.most = most;
        self
    }
}
