//! Which pages are on the file, at which offsets, and for how many regions.
//!
//! The file is sparse. Regions that overlap share an *area* of it, in which offsets run parallel to
//! addresses. Areas lie far apart, so a mapping that the program grows runs into no other. The
//! program may also unmap or move pages at any time, so only the kernel is asked what is where.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use slab::Slab;
use softrdma_link::Backing;

use super::Pause;
use super::layout::Mapping;
use super::mover::{Departure, Mover, Spare};

const AREA: u64 = 1 << 40;
const AREAS: usize = 1 << 22;
/// The device is locked while an extent moves, and its pages exist twice.
const MAX_EXTENT: u64 = 8 << 20;
/// Each can cost three mappings, of the 65,530 that Linux gives a process.
const MAX_EXTENTS: usize = 8192;
/// Looking through one extent's mappings costs no more than moving this many bytes.
const COST_OF_A_LOOK: u64 = 4096;

/// One region's hold on a run of whole pages.
pub(super) struct Lease {
    offsets: Range<u64>,
    pub backing: Backing,
}

struct Extent {
    leases: usize,
    /// As long as the extent.
    original: Spare,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Condition {
    Orderly,
    /// The program has unmapped, moved or grown some of it, which may now be anywhere.
    Disturbed,
    /// A private mapping refers to it, so it must stay empty for good.
    Spent,
    /// Pages could not leave it.
    Stuck,
}

struct Area {
    /// As in [`Mapping::shift`].
    shift: u64,
    leases: usize,
    condition: Condition,
}

pub(super) struct Store {
    mover: Mover,
    areas: Slab<Area>,
    /// By offset.
    extents: BTreeMap<u64, Extent>,
    /// Areas with no lease that are not orderly, and the bytes that their last leases had.
    abandoned: BTreeSet<usize>,
    abandoned_bytes: u64,
}

impl Store {
    pub fn new() -> io::Result<Self> {
        let (areas, extents, abandoned) = Default::default();
        let mover = Mover::new(AREA * AREAS as u64)?;
        Ok(Self { mover, areas, extents, abandoned, abandoned_bytes: 0 })
    }

    /// Shares the first run of pages that can be shared, among those wholly in `region`. The rest
    /// of a page at its edge is someone else's, who expects nothing to happen to it.
    ///
    /// # Safety
    /// The region must stay mapped during the call.
    pub unsafe fn share(&mut self, region: Range<u64>, pause: &mut Pause<'_>) -> io::Result<Lease> {
        let page = rustix::param::page_size() as u64;
        let pages = region.start.checked_next_multiple_of(page).unwrap_or(u64::MAX)
            ..region.end / page * page;
        if pages.is_empty() {
            return Err(io::Error::other("it has no whole page"));
        }
        let mappings = self.mover.layout.touching(&pages)?;
        let index = match mappings.iter().find_map(|mapping| self.area_of(mapping)) {
            Some(index) => index,
            None => self.add_area(pages.start)?,
        };
        let (mut run, mut refusal) = (None::<Range<u64>>, io::ErrorKind::NotFound.into());
        'mappings: for mapping in &mappings {
            let addresses = mapping.within(&pages).addresses;
            for start in addresses.clone().step_by(MAX_EXTENT as usize) {
                let piece = start..addresses.end.min(start + MAX_EXTENT);
                if run.as_ref().is_some_and(|run| run.end != start) {
                    break 'mappings;
                }
                // SAFETY: the piece is part of the region, which stays mapped during the call.
                match unsafe { self.take_in(index, mapping, &piece, pause) } {
                    Ok(()) => run.get_or_insert(piece.clone()).end = piece.end,
                    Err(error) => {
                        refusal = error;
                        break;
                    }
                }
            }
        }
        self.areas[index].leases += 1;
        let Some(run) = run else {
            self.leave_area(index, 0);
            return Err(refusal);
        };
        let (offsets, (descriptor, inode)) =
            (shifted(&run, self.areas[index].shift), self.mover.file());
        self.split_at(offsets.start);
        self.split_at(offsets.end);
        self.extents.range_mut(offsets.clone()).for_each(|(_, extent)| extent.leases += 1);
        let (address, length, offset) = (run.start, run.end - run.start, offsets.start);
        Ok(Lease { offsets, backing: Backing { descriptor, inode, offset, address, length } })
    }

