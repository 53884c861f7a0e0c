//! Polling for completions, and closing.

use std::net::IpAddr;

use super::connection::Phase;
use super::line::Line;
use super::permits::Turn;
use super::places::Ready;
use super::receives::{RECEIVE_FLAG, Receives, Unread};
use super::sends::Sends;
use super::waiting::Waiters;
use crate::backend::{AdapterId, Done, POLL_BATCH, Polled, Queues, Quick, Shape};
use crate::{Completion, Device, Error, Message, Peer, Result, Status};

pub struct State {
    pub sends: Sends,
    pub receives: Receives,
    /// A queue pair's finished requests.
    pub completions: Line<Ready>,
    pub waiters: Waiters,
    /// Counts whatever a program might be waiting for.
    pub changes: u64,
    /// Why the endpoint has closed.
    pub end: Option<Error>,
    pub(super) phase: Phase,
    pub(super) peer: Option<Peer>,
    pub(super) groups: Vec<IpAddr>,
    pub(super) shape: Shape,
    pub(super) queues: Box<dyn Queues>,
    pub(super) device: Device,
    pub(super) adapter: AdapterId,
    polled: Polled,
}

impl State {
    pub fn new(device: Device, shape: Shape, queues: Box<dyn Queues>) -> Self {
        Self {
            sends: Sends::new(shape),
            receives: Receives::new(shape),
            completions: Line::default(),
            waiters: Waiters::default(),
            changes: 0,
            end: None,
            phase: if shape.local.is_some() { Phase::Open } else { Phase::Idle },
            peer: None,
            groups: Vec::new(),
            shape,
            queues,
            adapter: AdapterId::of(device.adapter()),
            device,
            polled: Polled::default(),
        }
    }

    #[inline]
    pub fn check_open(&self) -> Result<()> {
        self.end.as_ref().map_or(Ok(()), |end| Err(end.clone()))
    }

    /// The error for work that has failed. A flush only says that something else went wrong.
    pub fn explain(&self, status: Status) -> Error {
        let end = self.end.clone().filter(|_| status == Status::Flushed);
        end.map_or(status.into(), Error::for_flushed_work)
    }

    /// Takes completions, and posts what there is then room for.
    #[inline(always)]
    pub fn progress(&mut self) {
        if self.receives.lacks_spare() {
            self.attempt(|state| state.receives.post_spare(&mut *state.queues, &state.device));
        }
        if self.end.is_some() {
            return;
        }
        if let Err(error) = self.queues.poll(&mut self.polled) {
            return self.close(*error);
        }
        let is_calm = !self.polled.has_events && self.sends.waiting() == 0;
        match self.polled.completions[..] {
            [] if is_calm => {}
            [Done { id, outcome: Ok(details) }] if is_calm && self.phase == Phase::Open => {
                self.polled.completions.clear();
                self.changes += 1;
                self.record(Done { id, outcome: Ok(details) });
                self.attempt(
                    #[inline(always)]
                    |state| state.receives.refill(&mut *state.queues, &state.device),
                );
            }
            _ => self.digest(),
        }
    }

    #[inline(always)]
    fn record(&mut self, done: Done) {
        if done.id & RECEIVE_FLAG == 0 {
            self.sends.retire(done.id, done.outcome.map(drop), &mut self.completions);
        } else {
            self.receives.complete(&done, &mut self.completions);
        }
    }

    #[inline(never)]
    fn digest(&mut self) {
        self.attempt(|state| {
            state.handle_polled()?;
            if state.polled.has_events {
                state.polled.has_events = false;
                state.handle_connection_events()?;
            }
            state.feed()
        });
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

    /// Does `work` on an open endpoint, and closes it if that fails.
    #[inline(always)]
    pub fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Quick) {
        if self.end.is_none()
            && let Err(error) = work(self)
        {
            self.close(*error);
        }
    }

    #[inline(always)]
    pub fn feed(&mut self) -> Quick {
        self.receives.refill(&mut *self.queues, &self.device)?;
        if self.sends.waiting() > 0 && self.phase == Phase::Open {
            self.sends.post(&mut *self.queues)?;
        }
        Ok(())
    }

