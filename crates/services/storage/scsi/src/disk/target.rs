//! The target device, and each session's connection to it.

use std::io;
use std::sync::{Arc, Mutex};

use super::task_set::NexusId;
use super::unit::Unit;
use super::{MAX_DISKS, Port, Response, Task, lock};
use crate::{Cdb, Lun, Sense, Storage, Transfer};

/// Disks, numbered from 0. Clones share them.
#[derive(Clone)]
pub struct Target(Arc<Shared>);

struct Shared {
    name: String,
    units: Vec<Unit>,
    /// Held while a nexus joins, so that every unit keeps the same one of two rivals.
    next_nexus: Mutex<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error("a target has at most {MAX_DISKS} disks")]
    TooManyDisks,
    #[error("cannot serve {name}: {cause}")]
    Disk { name: String, cause: io::Error },
}

impl Target {
    /// `name` is the target's iSCSI name. Its portal group tag is 1.
    pub fn new(name: &str, disks: Vec<Box<dyn Storage>>) -> Result<Self, TargetError> {
        if disks.len() > MAX_DISKS {
            return Err(TargetError::TooManyDisks);
        }
        let units = disks.into_iter().map(|storage| {
            let name = storage.properties().name;
            Unit::new(storage).map_err(|cause| TargetError::Disk { name, cause })
        });
        let units = units.collect::<Result<_, _>>()?;
        Ok(Self(Arc::new(Shared { name: name.into(), units, next_nexus: Mutex::new(0) })))
    }

    /// An earlier nexus with the same name and ISID is lost.
    pub fn connect(&self, initiator: &str, isid: [u8; 6]) -> Nexus {
        let port = Arc::new(Port { name: initiator.to_lowercase(), isid });
        let mut next = lock(&self.0.next_nexus);
        let id = NexusId(*next);
        *next += 1;
        for unit in self.units() {
            let mut state = unit.state();
            if let Some(earlier) = state.tasks.nexus_of(&port) {
                state.lose(earlier, &port);
            }
            state.tasks.join(id, port.clone());
        }
        Nexus { target: self.clone(), id, port }
    }

    /// Flushes every disk, also after one has failed. Blocks.
    pub fn flush(&self) -> io::Result<()> {
        let failed = self.units().iter().filter(|unit| unit.medium.flush().is_err());
        let names: Vec<_> = failed.map(|unit| unit.medium.properties.name.as_str()).collect();
        if names.is_empty() {
            Ok(())
        } else {
            Err(io::Error::other(format!("writes to {} may be lost", names.join(" and "))))
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.0.name
    }

    pub(super) fn units(&self) -> &[Unit] {
        &self.0.units
    }

    pub(super) fn unit(&self, lun: Lun) -> Option<&Unit> {
        self.units().get(usize::from(lun.number()?))
    }
}

/// The task management functions that concern more than one task (SAM-5 7).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Management {
    /// This nexus's tasks.
    AbortTaskSet(Lun),
    /// The tasks of every nexus.
    ClearTaskSet(Lun),
    ResetUnit(Lun),
    ResetTarget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no such logical unit")]
pub struct NoSuchUnit;

/// One session's I_T nexus. Dropping it aborts its tasks and ends its plain reservations.
pub struct Nexus {
    target: Target,
    id: NexusId,
    port: Arc<Port>,
}

impl Nexus {
    /// Checks a command, for which the initiator expects `expected` to move. Never blocks.
    ///
    /// An error is the command's response, and no data moves.
    pub fn begin(&self, lun: Lun, cdb: &Cdb, expected: Transfer) -> Result<Task, Response> {
        Task::begin(&self.target, self.id, lun, cdb, expected)
    }

    pub fn has_unit(&self, lun: Lun) -> bool {
        self.target.unit(lun).is_some()
    }

    /// Aborts the tasks concerned, and blocks until those that are running have left the storage.
    pub fn manage(&self, function: Management) -> Result<(), NoSuchUnit> {
        let units = match function {
            Management::ResetTarget => self.target.units(),
            Management::AbortTaskSet(lun)
            | Management::ClearTaskSet(lun)
            | Management::ResetUnit(lun) => {
                std::slice::from_ref(self.target.unit(lun).ok_or(NoSuchUnit)?)
            }
        };
        for unit in units {
            let mut state = unit.state();
            match function {
                Management::AbortTaskSet(_) => {
                    state.tasks.abort(self.id, |nexus, _| nexus == self.id)
                }
                Management::ClearTaskSet(_) => state.tasks.abort(self.id, |_, _| true),
                Management::ResetUnit(_) => state.reset(self.id, Sense::UNIT_RESET),
                Management::ResetTarget => state.reset(self.id, Sense::RESET),
            }
        }
        units.iter().for_each(Unit::drain);
        Ok(())
    }
}

impl Drop for Nexus {
    fn drop(&mut self) {
        for unit in self.target.units() {
            unit.state().lose(self.id, &self.port);
        }
    }
}
