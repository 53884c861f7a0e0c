//! The watched regions of a process, by key, by alias and by where their pages are.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use softrdma_wire::Key;

use super::overlap;
use super::pieces::{Piece, Place};
use crate::shared::Shared;

/// No address of a process is this high.
pub(super) const FIRST_ALIAS: u64 = 1 << 63;
/// An alias keeps its region's alignment up to this.
const ALIGNMENT: u64 = 4096;

/// A forked child goes on from its parent's, since it may have keys that lead to those aliases.
static ALIASES_USED: AtomicU64 = AtomicU64::new(0);

type Parts = SmallVec<[(Range<u64>, usize); 2]>;

pub(super) struct Watched {
    pub device: Weak<Shared>,
    pub key: Key,
    pub is_diverted: bool,
    pub length: u64,
    /// As the heap's filter has it.
    pub counted: Option<Range<u64>>,
    is_on_demand: bool,
    pieces: SmallVec<[Piece; 1]>,
}

#[derive(Default)]
pub(super) struct Table {
    /// By alias, which is never used again.
    pub regions: BTreeMap<u64, Watched>,
    by_key: FxHashMap<(usize, Key), u64>,
    /// The pieces in the program's mappings: the bits of the length, the start, the end and the alias.
    /// Pieces overlap, so a search needs that bound on their length.
    by_address: BTreeSet<(u32, u64, u64, u64)>,
    /// What calls are changing just now.
    pub changing: Vec<Range<u64>>,
    /// How many are on-demand. Any call may concern those.
    pub on_demand: usize,
}

impl Table {
    pub fn insert(
        &mut self,
        device: &Arc<Shared>,
        key: Key,
        addresses: Range<u64>,
        is_counted: bool,
        is_on_demand: bool,
    ) {
        let length = addresses.end - addresses.start;
        let used = ALIASES_USED.fetch_add((length / ALIGNMENT + 2) * ALIGNMENT, Relaxed);
        let alias = FIRST_ALIAS + used % (FIRST_ALIAS / 2) + addresses.start % ALIGNMENT;
        let piece = Piece { offsets: 0..length, place: Place::Program(addresses.start) };
        self.by_address.extend(entry(&piece, alias));
        self.by_key.insert((Arc::as_ptr(device).addr(), key), alias);
        self.on_demand += usize::from(is_on_demand);
        let (device, counted) = (Arc::downgrade(device), is_counted.then_some(addresses));
        self.regions.insert(
            alias,
            Watched {
                device,
                key,
                is_diverted: false,
                length,
                counted,
                is_on_demand,
                pieces: smallvec![piece],
            },
        );
    }

    pub fn remove(&mut self, device: &Arc<Shared>, key: Key) -> Option<Watched> {
        let alias = self.by_key.remove(&(Arc::as_ptr(device).addr(), key))?;
        let region = self.regions.remove(&alias)?;
        region
            .pieces
            .iter()
            .filter_map(|piece| entry(piece, alias))
            .for_each(|it| _ = self.by_address.remove(&it));
        self.on_demand -= usize::from(region.is_on_demand);
        Some(region)
    }

    pub fn keys_of(&self, device: &Arc<Shared>) -> Vec<Key> {
        self.by_key
            .keys()
            .filter(|(owner, _)| *owner == Arc::as_ptr(device).addr())
            .map(|(_, key)| *key)
            .collect()
    }

    /// What each region has in `range`, with its alias. It allocates nothing.
    pub fn parts_in(&self, range: &Range<u64>) -> impl Iterator<Item = (Range<u64>, u64)> {
        let next_class =
            |from| self.by_address.range((from, 0, 0, 0)..).next().map(|entry| entry.0);
        let first = if range.is_empty() { None } else { next_class(0) };
        let classes = std::iter::successors(first, move |bits| next_class(bits + 1));
        let candidates = classes.flat_map(|bits| {
            self.by_address
                .range((bits, range.start.saturating_sub(1 << bits), 0, 0)..(bits, range.end, 0, 0))
        });
        candidates
            .map(|&(_, start, end, alias)| (overlap(&(start..end), range), alias))
            .filter(|(part, _)| !part.is_empty())
    }

    pub fn touching(&self, range: &Range<u64>) -> BTreeSet<u64> {
        self.parts_in(range).map(|(_, alias)| alias).collect()
    }

    /// Gives what the region has in `range` a new place, which depends on its first address.
    pub fn replace(&mut self, alias: u64, range: &Range<u64>, place: impl Fn(u64) -> Place) {
        let Some(Watched { pieces, .. }) = self.regions.get_mut(&alias) else { return };
        let mut index = 0;
        while let Some(piece) = pieces.get(index) {
            if piece.addresses().is_none_or(|own| overlap(&own, range).is_empty()) {
                index += 1;
                continue;
            }
            let (old, parts) = (entry(piece, alias), piece.split(range, &place));
            old.inspect(|old| _ = self.by_address.remove(old));
            self.by_address.extend(parts.iter().filter_map(|part| entry(part, alias)));
            pieces.remove(index);
            let count = parts.len();
            pieces.insert_many(index, parts);
            index += count;
        }
    }

    pub fn is_changing(&self, range: &Range<u64>) -> bool {
        self.changing.iter().any(|changing| !overlap(changing, range).is_empty())
    }

    /// The addresses of a span's range, each with its distance from the start. `None` if any are gone.
    pub fn parts(&self, range: &Range<u64>, trimmed: &Range<u64>) -> Option<Parts> {
        if range.start < FIRST_ALIAS {
            return Some(smallvec![(range.clone(), 0)]);
        }
        let (alias, region) = self.regions.range(..=range.start).next_back()?;
        let wanted =
            Some(range.start - alias..range.end - alias).filter(|it| it.end <= region.length)?;
        let first = region.pieces.partition_point(|piece| piece.offsets.end <= wanted.start);
        let pieces =
            region.pieces[first..].iter().take_while(|piece| piece.offsets.start < wanted.end);
        let locate = |piece: &Piece| {
            let (Place::Program(address) | Place::Aside { address, .. }) = piece.place else {
                return None;
            };
            let offsets = overlap(&piece.offsets, &wanted);
            let start = address + (offsets.start - piece.offsets.start);
            let part = start..start + (offsets.end - offsets.start);
            overlap(&part, trimmed)
                .is_empty()
                .then_some((part, (offsets.start - wanted.start) as usize))
        };
        pieces.map(locate).collect()
    }
}

fn entry(piece: &Piece, alias: u64) -> Option<(u32, u64, u64, u64)> {
    let Range { start, end } = piece.addresses()?;
    Some(((end - start).checked_ilog2()? + 1, start, end, alias))
}
