//! A logical unit: a medium, and the state that its nexuses share.

use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::command::Command;
use super::medium::{Blocks, Medium};
use super::mode::Modes;
use super::reservations::{Persistent, Reservations};
use super::response::Failure;
use super::task_set::{NexusId, TaskId, TaskSet};
use super::{Port, lock};
use crate::{Cdb, Sense, Storage};

pub struct Unit {
    pub medium: Medium,
    /// Never held while the storage is called.
    state: Mutex<State>,
    released: Condvar,
    /// Held while a change of reservations is worked out and saved.
    reserving: Mutex<()>,
}

pub struct State {
    pub tasks: TaskSet,
    pub modes: Modes,
    pub reservations: Reservations,
    /// The threads that wait on `released`. Waking none would cost each command a system call.
    waiters: usize,
}

/// A running task's hold on its blocks.
pub struct Hold<'a> {
    unit: &'a Unit,
    task: TaskId,
    pub modes: Modes,
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut state = self.unit.state();
        state.tasks.release(self.task);
        if state.waiters > 0 {
            self.unit.released.notify_all();
        }
    }
}

impl State {
    /// Whether the command may go on. Asked when it arrives, and again when its data has.
    pub fn permit(
        &self,
        task: TaskId,
        command: &Command,
        medium: &Medium,
    ) -> Result<&Arc<Port>, Failure> {
        let port = self.tasks.check(task)?;
        if !self.reservations.allow(port, command.access()) {
            return Err(Failure::Conflict);
        }
        match command.kind.changes_blocks() {
            true if medium.properties.read_only => Err(Sense::WRITE_PROTECTED.into()),
            true if self.modes.write_protect => Err(Sense::SOFTWARE_WRITE_PROTECTED.into()),
            _ => Ok(port),
        }
    }

    /// I_T nexus loss (SAM-5 6.3.4). Persistent reservations outlive it.
    pub fn lose(&mut self, nexus: NexusId, port: &Port) {
        if self.tasks.leave(nexus) {
            self.reservations.end_plain(port);
        }
    }

    /// Logical unit reset (SAM-5 6.3.3).
    pub fn reset(&mut self, by: NexusId, attention: Sense) {
        self.tasks.abort(by, |_, _| true);
        self.tasks.notify(attention, |_, _| true);
        self.reservations.plain = None;
        self.modes = Modes::DEFAULT;
    }
}

impl Unit {
    pub fn new(storage: Box<dyn Storage>) -> io::Result<Self> {
        let medium = Medium::new(storage)?;
        let record = medium.storage.load_reservations()?;
        let persistent = Persistent::restore(&record, medium.properties.identity)
            .ok_or_else(|| io::Error::other("its saved reservations are damaged"))?;
        if !record.is_empty() && persistent == Persistent::default() {
            let name = &medium.properties.name;
            tracing::warn!(
                "ignoring the reservations saved in {name}: it had another path or host then"
            );
        }
        let reservations = Reservations { plain: None, persistent };
        let state =
            State { tasks: TaskSet::default(), modes: Modes::DEFAULT, reservations, waiters: 0 };
        Ok(Self {
            medium,
            state: state.into(),
            released: Condvar::new(),
            reserving: Mutex::new(()),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn wait_until<'a>(
        &self,
        mut state: MutexGuard<'a, State>,
        done: impl Fn(&TaskSet) -> bool,
    ) -> MutexGuard<'a, State> {
        state.waiters += 1;
        state = self
            .released
            .wait_while(state, |state| !done(&state.tasks))
            .unwrap_or_else(PoisonError::into_inner);
        state.waiters -= 1;
        state
    }

    /// Waits until no aborted task can touch the medium any more.
    pub fn drain(&self) {
        let state = self.state();
        let stragglers = state.tasks.stragglers();
        drop(
            self.wait_until(state, |tasks| !stragglers.iter().any(|&task| tasks.is_running(task))),
        );
    }

    /// Waits for the task's turn on `blocks`.
    pub fn hold(
        &self,
        task: TaskId,
        command: &Command,
        blocks: Blocks,
        exclusive: bool,
    ) -> Result<Hold<'_>, Failure> {
        let mut state = self.state();
        state.tasks.claim(task, blocks, exclusive);
        state =
            self.wait_until(state, |tasks| tasks.is_granted(task) || tasks.check(task).is_err());
        let (permitted, modes) = (state.permit(task, command, &self.medium).map(drop), state.modes);
        drop(state);
        let hold = Hold { unit: self, task, modes };
        permitted.map(|()| hold)
    }

