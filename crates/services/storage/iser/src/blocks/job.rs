//! One request on its way: the commands that it has yet to make, and what the others have brought.

use std::ops::Range;

use smallvec::SmallVec;
use softrdma::{Buffer, Device};
use softrdma_scsi::{Capacity, Cdb, LbaStatus};

use super::request::{Operation, Query, Request};
use super::{Change, Geometry};
use crate::command::Command;
use crate::{Error, ErrorKind, Result};

const MAX_READ: u64 = 1 << 30;

/// What a command does for its job.
pub struct Part {
    pub(super) job: usize,
    /// The first byte of the disk that it is for.
    start: u64,
    step: Step,
}

enum Step {
    Read,
    /// Reads a block, so that these bytes can be put in it.
    Fetch(Buffer),
    WriteSame,
    Other,
}

pub(super) struct Job {
    index: usize,
    operation: Operation,
    asked: Range<u64>,
    /// What no command has been made for.
    rest: Range<u64>,
    /// The bytes to write there, or the room for them.
    data: Option<Buffer>,
    /// What has been read, by offset.
    pieces: SmallVec<[(u64, Buffer); 1]>,
    uses_fua: bool,
    owes_flush: bool,
    in_flight: usize,
    error: Option<Error>,
}

impl Job {
    pub fn new(index: usize, request: Request, disk: &Geometry) -> Result<Self> {
        let Request { operation, offset, length, data, is_durable } = request;
        let Some(end) = offset.checked_add(length).filter(|&end| end <= disk.size) else {
            let message = format!("{length} bytes at {offset} run past the disk's {}", disk.size);
            return Err(Error::new(ErrorKind::OutOfRange, message));
        };
        let rest = match operation {
            Operation::Flush => offset..offset,
            Operation::Query(Query::Extents { .. }) => offset..end,
            Operation::Query(Query::Size) => 0..1,
            Operation::Read if length > MAX_READ => {
                return Err(Error::invalid("a read may be at most 1 GiB long"));
            }
            Operation::Read if length == 0 => offset..offset,
            Operation::Read => disk.round_down(offset)..disk.round_up(end),
            _ if disk.is_read_only => {
                return Err(Error::new(ErrorKind::ReadOnly, "the disk is read-only"));
            }
            Operation::Discard if disk.max_unmap == 0 => offset..offset,
            Operation::Discard => disk.round_up(offset)..disk.round_down(end),
            Operation::Write | Operation::Zero { .. } => offset..end,
        };
        let uses_fua = is_durable && disk.has_fua && operation == Operation::Write;
        Ok(Self {
            index,
            operation,
            asked: offset..end,
            rest,
            data,
            pieces: SmallVec::new(),
            uses_fua,
            owes_flush: is_durable && !uses_fua,
            in_flight: 0,
            error: None,
        })
    }

    /// The blocks that it changes, in bytes.
    pub fn changes(&self, disk: &Geometry) -> Range<u64> {
        match self.operation {
            Operation::Read | Operation::Flush | Operation::Query(_) => 0..0,
            _ => disk.round_down(self.asked.start)..disk.round_up(self.asked.end),
        }
    }

    /// Whether it reads a block and writes it back, during which nothing else may change that block.
    pub fn patches(&self, disk: &Geometry) -> bool {
        matches!(self.operation, Operation::Write | Operation::Zero { .. })
            && self.changes(disk) != self.asked
    }

    pub fn is_flush(&self) -> bool {
        self.operation == Operation::Flush
    }

    pub fn has_command(&self) -> bool {
        self.error.is_none() && (!self.rest.is_empty() || self.owes_flush && self.in_flight == 0)
    }

    pub fn is_finished(&self) -> bool {
        self.in_flight == 0 && !self.has_command()
    }

    pub fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    /// For a job that has a command. If it cannot be made, the job has failed.
    pub fn next_command(&mut self, disk: &Geometry, device: &Device) -> Option<Command> {
        let start = self.rest.start;
        let made = self.make_command(disk, device);
        self.launch(made, start)
    }

    /// Returns a command that takes the finished one's place.
    pub fn finish_part(
        &mut self,
        Part { start, step, .. }: Part,
        result: Result<Option<Buffer>>,
        disk: &mut Geometry,
        device: &Device,
    ) -> Option<Command> {
        self.in_flight -= 1;
        let is_unsupported = result.as_ref().is_err_and(|it| it.kind() == ErrorKind::Unsupported);
        match (step, result) {
            // Plain writes take over. Zeroing a range twice does no harm.
            (Step::WriteSame, _) if is_unsupported => {
                disk.max_write_same = 0;
                self.rest.start = self.rest.start.min(start);
            }
            (_, Err(error)) => self.fail(error),
            (Step::Read, Ok(Some(piece))) => self.pieces.push((start, piece)),
            (Step::Fetch(bytes), Ok(Some(mut block))) if self.error.is_none() => {
                let first = disk.round_down(start);
                block[(start - first) as usize..][..bytes.len()].copy_from_slice(&bytes);
                let write = self.write(disk, device, first, block).map(|it| (it, Step::Other));
                return self.launch(write, first);
            }
            _ => {}
        }
        None
    }

