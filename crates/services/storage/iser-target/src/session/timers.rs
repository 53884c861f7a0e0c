//! Deadlines: for the login, for a sign of life, and for the logout at shutdown.

use std::time::Instant;

use super::unasked::Notice;
use super::{End, Session};
use crate::memory::Memory;

pub struct Timers {
    /// A PDU has come since the clock was last seen.
    pub has_heard: bool,
    /// When the PDUs that come next count as having arrived.
    pub arrival: Instant,
    silent_since: Instant,
    has_pinged: bool,
    started: Instant,
    logout_due: Option<Instant>,
}

impl Timers {
    pub fn new(now: Instant) -> Self {
        Self {
            has_heard: false,
            arrival: now,
            silent_since: now,
            has_pinged: false,
            started: now,
            logout_due: None,
        }
    }
}

impl<M: Memory> Session<M> {
    pub fn date_arrivals(&mut self, now: Instant) {
        self.timers.arrival = now;
    }

    pub fn handle_time(&mut self, now: Instant) {
        if std::mem::take(&mut self.timers.has_heard) {
            (self.timers.silent_since, self.timers.has_pinged) = (now, false);
        }
        if now < self.poll_timeout() {
            return;
        }
        if self.timers.logout_due.is_some_and(|due| now >= due) {
            self.end(End::TimedOut("the initiator did not log out when asked"));
        } else if !self.is_normal() {
            self.end(End::TimedOut("the login or discovery took too long"));
        } else if self.timers.has_pinged {
            self.end(End::TimedOut("the initiator does not answer"));
        } else {
            // Counted from now, in case it was this process that stood still.
            (self.timers.silent_since, self.timers.has_pinged) = (now, true);
            self.ping();
        }
    }

    pub fn poll_timeout(&self) -> Instant {
        let (timers, timeouts) = (&self.timers, &self.slot.slots.config.timeouts);
        let due = match self.is_normal() {
            false => timers.started + timeouts.login,
            true if timers.has_pinged => timers.silent_since + timeouts.ping,
            true => timers.silent_since + timeouts.idle,
        };
        timers.logout_due.map_or(due, |logout| logout.min(due))
    }

    /// Asks the initiator to log out (11.9.1), and serves it until it has or its time is up.
    pub fn request_logout(&mut self, now: Instant) {
        if !self.is_normal() || self.is_libiscsi {
            self.end(End::Closed);
        } else if self.timers.logout_due.is_none() {
            let time = self.slot.slots.config.timeouts.logout;
            self.timers.logout_due = Some(now + time);
            self.notify(Notice::LogoutRequest { seconds: time.as_secs() as u16 });
        }
    }
}
