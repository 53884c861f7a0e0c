//! Domains, regions and windows.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::thread;
use std::time::Duration;

use rustix::fs::fstat;
use softrdma_link::{Backing, Revoked};
use softrdma_transport::{Access, DomainId, Region, Sge, VerbError, WindowKind};
use softrdma_wire::Key;

use crate::engine::{Engine, Queues};
use crate::error::failed_to;
use crate::limits::room_for;
use crate::locked_memory::LockedMemory;
use crate::memory::populate;
use crate::shared::Shared;
use crate::{Device, Error, Result, Verb, pages, unmapping};

const KEY: &str = "memory region or window";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefetch {
    ForReading,
    ForWriting,
    PresentPages,
}

impl Device {
    /// A protection domain or an XRC domain.
    pub fn create_domain(&self) -> Result<DomainId> {
        let resources = &mut self.lock()?.engine.queues.resources;
        room_for("domain", resources.census().domains, self.limits().max_domains)?;
        Ok(resources.create_domain())
    }

    pub fn destroy_domain(&self, domain: DomainId) -> Result<()> {
        Ok(self.lock()?.engine.queues.resources.destroy_domain(domain)?)
    }

    /// Returns the key, which serves as both the local and the remote one. Memory that `may_vanish` unannounced,
    /// as that of a file does when it is truncated, is copied more slowly.
    ///
    /// # Safety
    /// Until it is deregistered, the device may read the region at any moment, and write it if the
    /// access allows. Unless it is on-demand or `may_vanish`, it must stay mapped as it is now,
    /// or each change must be told to [`unmapping`].
    pub unsafe fn register(&self, region: Region, may_vanish: bool) -> Result<Key> {
        self.called(Verb::RegMr)?;
        let locked = self.lock_memory(&region, None)?;
        make_present(&region)?;
        let listed = as_listed(region, may_vanish);
        // SAFETY: the new region stays mapped during the call.
        let key = unsafe {
            self.moving_pages(Some(listed), |backing| self.add_region(region, listed, backing))
        }?;
        unmapping::watch(self.shared()?, key, &region);
        self.keep_locked(key, locked);
        Ok(key)
    }

    /// Registers memory that is a shared mapping of `file`, from `offset` on. Peers on this host
    /// then map the file too, and a read or write is one `memcpy`. They do so only for a memfd that
    /// is sealed against shrinking, and may keep it mapped after it is closed here.
    ///
    /// # Safety
    /// As for [`Self::register`]. `file` must stay open as long as the region is registered.
    pub unsafe fn register_shared(
        &self,
        region: Region,
        file: BorrowedFd<'_>,
        offset: u64,
    ) -> Result<Key> {
        let inode = fstat(file).map_err(failed_to("identify the region's file"))?.st_ino;
        self.called(Verb::RegMr)?;
        let locked = self.lock_memory(&region, None)?;
        make_present(&region)?;
        let (descriptor, Region { address, length, .. }) = (file.as_raw_fd(), region);
        self.add_region(
            region,
            region,
            Some(Backing { descriptor, inode, offset, address, length }),
        )
        .inspect(|key| self.keep_locked(*key, locked))
    }

    fn lock_memory(&self, region: &Region, replaced: Option<Key>) -> Result<Option<LockedMemory>> {
        let charge = || {
            let all = self.locked_memory();
            LockedMemory::of(region, replaced.and_then(|key| all.get(&key)))
        };
        self.limits().locks_memory.then(charge).transpose()
    }

    fn keep_locked(&self, key: Key, locked: Option<LockedMemory>) {
        if let Some(locked) = locked {
            self.locked_memory().insert(key, locked);
        }
    }

    fn add_region(&self, region: Region, listed: Region, backing: Option<Backing>) -> Result<Key> {
        let Engine { queues, egress, .. } = &mut self.lock()?.engine;
        room_for(KEY, queues.resources.census().keys, self.limits().max_keys)?;
        let key = queues.resources.register(queues.as_registered(listed))?;
        egress.publish_region(key, queues.as_registered(listed), backing);
        queues.check(|checker, _| checker.registered(key, region));
        Ok(key)
    }

    /// Keeps the key. Changes nothing if it fails.
    ///
    /// # Safety
    /// As for [`Self::register`].
    pub unsafe fn reregister(&self, key: Key, region: Region, may_vanish: bool) -> Result<()> {
        self.called(Verb::ReregMr)?;
        let locked = self.lock_memory(&region, Some(key))?;
        make_present(&region)?;
        let listed = as_listed(region, may_vanish);
        let change = |backing| {
            self.revoke(key, |queues| {
                queues.resources.reregister(key, queues.as_registered(listed))
            })?;
            let Engine { queues, egress, .. } = &mut self.lock()?.engine;
            egress.publish_region(key, queues.as_registered(listed), backing);
            queues.check(|checker, _| checker.registered(key, region));
            Ok(key)
        };
        // SAFETY: the new region stays mapped during the call.
        unsafe { self.moving_pages(Some(listed), change) }?;
        unmapping::watch(self.shared()?, key, &region);
        self.keep_locked(key, locked);
        Ok(())
    }

