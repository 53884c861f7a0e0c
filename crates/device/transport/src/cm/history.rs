//! Requests that were dealt with lately, so that a late copy is not taken for a new one.

use std::collections::VecDeque;
use std::time::Instant;

use softrdma_wire::Gid;
use softrdma_wire::cm::{CommId, Mad, TransactionId};

use super::TIMEOUT;

/// Past this many, the oldest are forgotten early.
const CAPACITY: usize = 1024;

/// What all copies of one request have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Origin {
    pub transaction: TransactionId,
    pub sender: CommId,
    pub host: Gid,
}

#[derive(Debug)]
pub(super) struct Record {
    origin: Origin,
    expiry: Instant,
    /// The rejection or lookup reply, which may have been lost.
    pub answer: Option<Box<Mad>>,
}

#[derive(Debug, Default)]
pub(super) struct History(VecDeque<Record>);

impl History {
    pub fn remember(&mut self, now: Instant, origin: Origin, answer: Option<Mad>) {
        while self.0.len() == CAPACITY || self.0.front().is_some_and(|old| old.expiry <= now) {
            self.0.pop_front();
        }
        self.0.push_back(Record { origin, expiry: now + TIMEOUT, answer: answer.map(Box::new) });
    }

    pub fn find(&self, now: Instant, origin: Origin) -> Option<&Record> {
        self.0.iter().find(|record| record.origin == origin && now < record.expiry)
    }
}
