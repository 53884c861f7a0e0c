//! Which shard each queue lives in.
//!
//! Queues that work together stay together: a queue pair goes where its shared receive queue, its
//! completion queues or their channel are already. Otherwise it goes to the emptiest shard, or to a
//! new one. Nothing tells at that time which thread will use it.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use softrdma_host::Slot;
use softrdma_os::{BackgroundThread, lock};
use softrdma_transport::{CqId, VerbError};

use crate::shard::Shard;
use crate::shared::Shared;
use crate::{Device, Result};

pub(crate) const MAX_SHARDS: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// Enough for each completion queue, and for each number of a shared receive queue.
const MAX_HOMES: usize = (1 << 16) + 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ShardSet(u8);

impl ShardSet {
    /// A queue that nothing uses yet is in the first shard.
    #[inline(always)]
    pub fn first(self) -> usize {
        self.0.trailing_zeros() as usize % MAX_SHARDS
    }

    #[inline(always)]
    pub fn has_several(self) -> bool {
        self.0 & self.0.wrapping_sub(1) != 0
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..MAX_SHARDS).filter(move |index| self.0 & 1 << index != 0)
    }
}

/// The shards of one object.
#[derive(Debug, Default)]
pub(crate) struct Home(AtomicU8);

impl Home {
    #[inline(always)]
    pub fn get(&self) -> ShardSet {
        ShardSet(self.0.load(Acquire))
    }

    fn add(&self, shard: &Shard) {
        self.0.fetch_or(1 << shard.index, Release);
    }
}

pub(crate) struct Homes(Box<[Home]>);

impl Default for Homes {
    fn default() -> Self {
        Self(std::iter::repeat_with(Home::default).take(MAX_HOMES).collect())
    }
}

impl Homes {
    #[inline(always)]
    pub fn get(&self, id: u32) -> ShardSet {
        self.0.get(id as usize).map(Home::get).unwrap_or_default()
    }

    pub fn add(&self, id: u32, shard: &Shard) {
        self.0[id as usize].add(shard);
    }

    pub fn clear(&self, id: u32) {
        self.0[id as usize].0.store(0, Release);
    }
}

/// The queue pairs' indices in their slots. No two shards use the same, so they can share one table
/// for the direct path.
#[derive(Clone)]
pub(crate) struct Numbers {
    is_taken: Vec<bool>,
    /// They are reused as late as possible, so that a straggling packet finds nobody.
    next: u16,
}

impl Numbers {
    pub fn new(first: u16) -> Self {
        Self { is_taken: vec![false; Slot::QPS as usize], next: first }
    }

    pub fn take(&mut self) -> Result<u16, VerbError> {
        let count = Slot::QPS as u16;
        let mut indices = (0..count).map(|step| self.next.wrapping_add(step) % count);
        let index = indices.find(|index| !self.is_taken[usize::from(*index)]);
        let index = index.ok_or(VerbError::Exhausted("queue pair"))?;
        self.is_taken[usize::from(index)] = true;
        self.next = index + 1;
        Ok(index)
    }

    pub fn are_all_free(&self) -> bool {
        !self.is_taken.contains(&true)
    }

    pub fn give_back(&mut self, index: u16) {
        self.is_taken[usize::from(index)] = false;
    }
}

/// Locked while a queue is placed, before any shard.
pub(crate) struct Placement {
    pub max_shards: usize,
    /// When adding a shard last failed.
    pub failed_at: Option<Instant>,
    pub threads: Vec<BackgroundThread>,
}

impl Device {
    /// Chooses the shard for a new queue that completes on `cqs`, unless one is `required`, and gives
    /// those a part there.
    pub(crate) fn place<'a>(
        &'a self,
        placement: &mut Placement,
        required: Option<&'a Shard>,
        cqs: [Option<CqId>; 2],
    ) -> Result<&'a Shard> {
        let shared = self.shared()?;
        let shard = required.or_else(|| shared.neighbour(cqs));
        let shard = shard.unwrap_or_else(|| self.emptiest(shared, placement));
        cqs.into_iter().flatten().try_for_each(|cq| shared.join_cq(cq, shard))?;
        Ok(shard)
    }

    fn emptiest<'a>(&self, shared: &'a Arc<Shared>, placement: &mut Placement) -> &'a Shard {
        let loads = shared.all().map(|shard| (shard.lock().engine.observers.load(), shard.index));
        let (load, index) = loads.min().unwrap_or_default();
        let next = shared.all().count();
        if load > 0
            && next < placement.max_shards
            && placement.failed_at.is_none_or(|at| at.elapsed() > RETRY_PAUSE)
        {
            match shared.add_shard(next) {
                Ok(thread) => {
                    placement.threads.push(thread);
                    return shared.shard(next);
                }
                Err(error) => {
                    tracing::debug!("the device stays at {next} shard(s): {error}");
                    placement.failed_at = Some(Instant::now());
                }
            }
        }
        shared.shard(index)
    }
}

impl Shared {
    /// The shard that `cqs` or their channels are in already.
    fn neighbour(&self, cqs: [Option<CqId>; 2]) -> Option<&Shard> {
        let (catalogue, cqs) = (lock(&self.catalogue), cqs.into_iter().flatten());
        let channels = cqs.clone().filter_map(|cq| catalogue.cqs.get(&cq)?.channel.as_ref());
        let homes =
            cqs.flat_map(|cq| self.cq_homes.get(cq.0).iter()).map(|index| self.shard(index));
        homes.chain(channels.filter_map(|channel| self.shard_of_channel(channel))).next()
    }

    fn join_cq(&self, cq: CqId, shard: &Shard) -> Result<(), VerbError> {
        if self.cq_homes.get(cq.0).iter().any(|index| index == shard.index) {
            return Ok(());
        }
        let observer = lock(&self.catalogue).cqs.get(&cq).cloned();
        let observer = observer.ok_or(VerbError::NoSuch("completion queue"))?;
        if let Some(channel) = &observer.channel
            && channel.home.get() == ShardSet::default()
        {
            channel.home.add(shard);
        }
        shard.lock().engine.join_cq(cq, observer)?;
        self.cq_homes.add(cq.0, shard);
        Ok(())
    }
}