    /// Once this returns, neither the device nor a peer touches the region.
    pub fn deregister(&self, key: Key) -> Result<()> {
        self.called(Verb::DeregMr)?;
        let end = |queues: &mut Queues| {
            queues.resources.deregister(key)?;
            queues.check(|checker, view| checker.deregistered(key, view));
            Ok(())
        };
        // SAFETY: there is no new region.
        unsafe { self.moving_pages(None, |_| self.revoke(key, end).map(|()| key)) }?;
        unmapping::forget(self.shared()?, key);
        if self.limits().locks_memory {
            self.locked_memory().remove(&key);
        }
        Ok(())
    }

    /// # Safety
    /// As for [`pages::around`].
    unsafe fn moving_pages(
        &self,
        new: Option<Region>,
        change: impl FnOnce(Option<Backing>) -> Result<Key>,
    ) -> Result<Key> {
        if !self.shares_pages() {
            return change(None);
        }
        // SAFETY: the new region stays mapped during the call.
        unsafe { pages::around(self.shared()?, new, change) }
    }

    /// Ends what `key` allowed until `change`, for this process's peers too.
    fn revoke(
        &self,
        key: Key,
        change: impl FnOnce(&mut Queues) -> Result<(), VerbError>,
    ) -> Result<()> {
        self.shared()?.change_all(
            |first, _| change(&mut first.queues).map(|()| first.egress.withdraw_region(key)),
            |engine, _, _| engine.queues.resources.forget_key(key),
        )?;
        self.wait_out(Revoked::Key(key))
    }

    /// Checks that `list` lies in on-demand regions, and faults it in ahead of its use.
    pub fn prefetch(&self, domain: DomainId, list: &[Sge], how: Prefetch) -> Result<()> {
        let writes = how == Prefetch::ForWriting;
        let access = if writes { Access::LOCAL_WRITE } else { Access::empty() };
        list.iter().try_for_each(|sge| {
            let span = self.lock()?.engine.queues.resources.span(domain, *sge, access);
            let span = span.map_err(Error::Key)?;
            let mut is_on_demand = span.is_on_demand();
            self.check(|checker, _| is_on_demand = checker.is_on_demand(sge.key));
            match how {
                _ if !is_on_demand => Err(VerbError::Invalid("the region is not on-demand").into()),
                // The device uses the process's own page tables, so it knows those already.
                Prefetch::PresentPages => Ok(()),
                _ => populate(span.address(), span.length().into(), writes),
            }
        })
    }

    pub fn create_window(&self, domain: DomainId, kind: WindowKind) -> Result<Key> {
        self.called(Verb::AllocMw)?;
        if !self.limits().has_windows {
            return Err(VerbError::Invalid("this profile has no memory windows").into());
        }
        let resources = &mut self.lock()?.engine.queues.resources;
        room_for(KEY, resources.census().keys, self.limits().max_keys)?;
        Ok(resources.create_window(domain, kind)?)
    }

    pub fn destroy_window(&self, key: Key) -> Result<()> {
        self.called(Verb::DeallocMw)?;
        // Taking each shard's lock waits out a copy through the window.
        Ok(self
            .shared()?
            .change_all(|first, _| first.queues.resources.destroy_window(key), |_, _, _| {})?)
    }
}

impl Shared {
    /// Waits for peers' direct copies that began before `revoked` was taken back. If a copier is
    /// stopped, that lasts until it runs again or dies: giving up would let it write later. The
    /// rest of the device goes on meanwhile.
    pub(crate) fn wait_out(&self, revoked: Revoked) {
        const MAX_PAUSE: Duration = Duration::from_millis(10);
        let mut pause = Duration::from_micros(10);
        while self.all().any(|shard| shard.lock().engine.egress.is_copying(revoked)) {
            thread::sleep(pause);
            pause = MAX_PAUSE.min(pause * 2);
        }
    }
}

/// What the key table is to hold.
fn as_listed(mut region: Region, may_vanish: bool) -> Region {
    if may_vanish {
        region.access |= Access::ON_DEMAND;
    }
    region
}

fn make_present(region: &Region) -> Result<()> {
    if region.access.contains(Access::ON_DEMAND) {
        return Ok(());
    }
    populate(region.address, region.length, region.access.contains(Access::LOCAL_WRITE))
}
