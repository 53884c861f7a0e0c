//! `--weak-order`: what the device has yet to write to the program's memory and completion queues.
//!
//! Data lands in groups, each after the one before, and within a group in any order. Completions follow all of it.

use std::collections::VecDeque;

use rand::Rng;
use rand::rngs::StdRng;

use super::{Resources, Span};
use crate::{Completion, CqId, Memory};

/// No adapter tears an aligned word, and programs' flags depend on that.
const WORD: u64 = 8;
const MAX_CUTS: u32 = 3;

/// How a piece of data stands to those before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// The bytes of one message may be written in any order (ibv_query_qp_data_in_order(3)).
    SameMessage,
    NewMessage,
    /// Writes to regions with `IBV_ACCESS_RELAXED_ORDERING` may pass each other (ibv_reg_mr(3)).
    Relaxed,
}

#[derive(Default)]
struct Group {
    is_relaxed: bool,
    pieces: Vec<(Span, Vec<u8>)>,
}

pub struct WriteBuffer {
    pub random: StdRng,
    /// Between [`Self::open`] and [`Resources::land_all`], completions wait here.
    is_open: bool,
    /// An asynchronous event must not be seen before the completions that led to it.
    pub is_urgent: bool,
    groups: VecDeque<Group>,
    bytes: usize,
    completions: Vec<(CqId, Completion, bool)>,
    /// A queue whose completions stay here after the others have gone.
    late: Option<CqId>,
}

impl WriteBuffer {
    pub fn new(random: StdRng) -> Self {
        let (groups, completions) = Default::default();
        Self { random, is_open: false, is_urgent: false, groups, bytes: 0, completions, late: None }
    }

    pub fn open(&mut self) {
        self.is_open = true;
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The specification orders the completions of one work queue, and no others (10.8.5). So this picks one of the
    /// queues that have something new to fall behind, and says whether it has.
    pub fn choose_late_queue(&mut self) -> bool {
        if self.is_urgent || self.late.is_some() || self.completions.is_empty() {
            return false;
        }
        self.late = Some(self.completions[self.random.random_range(0..self.completions.len())].0);
        true
    }

    /// The spans must stay good until they have landed.
    #[cold]
    pub(crate) fn add<M: Memory>(
        &mut self,
        mut span: Span,
        payload: M::Payload<'_>,
        mut offset: u32,
        order: Order,
    ) {
        let is_relaxed = order == Order::Relaxed;
        if self
            .groups
            .back()
            .is_none_or(|last| order == Order::NewMessage || is_relaxed && !last.is_relaxed)
        {
            self.groups.push_back(Group { is_relaxed, ..Group::default() });
        }
        let Some(group) = self.groups.back_mut() else { return };
        group.is_relaxed &= is_relaxed;
        self.bytes += span.length() as usize;
        for cuts_left in (0..=MAX_CUTS).rev() {
            let cut = self.random.random_range(0..=span.length());
            let aligned = (span.address() + u64::from(cut)).next_multiple_of(WORD) - span.address();
            let (piece, rest) = span.split(if cuts_left == 0 { u32::MAX } else { aligned as u32 });
            if piece.length() > 0 {
                let mut bytes = vec![0; piece.length() as usize];
                M::copy_payload(payload, offset, &mut bytes);
                group.pieces.push((piece, bytes));
            }
            (span, offset) = (rest, offset + piece.length());
        }
    }

    /// Lands some of the first group, but never the last of it: the ACK must follow that at once.
    pub fn land_some(&mut self, memory: &mut impl Memory) {
        let pieces = self.groups.front().map_or(0, |group| group.pieces.len());
        let count = self.random.random_range(0..pieces.max(1));
        self.land(count, memory);
    }

    pub(crate) fn land<M: Memory>(&mut self, mut count: usize, memory: &mut M) {
        while count > 0
            && let Some(Group { pieces, .. }) = self.groups.front_mut()
        {
            if !pieces.is_empty() {
                let (span, bytes) = pieces.swap_remove(self.random.random_range(0..pieces.len()));
                // Memory that has gone since the request was admitted has nobody to miss it.
                let _ = memory.place(span, M::payload_of(&bytes), 0);
                (self.bytes, count) = (self.bytes - bytes.len(), count - 1);
            }
            self.groups.pop_front_if(|group| group.pieces.is_empty());
        }
    }

    /// Says whether it has kept the completion.
    #[cold]
    pub(super) fn keep(&mut self, cq: CqId, completion: Completion, solicited: bool) -> bool {
        let keeps = self.is_open || self.late == Some(cq);
        self.completions.extend(keeps.then_some((cq, completion, solicited)));
        keeps
    }
}

impl Resources {
    /// A completion shows that all earlier data is in place, with relaxed ordering too (ibv_reg_mr(3)).
    pub fn land_all(&mut self, memory: &mut impl Memory) {
        let Some(buffer) = &mut self.write_buffer else { return };
        buffer.land(usize::MAX, memory);
        buffer.is_open = false;
        buffer.is_urgent = false;
        self.offer_completions_again();
    }

    pub fn release_late_queue(&mut self) {
        if self.write_buffer.as_mut().and_then(|buffer| buffer.late.take()).is_some() {
            self.offer_completions_again();
        }
    }

    pub(super) fn hurry_completions(&mut self) {
        self.write_buffer.iter_mut().for_each(|buffer| buffer.is_urgent = buffer.is_open);
        self.release_late_queue();
    }

    fn offer_completions_again(&mut self) {
        let kept = self.write_buffer.as_mut().map(|buffer| std::mem::take(&mut buffer.completions));
        for (cq, completion, solicited) in kept.into_iter().flatten() {
            self.complete(Some(cq), completion, solicited);
        }
    }
}