    /// Once [`Interest::Message`](super::Interest) is met. Messages that arrived before the end come
    /// before its error.
    #[inline(always)]
    pub fn next_message(&mut self) -> Result<Message> {
        self.next_unread().map(|unread| unread.into_message(&self.shape))
    }

    #[inline(always)]
    pub fn next_unread(&mut self) -> Result<Unread> {
        let unread = self.receives.inbox.pop_front().ok_or_else(|| self.cause())?;
        self.attempt(|state| state.receives.refill(&mut *state.queues, &state.device));
        Ok(unread)
    }

    /// As [`Self::next_message`].
    #[inline(always)]
    pub fn next_completion(&mut self) -> Result<Completion> {
        match self.completions.pop_front() {
            None => Err(self.cause()),
            Some(Ready::Send(index)) => Ok(self.sends.hand_over(index as usize)),
            Some(Ready::Receive(index)) => Ok(self.receives.hand_over(index as usize)),
        }
    }

    #[cold]
    pub fn cause(&self) -> Error {
        self.end.clone().expect("only the end meets an interest with nothing")
    }

    /// One must be free.
    #[inline]
    pub fn take_permit(&mut self) -> Result<()> {
        self.check_open().map(|()| self.sends.permits.take())
    }

    pub fn give_back_permit(&mut self) {
        self.sends.permits.give_back();
        self.changes += 1;
    }

    pub fn leave_line(&mut self, turn: Turn) {
        self.sends.permits.leave_line(turn);
        self.changes += 1;
    }

    /// How the first `count` pieces of work went, once they have all finished.
    pub fn outcome_of_first(&self, count: u64) -> Result<()> {
        if self.sends.has_failure_among(count) { self.check_open() } else { Ok(()) }
    }

    /// Empties the completion queue.
    fn drain(&mut self) -> Quick {
        self.queues.poll(&mut self.polled)?;
        self.handle_polled()
    }

    /// Goes on to the end of the completion queue. A failed request is an error, after all have been
    /// handled.
    #[inline(always)]
    fn handle_polled(&mut self) -> Quick {
        let mut failure = None;
        loop {
            let count = self.polled.completions.len();
            for index in 0..count {
                let done @ Done { id, outcome } = self.polled.completions[index];
                if let Err(status) = outcome
                    && failure.is_none_or(|earlier| earlier == Status::Flushed)
                {
                    failure = Some(status);
                }
                self.record(done);
                if self.phase == Phase::Accepting && id & RECEIVE_FLAG != 0 && outcome.is_ok() {
                    self.queues.notice_data();
                    self.phase = Phase::Open;
                }
            }
            self.polled.completions.clear();
            self.changes += count as u64;
            if count < POLL_BATCH {
                return failure.map_or(Ok(()), |status| Err(Box::new(status.into())));
            }
            self.queues.poll(&mut self.polled)?;
        }
    }

    /// Destroys the queue pair, and so has every buffer back without waiting for the device.
    #[cold]
    pub fn close(&mut self, mut cause: Error) {
        if self.end.is_some() {
            return;
        }
        // An acknowledgement may have come just before the disconnection.
        let last_failure = self.drain().err();
        self.queues.stop();
        let failures = last_failure.into_iter().chain(self.drain().err());
        for failure in failures.filter(|it| it.status().is_some_and(|it| it != Status::Flushed)) {
            if cause.status() == Some(Status::Flushed) {
                cause = *failure;
            }
        }
        if cause.status() == Some(Status::Flushed) {
            cause = cause.for_flushed_work();
        }
        self.sends.end_windows();
        self.groups.drain(..).for_each(|group| _ = self.queues.leave(group));
        let is_destroyed = self.queues.destroy().is_ok();
        self.sends.abandon(is_destroyed, &mut self.completions);
        self.receives.abandon(is_destroyed, &mut self.completions);
        self.end = Some(cause);
        self.changes += 1;
    }
}
