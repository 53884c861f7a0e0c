//! Taking completions from the device.
//!
//! In a quick exchange a poll finds a send's completion, its answer, or both, and what is done with
//! them adds to the latency. So a poll first skims: a success becomes the caller's result at once, in
//! the caller's memory, and one behind it stays for the next poll. All else is recorded, and taken
//! from there.

use std::hint::cold_path;
use std::mem;

use softrdma_device::Skim;

use super::connection::Phase;
use super::receives::RECEIVE_FLAG;
use super::{Interest, State};
use crate::backend::{Done, POLL_BATCH, Quick};
use crate::{Completion, Message, Result, Status};

/// For so many polls, a channel leaves its last send's completion and looks for the answer.
const POLLS_FOR_AN_ANSWER: u8 = 64;

/// What the device has given, and is yet to be recorded.
#[derive(Default)]
pub struct Polled {
    completions: Vec<Done>,
    /// The connection's events are worth a look.
    has_events: bool,
    polls_since_send: u8,
}

impl Polled {
    /// A send's completion comes just before its answer, and freeing its buffers would delay that.
    /// So a channel leaves one for later. Every other call that polls records it first.
    #[inline(always)]
    fn put_off(&mut self, send: Done) -> bool {
        let is_first = self.completions.is_empty();
        if is_first {
            self.completions.push(send);
        }
        is_first
    }

    #[inline(always)]
    fn can_wait(&mut self) -> bool {
        self.completions.is_empty() || {
            self.polls_since_send += 1;
            self.polls_since_send < POLLS_FOR_AN_ANSWER
        }
    }
}

impl State {
    /// Polls a queue pair once if need be. `found` starts as `None`.
    #[inline(always)]
    pub(super) fn poll_completion(&mut self, found: &mut Option<Completion>) -> Quick {
        let mut skim = Skim::NOT_TRIED;
        if self.completions.is_empty() && self.is_calm() {
            skim = self.queues.skim(
                #[inline(always)]
                |id, details| match id & RECEIVE_FLAG {
                    _ if found.is_some() => false,
                    0 => self.sends.complete_into(id, found),
                    _ => self.receives.complete_into(id, details, found),
                },
            );
        }
        let (Skim::Left(most), None) = (skim, &found) else { return Ok(()) };
        cold_path();
        self.poll_fully(most, Interest::Completion, Self::next_completion, found)
    }

    /// The same for a channel.
    #[inline(always)]
    pub(super) fn poll_message(&mut self, found: &mut Option<Message>) -> Quick {
        if self.receives.lacks_spare() {
            self.catch_up();
        }
        let mut skim = Skim::NOT_TRIED;
        if self.receives.inbox.is_empty() && self.is_calm() && self.polled.can_wait() {
            skim = self.queues.skim(
                #[inline(always)]
                |id, details| match id & RECEIVE_FLAG {
                    0 => {
                        self.sends.is_newest_plain(id)
                            && self.polled.put_off(Done { id, outcome: Ok(details) })
                    }
                    _ => found.is_none() && self.receives.receive_into(id, details, found),
                },
            );
        }
        let (Skim::Left(most), None) = (skim, &found) else { return Ok(()) };
        cold_path();
        self.poll_fully(most, Interest::Message, Self::next_message, found)
    }

    /// A completion concerns only the caller, and has no datagram's source, which is slow to copy.
    #[inline(always)]
    fn is_calm(&self) -> bool {
        self.end.is_none()
            & self.shape.local.is_none()
            & (self.phase == Phase::Open)
            & (self.sends.waiting() == 0)
            & self.waiters.is_empty()
    }

    #[inline(never)]
    fn poll_fully<T>(
        &mut self,
        most: usize,
        interest: Interest,
        next: impl FnOnce(&mut Self) -> Result<T>,
        found: &mut Option<T>,
    ) -> Quick {
        if !self.meets(interest) {
            self.attempt(|state| state.fetch(most));
            self.digest();
        }
        if self.meets(interest) {
            *found = Some(next(self)?);
        }
        Ok(())
    }

    /// Takes completions, and posts what there is then room for.
    #[inline(never)]
    pub fn progress(&mut self) {
        if self.receives.lacks_spare() {
            self.catch_up();
        }
        self.attempt(|state| state.fetch(POLL_BATCH));
        self.digest();
    }

    /// What was left until the program had answered a message.
    #[inline(never)]
    fn catch_up(&mut self) {
        self.digest();
        self.attempt(|state| state.receives.post_spare(&mut state.queues, &state.device));
    }

    /// Progresses so that, until the next call, whatever happens makes a descriptor readable.
    pub fn rearm(&mut self) {
        if self.end.is_some() {
            // Nothing more will happen, and a last notification must not keep a descriptor readable.
            let _ = self.queues.rearm();
        }
        self.attempt(|state| {
            state.queues.rearm()?;
            state.drain()?;
            state.handle_connection_events()?;
            state.feed()
        });
    }

    /// For a call that must see the last poll's results, but neither polls nor posts.
    pub fn record_put_off(&mut self) {
        self.attempt(Self::record_polled);
    }

    /// Acts on what has been polled.
    #[inline(always)]
    fn digest(&mut self) {
        self.attempt(|state| {
            if !state.polled.completions.is_empty() {
                state.record_polled()?;
            }
            if mem::take(&mut state.polled.has_events) {
                state.handle_connection_events()?;
            }
            state.feed()
        });
    }

    /// Empties the completion queue.
    pub(super) fn drain(&mut self) -> Quick {
        // A success that was put off counts even if the device has failed since.
        let fetched = self.fetch(POLL_BATCH);
        fetched.and(self.record_polled())
    }

    fn fetch(&mut self, most: usize) -> Quick {
        self.polled.has_events |= self.queues.poll(most, &mut self.polled.completions)?;
        Ok(())
    }

    /// Goes on to the end of the completion queue. A failed request is an error, after all have been
    /// recorded.
    fn record_polled(&mut self) -> Quick {
        let mut failure = None;
        self.polled.polls_since_send = 0;
        loop {
            let count = self.polled.completions.len();
            for index in 0..count {
                let done = self.polled.completions[index];
                if let Err(status) = done.outcome
                    && failure.is_none_or(|earlier| earlier == Status::Flushed)
                {
                    failure = Some(status);
                }
                self.record(done);
            }
            self.polled.completions.clear();
            self.changes += count as u64;
            if count < POLL_BATCH {
                return failure.map_or(Ok(()), |status| Err(Box::new(status.into())));
            }
            self.fetch(POLL_BATCH)?;
        }
    }

    #[inline(always)]
    fn record(&mut self, done: Done) {
        if done.id & RECEIVE_FLAG == 0 {
            return self.sends.retire(done.id, done.outcome.map(drop), &mut self.completions);
        }
        self.receives.complete(&done, &mut self.completions);
        if self.phase == Phase::Accepting && done.outcome.is_ok() {
            self.queues.notice_data();
            self.phase = Phase::Open;
        }
    }
}
