//! One command, from its arrival to its response.

use std::sync::Arc;

use super::blocks::Work;
use super::command::Command;
use super::opcodes::{self, BlockKind, Kind};
use super::response::{Failure, Outcome, Response};
use super::task_set::{NexusId, TaskId};
use super::unit::Unit;
use super::{Nexus, Target, inquiry, provisioning, reports};
use crate::{Cdb, Lun, Residual, Sense, Status, Transfer};

/// A command that has passed its checks. Dropping it before it runs abandons it.
pub struct Task {
    target: Target,
    nexus: NexusId,
    max_transfer: usize,
    lun: Lun,
    /// None if the LUN has no unit.
    unit: Option<(Arc<Unit>, TaskId)>,
    command: Command,
    expected: Transfer,
    transfer: Transfer,
}

impl Task {
    pub(super) fn begin(
        &Nexus { ref target, id: nexus, max_transfer, .. }: &Nexus,
        lun: Lun,
        cdb: &Cdb,
        expected: Transfer,
    ) -> Result<Self, Response> {
        let found = target.unit(lun);
        let unit = found.as_deref();
        let decoded = Command::decode(cdb, unit.map(|unit| &unit.medium));
        let (mut command, id, descriptor_sense) = match unit {
            None => (
                decoded.map_err(|sense| Failure::from(sense).response(false, expected))?,
                None,
                false,
            ),
            Some(unit) => {
                let mut state = unit.state();
                let (id, descriptor_sense) =
                    (state.tasks.begin(nexus), state.modes.descriptor_sense);
                let admit = || {
                    if !decoded.as_ref().is_ok_and(|command| command.kind.is_always_answered())
                        && let Some(attention) = state.tasks.take_attention(nexus)
                    {
                        return Err(Failure::Check(attention));
                    }
                    let command = decoded?;
                    state.permit(id, &command, &unit.medium)?;
                    Ok(command)
                };
                (
                    admit().map_err(|failure| failure.response(descriptor_sense, expected))?,
                    Some(id),
                    descriptor_sense,
                )
            }
        };
        match command.fit(expected, unit.map_or(1, |unit| unit.medium.block_size())) {
            Ok(transfer) => {
                let (target, unit) = (target.clone(), found.zip(id));
                Ok(Self { target, nexus, max_transfer, lun, unit, command, expected, transfer })
            }
            Err(sense) => Err(Response {
                residual: Residual::between(expected.bytes(), command.data.bytes()),
                ..Failure::from(sense).response(descriptor_sense, expected)
            }),
        }
    }

    /// The data to fetch before the task runs, or the room that it needs. It is no more than the
    /// initiator expects, nor than [`MAX_TRANSFER`](super::MAX_TRANSFER).
    pub fn transfer(&self) -> Transfer {
        self.transfer
    }

    /// Ends the task, without running it, for a reason of the transport's.
    pub fn fail(&self, sense: Sense) -> Response {
        self.response_to(sense.into())
    }

    /// Runs the task unless that would block. The slices are as for [`Self::run`].
    pub fn try_run(&self, data_out: &[u8], data_in: &mut [u8]) -> Option<Outcome> {
        let result = match (self.command.kind, self.unit()) {
            (Kind::Block(kind @ (BlockKind::Read | BlockKind::Write)), Some((unit, id))) => {
                match unit.try_hold(id, &self.command).transpose()? {
                    Ok(hold) => {
                        let work = self.work(unit, hold.modes.write_cache, data_out, data_in);
                        Ok(work.try_run(kind).then_some(self.command.data.bytes())?)
                    }
                    Err(failure) => Err(failure),
                }
            }
            (
                Kind::TestUnitReady
                | Kind::RequestSense
                | Kind::Inquiry
                | Kind::ReportLuns
                | Kind::ReportOpcodes
                | Kind::ReadDefectData
                | Kind::ModeSense
                | Kind::PersistentReserveIn,
                _,
            ) => self.execute(data_out, data_in),
            _ => return None,
        };
        Some(self.conclude(result))
    }

    /// Runs the task. It waits only for the storage, and for other tasks that are running.
    ///
    /// # Panics
    ///
    /// If the slice for the direction of [`Self::transfer`] is shorter than that.
    pub fn run(&self, data_out: &[u8], data_in: &mut [u8]) -> Outcome {
        self.conclude(self.execute(data_out, data_in))
    }

    fn unit(&self) -> Option<(&Unit, TaskId)> {
        self.unit.as_ref().map(|(unit, id)| (&**unit, *id))
    }

    fn has_lost_unit(&self) -> bool {
        let now = self.target.unit(self.lun);
        self.unit.as_ref().is_some_and(|(unit, _)| now.is_none_or(|now| !Arc::ptr_eq(&now, unit)))
    }

    fn bytes_out(&self) -> usize {
        if let Transfer::Out(length) = self.transfer { length } else { 0 }
    }

    fn room(&self) -> usize {
        if let Transfer::In(length) = self.transfer { length } else { 0 }
    }

