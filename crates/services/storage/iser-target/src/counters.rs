//! What the commands of a disk or a session have come to.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use softrdma_scsi::MAX_DISKS;

/// The upper ends of all but the last of the buckets that commands are counted in.
pub const LATENCY_BOUNDS: [Duration; 7] = {
    let us = Duration::from_micros;
    [us(10), us(100), us(1000), us(10_000), us(100_000), us(1_000_000), us(10_000_000)]
};
const BUCKETS: usize = LATENCY_BOUNDS.len() + 1;

/// The way in which a command's data go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
    None,
}

impl Direction {
    pub const ALL: [Self; 3] = [Self::Read, Self::Write, Self::None];
}

/// A command that has been answered.
#[derive(Clone, Copy, Debug)]
pub struct Tally {
    pub direction: Direction,
    pub bytes: usize,
    pub has_failed: bool,
}

#[derive(Debug, Default)]
pub struct Counters([Running; Direction::ALL.len()]);

#[derive(Debug, Default)]
struct Running {
    bytes: AtomicU64,
    errors: AtomicU64,
    nanoseconds: AtomicU64,
    buckets: [AtomicU64; BUCKETS],
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub bytes: u64,
    pub errors: u64,
    pub time: Duration,
    /// The commands, by [`LATENCY_BOUNDS`].
    pub buckets: [u64; BUCKETS],
}

impl Totals {
    pub fn commands(&self) -> u64 {
        self.buckets.iter().sum()
    }
}

impl Counters {
    pub(crate) fn add(&self, Tally { direction, bytes, has_failed }: Tally, latency: Duration) {
        let it = &self.0[direction as usize];
        it.bytes.fetch_add(bytes as u64, Relaxed);
        it.nanoseconds.fetch_add(latency.as_nanos() as u64, Relaxed);
        it.buckets[LATENCY_BOUNDS.partition_point(|bound| *bound < latency)].fetch_add(1, Relaxed);
        if has_failed {
            it.errors.fetch_add(1, Relaxed);
        }
    }

    pub fn totals(&self, direction: Direction) -> Totals {
        let it = &self.0[direction as usize];
        Totals {
            bytes: it.bytes.load(Relaxed),
            errors: it.errors.load(Relaxed),
            time: Duration::from_nanos(it.nanoseconds.load(Relaxed)),
            buckets: it.buckets.each_ref().map(|count| count.load(Relaxed)),
        }
    }
}

/// By LUN. Most are never used.
pub struct DiskCounters([OnceLock<Box<Counters>>; MAX_DISKS]);

impl DiskCounters {
    pub fn new() -> Self {
        Self([const { OnceLock::new() }; _])
    }

    pub fn of(&self, lun: u8) -> &Counters {
        self.0[usize::from(lun)].get_or_init(Box::default)
    }
}
