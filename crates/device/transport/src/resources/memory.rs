//! Domains, regions and windows, as one shard uses them. It caches the regions that it has used, so
//! that the data path takes no lock on the key table.

use softrdma_wire::{Key, Qpn, RemoteAddress};

use super::keys::KeyTable;
use super::{KeyError, Requestor, Resources, Span};
use crate::{Access, DomainId, Region, Sge, VerbError, WindowBinding, WindowKind, lock};

impl Resources {
    pub fn create_domain(&mut self) -> DomainId {
        DomainId(self.registry().domains.insert(()))
    }

    pub fn destroy_domain(&mut self, domain: DomainId) -> Result<(), VerbError> {
        self.registry().domains.remove(domain.0)
    }

    pub fn register(&mut self, region: Region) -> Result<Key, VerbError> {
        self.registry().register(region)
    }

    /// Each other shard must then [`Self::forget_key`].
    pub fn reregister(&mut self, key: Key, region: Region) -> Result<(), VerbError> {
        self.forget_key(key);
        self.registry().reregister(key, region)
    }

    /// Each other shard must then [`Self::forget_key`].
    pub fn deregister(&mut self, key: Key) -> Result<(), VerbError> {
        self.forget_key(key);
        self.registry().deregister(key)
    }

    /// From now on the region's spans start from `address`, and are on-demand. Each other shard must then
    /// [`Self::forget_key`].
    pub fn relocate(&mut self, key: Key, address: u64) {
        self.forget_key(key);
        self.registry().keys.relocate(key, address);
    }

    pub fn forget_key(&mut self, key: Key) {
        self.regions.remove(&key);
    }

    pub fn create_window(&mut self, domain: DomainId, kind: WindowKind) -> Result<Key, VerbError> {
        self.registry().create_window(domain, kind)
    }

    pub fn destroy_window(&mut self, key: Key) -> Result<(), VerbError> {
        self.registry().destroy_window(key)
    }

    /// The memory behind `sge`, if its key allows `access` in `domain`.
    pub fn span(&self, domain: DomainId, sge: Sge, access: Access) -> Result<Span, KeyError> {
        self.registry().keys.region(domain, sge.key)?.span(sge.address, sge.length, access)
    }

    pub fn regions(&self) -> Vec<(Key, Region)> {
        self.registry().keys.regions()
    }

    /// What the key of a region or a window opens.
    pub fn view(&self, key: Key) -> Option<Region> {
        self.registry().keys.view(key)
    }

    /// Checks an lkey.
    #[inline(always)]
    pub(crate) fn local(
        &mut self,
        domain: DomainId,
        sge: Sge,
        access: Access,
    ) -> Result<Span, KeyError> {
        self.region(domain, sge.key)?.span(sge.address, sge.length, access)
    }

    /// Checks an rkey.
    #[inline]
    pub(crate) fn remote(
        &mut self,
        requestor: Requestor,
        (start, length): (RemoteAddress, u32),
        access: Access,
    ) -> Result<Span, KeyError> {
        let region = self.region(requestor.domain, start.key);
        let view = region.or_else(|_| self.use_window(requestor, start.key))?;
        view.span(start.address, length, access)
    }

    pub(crate) fn bind(
        &mut self,
        requestor: Requestor,
        binding: &WindowBinding,
    ) -> Result<(), KeyError> {
        self.change_window(binding.key, |keys| keys.bind(requestor, binding))
    }

    pub(crate) fn invalidate(
        &mut self,
        domain: DomainId,
        key: Key,
        by_peer_of: Option<Qpn>,
    ) -> Result<(), KeyError> {
        self.change_window(key, |keys| keys.invalidate(domain, key, by_peer_of))
    }

    /// Call when no span is in use any more, before the shard's lock is given up.
    #[inline(always)]
    pub fn end_window_use(&mut self) {
        if let Some(ended) = self.window_use.take() {
            self.window_users.end(ended);
        }
    }

    #[inline(never)]
    fn use_window(&mut self, requestor: Requestor, key: Key) -> Result<Region, KeyError> {
        self.end_window_use();
        let registry = lock(&self.registry);
        let view = registry.keys.window(requestor, key)?;
        self.window_use = Some(self.window_users.begin(key));
        Ok(view)
    }

    /// Returns when no other shard copies through the window's earlier binding.
    fn change_window(
        &mut self,
        key: Key,
        change: impl FnOnce(&mut KeyTable) -> Result<(), KeyError>,
    ) -> Result<(), KeyError> {
        self.end_window_use();
        change(&mut self.registry().keys)?;
        self.window_users.wait_out(key);
        Ok(())
    }

    #[inline(always)]
    fn region(&mut self, domain: DomainId, key: Key) -> Result<Region, KeyError> {
        match self.regions.get(&key) {
            Some(region) if region.domain == domain => Ok(*region),
            _ => self.fetch_region(domain, key),
        }
    }

    #[cold]
    fn fetch_region(&mut self, domain: DomainId, key: Key) -> Result<Region, KeyError> {
        let region = *self.registry().keys.region(domain, key)?;
        self.regions.insert(key, region);
        Ok(region)
    }
}
