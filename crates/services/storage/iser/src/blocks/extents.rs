//! A disk's holes, from the reply to GET LBA STATUS.

use std::ops::Range;

use softrdma_scsi::LbaStatus;

use super::Extent;

/// The extents at the start of `bytes`. Whatever the reply leaves open counts as data.
pub fn extents(reply: &[u8], mut bytes: Range<u64>, block_size: u64) -> Vec<Extent> {
    let mut extents = Vec::<Extent>::new();
    for LbaStatus { blocks, is_unmapped: is_hole } in LbaStatus::parse_all(reply) {
        if bytes.is_empty() || !blocks.contains(&(bytes.start / block_size)) {
            break;
        }
        let length = blocks.end.saturating_mul(block_size).min(bytes.end) - bytes.start;
        bytes.start += length;
        match extents.last_mut() {
            Some(last) if last.is_hole == is_hole => last.length += length,
            _ => extents.push(Extent { length, is_hole }),
        }
    }
    if extents.is_empty() && !bytes.is_empty() {
        extents.push(Extent { length: bytes.end - bytes.start, is_hole: false });
    }
    extents
}

#[test]
fn only_what_follows_without_a_gap_is_believed() {
    let found = |runs: &[(u64, u32, u8)], bytes| {
        let mut reply = [(4 + 16 * runs.len() as u32).to_be_bytes(), [0; 4]].concat();
        for (lba, count, state) in runs {
            reply.extend(
                [&lba.to_be_bytes()[..], &count.to_be_bytes(), &[*state, 0, 0, 0]].concat(),
            );
        }
        extents(&reply, bytes, 512).iter().map(|it| (it.length, it.is_hole)).collect::<Vec<_>>()
    };
    assert_eq!(found(&[(1, 1, 1), (2, 1, 2), (3, 9, 0)], 1000..2000), [(536, true), (464, false)]);
    assert_eq!(found(&[(0, 1, 1), (2, 1, 1)], 0..4096), [(512, true)]);
    assert_eq!(found(&[(1, 9, 1)], 0..4096), [(4096, false)]);
    assert_eq!(found(&[(0, 0, 1)], 0..4096), [(4096, false)]);
}