    /// A shared hold on the command's blocks, if nothing stands in its way.
    pub fn try_hold(&self, task: TaskId, command: &Command) -> Result<Option<Hold<'_>>, Failure> {
        let mut state = self.state();
        state.permit(task, command, &self.medium)?;
        state.tasks.claim(task, command.blocks.clone(), false);
        if !state.tasks.is_granted(task) {
            state.tasks.release(task);
            return Ok(None);
        }
        Ok(Some(Hold { unit: self, task, modes: state.modes }))
    }

    pub fn select_modes(
        &self,
        task: TaskId,
        command: &Command,
        list: &[u8],
    ) -> Result<(), Failure> {
        let mut state = self.state();
        state.permit(task, command, &self.medium)?;
        let modes = state.modes.select(&command.cdb, list, &self.medium)?;
        if modes == state.modes {
            return Ok(());
        }
        state.modes = modes;
        state.tasks.notify(Sense::MODE_CHANGED, |nexus, _| nexus != task.nexus);
        drop(state);
        // No later command would flush what is in the cache now.
        if modes.write_protect || !modes.write_cache {
            self.medium.flush()?;
        }
        Ok(())
    }

    /// The disk is shared, so it stays ready for the others. Stopping it only flushes it.
    pub fn start_or_stop(&self, cdb: &Cdb) -> Result<(), Sense> {
        const START: u8 = 0x01;
        const LOAD_OR_EJECT: u8 = 0x02;
        const NO_FLUSH: u8 = 0x04;
        match (cdb.0[4] >> 4, cdb.0[4]) {
            (1.., _) => Err(Sense::bad_cdb_field(4, 7)),
            (_, flags) if flags & LOAD_OR_EJECT != 0 => Err(Sense::bad_cdb_field(4, 1)),
            (_, flags) if flags & (START | NO_FLUSH) != 0 => Ok(()),
            _ => self.medium.flush(),
        }
    }

    /// RESERVE or RELEASE, of either size.
    pub fn reserve_plainly(&self, task: TaskId, reserve: bool) -> Result<(), Failure> {
        let _alone = lock(&self.reserving);
        let mut state = self.state();
        let port = state.tasks.check(task)?.clone();
        state.reservations.set_plain(&port, reserve)
    }

    /// PERSISTENT RESERVE OUT. A change that cannot be saved does not happen.
    pub fn reserve_persistently(
        &self,
        task: TaskId,
        command: &Command,
        list: &[u8],
    ) -> Result<(), Failure> {
        let alone = lock(&self.reserving);
        let state = self.state();
        let port = state.permit(task, command, &self.medium)?.clone();
        let mut next = state.reservations.persistent.clone();
        drop(state);

        let properties = &self.medium.properties;
        let saved = next.record(properties.identity);
        let effects = next.apply(&port, &command.cdb, list, properties.keeps_reservations)?;
        let record = next.record(properties.identity);
        if record != saved {
            self.medium.storage.save_reservations(&record).map_err(|error| {
                // The record may be there although it is not stable, and a restart would find it.
                self.medium.storage.save_reservations(&saved).ok();
                let sense = self.medium.write_error("save the reservations of", &error);
                let is_full = sense == Sense::OUT_OF_SPACE
                    || error.kind() == io::ErrorKind::ArgumentListTooLong;
                if is_full { Sense::TOO_MANY_REGISTRATIONS } else { sense }
            })?;
        }

        let mut state = self.state();
        state.reservations.persistent = next;
        for (notified, sense) in &effects.attentions {
            state.tasks.notify(*sense, |_, port| port == &**notified);
        }
        state
            .tasks
            .abort(task.nexus, |_, port| effects.aborted.iter().any(|aborted| port == &**aborted));
        drop((state, alone));
        if !effects.aborted.is_empty() {
            self.drain();
        }
        Ok(())
    }
}
