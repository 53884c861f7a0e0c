//! The key table: who may touch which memory (10.6).

use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use rustc_hash::FxHashMap;
use softrdma_wire::{Key, Qpn};

use crate::{Access, DomainId, Region, VerbError, WindowBinding, WindowKind};

const REGION: &str = "memory region";
const WINDOW: &str = "memory window";
const WRITING: Access = Access::REMOTE_WRITE.union(Access::REMOTE_ATOMIC);
/// What a window takes from its region.
const OF_THE_MEMORY: Access = Access::ON_DEMAND.union(Access::RELAXED_ORDERING);

/// A range of this process's addresses that lies inside a registered region and has passed its
/// checks. Only the key table makes one, and it is good while its shard's lock is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    address: u64,
    length: u32,
    access: Access,
}

impl Span {
    pub fn address(self) -> u64 {
        self.address
    }

    pub fn length(self) -> u32 {
        self.length
    }

    pub fn is_on_demand(self) -> bool {
        self.access.contains(Access::ON_DEMAND)
    }

    pub(crate) fn is_relaxed(self) -> bool {
        self.access.contains(Access::RELAXED_ORDERING)
    }

    /// Its first `length` bytes, or all if there are fewer, and the rest.
    pub(super) fn split(self, length: u32) -> (Self, Self) {
        let length = length.min(self.length);
        let rest = Self {
            address: self.address + u64::from(length),
            length: self.length - length,
            ..self
        };
        (Self { length, ..self }, rest)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyError {
    Unknown,
    WrongOwner,
    Forbidden,
    OutOfBounds,
    Unmapped,
}

/// The queue pair through which a key is used.
#[derive(Clone, Copy)]
pub(crate) struct Requestor {
    pub domain: DomainId,
    pub qpn: Qpn,
}

struct Entry {
    key: Key,
    /// What the key opens. For an unbound window, nothing.
    view: Region,
    role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Region { windows: u32 },
    Window { kind: WindowKind, bound: Option<(Key, Qpn)> },
}

pub(super) struct KeyTable {
    by_index: FxHashMap<u32, Entry>,
    random: StdRng,
}

impl Region {
    pub(super) fn check(&self) -> Result<(), VerbError> {
        if self.access.intersects(WRITING) && !self.access.contains(Access::LOCAL_WRITE) {
            return Err(VerbError::Invalid("remote write and atomic access need local write too"));
        }
        if self.access.contains(Access::FLUSH_PERSISTENT) {
            return Err(VerbError::Invalid("the memory is not persistent"));
        }
        match self.address.max(self.iova).checked_add(self.length) {
            Some(_) => Ok(()),
            None => Err(VerbError::Invalid("the region runs past the end of the address space")),
        }
    }

    fn nothing(domain: DomainId) -> Self {
        Self { domain, address: 0, length: 0, iova: 0, access: Access::empty() }
    }

    /// The region as requests address it.
    #[must_use]
    pub fn rebased(self) -> Self {
        if self.access.contains(Access::ZERO_BASED) { Self { iova: 0, ..self } } else { self }
    }

    /// Where `length` bytes at `iova` are in this process.
    #[inline(always)]
    pub(crate) fn locate(&self, iova: u64, length: u64, access: Access) -> Result<u64, KeyError> {
        if !self.access.contains(access) {
            return Err(KeyError::Forbidden);
        }
        let offset = iova.checked_sub(self.iova).ok_or(KeyError::OutOfBounds)?;
        let room = self.length.checked_sub(offset).ok_or(KeyError::OutOfBounds)?;
        if length <= room { Ok(self.address + offset) } else { Err(KeyError::OutOfBounds) }
    }

    #[inline(always)]
    pub(super) fn span(&self, iova: u64, length: u32, access: Access) -> Result<Span, KeyError> {
        let address = self.locate(iova, length.into(), access)?;
        Ok(Span { address, length, access: self.access })
    }
}

impl KeyTable {
    pub fn new(seed: [u8; 32]) -> Self {
        Self { by_index: FxHashMap::default(), random: StdRng::from_seed(seed) }
    }

    pub fn len(&self) -> usize {
        self.by_index.len()
    }

    pub fn add_region(&mut self, region: Region) -> Key {
        self.add(region.rebased(), Role::Region { windows: 0 })
    }

    pub fn add_window(&mut self, domain: DomainId, kind: WindowKind) -> Key {
        self.add(Region::nothing(domain), Role::Window { kind, bound: None })
    }

    /// The device's limit on keys leaves most indices free, so a few draws find one.
    fn add(&mut self, view: Region, role: Role) -> Key {
        loop {
            let key = Key(self.random.next_u32());
            // Programs use all zeroes and all ones for "no key".
            if !matches!(key.index(), 0 | 0xff_ffff) && !self.by_index.contains_key(&key.index()) {
                self.by_index.insert(key.index(), Entry { key, view, role });
                return key;
            }
        }
    }

    /// Returns the domain that the region was in.
    pub fn replace_region(&mut self, key: Key, region: Region) -> Result<DomainId, VerbError> {
        Ok(std::mem::replace(self.idle_region(key)?, region.rebased()).domain)
    }

    pub fn remove_region(&mut self, key: Key) -> Result<DomainId, VerbError> {
        let domain = self.idle_region(key)?.domain;
        self.by_index.remove(&key.index());
        Ok(domain)
    }

    /// The tag is ignored: it changes with each binding.
    pub fn remove_window(&mut self, key: Key) -> Result<DomainId, VerbError> {
        match self.by_index.get(&key.index()) {
            Some(&Entry { role: Role::Window { .. }, view, .. }) => {
                self.unbind(key);
                self.by_index.remove(&key.index());
                Ok(view.domain)
            }
            _ => Err(VerbError::NoSuch(WINDOW)),
        }
    }

    fn idle_region(&mut self, key: Key) -> Result<&mut Region, VerbError> {
        match self.by_index.get_mut(&key.index()).filter(|entry| entry.key == key) {
            Some(Entry { role: Role::Region { windows: 0 }, view, .. }) => Ok(view),
            Some(Entry { role: Role::Region { .. }, .. }) => Err(VerbError::Busy(REGION)),
            _ => Err(VerbError::NoSuch(REGION)),
        }
    }

    /// Moves a region and its windows to `address`, and makes them on-demand.
    pub fn relocate(&mut self, key: Key, address: u64) -> Option<()> {
        let entry = self.by_index.get_mut(&key.index()).filter(|entry| entry.key == key)?;
        let Role::Region { windows } = entry.role else { return None };
        let shift = address.wrapping_sub(entry.view.address);
        let relocate = |Entry { view, .. }: &mut Entry| {
            view.address = view.address.wrapping_add(shift);
            view.access |= Access::ON_DEMAND;
        };
        relocate(entry);
        if windows > 0 {
            let is_bound = |entry: &&mut Entry| matches!(entry.role, Role::Window { bound: Some((region, _)), .. } if region == key);
            self.by_index.values_mut().filter(is_bound).for_each(relocate);
        }
        Some(())
    }

    pub fn regions(&self) -> Vec<(Key, Region)> {
        let regions =
            self.by_index.values().filter(|entry| matches!(entry.role, Role::Region { .. }));
        regions.map(|entry| (entry.key, entry.view)).collect()
    }

    pub fn view(&self, key: Key) -> Option<Region> {
        self.by_index.get(&key.index()).filter(|entry| entry.key == key).map(|entry| entry.view)
    }

    fn entry(&self, domain: DomainId, key: Key) -> Result<&Entry, KeyError> {
        let entry = self.by_index.get(&key.index()).filter(|entry| entry.key == key);
        let entry = entry.ok_or(KeyError::Unknown)?;
        if entry.view.domain == domain { Ok(entry) } else { Err(KeyError::WrongOwner) }
    }

    pub fn region(&self, domain: DomainId, key: Key) -> Result<&Region, KeyError> {
        match self.entry(domain, key)? {
            Entry { role: Role::Region { .. }, view, .. } => Ok(view),
            _ => Err(KeyError::Unknown),
        }
    }

    /// What the key of a window opens to a peer.
    pub fn window(&self, requestor: Requestor, key: Key) -> Result<Region, KeyError> {
        let entry = self.entry(requestor.domain, key)?;
        match entry.role {
            Role::Window { kind: WindowKind::QueuePair, bound: Some((_, qpn)) }
                if qpn != requestor.qpn =>
            {
                Err(KeyError::WrongOwner)
            }
            _ => Ok(entry.view),
        }
    }

    pub fn bind(&mut self, requestor: Requestor, binding: &WindowBinding) -> Result<(), KeyError> {
        let window = self.by_index.get(&binding.key.index()).ok_or(KeyError::Unknown)?;
        let Role::Window { kind, bound } = window.role else { return Err(KeyError::Unknown) };
        if window.view.domain != requestor.domain {
            return Err(KeyError::WrongOwner);
        }
        let allowed = match kind {
            WindowKind::Domain => !binding.access.contains(Access::ZERO_BASED),
            WindowKind::QueuePair => bound.is_none() && binding.length > 0,
        };
        if !allowed {
            return Err(KeyError::Forbidden);
        }
        let (view, bound) = match binding.length {
            0 => (Region::nothing(requestor.domain), None),
            _ => (self.view_for(requestor, binding)?, Some((binding.region, requestor.qpn))),
        };
        self.unbind(binding.key);
        if bound.is_some() {
            self.count_window(binding.region, 1);
        }
        let entry = Entry { key: binding.key, view, role: Role::Window { kind, bound } };
        self.by_index.insert(binding.key.index(), entry);
        Ok(())
    }

    fn view_for(&self, requestor: Requestor, binding: &WindowBinding) -> Result<Region, KeyError> {
        let region = self.region(requestor.domain, binding.region)?;
        let mut needed = Access::BIND;
        needed.set(Access::LOCAL_WRITE, binding.access.intersects(WRITING));
        let view = Region {
            domain: requestor.domain,
            address: region.locate(binding.address, binding.length, needed)?,
            length: binding.length,
            iova: binding.address,
            access: (binding.access - OF_THE_MEMORY) | (region.access & OF_THE_MEMORY),
        };
        Ok(view.rebased())
    }

    /// Only a type 2 window can be invalidated. A peer may do so only through the queue pair that
    /// bound it (10.6.7.2).
    pub fn invalidate(
        &mut self,
        domain: DomainId,
        key: Key,
        by_peer_of: Option<Qpn>,
    ) -> Result<(), KeyError> {
        let Role::Window { kind: WindowKind::QueuePair, bound } = self.entry(domain, key)?.role
        else {
            return Err(KeyError::Forbidden);
        };
        if bound.zip(by_peer_of).is_some_and(|((_, binder), qpn)| binder != qpn) {
            return Err(KeyError::WrongOwner);
        }
        self.unbind(key);
        Ok(())
    }

    fn unbind(&mut self, window: Key) {
        if let Some(Entry { role: Role::Window { bound, .. }, view, .. }) =
            self.by_index.get_mut(&window.index())
            && let Some((region, _)) = bound.take()
        {
            *view = Region::nothing(view.domain);
            self.count_window(region, -1);
        }
    }

    fn count_window(&mut self, region: Key, change: i32) {
        if let Some(Entry { role: Role::Region { windows }, .. }) =
            self.by_index.get_mut(&region.index())
        {
            *windows = windows.saturating_add_signed(change);
        }
    }
}
