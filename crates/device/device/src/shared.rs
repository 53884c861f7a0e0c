//! What the program's threads and the background thread share, and how they take turns.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Weak};
use std::time::Instant;

use softrdma_host::{Drops, Membership};
use softrdma_os::{Bell, PrivateFd, lock};

use crate::Agent;
use crate::engine::Engine;
use crate::faults::Script;

/// What the background thread is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Thread {
    /// It will look at the engine before it sleeps.
    Awake,
    /// It leaves the links and the timers to the program.
    Napping,
    Watching {
        until: Option<Instant>,
    },
}

pub(crate) struct State {
    pub engine: Engine,
    pub thread: Thread,
    /// Counts the program's posts and polls.
    pub calls: u64,
    /// While the program's polls find nothing: when it next offers its core.
    pub spin_until: Option<Instant>,
}

pub(crate) struct Shared {
    state: Mutex<State>,
    /// Threads that are waiting for `state`.
    contenders: AtomicU32,
    /// Outside the lock, so that a napping thread can look without disturbing the program.
    pub polls: AtomicU64,
    /// Set after each nap, so that timers do not wait for so many polls of a program that is slow.
    pub round_is_due: AtomicBool,
    pub was_armed: AtomicBool,
    pub is_closing: AtomicBool,
    /// See [`crate::rejoin`].
    pub is_rejoining: AtomicBool,
    pub agent: Mutex<Option<Weak<dyn Agent>>>,
    pub agent_is_due: AtomicBool,
    /// Who wants to hear of the program's calls: the bits of [`crate::verb`].
    pub watchers: AtomicU8,
    /// Never held together with another lock.
    pub script: Mutex<Script>,
    /// Wakes the thread.
    pub alarm: Bell<PrivateFd>,
    /// After `state`: the slot's sockets must close before the slot is given up.
    pub membership: Mutex<Membership>,
}

impl Shared {
    pub fn new(engine: Engine, membership: Membership, alarm: Bell<PrivateFd>) -> Self {
        Self {
            state: Mutex::new(State { engine, thread: Thread::Awake, calls: 0, spin_until: None }),
            contenders: AtomicU32::new(0),
            polls: AtomicU64::new(0),
            round_is_due: AtomicBool::new(false),
            was_armed: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
            is_rejoining: AtomicBool::new(false),
            agent: Mutex::new(None),
            agent_is_due: AtomicBool::new(false),
            watchers: AtomicU8::new(0),
            script: Mutex::default(),
            alarm,
            membership: Mutex::new(membership),
        }
    }

    #[inline(always)]
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.try_lock().unwrap_or_else(|_| self.contend())
    }

    #[cold]
    fn contend(&self) -> MutexGuard<'_, State> {
        self.contenders.fetch_add(1, Relaxed);
        let state = lock(&self.state);
        self.contenders.fetch_sub(1, Relaxed);
        state
    }

    /// For those who lock in a loop, and would otherwise always be first.
    #[inline(always)]
    pub fn lock_after_others(&self) -> MutexGuard<'_, State> {
        if self.contenders.load(Relaxed) > 0 {
            self.give_way();
        }
        self.lock()
    }

    #[cold]
    #[inline(never)]
    fn give_way(&self) {
        const MOST_YIELDS: u32 = 16;
        for _ in (0..MOST_YIELDS).take_while(|_| self.contenders.load(Relaxed) > 0) {
            std::thread::yield_now();
        }
    }

    /// Unlocks after a call that may have left work or a deadline that the thread does not know of.
    #[inline]
    pub fn unlock(&self, mut state: MutexGuard<'_, State>, now: Instant) {
        let State { engine, thread, .. } = &mut *state;
        let is_needed = match *thread {
            Thread::Awake => false,
            Thread::Napping => engine.outlets.udp.has_new_cold_socket(),
            Thread::Watching { until } => {
                engine.outlets.udp.has_new_cold_socket()
                    || engine.queues.drops != Drops::default()
                    || engine.deadline(now).is_some_and(|due| until.is_none_or(|until| due < until))
            }
        };
        if is_needed {
            *thread = Thread::Awake;
            drop(state);
            self.wake();
        }
    }

    /// As [`Self::unlock`], for a call that has not read the time and has left the UDP link alone.
    #[inline(always)]
    pub fn unlock_briefly(&self, state: MutexGuard<'_, State>) {
        if let Thread::Watching { .. } = state.thread {
            std::hint::cold_path();
            self.unlock(state, Instant::now());
        }
    }

    pub fn wake(&self) {
        self.alarm.ring();
    }
}
