//! Where each byte of one region is.

use std::ops::Range;
use std::sync::Arc;

use super::aside::Aside;
use super::overlap;

#[derive(Clone)]
pub(super) enum Place {
    /// In the program's own mapping, from this address on.
    Program(u64),
    Aside {
        address: u64,
        _pages: Arc<Aside>,
    },
    Gone,
}

#[derive(Clone)]
pub(super) struct Piece {
    pub offsets: Range<u64>,
    pub place: Place,
}

impl Piece {
    /// The program's addresses, if it is still there.
    pub fn addresses(&self) -> Option<Range<u64>> {
        let Place::Program(start) = self.place else { return None };
        Some(start..start + (self.offsets.end - self.offsets.start))
    }

    /// The piece in up to three, with `place` given the first address of what lies in `range`.
    pub fn split(&self, range: &Range<u64>, place: impl Fn(u64) -> Place) -> Vec<Self> {
        let Some(own) = self.addresses().filter(|own| !overlap(own, range).is_empty()) else {
            return vec![self.clone()];
        };
        let (middle, offset) =
            (overlap(&own, range), |address| address - own.start + self.offsets.start);
        let parts = [
            (own.start..middle.start, Place::Program(own.start)),
            (middle.clone(), place(middle.start)),
            (middle.end..own.end, Place::Program(middle.end)),
        ];
        let parts = parts.into_iter().filter(|(part, _)| !part.is_empty());
        parts
            .map(|(part, place)| Self { offsets: offset(part.start)..offset(part.end), place })
            .collect()
    }
}
