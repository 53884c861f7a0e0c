//! The answers to reads and atomics: those still to be sent, and those kept for duplicates (9.7.5.1).

use std::collections::VecDeque;

use softrdma_wire::{Msn, Psn, Reth};

use super::refusal::Refusal;
use crate::qp::MAX_READ_DEPTH;
use crate::resources::Requestor;

#[derive(Clone, Copy)]
pub(super) enum Answer {
    /// What is left to send. An atomic write is answered as an empty read.
    Read {
        requestor: Requestor,
        source: Reth,
        has_started: bool,
    },
    Atomic {
        original: u64,
    },
}

pub(super) struct Reply {
    /// The PSNs that the request took.
    first: Psn,
    packets: u32,
    pub msn: Msn,
    pub answer: Answer,
    /// The PSN of its next packet, while it has any to send.
    next: Option<Psn>,
    /// It has been sent whole once, so the requester may be done with it.
    pub is_replay: bool,
}

impl Reply {
    pub fn next_psn(&self) -> Psn {
        self.next.unwrap_or(self.first)
    }
}

/// Always remembers [`MAX_READ_DEPTH`] requests, whatever the queue pair's responder depth: a
/// softrdma requester makes several requests of one long read.
#[derive(Default)]
pub(super) struct Replies {
    recent: VecDeque<Reply>,
    /// Every reply before this one has nothing to send.
    first_unsent: usize,
}

impl Replies {
    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.first_unsent < self.recent.len()
    }

    /// Those that have never been sent whole.
    pub fn unanswered(&self) -> usize {
        self.recent.iter().rev().take_while(|reply| !reply.is_replay).count()
    }

    /// Forgets the oldest request if need be, so that the next [`Self::push`] has a place.
    pub fn make_room(&mut self) -> Result<(), Refusal> {
        if self.recent.len() == usize::from(MAX_READ_DEPTH) {
            if !self.recent[0].is_replay {
                return Err(Refusal::TooManyReads);
            }
            self.recent.pop_front();
            self.first_unsent = self.first_unsent.saturating_sub(1);
            self.skip_sent();
        }
        Ok(())
    }

    pub fn push(&mut self, first: Psn, packets: u32, msn: Msn, answer: Answer) {
        self.recent.push_back(Reply {
            first,
            packets,
            msn,
            answer,
            next: Some(first),
            is_replay: false,
        });
    }

    /// Sends a remembered reply again, from `psn` on. A read is `asked` anew; an atomic gives
    /// `None`, and is never carried out twice.
    pub fn replay(&mut self, psn: Psn, packets: u32, asked: Option<Answer>) {
        let covers = |reply: &Reply| {
            psn.since(reply.first) + packets <= reply.packets
                && matches!(reply.answer, Answer::Read { .. }) == asked.is_some()
        };
        if let Some(index) = self.recent.iter().rposition(covers) {
            let reply = &mut self.recent[index];
            (reply.next, reply.answer) = (Some(psn), asked.unwrap_or(reply.answer));
            self.first_unsent = self.first_unsent.min(index);
        }
    }

    pub fn oldest_unsent(&mut self) -> Option<&mut Reply> {
        self.recent.get_mut(self.first_unsent)
    }

    /// Records that [`Self::oldest_unsent`] has gone out up to `next`, or with `None`, to its end.
    pub fn advance(&mut self, next: Option<Psn>) {
        if let Some(reply) = self.oldest_unsent() {
            reply.next = next;
            reply.is_replay |= next.is_none();
        }
        self.skip_sent();
    }

    fn skip_sent(&mut self) {
        while self.recent.get(self.first_unsent).is_some_and(|reply| reply.next.is_none()) {
            self.first_unsent += 1;
        }
    }
}
