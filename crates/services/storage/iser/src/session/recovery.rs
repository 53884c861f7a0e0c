//! What follows each new login, before any other command: the session checks that the disk is the
//! same, and then repeats the changes that the target may have lost.

use super::Session;
use super::fingerprint::Check;
use crate::blocks::FLUSH_DELAY;
use crate::clock::since_boot;
use crate::command::Command;
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy)]
pub enum Recovery {
    Checking(Check),
    Replaying,
}

impl Session {
    pub(super) fn start_check(&mut self, check: Check) -> Result<()> {
        if let Some(fingerprint) = &self.fingerprint {
            self.waiting.push_front(fingerprint.command(check, &self.settings.device)?);
            self.recovery = Some(Recovery::Checking(check));
        }
        Ok(())
    }

    /// Ends the recovery once all its commands have finished.
    pub(super) fn next_for_recovery(&mut self) -> Result<Option<Command>> {
        let (Some(recovery), Some(fingerprint)) = (self.recovery, &self.fingerprint) else {
            return Ok(None);
        };
        if self.in_flight() >= self.settings.depths.commands {
            return Ok(None);
        }
        let disk = fingerprint.geometry;
        let waiting = self.waiting.pop_front_if(|command| command.is_for_recovery());
        if waiting.is_some() || matches!(recovery, Recovery::Checking(_)) {
            return Ok(waiting);
        }
        let repeat =
            self.journal.next_repeat(&disk, &self.settings.device).map_err(Error::other)?;
        if repeat.is_none() && self.in_flight() == 0 {
            self.recovery = None;
        }
        Ok(repeat)
    }

    pub(super) fn continue_recovery(&mut self, command: Command, result: Result<()>) -> Result<()> {
        match (self.recovery, &self.fingerprint) {
            (Some(Recovery::Checking(check)), Some(fingerprint)) => {
                result?;
                match fingerprint.judge(check, command.data.as_deref().unwrap_or_default()) {
                    Ok(Some(next)) => self.start_check(next)?,
                    Ok(None) => self.start_replay(),
                    Err(error) => self.give_up(error),
                }
            }
            _ => result.unwrap_or_else(|error| self.note_loss(&error)),
        }
        Ok(())
    }

    fn start_replay(&mut self) {
        tracing::info!("logged in to {} again", self.settings.portal);
        // The session's own clock stands still while its program is stopped or busy elsewhere, and
        // other initiators may have written since.
        let timeout = self.settings.timeout;
        if self.journal.age(since_boot).is_some_and(|age| age > FLUSH_DELAY + timeout) {
            let message = format_args!("there was no new login within {timeout:?}");
            self.abandon_changes(
                self.journal.position(),
                &Error::new(ErrorKind::TimedOut, message),
            );
        }
        self.journal.start_replay();
        self.recovery = Some(Recovery::Replaying);
    }
}
