//! Room for the requests or read responses that come after a lost packet, so that only that packet need come again.
//!
//! A device has a few shelves, which its queue pairs borrow while they have a gap. Whatever finds no
//! room is dropped, as on any adapter.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use softrdma_wire::{Headers, PathMtu, Psn, Qpn};

use crate::context::Run;
use crate::{Memory, Resources};

/// A shelf reaches this far past the gap, in bytes and in packets: a sender's largest window.
const REACH: u32 = 1 << 20;
const MOST_PACKETS: u32 = 1 << 10;
/// A run lies in one piece, so the last may stick out.
const LONGEST_RUN: u32 = 64 << 10;
/// Another queue pair may take a shelf that has been left alone for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum User {
    Requester(Qpn),
    Responder(Qpn),
}

#[derive(Default)]
pub(crate) struct Shelves {
    most: usize,
    shelves: Vec<Shelf>,
}

impl Shelves {
    /// Takes out the shelf that `user` last put back, unless another queue pair has had it since.
    pub fn take_own(&mut self, user: User) -> Option<Shelf> {
        let index = self.shelves.iter().position(|shelf| shelf.user == user)?;
        Some(self.shelves.swap_remove(index))
    }

    pub fn own(&self, user: User) -> Option<&Shelf> {
        self.shelves.iter().find(|shelf| shelf.user == user)
    }

    /// Takes out an empty shelf, which [`Self::take_own`] will find as `user`'s only one.
    pub fn take_empty(&mut self, user: User, now: Instant) -> Option<Shelf> {
        let is_free = |shelf: &Shelf| shelf.is_empty() || now >= shelf.last_use + ABANDONED_AFTER;
        let used = self.take_own(user).or_else(|| {
            self.shelves.iter().position(is_free).map(|index| self.shelves.swap_remove(index))
        });
        let (mut runs, bytes) = match used {
            Some(Shelf { runs, bytes, .. }) => (runs, bytes),
            None if self.shelves.len() >= self.most => return None,
            None => (VecDeque::new(), vec![0; (REACH + LONGEST_RUN) as usize]),
        };
        runs.clear();
        Some(Shelf { user, last_use: now, runs, bytes })
    }

    pub fn put_back(&mut self, shelf: Shelf, now: Instant) {
        self.shelves.push(Shelf { last_use: now, ..shelf });
    }
}

pub(crate) struct Shelf {
    user: User,
    last_use: Instant,
    /// By PSN, no two with the same, and all within reach of the gap.
    runs: VecDeque<Kept>,
    /// A ring, in which each PSN has its place.
    bytes: Vec<u8>,
}

struct Kept {
    headers: Headers,
    packets: u32,
    place: Range<usize>,
}

impl Shelf {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn clear(&mut self) {
        self.runs.clear();
    }

    /// Where the first run starts.
    pub fn first_psn(&self) -> Option<Psn> {
        Some(self.runs.front()?.headers.psn)
    }

    /// Keeps a run that leads `expected`, if it is sound and within reach.
    pub fn keep<M: Memory>(&mut self, run: &Run<M::Payload<'_>>, expected: Psn, mtu: PathMtu) {
        let places = (REACH / mtu.bytes()).min(MOST_PACKETS);
        let lead = run.headers.psn.lead_over(expected);
        if !run.well_sized || run.length > LONGEST_RUN || lead as u32 + run.packets > places {
            return;
        }
        let lead_of = |kept: &Kept| kept.headers.psn.lead_over(expected);
        let Err(index) = self.runs.binary_search_by_key(&lead, lead_of) else { return };
        let start = (run.headers.psn.get() % places * mtu.bytes()) as usize;
        let place = start..start + run.length as usize;
        M::copy_payload(run.payload, run.offset, &mut self.bytes[place.clone()]);
        self.runs.insert(index, Kept { headers: run.headers, packets: run.packets, place });
    }

    /// Takes out what starts at `expected`, and forgets what is before it.
    pub fn take<M: Memory>(&mut self, expected: Psn, mtu: PathMtu) -> Option<Run<M::Payload<'_>>> {
        loop {
            let Kept { headers, packets, place } =
                self.runs.pop_front_if(|kept| kept.headers.psn.lead_over(expected) <= 0)?;
            let (length, payload) = (place.len() as u32, M::payload_of(&self.bytes[place]));
            let run = Run { headers, payload, offset: 0, length, packets, well_sized: true };
            let unseen = match expected.since(headers.psn) {
                0 => Some(run),
                seen => run.after(seen, mtu),
            };
            if unseen.is_some() {
                return unseen;
            }
        }
    }
}

impl Resources {
    /// Lets so many queue pairs at a time keep about 1 MiB each past a gap. At first none may.
    pub fn with_shelves(mut self, most: usize) -> Self {
        self.shelves.most = most;
        self
    }
}
