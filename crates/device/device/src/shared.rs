//! What the program's threads and the background thread share, and how they take turns.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use rustc_hash::FxHashSet;
use softrdma_host::{Drops, Membership};
use softrdma_os::{Bell, PrivateFd, lock};
use softrdma_wire::Gid;

use crate::agent::AgentThread;
use crate::engine::Engine;
use crate::faults::Script;
use crate::verbs::Idleness;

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
    pub idleness: Idleness,
    /// One of the program's threads sleeps on the links.
    pub has_sleeper: bool,
    /// So many more armings are taken to lead to a wait in the device, as the last have.
    pub armings_for_waits: u8,
}

pub(crate) struct Shared {
    state: Mutex<State>,
    /// Threads that are waiting for `state`.
    contenders: AtomicU32,
    /// Outside the lock, so that a napping thread can look without disturbing the program.
    pub polls: AtomicU64,
    pub has_slept: AtomicBool,
    pub was_armed: AtomicBool,
    /// See [`crate::Device::offer_core`].
    pub yield_is_due: AtomicBool,
    pub is_closing: AtomicBool,
    /// See [`crate::rejoin`].
    pub is_rejoining: AtomicBool,
    pub agent: Mutex<Option<AgentThread>>,
    /// The addresses whose port a thread has waited for.
    pub awaited: Mutex<FxHashSet<Gid>>,
    /// Fault rules wait for calls or for their time.
    pub has_rules: AtomicBool,
    /// Never held together with another lock.
    pub script: Mutex<Script>,
    /// Wakes the thread.
    pub alarm: Bell<PrivateFd>,
    /// A copy of the local link's descriptor.
    pub lanes: Option<PrivateFd>,
    /// After `state`: the slot's sockets must close before the slot is given up.
    pub membership: Mutex<Membership>,
}

impl Shared {
    pub fn new(
        engine: Engine,
        membership: Membership,
        alarm: Bell<PrivateFd>,
        lanes: Option<PrivateFd>,
    ) -> Self {
        let (thread, idleness) = (Thread::Awake, Idleness::default());
        Self {
            state: Mutex::new(State {
                engine,
                thread,
                idleness,
                has_sleeper: false,
                armings_for_waits: 0,
            }),
            contenders: AtomicU32::new(0),
            polls: AtomicU64::new(0),
            has_slept: AtomicBool::new(false),
            was_armed: AtomicBool::new(false),
            yield_is_due: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
            is_rejoining: AtomicBool::new(false),
            agent: Mutex::new(None),
            awaited: Mutex::default(),
            has_rules: AtomicBool::new(false),
            script: Mutex::default(),
            alarm,
            lanes,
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

    /// For those who lock in a loop, and would otherwise always be first. The caller holds no lock.
    #[inline(always)]
    pub fn let_others_lock(&self) {
        const MOST_YIELDS: u32 = 16;
        for _ in (0..MOST_YIELDS).take_while(|_| self.contenders.load(Relaxed) > 0) {
            std::hint::cold_path();
            std::thread::yield_now();
        }
    }

    /// Unlocks after a call that may have left work or a deadline that the thread does not know of.
    #[inline(always)]
    pub fn unlock(&self, mut state: MutexGuard<'_, State>) {
        let State { engine, thread, .. } = &mut *state;
        let is_needed = match *thread {
            Thread::Awake => false,
            Thread::Napping => engine.outlets.udp.has_new_cold_socket(),
            Thread::Watching { until } => {
                engine.outlets.udp.has_new_cold_socket()
                    || engine.queues.drops != Drops::default()
                    || engine.deadline().is_some_and(|due| until.is_none_or(|until| due < until))
            }
        };
        if is_needed {
            self.unlock_and_wake(state);
        }
    }

    #[cold]
    pub fn unlock_and_wake(&self, mut state: MutexGuard<'_, State>) {
        state.thread = Thread::Awake;
        drop(state);
        self.wake();
    }

    pub fn wake(&self) {
        self.alarm.ring();
    }

    /// The caller holds the lock.
    #[inline(always)]
    pub fn count_polls(&self, count: u64) {
        self.polls.store(self.polls.load(Relaxed) + count, Relaxed);
    }
}
