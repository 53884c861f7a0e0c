//! A disk's unfinished requests, and whose command goes next.

use std::collections::VecDeque;

use slab::Slab;
use softrdma::{Buffer, Device};

use super::job::Job;
use super::{Geometry, Request};
use crate::command::Command;
use crate::{Error, ErrorKind, Result};

struct Entry<Id> {
    id: Id,
    job: Job,
    has_started: bool,
    is_in_line: bool,
}

/// Jobs start in the order in which they came.
pub struct Queue<Id> {
    pub finished: VecDeque<(Id, Result<Option<Buffer>>)>,
    disk: Geometry,
    device: Device,
    entries: Slab<Entry<Id>>,
    /// The jobs that may have a command to give.
    line: VecDeque<usize>,
    /// How many of the entries patch a block. Without any, none can conflict.
    patchers: usize,
    /// Why acknowledged changes may be gone, until a flush has told of it.
    loss: Option<Error>,
}

impl<Id> Queue<Id> {
    pub fn new(disk: Geometry, device: Device) -> Self {
        let (finished, line) = (VecDeque::new(), VecDeque::new());
        Self { finished, disk, device, entries: Slab::new(), line, patchers: 0, loss: None }
    }

    /// The requests that have not been taken from `finished`.
    pub fn pending(&self) -> usize {
        self.entries.len() + self.finished.len()
    }

    pub fn push(&mut self, id: Id, request: Request) {
        let vacancy = self.entries.vacant_entry();
        match Job::new(vacancy.key(), request, &self.disk) {
            Ok(job) if let Some(loss) = self.loss.take_if(|_| job.is_flush()) => {
                self.finished.push_back((id, Err(loss)));
            }
            Ok(job) => {
                self.patchers += usize::from(job.patches(&self.disk));
                self.line.push_back(vacancy.key());
                vacancy.insert(Entry { id, job, has_started: false, is_in_line: true });
            }
            Err(error) => self.finished.push_back((id, Err(error))),
        }
    }

    pub fn next_command(&mut self) -> Option<Command> {
        loop {
            let index = *self.line.front().filter(|&&index| !self.must_wait(index))?;
            let entry = &mut self.entries[index];
            entry.has_started = true;
            let job = &mut entry.job;
            let command = job.has_command().then(|| job.next_command(&self.disk, &self.device));
            if !job.has_command() {
                entry.is_in_line = false;
                self.line.pop_front();
                self.settle(index);
            }
            if let Some(command) = command.flatten() {
                return Some(command);
            }
        }
    }

    /// For the requests that come from now on.
    pub fn resize(&mut self, size: u64) {
        self.disk.size = size;
    }

    pub fn has_loss(&self) -> bool {
        self.loss.is_some()
    }

    /// Fails the flushes that are unfinished or, if there are none, the next.
    pub fn report_loss(&mut self, error: Error) {
        self.loss = Some(error.clone());
        for (_, entry) in self.entries.iter_mut().filter(|(_, entry)| entry.job.is_flush()) {
            entry.job.fail(error.clone());
            self.loss = None;
        }
    }

    /// Takes a command back, and may return one to send in its place.
    pub fn finish(&mut self, command: Command, result: Result<()>) -> Option<Command> {
        // Each waiting job would otherwise wait out a timeout of its own.
        if let Some(error) = result.as_ref().err().filter(|it| it.kind() == ErrorKind::TimedOut) {
            self.line.iter().for_each(|&index| self.entries[index].job.fail(error.clone()));
        }
        let part = command.part?;
        let index = part.job;
        let result = result.map(|()| command.data);
        let next = self.entries[index].job.finish_part(part, result, &mut self.disk, &self.device);
        self.settle(index);
        next
    }

    /// Ends a job that is out of the line, or puts it back if it has more to do.
    fn settle(&mut self, index: usize) {
        let entry = &mut self.entries[index];
        if entry.is_in_line {
            return;
        }
        if entry.job.has_command() {
            entry.is_in_line = true;
            self.line.push_front(index);
        } else if entry.job.is_finished() {
            let Entry { id, job, .. } = self.entries.remove(index);
            self.patchers -= usize::from(job.patches(&self.disk));
            self.finished.push_back((id, job.into_result(&self.device)));
        }
    }

    /// Whether the job would change a block that a running one changes, with either patching.
    fn must_wait(&self, index: usize) -> bool {
        let Entry { job, has_started, .. } = &self.entries[index];
        if self.patchers == 0 || *has_started {
            return false;
        }
        let (ours, patches) = (job.changes(&self.disk), job.patches(&self.disk));
        self.entries.iter().filter(|(_, other)| other.has_started).any(|(_, other)| {
            let theirs = other.job.changes(&self.disk);
            ours.start < theirs.end
                && theirs.start < ours.end
                && (patches || other.job.patches(&self.disk))
        })
    }
}

#[cfg(test)]
pub(super) mod tests;
