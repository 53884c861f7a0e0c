//! The commands in flight on one connection, and which of them a PDU ends.

use std::time::{Duration, Instant};

use slab::Slab;
use softrdma_iscsi::TaskTag;
use softrdma_iscsi::pdu::{CommandResponse, RejectReason, Request, Response};

use super::SESSION_TAG;
use crate::{Error, Result};

/// A tag's low bits are its task's index. The others count, so that a stale tag names no task.
const INDEX_BITS: u32 = 12;

pub trait Keyed {
    /// Of the buffer that is open to the target, if one is.
    fn key(&self) -> Option<u32>;
}

pub enum Ending<'a, T> {
    Answered(T, &'a CommandResponse),
    /// With the task, if the rejection names one that is not worth repeating.
    Rejected(Option<T>, Error),
}

pub struct Tasks<T> {
    entries: Slab<Entry<T>>,
    issued: u32,
}

struct Entry<T> {
    task: T,
    tag: TaskTag,
    sent: Instant,
}

impl<T> Default for Tasks<T> {
    fn default() -> Self {
        Self { entries: Slab::new(), issued: 0 }
    }
}

impl<T: Keyed> Tasks<T> {
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(_, entry)| &entry.task)
    }

    pub fn insert(&mut self, now: Instant, task: T) -> (TaskTag, &mut T) {
        self.issued = self.issued.wrapping_add(1);
        let vacancy = self.entries.vacant_entry();
        let tag = TaskTag((self.issued << INDEX_BITS | vacancy.key() as u32) % SESSION_TAG.0);
        (tag, &mut vacancy.insert(Entry { task, tag, sent: now }).task)
    }

    /// `invalidated` is the key that the target closed with this PDU. An error ends no task.
    pub fn handle<'a>(
        &mut self,
        response: &'a Response,
        data: &[u8],
        invalidated: Option<u32>,
    ) -> Result<Option<Ending<'a, T>>> {
        Ok(match response {
            Response::CommandResponse(response) => {
                Some(Ending::Answered(self.finish(response.tag, invalidated)?, response))
            }
            Response::Reject(reject) => Some(self.reject(reject.reason, data)),
            _ => None,
        })
    }

    pub fn has_one_older_than(&self, age: Duration, now: Instant) -> bool {
        self.entries.iter().any(|(_, entry)| now >= entry.sent + age)
    }

    /// Oldest first.
    pub fn into_unfinished(mut self) -> impl DoubleEndedIterator<Item = T> {
        let mut entries: Vec<_> = self.entries.drain().collect();
        entries.sort_by_key(|entry| entry.sent);
        entries.into_iter().map(|entry| entry.task)
    }

    fn find(&self, tag: TaskTag) -> Option<usize> {
        let index = (tag.0 % (1 << INDEX_BITS)) as usize;
        self.entries.get(index).filter(|entry| entry.tag == tag).map(|_| index)
    }

    fn finish(&mut self, tag: TaskTag, invalidated: Option<u32>) -> Result<T> {
        let index =
            self.find(tag).ok_or_else(|| Error::protocol("it answered an unknown command"))?;
        if invalidated.is_some_and(|closed| Some(closed) != self.entries[index].task.key()) {
            return Err(Error::protocol("it invalidated another command's key"));
        }
        Ok(self.entries.remove(index).task)
    }

    fn reject<'a>(&mut self, reason: RejectReason, header: &[u8]) -> Ending<'a, T> {
        let is_passing =
            [RejectReason::OUT_OF_RESOURCES, RejectReason::WAITING_FOR_LOGOUT].contains(&reason);
        let index = match header.first_chunk().map(Request::parse) {
            Some(Ok(Request::Command(command))) if !is_passing => self.find(command.tag),
            _ => None,
        };
        let error = Error::other(format_args!("the target rejected a PDU: {reason}"));
        Ending::Rejected(index.map(|index| self.entries.remove(index).task), error)
    }
}