    fn area_of(&self, mapping: &Mapping) -> Option<usize> {
        let index = area_at(mapping.offset);
        let area = self.areas.get(index).filter(|_| self.mover.is_on_file(mapping))?;
        (area.leases > 0 && area.shift == mapping.shift()).then_some(index)
    }

    fn add_area(&mut self, address: u64) -> io::Result<usize> {
        let index = self.areas.vacant_key();
        if index == AREAS {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let shift = (offsets_of(index).start + AREA / 4).wrapping_sub(address);
        Ok(self.areas.insert(Area { shift, leases: 0, condition: Condition::Orderly }))
    }

    /// Sees to it that extents of the area cover `piece`.
    ///
    /// # Safety
    /// `piece` must stay in `mapping`.
    unsafe fn take_in(
        &mut self,
        index: usize,
        mapping: &Mapping,
        piece: &Range<u64>,
        pause: &mut Pause<'_>,
    ) -> io::Result<()> {
        let offsets = shifted(piece, self.areas[index].shift);
        let is_in_reach = offsets.start.wrapping_sub(offsets_of(index).start) < AREA / 2;
        if self.extents.len() >= MAX_EXTENTS || !is_in_reach {
            return Err(io::Error::other("too much is shared already"));
        }
        let covered = self.covered(&offsets);
        if self.area_of(mapping) == Some(index) && covered == piece.end - piece.start {
            return Ok(());
        }
        if let Some(obstacle) = self.mover.obstacle(mapping, piece)? {
            return Err(io::Error::other(obstacle));
        }
        if covered > 0 || self.areas[index].condition != Condition::Orderly {
            return Err(io::Error::other("another region still has pages that were there"));
        }
        let _device = pause.lock();
        // SAFETY: the piece is in one mapping and has no obstacle. No region covers it or its
        // offsets, and the device is locked.
        let original = unsafe { self.mover.enter(piece, offsets.start) }?;
        self.extents.insert(offsets.start, Extent { leases: 0, original });
        Ok(())
    }

    /// How many of `offsets` are in extents.
    fn covered(&self, offsets: &Range<u64>) -> u64 {
        (self.extents.range(..offsets.end).rev())
            .map(|(start, extent)| *start..start + extent.original.len())
            .take_while(|extent| extent.end > offsets.start)
            .map(|extent| extent.end.min(offsets.end) - extent.start.max(offsets.start))
            .sum()
    }

    fn split_at(&mut self, offset: u64) {
        if let Some((&start, extent)) = self.extents.range_mut(..offset).next_back()
            && offset < start + extent.original.len()
        {
            let original = extent.original.take_front(offset - start);
            let front = Extent { leases: extent.leases, original };
            let back = std::mem::replace(extent, front);
            self.extents.insert(offset, back);
        }
    }

    /// Whether the program has left all the pages where they were.
    pub fn is_in_place(&self, Lease { offsets, backing }: &Lease) -> bool {
        let addresses = backing.address..backing.address + backing.length;
        let mappings = self.mappings_of(area_at(offsets.start), &addresses);
        let parts = mappings.iter().map(|mapping| mapping.within(&addresses).addresses);
        parts.map(|part| part.end - part.start).sum::<u64>() == backing.length
    }

    fn mappings_of(&self, index: usize, addresses: &Range<u64>) -> Vec<Mapping> {
        let mut mappings = self.mover.layout.touching(addresses).unwrap_or_default();
        mappings.retain(|mapping| self.area_of(mapping) == Some(index));
        mappings
    }

    /// No peer may use the lease's backing any more.
    pub fn release(&mut self, Lease { offsets, backing }: Lease, pause: &mut Pause<'_>) {
        let (index, mut unused) = (area_at(offsets.start), Vec::new());
        for (offset, extent) in self.extents.range_mut(offsets) {
            extent.leases -= 1;
            unused.extend((extent.leases == 0).then_some(*offset));
        }
        for offset in unused {
            if let Some(extent) = self.extents.remove(&offset) {
                self.give_back(index, offset, extent.original, pause);
            }
        }
        self.leave_area(index, backing.length);
        // A sweep reads every mapping, so with many regions it waits until it is worth that.
        if self.abandoned_bytes >= self.extents.len() as u64 * COST_OF_A_LOOK {
            self.sweep(pause);
        }
    }

    fn give_back(&mut self, index: usize, offset: u64, mut original: Spare, pause: &mut Pause<'_>) {
        let offsets = offset..offset + original.len();
        let addresses = shifted(&offsets, self.areas[index].shift.wrapping_neg());
        let (mut next, mut is_disturbed) = (addresses.start, false);
        for mapping in self.mappings_of(index, &addresses) {
            let part = mapping.within(&addresses);
            let has_grown =
                mapping.addresses.end > addresses.end && !self.extents.contains_key(&offsets.end);
            is_disturbed |= has_grown || part.addresses.start != next;
            drop(original.take_front(part.addresses.start - next));
            next = part.addresses.end;
            self.evict(&part, Some(original.take_front(next - part.addresses.start)), pause);
        }
        if is_disturbed || next != addresses.end {
            self.worsen(index, Condition::Disturbed);
        }
    }

    fn evict(&mut self, part: &Mapping, spare: Option<Spare>, pause: &mut Pause<'_>) {
        let _device = pause.lock();
        // SAFETY: the kernel has just said that the part is on the file.
        let condition = match unsafe { self.mover.leave(part, spare) } {
            Ok(Departure::Anonymous) => Condition::Orderly,
            Ok(Departure::PrivateMapping) => Condition::Spent,
            Err(_) => Condition::Stuck,
        };
        self.worsen(area_at(part.offset), condition);
    }

    fn worsen(&mut self, index: usize, condition: Condition) {
        let area = &mut self.areas[index];
        area.condition = area.condition.max(condition);
    }

    fn leave_area(&mut self, index: usize, bytes: u64) {
        let area = &mut self.areas[index];
        area.leases -= 1;
        match (area.leases, area.condition) {
            (0, Condition::Orderly) => drop(self.areas.remove(index)),
            (0, _) => {
                self.abandoned.insert(index);
                self.abandoned_bytes += bytes;
            }
            _ => {}
        }
    }

    /// Makes private what is still mapped of the abandoned areas, wherever it is, and frees them.
    fn sweep(&mut self, pause: &mut Pause<'_>) {
        if self.abandoned.is_empty() {
            return;
        }
        let Ok(mappings) = self.mover.layout.all() else { return };
        let abandoned = std::mem::take(&mut self.abandoned);
        self.abandoned_bytes = 0;
        for mapping in mappings {
            if self.mover.is_on_file(&mapping) && abandoned.contains(&area_at(mapping.offset)) {
                for start in mapping.addresses.clone().step_by(MAX_EXTENT as usize) {
                    let part = mapping.within(&(start..start + MAX_EXTENT));
                    self.evict(&part, Spare::new(part.addresses.end - start).ok(), pause);
                }
            }
        }
        for index in abandoned {
            let condition = self.areas[index].condition;
            if condition < Condition::Stuck {
                self.mover.erase(offsets_of(index));
            }
            if condition < Condition::Spent {
                self.areas.remove(index);
            }
        }
    }
}

fn area_at(offset: u64) -> usize {
    (offset / AREA) as usize
}

fn offsets_of(area: usize) -> Range<u64> {
    area as u64 * AREA..(area as u64 + 1) * AREA
}

fn shifted(range: &Range<u64>, shift: u64) -> Range<u64> {
    range.start.wrapping_add(shift)..range.end.wrapping_add(shift)
}
