//! The processes that queue pairs send to, and the lines of those that wait for room to each.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::time::Instant;

use rustc_hash::FxHashMap;
use slab::Slab;
use softrdma_host::Slot;
use softrdma_transport::{Feedback, Window};
use softrdma_wire::{Gid, Qpn};

use super::pairs::Pair;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct PeerId(usize);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Way {
    Local(Slot),
    Udp(Gid, Slot),
}

/// What a queue pair waits for. Responses need only the lane, and must not queue behind requests
/// that wait for the window: the peer's window may be waiting for them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Lane,
    Window,
}

pub(super) type Line = (PeerId, Need);

pub(super) struct Peer {
    pub way: Way,
    pub window: Window,
    /// By [`Need`].
    lines: [VecDeque<Qpn>; 2],
    users: u32,
}

impl Peer {
    pub fn has_waiters(&self) -> bool {
        self.lines.iter().any(|line| !line.is_empty())
    }
}

#[derive(Default)]
pub(super) struct Peers {
    all: Slab<Peer>,
    by_way: FxHashMap<Way, PeerId>,
    /// The lines that are not empty.
    pub blocked: Vec<Line>,
}

impl Peers {
    pub fn attach(&mut self, pair: &mut Pair, way: Way, window: Window, now: Instant) {
        if pair.peer.is_some_and(|id| self[id].way == way) {
            return;
        }
        self.detach(pair, now);
        let id = *self.by_way.entry(way).or_insert_with(|| {
            PeerId(self.all.insert(Peer { way, window, lines: Default::default(), users: 0 }))
        });
        self[id].users += 1;
        pair.peer = Some(id);
    }

    pub fn detach(&mut self, pair: &mut Pair, now: Instant) {
        let Some(id) = pair.peer.take() else { return };
        let peer = &mut self[id];
        let share = &mut std::mem::take(&mut pair.share);
        peer.window.update(now, share, 0, pair.qp.mtu(), Feedback::default());
        peer.users -= 1;
        for need in [Need::Lane, Need::Window] {
            if std::mem::take(&mut pair.is_waiting[need as usize]) {
                self.line((id, need)).retain(|qpn| *qpn != pair.qp.qpn());
                self.note_if_cleared((id, need));
            }
        }
        if self[id].users == 0 {
            self.by_way.remove(&self.all.remove(id.0).way);
        }
    }

    pub fn join_line(&mut self, pair: &mut Pair, need: Need) {
        if let Some(id) = pair.peer
            && !std::mem::replace(&mut pair.is_waiting[need as usize], true)
        {
            if self.line((id, need)).is_empty() {
                self.blocked.push((id, need));
            }
            self.line((id, need)).push_back(pair.qp.qpn());
        }
    }

    pub fn line_length(&mut self, line: Line) -> usize {
        self.line(line).len()
    }

    pub fn call_next(&mut self, line: Line) -> Option<Qpn> {
        let qpn = self.line(line).pop_front();
        self.note_if_cleared(line);
        qpn
    }

    /// A datagram queue pair that moves on to another peer can take the last use of this one.
    pub fn is_blocked(&self, line: Line) -> bool {
        self.blocked.contains(&line)
    }

    fn line(&mut self, (id, need): Line) -> &mut VecDeque<Qpn> {
        &mut self[id].lines[need as usize]
    }

    fn note_if_cleared(&mut self, line: Line) {
        if self.line(line).is_empty() {
            self.blocked.retain(|blocked| *blocked != line);
        }
    }
}

impl Index<PeerId> for Peers {
    type Output = Peer;

    fn index(&self, id: PeerId) -> &Peer {
        &self.all[id.0]
    }
}

impl IndexMut<PeerId> for Peers {
    fn index_mut(&mut self, id: PeerId) -> &mut Peer {
        &mut self.all[id.0]
    }
}
