//! What all of a device's threads share.
//!
//! The first shard's lock comes before any other shard's. Whatever concerns every shard holds it
//! throughout, and so does adding a shard.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Acquire};
use std::sync::{Arc, Condvar, Mutex, OnceLock, Weak};
use std::time::Instant;

use rustix::process::{Uid, geteuid};
use softrdma_host::Slot;
use softrdma_os::random_bytes;
use softrdma_transport::{CqId, VerbError};
use softrdma_wire::{Qpn, SrqNumber};

use crate::agent::{Agent, AgentThread};
use crate::catalogue::Catalogue;
use crate::engine::Engine;
use crate::errands::Errands;
use crate::faults::Script;
use crate::listening::Listening;
use crate::placement::{Homes, MAX_SHARDS};
use crate::shard::Shard;
use crate::{CompletionChannel, Config, Port};

pub(crate) struct Shared {
    pub config: Config,
    /// A random number.
    pub opening: u64,
    /// Who opened the device.
    pub user: Uid,
    pub shards: [OnceLock<Arc<Shard>>; MAX_SHARDS],
    pub cq_homes: Homes,
    pub srq_homes: Homes,
    /// Counts the polls of completion queues that span shards.
    pub turns: AtomicUsize,
    /// After any shard's lock.
    pub catalogue: Mutex<Catalogue>,
    pub is_closing: AtomicBool,
    pub agent: Mutex<Option<Weak<dyn Agent>>>,
    pub agent_thread: Mutex<Option<AgentThread>>,
    /// Held while the agent's thread has the agent, and so the device.
    pub agents_turn: Mutex<()>,
    pub errands: Mutex<Errands>,
    /// Ends their pauses.
    pub closed: Condvar,
    pub listening: Mutex<Listening>,
    /// A fault rule has needed packets, or will.
    pub expects_packets: AtomicBool,
    pub port: Mutex<Arc<Port>>,
    /// Held while the port is read again, before any shard's lock.
    pub updating: Mutex<()>,
    pub is_update_due: AtomicBool,
    /// Fault rules wait for calls or for their time. A forked child's device has the same.
    pub has_rules: Arc<AtomicBool>,
    /// Never held together with another lock.
    pub script: Mutex<Script>,
}

impl Shared {
    pub fn new(
        config: Config,
        port: Port,
        first: Arc<Shard>,
        catalogue: Catalogue,
        has_rules: Arc<AtomicBool>,
    ) -> Self {
        let mut first = Some(first);
        Self {
            config,
            opening: random_bytes().map_or(0, u64::from_ne_bytes),
            user: geteuid(),
            shards: std::array::from_fn(|_| {
                first.take().map_or_else(OnceLock::new, OnceLock::from)
            }),
            cq_homes: Homes::default(),
            srq_homes: Homes::default(),
            turns: AtomicUsize::new(0),
            catalogue: Mutex::new(catalogue),
            is_closing: AtomicBool::new(false),
            agent: Mutex::new(None),
            agent_thread: Mutex::new(None),
            agents_turn: Mutex::default(),
            closed: Condvar::new(),
            errands: Mutex::default(),
            listening: Mutex::default(),
            expects_packets: AtomicBool::new(false),
            port: Mutex::new(Arc::new(port)),
            updating: Mutex::default(),
            is_update_due: AtomicBool::new(false),
            has_rules,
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

    /// `None` until one of its queues is used. A forked child may lack the shard of its parent's.
    pub fn shard_of_channel(&self, channel: &CompletionChannel) -> Option<&Shard> {
        Some(self.shards[channel.home.get().iter().next()?].get()?)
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
