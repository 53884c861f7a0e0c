//! Taking completions from the device.

use super::State;
use super::connection::Phase;
use super::receives::RECEIVE_FLAG;
use crate::Status;
use crate::backend::{Done, POLL_BATCH, Quick};

impl State {
    /// Takes completions, and posts what there is then room for.
    #[inline(never)]
    pub fn progress(&mut self) {
        self.attempt(|state| {
            if state.drain()? {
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

    /// Empties the completion queue, and says whether the connection's events are worth a look. A
    /// failed request is an error, after all have been recorded.
    #[inline(always)]
    pub(super) fn drain(&mut self) -> Quick<bool> {
        let (mut failure, mut has_events) = (None, false);
        loop {
            self.polled.clear();
            has_events |= self.queues.poll(&mut self.polled)?;
            for index in 0..self.polled.len() {
                let done = self.polled[index];
                if let Err(status) = done.outcome
                    && failure.is_none_or(|earlier| earlier == Status::Flushed)
                {
                    failure = Some(status);
                }
                self.record(done);
            }
            self.changes += self.polled.len() as u64;
            if self.polled.len() < POLL_BATCH {
                return failure.map_or(Ok(has_events), |status| Err(Box::new(status.into())));
            }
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
