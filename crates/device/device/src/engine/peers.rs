//! The processes that queue pairs send to, and the queues of those that wait for room to each.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::time::Instant;

use rustc_hash::FxHashMap;
use slab::Slab;
use softrdma_host::Slot;
use softrdma_transport::{Advice, CongestionWindow, Feedback};
use softrdma_wire::{Gid, Qpn};

use super::qp_table::QpEntry;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct PeerId(usize);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Path {
    Local(Slot),
    Udp(Gid, Slot),
}

/// What a queue pair waits for. Responses and unreliable messages need only room at the receiver, and must not queue behind requests
/// that wait for the window: the peer's window may be waiting for them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Ring,
    Window,
}

pub(super) type WaitQueue = (PeerId, Need);

pub(super) struct Peer {
    pub path: Path,
    pub window: CongestionWindow,
    /// When its helper was last asked whether it is stalled.
    pub asked_at: Option<Instant>,
    /// By [`Need`].
    wait_queues: [VecDeque<Qpn>; 2],
    users: u32,
}

impl Peer {
    pub fn has_waiters(&self) -> bool {
        self.wait_queues.iter().any(|wait_queue| !wait_queue.is_empty())
    }
}

#[derive(Default)]
pub(super) struct Peers {
    all: Slab<Peer>,
    by_path: FxHashMap<Path, PeerId>,
    /// The wait queues that are not empty.
    pub blocked: Vec<WaitQueue>,
}

impl Peers {
    pub fn attach(
        &mut self,
        entry: &mut QpEntry,
        path: Path,
        window: CongestionWindow,
        now: Instant,
    ) {
        if entry.peer.is_some_and(|id| self[id].path == path) {
            return;
        }
        self.detach(entry, now);
        let id = *self.by_path.entry(path).or_insert_with(|| {
            PeerId(self.all.insert(Peer {
                path,
                window,
                wait_queues: Default::default(),
                asked_at: None,
                users: 0,
            }))
        });
        self[id].users += 1;
        entry.peer = Some(id);
    }

    pub fn detach(&mut self, entry: &mut QpEntry, now: Instant) {
        let Some(id) = entry.peer.take() else { return };
        let peer = &mut self[id];
        let share = &mut std::mem::take(&mut entry.share);
        peer.window.update(now, share, 0, entry.qp.mtu(), Feedback::default());
        entry.qp.advise(Advice::default());
        peer.users -= 1;
        for need in [Need::Ring, Need::Window] {
            if std::mem::take(&mut entry.is_waiting[need as usize]) {
                self.wait_queue((id, need)).retain(|qpn| *qpn != entry.qp.qpn());
                self.note_if_cleared((id, need));
            }
        }
        if self[id].users == 0 {
            self.by_path.remove(&self.all.remove(id.0).path);
        }
    }

    pub fn enqueue(&mut self, entry: &mut QpEntry, need: Need) {
        if let Some(id) = entry.peer
            && !std::mem::replace(&mut entry.is_waiting[need as usize], true)
        {
            if self.wait_queue((id, need)).is_empty() {
                self.blocked.push((id, need));
            }
            self.wait_queue((id, need)).push_back(entry.qp.qpn());
        }
    }

    pub fn wait_queue_length(&mut self, wait_queue: WaitQueue) -> usize {
        self.wait_queue(wait_queue).len()
    }

    pub fn call_next(&mut self, wait_queue: WaitQueue) -> Option<Qpn> {
        let qpn = self.wait_queue(wait_queue).pop_front();
        self.note_if_cleared(wait_queue);
        qpn
    }

    /// A datagram queue pair that moves on to another peer can take the last use of this one.
    pub fn is_blocked(&self, wait_queue: WaitQueue) -> bool {
        self.blocked.contains(&wait_queue)
    }

    fn wait_queue(&mut self, (id, need): WaitQueue) -> &mut VecDeque<Qpn> {
        &mut self[id].wait_queues[need as usize]
    }

    fn note_if_cleared(&mut self, wait_queue: WaitQueue) {
        if self.wait_queue(wait_queue).is_empty() {
            self.blocked.retain(|blocked| *blocked != wait_queue);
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
