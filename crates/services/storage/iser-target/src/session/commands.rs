//! SCSI commands, from their arrival to their status.

use std::mem;
use std::time::Instant;

use softrdma_iscsi::iser::{self, SteeringTag};
use softrdma_iscsi::pdu::{
    Attribute, Command, CommandResponse, DataOut, ReadyToTransfer, RejectReason,
};
use softrdma_iscsi::{TaskTag, TransferTag};
use softrdma_scsi::{
    Cdb, MAX_TRANSFER, Outcome, Response, Sense, SenseKey, Status, Task, Transfer,
};

use super::intake::Intake;
use super::unasked::Notice;
use super::{Action, End, Incoming, Job, Outgoing, Ready, Session, Violation};
use crate::counters::{Direction, Tally};
use crate::memory::{Leased, Memory};

/// A command that the session holds. They start in the order in which they came.
pub struct Held<B> {
    pub command: Command,
    /// It gets no response, and is held only until it is back from where it went.
    pub is_aborted: bool,
    arrival: Instant,
    steering: iser::Header,
    intake: Intake,
    stage: Stage<B>,
}

enum Stage<B> {
    /// For its turn or for memory, with the data that have come so far.
    Waiting(Vec<u8>),
    /// It has failed, and its unsolicited data are yet to be skipped.
    Refused(Response),
    Receiving(Ready<B>),
    /// The mover is filling the buffer up to this offset.
    Fetching(Task, usize),
    Running,
}

impl<B> Held<B> {
    /// Whether the mover or a worker has it.
    pub fn is_away(&self) -> bool {
        matches!(self.stage, Stage::Fetching(..) | Stage::Running)
    }

    fn is_waiting(&self) -> bool {
        matches!(self.stage, Stage::Waiting(_))
    }

    fn expected(&self) -> Transfer {
        match self.command {
            Command { writes: true, expected_length, .. } => {
                Transfer::Out(expected_length as usize)
            }
            Command { reads: true, expected_length, .. } => Transfer::In(expected_length as usize),
            _ => Transfer::None,
        }
    }

    fn tally(&self, done: &Response) -> Tally {
        let (direction, bytes) = match self.expected() {
            Transfer::In(_) => (Direction::Read, done.data_in),
            Transfer::Out(_) => (Direction::Write, self.intake.received),
            Transfer::None => (Direction::None, 0),
        };
        // Every session begins with a unit attention.
        let has_failed = done.status != Status::GOOD
            && Sense::parse(&done.sense).is_none_or(|it| it.key != SenseKey::UNIT_ATTENTION);
        Tally { direction, bytes: if done.status == Status::GOOD { bytes } else { 0 }, has_failed }
    }
}

/// Drops what lies past the end, as when the command needs less than the initiator expects.
fn place(buffer: &mut [u8], offset: usize, data: &[u8]) {
    let room = buffer.get_mut(offset..).unwrap_or_default();
    let length = data.len().min(room.len());
    room[..length].copy_from_slice(&data[..length]);
}

impl<M: Memory> Session<M> {
    pub(super) fn handle_command(
        &mut self,
        command: Command,
        incoming: &Incoming,
    ) -> Result<(), Violation> {
        if command.tag == TaskTag::RESERVED || self.find(command.tag).is_some() {
            return Err("a command's tag is reserved or in use");
        }
        let immediates = self.commands.iter().filter(|held| held.command.is_immediate);
        if command.is_immediate && immediates.count() >= self.capacity.unexpected_pdus() {
            self.notify(Notice::Reject(
                RejectReason::TOO_MANY_IMMEDIATE_COMMANDS,
                *incoming.header,
            ));
            return Ok(());
        }
        let intake = Intake::new(&command, incoming.data.len(), &self.parameters)?;
        let (steering, stage) = (incoming.steering, Stage::Waiting(Vec::new()));
        let (index, is_next) =
            (self.commands.len(), !self.commands.back().is_some_and(Held::is_waiting));
        let arrival = self.timers.arrival;
        self.commands.push_back(Held {
            command,
            is_aborted: false,
            arrival,
            steering,
            intake,
            stage,
        });
        if is_next && self.may_start(index) {
            self.start(index, incoming.data);
        } else {
            self.commands[index].stage = Stage::Waiting(incoming.data.to_vec());
        }
        Ok(())
    }

    pub(super) fn handle_data_out(
        &mut self,
        pdu: DataOut,
        incoming: &Incoming,
    ) -> Result<(), Violation> {
        // Data may still come for a command that was aborted, rejected or outside the window.
        let Some(index) = self.find(pdu.tag) else { return Ok(()) };
        let held = &mut self.commands[index];
        held.intake.take(&pdu, incoming.data.len())?;
        held.intake.is_spoiled |= !incoming.is_intact;
        match &mut held.stage {
            Stage::Waiting(early) => early.extend_from_slice(incoming.data),
            Stage::Receiving(ready) => place(ready.bytes(), pdu.offset as usize, incoming.data),
            _ => {}
        }
        self.advance(index);
        Ok(())
    }

    pub fn handle_fetched(&mut self, tag: TaskTag, buffer: Leased<M::Buffer>) {
        let Some(index) = self.take_back(tag) else { return };
        let held = &mut self.commands[index];
        if let Stage::Fetching(task, end) = mem::replace(&mut held.stage, Stage::Running) {
            held.intake.received = end;
            held.stage = Stage::Receiving(Ready { task, buffer: Some(buffer) });
            self.advance(index);
        }
    }

    pub(super) fn handle_outcome(
        &mut self,
        tag: TaskTag,
        outcome: Outcome,
        buffer: Option<Leased<M::Buffer>>,
    ) {
        if let Some(index) = self.take_back(tag) {
            self.finish(index, outcome, buffer);
        }
    }

