//! Holds an ACK back for a moment when the program is about to answer, so that the two cross the
//! kernel as one GSO batch. A trip through the kernel is most of a small message's time.

use std::time::{Duration, Instant};

use softrdma_wire::Headers;

use super::outbox::Track;

/// A request this soon after an ACK is an answer. No ACK waits longer while the program polls.
const PROMPTLY: Duration = Duration::from_micros(50);
/// Answers in a row before ACKs are held. Each saves about a tenth of what a wait in vain costs.
const MIN_ANSWERS: u32 = 16;

#[derive(Clone, Copy)]
pub(super) struct Ack {
    pub track: Track,
    pub headers: Headers,
}

#[derive(Default)]
pub(super) struct Acks {
    answers: u32,
    /// Where the last ACK leads and until when a request would answer it, while none has.
    unanswered: Option<(Track, Instant)>,
    held: Option<Ack>,
}

impl Acks {
    #[inline]
    pub fn held(&self) -> Option<&Ack> {
        self.held.as_ref()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.held.and(self.unanswered).map(|(_, until)| until)
    }

    /// Gives the ACKs that must leave now.
    pub fn offer(&mut self, now: Instant, ack: Ack, may_hold: bool) -> [Option<Ack>; 2] {
        self.give_up_if_late(now);
        // A stream of ACKs must not put the deadline off for ever.
        let until = self.unanswered.map_or(now + PROMPTLY, |(_, until)| until);
        self.unanswered = Some((ack.track, until));
        // The newer of one queue pair's ACKs says all that the older did.
        let other = self.held.take().filter(|held| {
            (held.track, held.headers.destination) != (ack.track, ack.headers.destination)
        });
        if may_hold && other.is_none() && self.answers >= MIN_ANSWERS {
            self.held = Some(ack);
            return [None; 2];
        }
        [other, Some(ack)]
    }

    #[inline]
    pub fn note_request(&mut self, now: Instant, track: &Track) {
        self.give_up_if_late(now);
        if self.unanswered.take_if(|(awaited, _)| awaited == track).is_some() {
            self.answers = self.answers.saturating_add(1);
        }
    }

    /// The delayed ACK, once it has been answered or has waited long enough.
    pub fn take_due(&mut self, now: Instant) -> Option<Ack> {
        self.give_up_if_late(now);
        self.held.take_if(|_| self.unanswered.is_none())
    }

    #[inline]
    pub fn take(&mut self) -> Option<Ack> {
        self.held.take()
    }

    #[inline]
    fn give_up_if_late(&mut self, now: Instant) {
        if self.unanswered.take_if(|(_, until)| *until <= now).is_some() {
            self.answers = 0;
        }
    }
}
