//! A shard: an engine with its own lock, slot and background thread, and how threads take turns at it.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::Instant;

use softrdma_host::{Drops, Membership, Slot};
use softrdma_os::{Bell, PrivateFd, lock};

use crate::Result;
use crate::engine::Engine;
use crate::error::failed_to;
use crate::verbs::Idleness;

/// What the background thread is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Thread {
    /// It will look at the engine before it sleeps.
    Awake,
    /// It leaves the links and the timers to the program.
    PollingMode,
    InterruptMode {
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

/// Aligned so that no two share a cache line.
#[repr(align(128))]
pub(crate) struct Shard {
    pub index: usize,
    pub slot: Slot,
    state: Mutex<State>,
    /// Threads that are waiting for `state`.
    contenders: AtomicU32,
    /// Outside the lock, so that a napping thread can look without disturbing the program.
    pub polls: AtomicU64,
    /// `polls`, when a poller of another shard last looked.
    pub polls_seen: AtomicU64,
    pub has_slept: AtomicBool,
    pub was_armed: AtomicBool,
    /// See [`crate::Device::offer_core`].
    pub yield_is_due: AtomicBool,
    /// See [`crate::rejoin`].
    pub is_rejoining: AtomicBool,
    /// Wakes the thread.
    pub alarm: Bell<PrivateFd>,
    /// A copy of the local link's descriptor.
    pub rings: Option<PrivateFd>,
    /// After `state`: the slot's sockets must close before the slot is given up.
    pub membership: Mutex<Membership>,
}

impl Shard {
    pub fn new(index: usize, engine: Engine, membership: Membership) -> Result<Arc<Self>> {
        let failed = failed_to("make descriptors for the device's thread");
        let rings = engine.egress.local.as_ref().map(duplicate).transpose().map_err(&failed)?;
        let alarm = Bell::new().map_err(failed)?;
        let (thread, idleness) = (Thread::Awake, Idleness::default());
        Ok(Arc::new(Self {
            index,
            slot: membership.slot(),
            polls_seen: AtomicU64::new(0),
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
            is_rejoining: AtomicBool::new(false),
            alarm,
            rings,
            membership: Mutex::new(membership),
        }))
    }

    #[inline(always)]
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.try_lock().unwrap_or_else(|| self.contend())
    }

    /// After a panic the device has failed, but its program must still be able to clean up.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, State>> {
        match self.state.try_lock() {
            Ok(state) => Some(state),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// For calls that may leave work for the background thread.
    pub fn change<T>(&self, work: impl FnOnce(&mut Engine, Instant) -> T) -> T {
        let mut state = self.lock();
        let now = Instant::now();
        state.engine.settle(now);
        let result = work(&mut state.engine, now);
        self.unlock(state);
        result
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
        const MAX_YIELDS: u32 = 16;
        for _ in (0..MAX_YIELDS).take_while(|_| self.contenders.load(Relaxed) > 0) {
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
            Thread::PollingMode => engine.egress.udp.has_new_cold_socket(),
            Thread::InterruptMode { until } => {
                engine.egress.udp.has_new_cold_socket()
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

pub(crate) fn duplicate(source: &impl AsFd) -> std::io::Result<PrivateFd> {
    Ok(source.as_fd().try_clone_to_owned()?.into())
}
