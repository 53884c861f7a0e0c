//! What all shards of a device share: which objects exist, who uses them, and the key table.

use std::sync::Arc;

use slab::Slab;
use softrdma_wire::{Key, SrqNumber};

use super::completion_queue::Common;
use super::keys::KeyTable;
use crate::{CqId, DomainId, Region, SrqSetup, VerbError, WindowKind};

pub(super) const CQ: &str = "completion queue";
pub(super) const SRQ: &str = "shared receive queue";

/// An object that cannot be destroyed while others use it.
struct Counted<T> {
    object: T,
    users: u32,
}

pub(super) struct Table<T> {
    name: &'static str,
    entries: Slab<Counted<T>>,
}

impl<T> Table<T> {
    fn new(name: &'static str) -> Self {
        Self { name, entries: Slab::new() }
    }

    pub fn insert(&mut self, object: T) -> u32 {
        self.entries.insert(Counted { object, users: 0 }) as u32
    }

    fn entry(&mut self, index: u32) -> Result<&mut Counted<T>, VerbError> {
        self.entries.get_mut(index as usize).ok_or(VerbError::NoSuch(self.name))
    }

    pub fn get(&mut self, index: u32) -> Result<&mut T, VerbError> {
        Ok(&mut self.entry(index)?.object)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.entries.iter().map(|(index, entry)| (index as u32, &entry.object))
    }

    fn count_user(&mut self, index: u32, change: i32) {
        if let Ok(entry) = self.entry(index) {
            entry.users = entry.users.saturating_add_signed(change);
        }
    }

    pub fn remove(&mut self, index: u32) -> Result<T, VerbError> {
        if self.entry(index)?.users > 0 {
            return Err(VerbError::Busy(self.name));
        }
        Ok(self.entries.remove(index as usize).object)
    }
}

/// The objects that a queue pair, shared receive queue or key keeps in use.
#[derive(Clone, Copy, Default)]
pub(crate) struct Uses {
    pub domains: [Option<DomainId>; 2],
    pub cqs: [Option<CqId>; 2],
    pub shared_queue: Option<SrqNumber>,
}

impl From<DomainId> for Uses {
    fn from(domain: DomainId) -> Self {
        Self { domains: [Some(domain), None], ..Self::default() }
    }
}

impl From<&SrqSetup> for Uses {
    fn from(setup: &SrqSetup) -> Self {
        let (xrc_domain, cq) = setup.xrc.unzip();
        Self { domains: [Some(setup.domain), xrc_domain], cqs: [cq, None], shared_queue: None }
    }
}

/// How many objects of each kind exist.
pub struct Census {
    pub domains: usize,
    pub keys: usize,
    pub cqs: usize,
    pub srqs: usize,
}

pub(super) struct Registry {
    pub domains: Table<()>,
    pub keys: KeyTable,
    /// Each with its capacity.
    pub cqs: Table<(u32, Arc<Common>)>,
    pub srqs: Table<()>,
}

impl Registry {
    pub fn new(seed: [u8; 32]) -> Self {
        Self {
            domains: Table::new("domain"),
            keys: KeyTable::new(seed),
            cqs: Table::new(CQ),
            srqs: Table::new(SRQ),
        }
    }

    pub fn census(&self) -> Census {
        Census {
            domains: self.domains.entries.len(),
            keys: self.keys.len(),
            cqs: self.cqs.entries.len(),
            srqs: self.srqs.entries.len(),
        }
    }

    pub fn acquire(&mut self, uses: Uses) -> Result<(), VerbError> {
        uses.domains.iter().flatten().try_for_each(|id| self.domains.get(id.0).map(drop))?;
        uses.cqs.iter().flatten().try_for_each(|id| self.cqs.get(id.0).map(drop))?;
        uses.shared_queue.iter().try_for_each(|srq| self.srqs.get(srq_index(*srq)).map(drop))?;
        self.count_users(uses, 1);
        Ok(())
    }

    pub fn release(&mut self, uses: Uses) {
        self.count_users(uses, -1);
    }

    fn count_users(&mut self, uses: Uses, change: i32) {
        uses.domains.iter().flatten().for_each(|id| self.domains.count_user(id.0, change));
        uses.cqs.iter().flatten().for_each(|id| self.cqs.count_user(id.0, change));
        uses.shared_queue.iter().for_each(|srq| self.srqs.count_user(srq_index(*srq), change));
    }

    pub fn register(&mut self, region: Region) -> Result<Key, VerbError> {
        region.check()?;
        self.acquire(region.domain.into())?;
        Ok(self.keys.add_region(region))
    }

    pub fn reregister(&mut self, key: Key, region: Region) -> Result<(), VerbError> {
        region.check()?;
        self.domains.get(region.domain.0)?;
        let before = self.keys.replace_region(key, region)?;
        self.release(before.into());
        self.acquire(region.domain.into())
    }

    pub fn deregister(&mut self, key: Key) -> Result<(), VerbError> {
        self.keys.remove_region(key).map(|domain| self.release(domain.into()))
    }

    pub fn create_window(&mut self, domain: DomainId, kind: WindowKind) -> Result<Key, VerbError> {
        self.acquire(domain.into())?;
        Ok(self.keys.add_window(domain, kind))
    }

    pub fn destroy_window(&mut self, key: Key) -> Result<(), VerbError> {
        self.keys.remove_window(key).map(|domain| self.release(domain.into()))
    }
}

/// Numbers start at 1, since programs take 0 for none.
pub(super) fn srq_index(srq: SrqNumber) -> u32 {
    srq.get().wrapping_sub(1)
}
