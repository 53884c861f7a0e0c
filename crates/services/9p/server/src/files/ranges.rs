//! The ranges that one owner has locked in one file, split and merged as the kernel does.

use rustix::io::Errno;
use softrdma_ninep_protocol::LockKind;

use crate::Result;

/// One past the last offset that a file can have.
const END: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub start: u64,
    end: u64,
    pub kind: LockKind,
}

impl Range {
    /// A `length` of 0 has no end.
    pub fn new(start: u64, length: u64, kind: LockKind) -> Result<Self> {
        let end = if length == 0 { END } else { start.saturating_add(length) };
        match (start < END, end <= END) {
            (true, true) => Ok(Self { start, end, kind }),
            (true, false) => Err(Errno::OVERFLOW),
            (false, _) => Err(Errno::INVAL),
        }
    }

    pub fn length(&self) -> u64 {
        if self.end == END { 0 } else { self.end - self.start }
    }

    /// What `held`, which is in order, becomes when this is applied to it.
    pub fn applied_to(self, held: &[Self]) -> Vec<Self> {
        let before = held.iter().map(|old| Self { end: old.end.min(self.start), ..*old });
        let after = held.iter().map(|old| Self { start: old.start.max(self.end), ..*old });
        let mut ranges: Vec<_> = (before.chain([self]).chain(after))
            .filter(|range| range.start < range.end && range.kind != LockKind::Unlock)
            .collect();
        ranges.dedup_by(|next, kept| {
            let joins = kept.end == next.start && kept.kind == next.kind;
            kept.end = if joins { next.end } else { kept.end };
            joins
        });
        ranges
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn ranges_are_the_runs_of_a_model_with_one_state_for_each_byte(
            requests in prop::collection::vec((0..32u64, 1..16u64, 0..3usize), 0..24)
        ) {
            let (mut held, mut bytes) = (Vec::new(), [LockKind::Unlock; 48]);
            for (start, length, kind) in requests {
                let kind = [LockKind::Read, LockKind::Write, LockKind::Unlock][kind];
                held = Range::new(start, length, kind).unwrap().applied_to(&held);
                bytes[start as usize..][..length as usize].fill(kind);
            }
            let mut end = 0;
            let runs = bytes.chunk_by(PartialEq::eq).map(|run| {
                end += run.len() as u64;
                Range { start: end - run.len() as u64, end, kind: run[0] }
            });
            prop_assert_eq!(held, runs.filter(|run| run.kind != LockKind::Unlock).collect::<Vec<_>>());
        }
    }
}