    fn work<'a>(
        &'a self,
        unit: &'a Unit,
        write_cache: bool,
        data_out: &'a [u8],
        data_in: &'a mut [u8],
    ) -> Work<'a> {
        let (data_out, data_in) = (&data_out[..self.bytes_out()], &mut data_in[..self.room()]);
        Work { medium: &unit.medium, command: &self.command, data_out, data_in, write_cache }
    }

    /// Gives the bytes that the command has to move, whether or not the initiator expects them all.
    fn execute(&self, data_out: &[u8], data_in: &mut [u8]) -> Result<usize, Failure> {
        let command = &self.command;
        let list = &data_out[..self.bytes_out()];
        let Some((unit, id)) = self.unit() else {
            return Ok(self.deliver(&self.reply(None)?, data_in));
        };
        match command.kind {
            Kind::Block(kind) => {
                let hold = unit.hold(id, command, command.blocks.clone(), kind.is_atomic())?;
                self.work(unit, hold.modes.write_cache, data_out, data_in).run(kind)?;
            }
            Kind::Unmap => {
                let ranges = provisioning::ranges_to_unmap(list, &unit.medium)?;
                let span =
                    ranges.iter().cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
                let hold = unit.hold(id, command, span.unwrap_or_default(), false)?;
                ranges.iter().try_for_each(|blocks| unit.medium.unmap(blocks))?;
                if !hold.modes.write_cache {
                    unit.medium.flush()?;
                }
            }
            Kind::ModeSelect => unit.select_modes(id, command, list)?,
            Kind::Reserve | Kind::Release => {
                unit.reserve_plainly(id, command.kind == Kind::Reserve)?
            }
            Kind::PersistentReserveOut => unit.reserve_persistently(id, command, list)?,
            _ => {
                unit.state().permit(id, command, &unit.medium)?;
                return Ok(self.deliver(&self.reply(Some((unit, id)))?, data_in));
            }
        }
        Ok(command.data.bytes())
    }

    /// The whole reply of a command that takes no data and changes no block.
    fn reply(&self, unit: Option<(&Unit, TaskId)>) -> Result<Vec<u8>, Sense> {
        let cdb = &self.command.cdb;
        let (kind, unit, id) = match (self.command.kind, unit) {
            (Kind::Inquiry, _) => {
                let medium = unit.map(|(unit, _)| &unit.medium);
                return inquiry::reply(cdb, self.target.name(), medium, self.max_transfer);
            }
            (Kind::ReportLuns, _) => {
                return reports::luns(cdb, || self.target.report_luns(self.nexus));
            }
            (_, None) => return Ok(reports::sense(cdb, Sense::NO_SUCH_UNIT)),
            (kind, Some((unit, id))) => (kind, unit, id),
        };
        let medium = &unit.medium;
        match kind {
            Kind::RequestSense => Ok(reports::sense(
                cdb,
                unit.state().tasks.take_attention(id.nexus).unwrap_or(Sense::NONE),
            )),
            Kind::ReadCapacity => {
                if medium.measure() {
                    unit.state()
                        .tasks
                        .notify(Sense::CAPACITY_CHANGED, |nexus, _| nexus != id.nexus);
                }
                Ok(reports::capacity(cdb, medium))
            }
            Kind::ReportOpcodes => opcodes::report(cdb, medium),
            Kind::ReadDefectData => Ok(reports::defects(cdb)),
            Kind::GetLbaStatus => provisioning::status(cdb, self.command.data.bytes(), medium),
            Kind::ModeSense => unit.state().modes.sense(cdb, medium),
            Kind::PersistentReserveIn => Ok(unit
                .state()
                .reservations
                .persistent
                .report(cdb, medium.properties.keeps_reservations)),
            Kind::StartStopUnit => unit.start_or_stop(cdb).map(|()| Vec::new()),
            _ => Ok(Vec::new()),
        }
    }

    /// The allocation length cuts a reply without a residual (RFC 7143 11.4.5.2).
    fn deliver(&self, reply: &[u8], data_in: &mut [u8]) -> usize {
        let moved = reply.len().min(self.room());
        data_in[..moved].copy_from_slice(&reply[..moved]);
        reply.len().min(self.command.data.bytes())
    }

    fn conclude(&self, result: Result<usize, Failure>) -> Outcome {
        match result {
            Ok(length) => {
                // What the initiator expects in the wrong direction counts for nothing.
                let is_backward = matches!(
                    (self.command.data, self.expected),
                    (Transfer::In(1..), Transfer::Out(_))
                );
                Outcome::Done(Response {
                    status: Status::GOOD,
                    sense: Vec::new(),
                    data_in: length.min(self.room()),
                    residual: Residual::between(
                        if is_backward { 0 } else { self.expected.bytes() },
                        length,
                    ),
                })
            }
            Err(Failure::Withdrawn) if self.has_lost_unit() => {
                self.conclude(Err(Sense::NO_SUCH_UNIT.into()))
            }
            Err(Failure::Withdrawn) => Outcome::Aborted,
            Err(failure) => Outcome::Done(Response {
                residual: Residual::between(self.expected.bytes(), self.bytes_out()),
                ..self.response_to(failure)
            }),
        }
    }

    fn response_to(&self, failure: Failure) -> Response {
        let descriptor_sense =
            self.unit().is_some_and(|(unit, _)| unit.state().modes.descriptor_sense);
        failure.response(descriptor_sense, self.expected)
    }
}
