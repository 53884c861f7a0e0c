//! Counts registered memory against `RLIMIT_MEMLOCK`, as Linux does for an adapter. Nothing is really locked.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use softrdma_os::{PerProcess, Process};
use softrdma_transport::{Access, Region};

use crate::{Error, Result};

/// By all of the process's devices. Regions that overlap count twice.
static LOCKED: PerProcess<AtomicU64> = PerProcess::new();

pub(crate) struct LockedMemory {
    bytes: u64,
    owner: Process,
}

impl LockedMemory {
    /// `replaced` is about to be dropped.
    pub fn of(region: &Region, replaced: Option<&Self>) -> Result<Self> {
        let page = rustix::param::page_size() as u64;
        let pages = region.length.saturating_add(region.address % page).div_ceil(page);
        let bytes =
            if region.access.contains(Access::ON_DEMAND) { 0 } else { pages.saturating_mul(page) };
        let is_exempt =
            capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::IPC_LOCK));
        let limit = getrlimit(Resource::Memlock).current.filter(|_| !is_exempt).unwrap_or(u64::MAX);
        let allowed = limit.saturating_add(replaced.map_or(0, |it| it.bytes));
        let add = |locked: u64| locked.checked_add(bytes).filter(|sum| *sum <= allowed);
        match LOCKED.get().fetch_update(Relaxed, Relaxed, add) {
            Ok(_) => Ok(Self { bytes, owner: Process::current() }),
            Err(locked) => Err(Error::LockedMemory { bytes, locked, limit }),
        }
    }
}

impl Drop for LockedMemory {
    fn drop(&mut self) {
        if self.owner.is_current() {
            LOCKED.get().fetch_sub(self.bytes, Relaxed);
        }
    }
}
