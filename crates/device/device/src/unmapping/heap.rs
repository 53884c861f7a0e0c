//! What is needed for `free`, which is called far too often to take a lock, and may shrink the heap unseen.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::{WATCH, page_end};

const GRANULE: u64 = 16 << 10;
const COUNTERS: usize = 1 << 16;
/// Apart from the main one, glibc's heaps are no longer than this.
const MAX_ARENA: u64 = 64 << 20;

/// How many regions have bytes in each granule, by its number's low bits. A forked child also counts its parent's.
static REGIONS: [AtomicU32; COUNTERS] = [const { AtomicU32::new(0) }; COUNTERS];

unsafe extern "C" {
    static mut __curbrk: u64;
}

pub fn program_break() -> u64 {
    // SAFETY: glibc keeps the word for the life of the process, and stores it whole.
    unsafe { (&raw const __curbrk).read_volatile() }
}

/// Call after anything that may have shrunk the heap. It takes no lock.
#[inline]
pub fn note_break() {
    if let Some(watch) = WATCH.existing()
        && program_break() < watch.heap.lowest_break.load(Relaxed)
    {
        watch.heap.lowest_break.fetch_min(program_break(), Relaxed);
    }
}

pub(super) struct Heap {
    /// When the table last changed, and the lowest since.
    last_break: AtomicU64,
    lowest_break: AtomicU64,
}

impl Default for Heap {
    fn default() -> Self {
        Self { last_break: program_break().into(), lowest_break: program_break().into() }
    }
}

impl Heap {
    /// Says whether the region is counted, which it is unless it cannot be in a heap.
    pub fn add(&self, addresses: &Range<u64>) -> bool {
        let may_be_in_heap =
            addresses.end - addresses.start <= MAX_ARENA || addresses.start < program_break();
        self.counters_of(addresses)
            .filter(|_| may_be_in_heap)
            .for_each(|it| _ = it.fetch_add(1, Relaxed));
        may_be_in_heap
    }

    pub fn remove(&self, addresses: &Range<u64>) {
        self.counters_of(addresses).for_each(|counter| _ = counter.fetch_sub(1, Relaxed));
    }

    #[inline]
    pub fn may_hold_region(&self, block: &Range<u64>) -> bool {
        self.counters_of(block).any(|counter| counter.load(Relaxed) != 0)
    }

    /// The pages that the heap has lost since the table last changed. It may have new ones there by now.
    pub fn trimmed(&self) -> Range<u64> {
        page_end(self.lowest_break.load(Relaxed))..page_end(self.last_break.load(Relaxed))
    }

    pub fn take_trimmed(&self) -> Range<u64> {
        let now = program_break();
        page_end(self.lowest_break.swap(now, Relaxed).min(now))
            ..page_end(self.last_break.swap(now, Relaxed))
    }

    #[inline]
    fn counters_of(&self, addresses: &Range<u64>) -> impl Iterator<Item = &AtomicU32> {
        let granules = addresses.start / GRANULE..addresses.end.div_ceil(GRANULE);
        granules.take(COUNTERS).map(|granule| &REGIONS[granule as usize % COUNTERS])
    }
}
