//! An open device.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use rustc_hash::FxHashMap;
use softrdma_check::Checker;
use softrdma_host::Slot;
use softrdma_link::Revoked;
use softrdma_os::{lock, random_bytes};
use softrdma_transport::Resources;
use softrdma_wire::Key;

use crate::catalogue::Catalogue;
use crate::engine::View;
use crate::error::failed_to;
use crate::locked_memory::LockedMemory;
use crate::opening::Instance;
use crate::placement::{Numbers, Placement};
use crate::shard::State;
use crate::shared::Shared;
use crate::{Config, Fabric, HelperProgram, Limits, Port, Profile, Result};

/// The device closes when its last clone is dropped. The child of a `fork` gets a device of its own, with
/// copies of the domains, regions and completion queues. If there were queue pairs or shared receive
/// queues, every call in the child gives [`Error::Forked`](crate::Error::Forked).
#[derive(Clone)]
pub struct Device(Arc<Open>);

/// Does not keep the device open.
pub struct WeakDevice(Weak<Open>);

impl WeakDevice {
    pub fn upgrade(&self) -> Option<Device> {
        self.0.upgrade().map(Device)
    }
}

struct Open {
    first: Instance,
    has_rules: Arc<AtomicBool>,
    config: Config,
    limits: Limits,
    locked_memory: Mutex<FxHashMap<Key, LockedMemory>>,
}

impl Device {
    pub fn open(config: &Config) -> Result<Self> {
        crate::log::level()?.into_iter().for_each(crate::log::start);
        let random = failed_to("get random numbers");
        let resources = Resources::new(random_bytes().map_err(&random)?);
        let numbers = Numbers::new(u16::from_ne_bytes(random_bytes().map_err(&random)?));
        let has_rules = Arc::default();
        let first =
            Instance::start(config, Catalogue::new(resources, numbers), Arc::clone(&has_rules))?;
        Ok(Self(Arc::new(Open {
            first,
            has_rules,
            config: config.clone(),
            limits: config.profile.limits(),
            locked_memory: Mutex::default(),
        })))
    }

    pub(crate) fn placement(&self) -> Result<MutexGuard<'_, Placement>> {
        Ok(lock(&self.0.first.current()?.placement))
    }

    /// Whether this is a forked child that cannot use the device.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.0.first.current().is_err()
    }

    /// False in a forked child, until that first uses the device.
    pub fn is_running_here(&self) -> bool {
        self.0.first.is_running_here()
    }

    /// As it stands now.
    pub fn port(&self) -> Arc<Port> {
        self.shared().unwrap_or(&self.0.first.shared).port()
    }

    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    #[inline]
    pub fn fabric(&self) -> Fabric {
        self.profile().fabric()
    }

    pub(crate) fn profile(&self) -> Profile {
        self.0.config.profile
    }

    /// If the checker is on, tells it something, and prints what it finds.
    pub(crate) fn check(&self, tell: impl FnOnce(&mut Checker, &View<'_>)) {
        if self.is_checked()
            && let Ok(mut state) = self.lock()
        {
            state.engine.queues.check(tell);
        }
    }

    #[inline]
    pub(crate) fn is_checked(&self) -> bool {
        self.0.config.check
    }

    pub fn slot(&self) -> Slot {
        self.shared().unwrap_or(&self.0.first.shared).first().slot
    }

    pub fn helper_program(&self) -> &HelperProgram {
        &self.0.config.helper
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    pub(crate) fn locked_memory(&self) -> MutexGuard<'_, FxHashMap<Key, LockedMemory>> {
        lock(&self.0.locked_memory)
    }

    pub fn downgrade(&self) -> WeakDevice {
        WeakDevice(Arc::downgrade(&self.0))
    }

    #[inline]
    pub(crate) fn shared(&self) -> Result<&Arc<Shared>> {
        Ok(&self.0.first.current()?.shared)
    }

    #[inline(always)]
    pub(crate) fn has_rules(&self) -> &AtomicBool {
        &self.0.has_rules
    }

    /// The first shard, for calls that leave nothing for its background thread.
    #[inline]
    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, State>> {
        Ok(self.shared()?.first().lock())
    }

    pub(crate) fn shares_pages(&self) -> bool {
        self.0.first.current().is_ok_and(|instance| instance.shares_pages)
    }

    pub(crate) fn wait_out(&self, revoked: Revoked) -> Result<()> {
        self.shared().map(|shared| shared.wait_out(revoked))
    }
}