    /// Starts the first command that waits, if it now can start, and says whether it did.
    pub fn start_waiting_command(&mut self) -> bool {
        let index =
            self.commands.iter().rposition(|held| !held.is_waiting()).map_or(0, |it| it + 1);
        let may_start = index < self.commands.len() && self.may_start(index);
        if may_start && let Stage::Waiting(early) = &mut self.commands[index].stage {
            let early = mem::take(early);
            self.start(index, &early);
        }
        may_start
    }

    pub(super) fn find(&self, tag: TaskTag) -> Option<usize> {
        self.commands.iter().position(|held| held.command.tag == tag)
    }

    /// Finds a command that was away, unless it has meanwhile been aborted.
    fn take_back(&mut self, tag: TaskTag) -> Option<usize> {
        let index = self.find(tag)?;
        if !self.commands[index].is_aborted {
            return Some(index);
        }
        self.commands.remove(index);
        self.answer_managers();
        None
    }

    fn may_start(&self, index: usize) -> bool {
        // An ordered command runs alone (SAM-5 8.6.3), so it can only ever be the first.
        let is_ordered =
            |index: usize| self.commands[index].command.attribute == Attribute::ORDERED;
        (index == 0 || !is_ordered(0) && !is_ordered(index))
            && !self.is_managing()
            && self
                .allowance
                .has_room_for(self.commands[index].expected().bytes().min(MAX_TRANSFER))
    }

    fn start(&mut self, index: usize, early: &[u8]) {
        let held = &mut self.commands[index];
        let nexus = self.nexus.as_ref().expect("only a normal session holds commands");
        let begun = nexus.begin(held.command.lun, &Cdb(held.command.cdb), held.expected());
        let ready = begun.and_then(|task| {
            let busy = || Response::refusal(Status::BUSY, held.expected());
            let buffer = match task.transfer().bytes() {
                0 => None,
                length => Some(self.allowance.take(length).ok_or_else(busy)?),
            };
            let mut ready = Ready { task, buffer };
            place(ready.bytes(), 0, early);
            Ok(ready)
        });
        held.stage = ready.map_or_else(Stage::Refused, Stage::Receiving);
        self.advance(index);
    }

    /// Takes a command as far as its data allow.
    fn advance(&mut self, index: usize) {
        let held = &mut self.commands[index];
        if held.intake.is_open() {
            return;
        }
        match mem::replace(&mut held.stage, Stage::Running) {
            Stage::Refused(response) => self.finish(index, Outcome::Done(response), None),
            Stage::Receiving(Ready { task, .. }) if held.intake.is_spoiled => {
                self.finish(index, Outcome::Done(task.fail(Sense::PROTOCOL_CRC_ERROR)), None);
            }
            Stage::Receiving(mut ready) => match ready.task.transfer() {
                Transfer::Out(length) if held.intake.received < length => {
                    self.solicit(index, ready)
                }
                _ => match ready.run(Task::try_run) {
                    Some(outcome) => self.finish(index, outcome, ready.buffer),
                    None => {
                        self.actions.push_back(Action::Run(Job::Command(held.command.tag, ready)))
                    }
                },
            },
            stage => held.stage = stage,
        }
    }

    /// Asks for the next burst of a write.
    fn solicit(&mut self, index: usize, ready: Ready<M::Buffer>) {
        let held = &mut self.commands[index];
        let Command { lun, tag, .. } = held.command;
        let range = held.intake.next_burst(ready.task.transfer().bytes(), &self.parameters);
        if !self.capacity.is_rdma() {
            let r2t_sn = held.intake.bursts_asked;
            // The task's own tag tells the commands apart.
            let transfer_tag = TransferTag(r2t_sn);
            held.intake.expect(transfer_tag, range.end);
            held.stage = Stage::Receiving(ready);
            let (offset, length) = (range.start as u32, range.len() as u32);
            let r2t = |numbering| ReadyToTransfer {
                lun,
                tag,
                transfer_tag,
                numbering,
                r2t_sn,
                offset,
                length,
            };
            self.send(|numbering| r2t(numbering).into(), Vec::new());
        } else if let (Some(base), Some(buffer)) = (held.steering.write, ready.buffer) {
            // RFC 7145 6.9.
            let omits_unsolicited = self.parameters.tagged_buffer_for_solicited_data_only;
            let offset = range.start - if omits_unsolicited { held.intake.unsolicited } else { 0 };
            let from = SteeringTag { address: base.address.wrapping_add(offset as u64), ..base };
            held.stage = Stage::Fetching(ready.task, range.end);
            self.actions.push_back(Action::Move(Outgoing::Fetch { tag, buffer, range, from }));
        } else {
            self.end(End::Violation("a write has no steering tag"));
        }
    }

    fn finish(&mut self, index: usize, outcome: Outcome, buffer: Option<Leased<M::Buffer>>) {
        let (Some(held), Outcome::Done(done)) = (self.commands.remove(index), outcome) else {
            return;
        };
        let response = CommandResponse {
            status: done.status.0,
            tag: held.command.tag,
            numbering: self.stamp(),
            exp_data_sn: held.intake.bursts_asked,
            residual: done.residual,
            ..CommandResponse::default()
        };
        self.numbers.use_stat_sn();
        // 11.4.7.
        let segment = match done.sense.len() as u16 {
            0 => Vec::new(),
            length => [&length.to_be_bytes()[..], &done.sense].concat(),
        };
        let data = buffer.filter(|_| done.data_in > 0).map(|buffer| (buffer, done.data_in));
        let status = Outgoing::Status { response, segment, data, steering: held.steering };
        self.actions.push_back(Action::Move(status));
        self.actions.push_back(Action::Count(held.command.lun, held.tally(&done), held.arrival));
    }
}
