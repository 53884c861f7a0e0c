//! What an endpoint holds, and its closing.

use std::collections::VecDeque;
use std::net::IpAddr;

use softrdma_os::Spin;

use super::connection::Phase;
use super::permits::Turn;
use super::places::Ready;
use super::receives::Receives;
use super::sends::Sends;
use super::waiting::Waiters;
use crate::backend::{Done, Queues, Quick, Shape};
use crate::{Completion, Device, Error, Message, Peer, Result, Status};

pub struct State {
    pub sends: Sends,
    pub receives: Receives,
    /// A queue pair's finished requests.
    pub completions: VecDeque<Ready>,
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
    pub(super) spin: Spin,
    /// Room for what a poll gives.
    pub(super) polled: Vec<Done>,
}

impl State {
    pub fn new(device: Device, shape: Shape, queues: Box<dyn Queues>) -> Self {
        Self {
            sends: Sends::new(shape),
            receives: Receives::new(shape),
            completions: VecDeque::new(),
            waiters: Waiters::default(),
            changes: 0,
            end: None,
            phase: if shape.local.is_some() { Phase::Open } else { Phase::Idle },
            peer: None,
            groups: Vec::new(),
            shape,
            queues,
            spin: shape.spin,
            device,
            polled: Vec::new(),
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
    #[inline]
    pub fn next_message(&mut self) -> Result<Message> {
        let message = self.receives.inbox.pop_front().ok_or_else(|| self.cause())?;
        self.attempt(|state| state.receives.refill(&mut *state.queues, &state.device));
        Ok(message)
    }

    /// As [`Self::next_message`].
    #[inline]
    pub fn next_completion(&mut self) -> Result<Completion> {
        match self.completions.pop_front() {
            None => Err(self.cause()),
            Some(Ready::Send(index)) => Ok(self.sends.hand_over(index as usize)),
            Some(Ready::Receive(index)) => Ok(self.receives.hand_over(index as usize)),
        }
    }

    #[cold]
    fn cause(&self) -> Error {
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
