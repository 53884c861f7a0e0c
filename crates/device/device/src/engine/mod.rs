//! Everything behind the device's lock. It owns no thread: whoever holds the lock does the work.

mod briefs;
mod checking;
mod counting;
mod direct;
mod faults;
mod lifecycle;
mod neighbours;
mod notices;
mod outlets;
mod pairs;
mod peers;
mod queues;
mod sending;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Instant;

use softrdma_host::Drops;
use softrdma_transport::Span;
use softrdma_wire::Qpn;

use self::briefs::MOST_GLANCES;
pub(crate) use self::checking::View;
pub(crate) use self::counting::is_tracing;
pub(crate) use self::neighbours::Neighbours;
pub(crate) use self::notices::CqObserver;
use self::notices::Observers;
pub use self::notices::{AsyncEvent, Observer};
pub(crate) use self::outlets::Outlets;
pub(crate) use self::pairs::Pairs;
pub(crate) use self::queues::Queues;
use crate::clock::RoughClock;

/// Timers wait for the packets that have come already, since those may be the answers: the process
/// may not have run for a while. A steady stream holds them up for only this many rounds.
const MOST_ROUNDS_WITHOUT_TIMERS: u32 = 256;
/// Rounds enough for all the notes that a lane can hold unread.
const MOST_CATCHING_UP: u32 = 64;

pub(crate) struct Engine {
    pub queues: Queues,
    pub outlets: Outlets,
    pub observers: Observers,
    timers: BTreeSet<(Instant, Qpn)>,
    rounds_without_timers: u32,
    spans: Vec<Span>,
    clock: RoughClock,
    /// Until the next whole round is due.
    glances_left: u32,
}

impl Engine {
    pub fn new(queues: Queues, outlets: Outlets) -> Self {
        let (observers, timers, spans) = Default::default();
        Self {
            queues,
            outlets,
            observers,
            timers,
            rounds_without_timers: 0,
            spans,
            clock: RoughClock::new(),
            glances_left: 0,
        }
    }

    /// One bounded round of receiving and sending. Says whether there was anything to do.
    ///
    /// Acknowledgements leave before the program can see the completions that go with them, so a
    /// program that ends at once does not fail its peer.
    #[inline]
    pub fn progress(&mut self, now: Instant) -> bool {
        let received = self.receive(now);
        self.rounds_without_timers += 1;
        if !received || self.rounds_without_timers > MOST_ROUNDS_WITHOUT_TIMERS {
            self.rounds_without_timers = 0;
            self.expire_timers(now);
        }
        let served = self.serve_all(now);
        self.outlets.flush(now);
        self.announce(now);
        self.glances_left = if self.outlets.udp.is_idle() { MOST_GLANCES } else { 0 };
        received || served
    }

    /// Takes in what has come already.
    pub fn catch_up(&mut self, now: Instant) {
        for _ in (0..MOST_CATCHING_UP).take_while(|_| self.progress(now)) {}
    }

    /// Sends what one queue pair has, as far as its link allows.
    #[inline]
    pub fn push(&mut self, qpn: Qpn, now: Instant) {
        if let Ok((pair, mut cx)) = self.queues.pair(qpn, now) {
            pair.qp.flush_if_stopped(&mut cx);
        }
        self.serve(qpn, false, now);
        self.glances_left = 0;
        self.outlets.flush(now);
        self.announce(now);
    }

    /// When [`Self::progress`] is next needed, if no packet or doorbell comes first.
    pub fn deadline(&mut self, now: Instant) -> Option<Instant> {
        if self.queues.pairs.ready_count() > 0 {
            return Some(now);
        }
        self.timers.first().map(|(due, _)| *due).into_iter().chain(self.outlets.deadline(now)).min()
    }

    #[inline]
    fn receive(&mut self, now: Instant) -> bool {
        if self.outlets.is_port_down {
            return self.receive_while_down(now);
        }
        let (queues, Outlets { udp, local, .. }) = (&mut self.queues, &mut self.outlets);
        let locally = local
            .as_mut()
            .is_some_and(|local| local.receive(|delivery| queues.deliver_local(delivery, now)));
        let mut drops = Drops::default();
        let by_udp = udp.receive(now, &mut drops, |arrival| queues.deliver(arrival, now));
        if by_udp {
            queues.drops += drops;
        }
        locally || by_udp
    }
}
