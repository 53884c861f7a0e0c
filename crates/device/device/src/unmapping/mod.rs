//! Registered memory that the program gives back. An adapter has pinned the pages, but we only hold addresses.
//!
//! The C library tells this module of each call that may take a region's pages away. The region is then
//! *diverted*: its keys lead to an alias, which is no address, and each access looks up where the bytes are now.
//! Until then the data path knows nothing of all this.

mod aside;
mod change;
mod heap;
mod pieces;
mod table;

use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

use softrdma_os::PerProcess;
use softrdma_transport::{Access, Region};
use softrdma_wire::Key;

pub use self::aside::{has_file_mapping, segment_at};
pub use self::change::{Change, appeared, freed};
use self::heap::Heap;
pub use self::heap::{note_break, program_break};
use self::pieces::Place;
use self::table::{FIRST_ALIAS, Table};
use crate::shared::Shared;

/// A copy waits this long for a call that is changing its memory. That call may be waiting for the copier.
const MAX_CHANGE_TIME: Duration = Duration::from_secs(1);

static WATCH: PerProcess<Watch> = PerProcess::new();

struct Watch {
    /// After any shard's lock.
    table: RwLock<Table>,
    heap: Heap,
}

impl Default for Watch {
    fn default() -> Self {
        let mut table = Table::default();
        // A change may begin inside the program's allocator.
        table.changing.reserve(64);
        Self { table: table.into(), heap: Heap::default() }
    }
}

impl Watch {
    /// For a call that may come from the program's allocator, whose lock a writer may be waiting for.
    fn read_or_give_up(&self) -> Option<RwLockReadGuard<'_, Table>> {
        patiently(|| self.table.try_read().ok())
    }

    fn read(&self) -> RwLockReadGuard<'_, Table> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Table> {
        let mut table = self.table.write().unwrap_or_else(PoisonError::into_inner);
        let trimmed = self.heap.take_trimmed();
        for alias in table.touching(&trimmed) {
            table.replace(alias, &trimmed, |_| Place::Gone);
        }
        table
    }
}

/// Takes the place of whatever the key was watched for.
pub(crate) fn watch(device: &Arc<Shared>, key: Key, region: &Region) {
    forget(device, key);
    let (watch, is_on_demand) = (WATCH.get(), region.access.contains(Access::ON_DEMAND));
    // Such a region follows the mapping, and so has no pages of its own.
    let addresses =
        if is_on_demand { 0..0 } else { region.address..region.address + region.length };
    let mut table = watch.write();
    let is_counted = watch.heap.add(&addresses);
    table.insert(device, key, addresses, is_counted, is_on_demand);
}

pub(crate) fn forget(device: &Arc<Shared>, key: Key) {
    if let Some(watch) = WATCH.existing() {
        let region = watch.write().remove(device, key);
        region.and_then(|region| region.counted).inspect(|addresses| watch.heap.remove(addresses));
    }
}

pub(crate) fn forget_all(device: &Arc<Shared>) {
    let keys = WATCH.existing().map(|watch| watch.read().keys_of(device));
    keys.into_iter().flatten().for_each(|key| forget(device, key));
}

/// Visits where the bytes of a span's range are, each part with its distance from the start. Meanwhile no call
/// that we hear of can take them away. False if any are gone, or if `visit` says so.
pub(crate) fn each_part(
    range: Range<u64>,
    mut visit: impl FnMut(Range<u64>, usize) -> bool,
) -> bool {
    let Some(watch) = WATCH.existing() else { return range.start < FIRST_ALIAS && visit(range, 0) };
    let attempt = || {
        let table = watch.read();
        let Some(parts) = table.parts(&range, &watch.heap.trimmed()) else { return Some(false) };
        let is_steady = !parts.iter().any(|(part, _)| table.is_changing(part));
        is_steady.then(|| parts.into_iter().all(|(part, offset)| visit(part, offset)))
    };
    patiently(attempt).unwrap_or(false)
}

fn patiently<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let mut deadline = None;
    loop {
        let outcome = attempt();
        if outcome.is_some()
            || Instant::now() > *deadline.get_or_insert_with(|| Instant::now() + MAX_CHANGE_TIME)
        {
            return outcome;
        }
        let _ = rustix::thread::nanosleep(&rustix::time::Timespec { tv_sec: 0, tv_nsec: 20_000 });
    }
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}

/// The end of the page that the byte before `address` is in.
pub fn page_end(address: u64) -> u64 {
    address.checked_next_multiple_of(rustix::param::page_size() as u64).unwrap_or(u64::MAX)
}
