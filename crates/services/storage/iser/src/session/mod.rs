//! A session that outlives its connections: it queues commands, repeats them, and logs in again.
//!
//! It logs in again only when there is a command to send or a change to flush, so a target that has
//! asked an idle initiator to log out is left in peace.

mod durability;
mod fingerprint;
mod recovery;

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::epoll;
use softrdma::Buffer;

use self::fingerprint::Check;
pub use self::fingerprint::Fingerprint;
use self::recovery::Recovery;
use crate::blocks::Journal;
use crate::clock::{Clock, TICK};
use crate::command::{Command, Verdict};
use crate::connection::{Connection, Event};
use crate::initiator::Settings;
use crate::protocol::LOGOUT_TIMEOUT;
use crate::{Error, ErrorKind, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_secs(1);

pub struct Session {
    pub settings: Settings,
    /// Checked after each new login, before any other command goes out.
    pub fingerprint: Option<Fingerprint>,
    pub finished: VecDeque<(Command, Result<()>)>,
    /// Why acknowledged changes may be gone. Take it before anything in `finished`.
    pub loss: Option<Error>,
    pub logins: u64,
    connection: Option<Connection>,
    waiting: VecDeque<Command>,
    /// While there is one, only its commands are sent.
    recovery: Option<Recovery>,
    journal: Journal,
    /// A flush that nobody asked for is waiting or in flight.
    is_flushing: bool,
    clock: Clock,
    next_tick: Instant,
    /// No connection is started and no command is sent before this.
    paused_until: Instant,
    /// Connections that have ended since a command last finished, and the last thing that went wrong.
    failures: u32,
    trouble: Option<Error>,
}

impl Session {
    /// Logs in, with one attempt.
    pub fn open(settings: Settings) -> Result<Self> {
        let mut clock = Clock::new();
        let now = clock.now();
        let mut session = Self {
            connection: Some(Connection::start(now, &settings)?),
            settings,
            fingerprint: None,
            finished: VecDeque::new(),
            waiting: VecDeque::new(),
            logins: 0,
            loss: None,
            recovery: None,
            journal: Journal::default(),
            is_flushing: false,
            clock,
            next_tick: now,
            paused_until: now,
            failures: 0,
            trouble: None,
        };
        while session.connection.as_ref().is_some_and(|it| !it.is_logged_in()) {
            session.try_step(TICK)?;
        }
        Ok(session)
    }

    pub fn has_room(&self) -> bool {
        self.is_below_depth() && !self.journal.is_full()
    }

    fn is_below_depth(&self) -> bool {
        self.in_flight() + self.waiting.len() < self.settings.depths.commands
    }

    fn in_flight(&self) -> usize {
        self.connection.as_ref().map_or(0, Connection::in_flight)
    }

    /// Takes a command for which there is room, and sends it if it can.
    pub fn submit(&mut self, mut command: Command) {
        let now = self.clock.now();
        command.since = Some(now);
        self.waiting.push_back(command);
        if let Err(error) = self.transmit(now) {
            self.lose(error);
        }
    }

    /// Runs a command on a session that has no others, and returns its buffer.
    pub fn run(&mut self, command: Command) -> Result<Option<Buffer>> {
        self.submit(command);
        loop {
            match self.finished.pop_front() {
                Some((command, result)) => return result.map(|()| command.data),
                None => self.step(TICK),
            };
        }
    }

    /// Handles one PDU, waiting up to `timeout` for it, and sends what is due. Says whether one came,
    /// or the connection changed.
    pub fn step(&mut self, timeout: Duration) -> bool {
        self.try_step(timeout).unwrap_or_else(|error| {
            self.lose(error);
            true
        })
    }

    /// Makes `events` readable for whatever arrives from now on.
    pub fn arm(&mut self, events: BorrowedFd<'_>) {
        if let Err(error) = self.try_arm(events) {
            self.lose(error);
        }
    }

    /// How long until something is due even if nothing arrives.
    pub fn time_to_sleep(&mut self) -> Duration {
        let now = self.clock.now();
        let is_paused = !self.waiting.is_empty() && self.paused_until > now;
        let wake = if is_paused { self.paused_until.min(self.next_tick) } else { self.next_tick };
        wake.saturating_duration_since(now)
    }

    pub fn log_out(mut self) -> Result<()> {
        self.waiting.clear();
        (self.fingerprint, self.recovery) = (None, None);
        let now = self.clock.now();
        self.connection.take_if(|connection| !connection.is_logged_in());
        self.connection.iter_mut().for_each(|connection| connection.log_out(now + LOGOUT_TIMEOUT));
        self.transmit(now)?;
        while self.connection.is_some() {
            self.try_step(TICK)?;
        }
        Ok(())
    }

    fn try_arm(&mut self, events: BorrowedFd<'_>) -> Result<()> {
        let Some(connection) = &mut self.connection else { return Ok(()) };
        if connection.notifier.is_none() {
            let notifier = connection.wire().channel.notifier().map_err(Error::other)?;
            let (data, flags) = (epoll::EventData::new_u64(0), epoll::EventFlags::IN);
            epoll::add(events, &notifier, data, flags).map_err(Error::other)?;
            connection.notifier = Some(notifier);
        }
        connection.notifier.iter_mut().for_each(softrdma::Notifier::reset);
        Ok(())
    }

    fn try_step(&mut self, timeout: Duration) -> Result<bool> {
        let timeout = if timeout.is_zero() { timeout } else { timeout.min(self.time_to_sleep()) };
        let received = match &self.connection {
            Some(connection) => connection.receive(timeout)?,
            None => {
                thread::sleep(timeout);
                None
            }
        };
        let (now, has_received) = (self.clock.now(), received.is_some());
        let was_connected = self.connection.is_some();
        if let (Some(connection), Some(received)) = (&mut self.connection, received)
            && let Some(event) = connection.handle(now, received)?
        {
            self.handle(now, event)?;
        }
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.check_timeouts(now)?;
        }
        self.transmit(now)?;
        Ok(has_received || was_connected != self.connection.is_some())
    }

    fn transmit(&mut self, now: Instant) -> Result<()> {
        self.flush_if_due(now);
        let may_start = now >= self.paused_until;
        if self.connection.is_none() && may_start && !self.waiting.is_empty() {
            self.connection = Some(Connection::start(now, &self.settings)?);
        }
        while may_start
            && self.connection.as_ref().is_some_and(Connection::admits_command)
            && let Some(mut command) = self.next_command()?
            && let Some(connection) = &mut self.connection
        {
            command.covers = command.covers.and(Some(self.journal.position()));
            connection.issue(now, command)?;
        }
        self.connection.as_mut().map_or(Ok(()), |connection| connection.transmit(now))
    }

    fn next_command(&mut self) -> Result<Option<Command>> {
        Ok(match self.next_for_recovery()? {
            None if self.recovery.is_none() => self.waiting.pop_front(),
            command => command,
        })
    }

    fn handle(&mut self, now: Instant, event: Event) -> Result<()> {
        match event {
            Event::LoggedIn => {
                self.logins += 1;
                self.start_check(Check::Shape)?;
            }
            Event::LoggedOut => {
                if self.fingerprint.is_some() {
                    tracing::info!("logged out, as {} asked", self.settings.portal);
                }
                self.disconnect();
            }
            Event::Answered(mut command, Verdict::Retry(reason)) => {
                self.paused_until = self.paused_until.max(now + pause(command.retries));
                self.trouble = Some(reason);
                command.retries += 1;
                self.waiting.push_front(command);
            }
            Event::Answered(command, Verdict::Final(result)) if command.is_for_recovery() => {
                self.continue_recovery(command, result)?;
            }
            Event::Answered(command, Verdict::Final(result)) => {
                (self.failures, self.trouble) = (0, None);
                self.finish(command, result);
            }
            Event::Rejected(command, error) => {
                if let Some(command) = command.filter(|it| !it.is_for_recovery()) {
                    self.finish(command, Err(error.clone()));
                }
                return Err(error);
            }
        }
        Ok(())
    }

    fn check_timeouts(&mut self, now: Instant) -> Result<()> {
        let timeout = self.settings.timeout;
        let in_flight = self.connection.iter().flat_map(Connection::commands);
        let oldest = in_flight.chain(&self.waiting).filter_map(|command| command.since).min();
        if oldest.is_some_and(|since| now >= since + timeout) {
            let cause = self.trouble.clone();
            let cause = cause.unwrap_or_else(|| Error::connection("the target takes no commands"));
            let message = format_args!("gave up after {timeout:?}: {cause}");
            self.give_up(Error::new(ErrorKind::TimedOut, message));
        }
        self.connection
            .as_ref()
            .map_or(Ok(()), |connection| connection.check_alive(now, timeout / 2))
    }

    #[cold]
    fn lose(&mut self, error: Error) {
        if self.failures == 0 {
            tracing::warn!("lost the session with {}: {error}", self.settings.portal);
        }
        // The same secrets would only be refused again.
        if error.kind() == ErrorKind::Authentication {
            return self.give_up(error);
        }
        self.trouble = Some(error);
        self.disconnect();
        let now = self.clock.now();
        self.flush_if_due(now);
    }

    /// Puts what was in flight back in line.
    fn disconnect(&mut self) {
        for (command, revoked) in
            self.connection.take().into_iter().flat_map(Connection::close).rev()
        {
            match revoked {
                Err(error) if !command.is_for_recovery() => self.finish(command, Err(error)),
                _ => self.waiting.push_front(command),
            }
        }
        self.waiting.retain(|command| !command.is_for_recovery());
        self.recovery = None;
        self.paused_until = self.clock.now() + pause(self.failures.saturating_mul(3));
        self.failures = self.failures.saturating_add(1);
    }

    /// Fails every command, and drops the unflushed changes. A later one starts afresh.
    fn give_up(&mut self, error: Error) {
        self.disconnect();
        self.abandon_changes(self.journal.position(), &error);
        while let Some(command) = self.waiting.pop_front() {
            self.finish(command, Err(error.clone()));
        }
    }
}

/// The first retry follows at once, and then the pause doubles.
fn pause(retries: u32) -> Duration {
    let doubled = |times| FIRST_PAUSE.saturating_mul(2u32.saturating_pow(times));
    retries.checked_sub(1).map_or(Duration::ZERO, doubled).min(MAX_PAUSE)
}
