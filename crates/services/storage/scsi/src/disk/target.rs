//! The target device: its disks, and who is connected to them.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::task_set::NexusId;
use super::unit::Unit;
use super::{MAX_DISKS, MAX_TRANSFER, Nexus, Port};
use crate::{Lun, Sense, Storage};

/// A disk can move between targets, so their nexuses are counted together.
static NEXT_NEXUS: AtomicU64 = AtomicU64::new(0);

/// A storage with its reservations. Clones share it, and it belongs to one target at a time.
#[derive(Clone)]
pub struct Disk(Arc<Unit>);

/// Disks by their LUNs. Clones share them.
#[derive(Clone)]
pub struct Target(Arc<Shared>);

struct Shared {
    name: String,
    /// Taken before any unit's state.
    members: RwLock<Members>,
}

/// Each of the nexuses has joined each of the units.
#[derive(Default)]
struct Members {
    units: BTreeMap<u8, Arc<Unit>>,
    nexuses: BTreeMap<NexusId, Arc<Port>>,
}

#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error("a target has at most {MAX_DISKS} disks")]
    TooManyDisks,
    #[error("cannot serve {name}: {cause}")]
    Disk { name: String, cause: io::Error },
}

impl Disk {
    pub fn new(storage: Box<dyn Storage>) -> Result<Self, TargetError> {
        let name = storage.properties().name;
        let unit = Unit::new(storage).map_err(|cause| TargetError::Disk { name, cause })?;
        Ok(Self(Arc::new(unit)))
    }

    /// Counts them from LUN 0.
    pub fn number(storages: Vec<Box<dyn Storage>>) -> Result<BTreeMap<u8, Self>, TargetError> {
        if storages.len() > MAX_DISKS {
            return Err(TargetError::TooManyDisks);
        }
        (0..=u8::MAX).zip(storages).map(|(lun, storage)| Ok((lun, Self::new(storage)?))).collect()
    }

    /// Waits for aborted tasks, and flushes every disk, also after one has failed.
    pub fn flush_all(disks: &[Self]) -> io::Result<()> {
        disks.iter().for_each(|disk| disk.0.drain());
        let failed = disks.iter().map(|disk| &disk.0.medium).filter(|it| it.flush().is_err());
        let names: Vec<_> = failed.map(|medium| medium.properties.name.as_str()).collect();
        if names.is_empty() {
            Ok(())
        } else {
            Err(io::Error::other(format!("writes to {} may be lost", names.join(" and "))))
        }
    }
}

impl Target {
    /// `name` is the target's iSCSI name. Its portal group tag is 1.
    pub fn empty(name: &str) -> Self {
        Self(Arc::new(Shared { name: name.into(), members: RwLock::default() }))
    }

    /// The disks become LUNs, counted from 0.
    pub fn new(name: &str, disks: Vec<Box<dyn Storage>>) -> Result<Self, TargetError> {
        let target = Self::empty(name);
        target.add(&Disk::number(disks)?);
        Ok(target)
    }

    /// Takes away every disk that is not at its LUN in `wanted`, and aborts its tasks. It is for
    /// the caller to flush those.
    #[must_use]
    pub fn keep_only(&self, wanted: &BTreeMap<u8, Disk>) -> Vec<Disk> {
        let members = &mut *self.write();
        let stays = |lun: &u8, unit: &_| wanted.get(lun).is_some_and(|it| Arc::ptr_eq(&it.0, unit));
        let removed = members.units.extract_if(.., |lun, unit| !stays(lun, unit));
        let removed: Vec<_> = removed.map(|(_, unit)| Disk(unit)).collect();
        for Disk(unit) in &removed {
            members.nexuses.iter().for_each(|(&id, port)| unit.state().lose(id, port));
        }
        if !removed.is_empty() {
            members.announce_change();
        }
        removed
    }

    /// Adds those of the disks whose LUNs are free.
    pub fn add(&self, disks: &BTreeMap<u8, Disk>) {
        let members = &mut *self.write();
        let new: Vec<_> =
            disks.iter().filter(|(lun, _)| !members.units.contains_key(lun)).collect();
        if !new.is_empty() {
            members.announce_change();
        }
        for (&lun, Disk(unit)) in new {
            members
                .nexuses
                .iter()
                .for_each(|(&id, port)| unit.state().tasks.join(id, port.clone()));
            members.units.insert(lun, unit.clone());
        }
    }

    pub fn luns(&self) -> Vec<u8> {
        self.read().units.keys().copied().collect()
    }

    /// An earlier nexus with the same name and ISID is lost.
    pub fn connect(&self, initiator: &str, isid: [u8; 6]) -> Nexus {
        let port = Arc::new(Port { name: initiator.to_lowercase(), isid });
        let id = NexusId(NEXT_NEXUS.fetch_add(1, Ordering::Relaxed));
        let members = &mut *self.write();
        let earlier = members.nexuses.extract_if(.., |_, other| *other == port).next();
        members.nexuses.insert(id, port.clone());
        for unit in members.units.values() {
            let mut state = unit.state();
            earlier.iter().for_each(|(earlier, _)| state.lose(*earlier, &port));
            state.tasks.join(id, port.clone());
        }
        Nexus { target: self.clone(), id, port, max_transfer: MAX_TRANSFER }
    }

    /// Flushes every disk, also after one has failed. Blocks.
    pub fn flush(&self) -> io::Result<()> {
        Disk::flush_all(&self.units().into_iter().map(Disk).collect::<Vec<_>>())
    }

    pub(super) fn disconnect(&self, id: NexusId, port: &Port) {
        let members = &mut *self.write();
        members.nexuses.remove(&id);
        members.units.values().for_each(|unit| unit.state().lose(id, port));
    }

    /// The LUNs, for a nexus that need then not be told that they have changed (SPC-4 6.33).
    pub(super) fn report_luns(&self, nexus: NexusId) -> Vec<u8> {
        let units = &self.read().units;
        units.values().for_each(|it| it.state().tasks.clear_attention(nexus, Sense::LUNS_CHANGED));
        units.keys().copied().collect()
    }

    pub(super) fn name(&self) -> &str {
        &self.0.name
    }

    pub(super) fn units(&self) -> Vec<Arc<Unit>> {
        self.read().units.values().cloned().collect()
    }

    pub(super) fn unit(&self, lun: Lun) -> Option<Arc<Unit>> {
        self.read().units.get(&lun.number()?.try_into().ok()?).cloned()
    }

    fn read(&self) -> RwLockReadGuard<'_, Members> {
        self.0.members.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Members> {
        self.0.members.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Members {
    fn announce_change(&self) {
        self.units
            .values()
            .for_each(|it| it.state().tasks.notify(Sense::LUNS_CHANGED, |_, _| true));
    }
}
