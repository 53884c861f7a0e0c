//! A shard's queue pairs, by number.

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

use softrdma_host::Slot;
use softrdma_transport::{Offer, QueuePair, Share, VerbError};
use softrdma_wire::Qpn;

use super::Observer;
use super::peers::PeerId;
use crate::counters::Counters;

const QP: &str = "queue pair";

/// A queue pair, and its place in the engine's queues.
pub(crate) struct QpEntry {
    pub qp: QueuePair,
    pub observer: Observer,
    pub(super) created: Instant,
    /// Where a connection leads, or the last process that a datagram had to wait for.
    pub(super) peer: Option<PeerId>,
    /// The user that a local connection was made to, unless it is this one. The slot may change hands.
    pub(super) peer_user: Option<u32>,
    /// How far its ring was written, while it waits to see whether the peer reads that.
    pub(super) unread_mark: Option<u64>,
    /// When it last wanted to know whether its far peer is stalled.
    pub(super) asked_at: Option<Instant>,
    /// When it last sent a congestion notification.
    pub(super) notified_at: Option<Instant>,
    pub(super) share: Share,
    /// As last published.
    pub(super) offer: Option<Offer>,
    /// Whether it had an offer then, on whichever link.
    pub(super) had_offer: bool,
    /// Whether it has ever been in RTR.
    pub(super) has_been_ready: bool,
    /// After it had been ready.
    pub(super) has_been_reset: bool,
    /// Under weak order, its new requests wait until then.
    pub(super) held_until: Option<Instant>,
    pub(super) is_ready: bool,
    /// Whether it is in each of its peer's wait queues.
    pub(super) is_waiting: [bool; 2],
    /// Its entry among the timers, which may be earlier than it now needs.
    pub(super) timer: Option<Instant>,
    pub(super) counters: Counters,
}

impl QpEntry {
    /// A timer that is too early is left alone, which spares the set a change for each message.
    #[inline]
    pub(super) fn wake_by(&mut self, due: Instant, timers: &mut BTreeSet<(Instant, Qpn)>) {
        if self.timer.is_none_or(|set| due < set) {
            self.set_timer(due, timers);
        }
    }

    #[inline(never)]
    fn set_timer(&mut self, due: Instant, timers: &mut BTreeSet<(Instant, Qpn)>) {
        if let Some(old) = self.timer.replace(due) {
            timers.remove(&(old, self.qp.qpn()));
        }
        timers.insert((due, self.qp.qpn()));
    }
}

pub(crate) struct QpTable {
    slot: Slot,
    by_index: Box<[Option<Box<QpEntry>>; Slot::QPS as usize]>,
    /// By index too.
    were_used: Vec<bool>,
    /// Those that may have something to send, oldest first.
    ready: VecDeque<Qpn>,
}

impl QpTable {
    pub fn new(slot: Slot) -> Self {
        let by_index: Vec<_> = std::iter::repeat_with(|| None).take(Slot::QPS as usize).collect();
        let Ok(by_index) = by_index.try_into() else { unreachable!("it has the length") };
        Self { slot, by_index, were_used: vec![false; Slot::QPS as usize], ready: VecDeque::new() }
    }

    pub fn insert(&mut self, qp: QueuePair, observer: Observer) {
        let qpn = qp.qpn();
        self.were_used[index(qpn)] = true;
        self.by_index[index(qpn)] = Some(Box::new(QpEntry {
            qp,
            created: Instant::now(),
            observer,
            peer: None,
            peer_user: None,
            unread_mark: None,
            asked_at: None,
            notified_at: None,
            share: Share::default(),
            offer: None,
            had_offer: false,
            has_been_ready: false,
            has_been_reset: false,
            held_until: None,
            is_ready: false,
            is_waiting: [false; 2],
            timer: None,
            counters: Counters::default(),
        }));
    }

    #[inline]
    pub fn get(&mut self, qpn: Qpn) -> Result<&mut QpEntry, VerbError> {
        let entry = self.by_index[index(qpn)].as_deref_mut();
        entry.filter(|_| Slot::of(qpn) == self.slot).ok_or(VerbError::NoSuch(QP))
    }

    pub fn peek(&self, qpn: Qpn) -> Option<&QpEntry> {
        self.by_index[index(qpn)].as_deref().filter(|entry| entry.qp.qpn() == qpn)
    }

    pub fn has_had(&self, qpn: Qpn) -> bool {
        self.were_used[index(qpn)]
    }

    pub fn remove(&mut self, qpn: Qpn) -> Result<Box<QpEntry>, VerbError> {
        self.get(qpn)?;
        self.by_index[index(qpn)].take().ok_or(VerbError::NoSuch(QP))
    }

    pub fn iter(&self) -> impl Iterator<Item = &QpEntry> {
        self.by_index.iter().filter_map(Option::as_deref)
    }

    #[inline]
    pub fn mark_ready(&mut self, qpn: Qpn) {
        if self.get(qpn).is_ok_and(|entry| !std::mem::replace(&mut entry.is_ready, true)) {
            self.ready.push_back(qpn);
        }
    }

    #[inline]
    pub fn ready_count(&self) -> usize {
        self.ready.len()
    }

    #[inline]
    pub fn take_ready(&mut self) -> Option<Qpn> {
        let qpn = self.ready.pop_front()?;
        if let Ok(entry) = self.get(qpn) {
            entry.is_ready = false;
        }
        Some(qpn)
    }
}

fn index(qpn: Qpn) -> usize {
    Slot::index_of(qpn).into()
}