    pub fn into_result(mut self, device: &Device) -> Result<Option<Buffer>> {
        self.error.take().map_or(Ok(()), Err)?;
        match self.operation {
            Operation::Read => self.join(device).map(Some).map_err(Error::other),
            Operation::Query(_) => Ok(self.pieces.pop().map(|(_, reply)| reply)),
            _ => Ok(None),
        }
    }

    fn launch(&mut self, made: softrdma::Result<(Command, Step)>, start: u64) -> Option<Command> {
        let (command, step) = made.map_err(|error| self.fail(Error::other(error))).ok()?;
        self.in_flight += 1;
        Some(Command { part: Some(Part { job: self.index, start, step }), ..command })
    }

    fn make_command(
        &mut self,
        disk: &Geometry,
        device: &Device,
    ) -> softrdma::Result<(Command, Step)> {
        if self.rest.is_empty() {
            self.owes_flush = false;
            return Ok((Command::flush(disk.lun), Step::Other));
        }
        let Range { start, end } = self.rest;
        if let Operation::Query(query) = self.operation {
            self.rest.start = end;
            let (cdb, length) = match query {
                Query::Size => (Cdb::read_capacity(), Capacity::LENGTH),
                Query::Extents { .. } => (
                    Cdb::get_lba_status(start / disk.block_size, LbaStatus::LENGTH),
                    LbaStatus::LENGTH,
                ),
            };
            let data = Some(device.allocate(length as usize)?);
            return Ok((Command { data, ..Command::new(disk.lun, cdb) }, Step::Read));
        }
        let (first, block) = (disk.round_down(start), disk.block_size as usize);
        if start != first || end - start < disk.block_size {
            let bytes = self.take(end.min(first + disk.block_size) - start, device)?;
            return Ok((read(disk, first, device.allocate_dirty(block)?), Step::Fetch(bytes)));
        }
        let whole = disk.round_down(end) - start;
        let mut advance = |limit: u64| {
            self.rest.start += whole.min(limit);
            start..self.rest.start
        };
        Ok(match self.operation {
            Operation::Discard => {
                (Change::Discard.command(advance(disk.max_unmap), None, disk, device)?, Step::Other)
            }
            Operation::Zero { may_unmap } if disk.max_write_same > 0 => {
                let zero = Change::Zero { unmaps: may_unmap && disk.zeroes_by_unmapping };
                (zero.command(advance(disk.max_write_same), None, disk, device)?, Step::WriteSame)
            }
            Operation::Read => {
                if self.data.is_none() {
                    self.data = Some(device.allocate_dirty(whole as usize)?);
                }
                (read(disk, start, self.take(whole.min(disk.max_transfer), device)?), Step::Read)
            }
            _ => {
                let data = self.take(whole.min(disk.max_transfer), device)?;
                (self.write(disk, device, start, data)?, Step::Other)
            }
        })
    }

    /// The next `length` bytes of the job's buffer, or zeroes if it has none.
    fn take(&mut self, length: u64, device: &Device) -> softrdma::Result<Buffer> {
        self.rest.start += length;
        let length = length as usize;
        match &mut self.data {
            Some(data) if data.len() > length => Ok(data.split_to(length)),
            last => last.take().map_or_else(|| device.allocate(length), Ok),
        }
    }

    fn write(
        &self,
        disk: &Geometry,
        device: &Device,
        start: u64,
        data: Buffer,
    ) -> softrdma::Result<Command> {
        let bytes = start..start + data.len() as u64;
        Change::Write { is_durable: self.uses_fua }.command(bytes, Some(data), disk, device)
    }

    /// The pieces of a read as one buffer, of the bytes that were asked for.
    fn join(mut self, device: &Device) -> softrdma::Result<Buffer> {
        let length = (self.asked.end - self.asked.start) as usize;
        self.pieces.sort_unstable_by_key(|(start, _)| *start);
        let mut pieces = self.pieces.into_iter();
        let Some((first, mut whole)) = pieces.next() else { return device.allocate(0) };
        while let Some((_, piece)) = pieces.next() {
            // Revoking a region can give a copy, which is no part of the first buffer.
            let Err(stray) = whole.unsplit(piece) else { continue };
            let all: Vec<_> =
                [whole, stray].into_iter().chain(pieces.by_ref().map(|it| it.1)).collect();
            whole = concatenate(&all, device)?;
        }
        if self.asked.start > first {
            whole = whole.split_off((self.asked.start - first) as usize);
        }
        whole.truncate(length);
        Ok(whole)
    }
}

fn read(disk: &Geometry, start: u64, room: Buffer) -> Command {
    let (lba, blocks) = (start / disk.block_size, (room.len() as u64 / disk.block_size) as u32);
    Command { data: Some(room), is_exact: true, ..Command::new(disk.lun, Cdb::read(lba, blocks)) }
}

fn concatenate(pieces: &[Buffer], device: &Device) -> softrdma::Result<Buffer> {
    let mut whole = device.allocate_dirty(pieces.iter().map(|piece| piece.len()).sum())?;
    pieces.iter().fold(0, |at, piece| {
        whole[at..][..piece.len()].copy_from_slice(piece);
        at + piece.len()
    });
    Ok(whole)
}
