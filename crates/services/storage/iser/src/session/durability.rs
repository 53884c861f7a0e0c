//! Keeps each acknowledged change until a flush has covered it, and flushes unasked to bound them.

use std::time::Instant;

use super::Session;
use crate::blocks::FLUSH_DELAY;
use crate::clock::since_boot;
use crate::command::Command;
use crate::{Error, ErrorKind, Result};

impl Session {
    pub fn is_flushed(&self) -> bool {
        self.journal.age(since_boot).is_none() && self.loss.is_none()
    }

    /// Without a connection, the flush is what leads to a new login or to the timeout.
    pub(super) fn flush_if_due(&mut self, now: Instant) {
        if !self.is_flushing
            && let Some(fingerprint) = &self.fingerprint
            && let Some(age) = self.journal.age(since_boot)
            && (age >= FLUSH_DELAY || self.journal.is_half_full() || self.connection.is_none())
            && self.is_below_depth()
        {
            let flush = Command::flush(fingerprint.geometry.lun);
            self.waiting.push_back(Command { since: Some(now), ..flush });
            self.is_flushing = true;
        }
    }

    pub(super) fn finish(&mut self, mut command: Command, result: Result<()>) {
        if let Some(position) = command.covers {
            self.is_flushing &= command.part.is_some();
            match &result {
                Ok(()) => _ = self.journal.release(position),
                Err(error) => self.abandon_changes(position, error),
            }
        }
        if let (Some((change, bytes)), Ok(())) = (command.change.take(), &result) {
            self.journal.record(since_boot(), change, bytes, command.data.take());
        }
        self.finished.push_back((command, result));
    }

    /// Drops the changes before `position`, though they may not be on stable storage.
    pub(super) fn abandon_changes(&mut self, position: u64, cause: &Error) {
        if self.journal.release(position) {
            self.note_loss(cause);
        }
    }

    pub(super) fn note_loss(&mut self, cause: &Error) {
        // A caller that is told of a full disk would make room, flush again and go on.
        let kind = Some(cause.kind()).filter(|it| *it == ErrorKind::TimedOut);
        let message = format_args!("unflushed writes may be lost: {cause}");
        self.loss = Some(Error::new(kind.unwrap_or(ErrorKind::Other), message));
    }
}
