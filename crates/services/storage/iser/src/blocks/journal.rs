//! The changes that a target has acknowledged but may have only in its cache, which are repeated
//! after each new login. This owns no connection or clock.
//!
//! Each block appears once, with its latest change. So a replay that is cut short never puts older
//! bytes over newer ones, and its commands can be in flight together.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use softrdma::{Buffer, Device};
use softrdma_scsi::Cdb;

use super::Geometry;
use crate::command::Command;

/// No new command starts while this many bytes are unflushed. A flush starts at half of it.
const MAX_BYTES: u64 = 64 << 20;
/// What a change counts at least, which bounds their number.
const MIN_COST: u64 = 4 << 10;
/// A flush starts when a change is this old.
pub const FLUSH_DELAY: Duration = Duration::from_secs(5);

/// What a command does to whole blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Write { is_durable: bool },
    Zero { unmaps: bool },
    Discard,
}

impl Change {
    /// `data` is for a write, and as long as `bytes`.
    pub fn command(
        self,
        bytes: Range<u64>,
        data: Option<Buffer>,
        disk: &Geometry,
        device: &Device,
    ) -> softrdma::Result<Command> {
        let lba = bytes.start / disk.block_size;
        let blocks = ((bytes.end - bytes.start) / disk.block_size) as u32;
        let (cdb, data) = match self {
            Self::Write { is_durable } => {
                (Cdb::write(lba, blocks, is_durable), data.expect("a write has data"))
            }
            Self::Zero { unmaps } => {
                (Cdb::write_same(lba, blocks, unmaps), device.allocate(disk.block_size as usize)?)
            }
            Self::Discard => {
                let (cdb, list) = Cdb::unmap(lba, blocks);
                (cdb, device.allocate_from(&list)?)
            }
        };
        Ok(Command {
            is_exact: matches!(self, Self::Write { .. }),
            change: Some((self, bytes)),
            ..Command::sending(disk.lun, cdb, data)
        })
    }
}

struct Extent {
    end: u64,
    /// Changes are numbered as they are acknowledged.
    number: u64,
    change: Change,
    data: Option<Buffer>,
}

impl Extent {
    /// Keeps what lies before `at`.
    fn split_off(&mut self, at: u64) -> Self {
        let end = std::mem::replace(&mut self.end, at);
        let data = self.data.as_mut().map(|data| data.split_off(data.len() - (end - at) as usize));
        Self { end, data, ..*self }
    }
}

/// Times are from any fixed moment.
#[derive(Default)]
pub struct Journal {
    /// By their first byte.
    extents: BTreeMap<u64, Extent>,
    /// The time and cost of each unflushed change, oldest first. One that is overwritten in part
    /// keeps all its memory, so each counts until it is flushed.
    unflushed: VecDeque<(Duration, u64)>,
    flushed: u64,
    cost: u64,
    /// The first bytes of the extents that are still to be repeated, the oldest last.
    replay: Vec<u64>,
}

impl Journal {
    pub fn record(
        &mut self,
        now: Duration,
        change: Change,
        bytes: Range<u64>,
        data: Option<Buffer>,
    ) {
        self.erase(&bytes);
        if change == (Change::Write { is_durable: true }) {
            return;
        }
        let data = data.filter(|_| matches!(change, Change::Write { .. }));
        let cost = MIN_COST.max(data.as_ref().map_or(0, |data| data.len() as u64));
        let extent = Extent { end: bytes.end, number: self.position(), change, data };
        self.extents.insert(bytes.start, extent);
        self.unflushed.push_back((now, cost));
        self.cost += cost;
    }

    fn erase(&mut self, bytes: &Range<u64>) {
        for at in [bytes.start, bytes.end] {
            if let Some((_, extent)) = self.extents.range_mut(..at).next_back()
                && extent.end > at
            {
                let rest = extent.split_off(at);
                self.extents.insert(at, rest);
            }
        }
        self.extents.extract_if(bytes.clone(), |_, _| true).for_each(drop);
    }

    /// A flush that is sent now covers the changes before this position.
    pub fn position(&self) -> u64 {
        self.flushed + self.unflushed.len() as u64
    }

    /// Forgets the changes before `position`, and says whether there were any.
    pub fn release(&mut self, position: u64) -> bool {
        let count = position.saturating_sub(self.flushed);
        if count > 0 {
            self.cost -= self.unflushed.drain(..count as usize).map(|(_, cost)| cost).sum::<u64>();
            self.flushed = position;
            self.extents.retain(|_, extent| extent.number >= position);
            self.replay.retain(|start| self.extents.contains_key(start));
        }
        count > 0
    }

    /// Of the oldest change, if there is one.
    pub fn age(&self, now: impl FnOnce() -> Duration) -> Option<Duration> {
        self.unflushed.front().map(|(time, _)| now().saturating_sub(*time))
    }

    pub fn is_half_full(&self) -> bool {
        self.cost >= MAX_BYTES / 2
    }

    pub fn is_full(&self) -> bool {
        self.cost >= MAX_BYTES
    }

    /// Nothing may be recorded until every command of the replay has finished.
    pub fn start_replay(&mut self) {
        self.replay = self.extents.keys().rev().copied().collect();
        self.replay.sort_by_key(|start| std::cmp::Reverse(self.extents[start].number));
    }

    /// The command has a copy of the data, which may be needed again.
    pub fn next_repeat(
        &mut self,
        disk: &Geometry,
        device: &Device,
    ) -> softrdma::Result<Option<Command>> {
        let Some(start) = self.replay.pop() else { return Ok(None) };
        let extent = &self.extents[&start];
        let data = extent.data.as_ref().map(|data| device.allocate_from(data)).transpose()?;
        extent.change.command(start..extent.end, data, disk, device).map(Some)
    }
}

#[cfg(test)]
mod tests;
