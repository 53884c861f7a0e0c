//! What all of a device's threads share.
//!
//! The first shard's lock comes before any other shard's. Whatever concerns every shard holds it
//! throughout, and so does adding a shard.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Acquire};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use rustc_hash::FxHashSet;
use softrdma_host::Slot;
use softrdma_transport::{CqId, VerbError};
use softrdma_wire::{Gid, Qpn, SrqNumber};

use crate::agent::AgentThread;
use crate::engine::Engine;
use crate::faults::Script;
use crate::placement::{Homes, MAX_SHARDS, Numbers};
use crate::shard::Shard;

pub(crate) struct Shared {
    pub shards: [OnceLock<Arc<Shard>>; MAX_SHARDS],
    pub cq_homes: Homes,
    pub srq_homes: Homes,
    /// Counts the polls of completion queues that span shards.
    pub turns: AtomicUsize,
    pub numbers: Mutex<Numbers>,
    pub is_closing: AtomicBool,
    pub agent: Mutex<Option<AgentThread>>,
    /// The addresses whose port a thread has waited for, each with the shard that wanted it.
    pub awaited: Mutex<FxHashSet<(Gid, usize)>>,
    /// Fault rules wait for calls or for their time.
    pub has_rules: AtomicBool,
    /// Never held together with another lock.
    pub script: Mutex<Script>,
}

impl Shared {
    pub fn new(first: Arc<Shard>, numbers: Numbers) -> Self {
        let mut first = Some(first);
        Self {
            shards: std::array::from_fn(|_| {
                first.take().map_or_else(OnceLock::new, OnceLock::from)
            }),
            cq_homes: Homes::default(),
            srq_homes: Homes::default(),
            turns: AtomicUsize::new(0),
            numbers: Mutex::new(numbers),
            is_closing: AtomicBool::new(false),
            agent: Mutex::new(None),
            awaited: Mutex::default(),
            has_rules: AtomicBool::new(false),
            script: Mutex::default(),
        }
    }

    #[inline(always)]
    pub fn shard(&self, index: usize) -> &Shard {
        self.shards[index].get().expect("nothing has its home in a shard that is yet to be made")
    }

    /// It also does what concerns no queue: the checker, the control socket and connection management.
    #[inline(always)]
    pub fn first(&self) -> &Shard {
        self.shard(0)
    }

    #[inline(always)]
    pub fn all(&self) -> impl Iterator<Item = &Shard> {
        self.shards.iter().map_while(|shard| shard.get().map(|shard| &**shard))
    }

    #[inline(always)]
    pub fn shard_of_qp(&self, qpn: Qpn) -> Result<&Shard, VerbError> {
        self.all().find(|shard| shard.slot == Slot::of(qpn)).ok_or(VerbError::NoSuch("queue pair"))
    }

    #[inline(always)]
    pub fn shard_of_srq(&self, srq: SrqNumber) -> &Shard {
        self.shard(self.srq_homes.get(srq.get()).first())
    }

    /// Nearly always the only shard that completes work on it.
    #[inline(always)]
    pub fn shard_of_cq(&self, cq: CqId) -> &Shard {
        self.shard(self.cq_homes.get(cq.0).first())
    }

    /// Does `first` in the first shard and then, unless that fails, `others` in each other one. That is
    /// given the first's engine too.
    pub fn change_all<T, E>(
        &self,
        first: impl FnOnce(&mut Engine, Instant) -> Result<T, E>,
        mut others: impl FnMut(&mut Engine, &Engine, Instant),
    ) -> Result<T, E> {
        self.first().change(|leader, now| {
            let result = first(leader, now)?;
            for shard in self.all().skip(1) {
                shard.change(|engine, now| others(engine, leader, now));
            }
            Ok(result)
        })
    }

    /// Does `work` in each shard, the first one last. That one tells the program of the device's events.
    pub fn change_each(&self, mut work: impl FnMut(&mut Engine, Instant)) {
        self.first().change(|first, now| {
            self.all().skip(1).for_each(|shard| shard.change(&mut work));
            work(first, now);
        });
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.load(Acquire)
    }
}
