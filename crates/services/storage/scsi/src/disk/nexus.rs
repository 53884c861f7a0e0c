//! A session's connection to a target.

use std::sync::Arc;

use super::task_set::NexusId;
use super::{Port, Response, Target, Task};
use crate::{Cdb, Lun, Sense, Transfer};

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
    pub(super) target: Target,
    pub(super) id: NexusId,
    pub(super) port: Arc<Port>,
    pub(super) max_transfer: usize,
}

impl Nexus {
    /// Has the disks state a lower limit on a command's bytes than they keep to.
    pub fn state_max_transfer(&mut self, bytes: usize) {
        self.max_transfer = self.max_transfer.min(bytes);
    }

    /// Checks a command, for which the initiator expects `expected` to move. Never blocks.
    ///
    /// An error is the command's response, and no data moves.
    pub fn begin(&self, lun: Lun, cdb: &Cdb, expected: Transfer) -> Result<Task, Response> {
        Task::begin(self, lun, cdb, expected)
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
            | Management::ResetUnit(lun) => vec![self.target.unit(lun).ok_or(NoSuchUnit)?],
        };
        for unit in &units {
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
        units.iter().for_each(|unit| unit.drain());
        Ok(())
    }
}

impl Drop for Nexus {
    fn drop(&mut self) {
        self.target.disconnect(self.id, &self.port);
    }
}
