//! The threads of one client.
//!
//! One of them, the leader, receives a request and carries it out itself, so that a quick request
//! costs no hand-off. If the request is slow, another thread takes the lead and goes on receiving.
//! The leader asks for that when it can tell beforehand, and the watchdog does when it cannot.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use softrdma_os::lock;

use crate::budget::Charge;

/// How long a thread without work is kept.
const LINGER: Duration = Duration::from_secs(2);

/// Stands for one request that the leader has taken on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ticket(u64);

#[derive(Default)]
pub struct WorkerPool {
    /// Odd while the leader is in a request, which is then its ticket.
    progress: AtomicU64,
    roster: Mutex<Roster>,
    vacancy: Condvar,
}

#[derive(Default)]
struct Roster {
    has_leader: bool,
    is_disbanded: bool,
    /// Threads that wait for the lead, or are starting and will.
    spares: usize,
    /// One for each thread but the first.
    charges: Vec<Charge>,
}

/// What the watchdog saw when it looked.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress(u64);

impl Progress {
    pub fn request(self) -> Option<Ticket> {
        (self.0 % 2 == 1).then_some(Ticket(self.0))
    }
}

impl WorkerPool {
    pub fn progress(&self) -> Progress {
        Progress(self.progress.load(Ordering::SeqCst))
    }

    pub fn begin_request(&self) -> Ticket {
        Ticket(self.progress.fetch_add(1, Ordering::SeqCst) + 1)
    }

    /// Only one caller succeeds for each ticket: the leader, who then keeps the lead, or whoever
    /// relieves it.
    pub fn redeem(&self, Ticket(ticket): Ticket) -> bool {
        let order = Ordering::SeqCst;
        self.progress.compare_exchange(ticket, ticket + 1, order, order).is_ok()
    }

    /// Passes the lead on, if the leader is still in the request of `ticket`. Fails only if there
    /// is no spare thread and `hire` cannot start one, which must then call [`Self::await_lead`].
    pub fn relieve(&self, ticket: Ticket, hire: impl FnOnce() -> io::Result<Charge>) -> bool {
        let mut roster = lock(&self.roster);
        if self.progress().request() != Some(ticket) {
            return true;
        }
        if roster.spares == 0 {
            let Ok(charge) = hire() else { return false };
            roster.charges.push(charge);
            roster.spares += 1;
        }
        if self.redeem(ticket) {
            roster.has_leader = false;
            self.vacancy.notify_one();
        }
        true
    }

    /// For the first thread, and for one that has lost the lead.
    pub fn join_spares(&self) {
        lock(&self.roster).spares += 1;
    }

    /// Says whether this spare thread is now the leader. If not, it is to end.
    pub fn await_lead(&self) -> bool {
        let is_taken = |roster: &mut Roster| roster.has_leader && !roster.is_disbanded;
        let waited = self.vacancy.wait_timeout_while(lock(&self.roster), LINGER, is_taken);
        let (mut roster, _) = waited.unwrap_or_else(PoisonError::into_inner);
        roster.spares -= 1;
        if roster.has_leader || roster.is_disbanded {
            roster.charges.pop();
            return false;
        }
        roster.has_leader = true;
        true
    }

    pub fn disband(&self) {
        lock(&self.roster).is_disbanded = true;
        self.vacancy.notify_all();
    }
}
