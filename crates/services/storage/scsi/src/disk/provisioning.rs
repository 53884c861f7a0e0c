//! Thin provisioning: UNMAP's list and GET LBA STATUS (SBC-3 4.7).

use super::medium::{Blocks, Medium};
use crate::bytes::{field, number, push, store_length};
use crate::{Cdb, Sense};

/// For all ranges of one UNMAP together.
pub const MAX_UNMAP_BLOCKS: u64 = 1 << 20;
pub const MAX_UNMAP_RANGES: usize = 256;
const MAX_STATUS_RANGES: usize = 256;

const HEADER: usize = 8;
const DESCRIPTOR: usize = 16;

/// Checks all of UNMAP's parameter list, so that a bad one changes nothing (SBC-3 5.28.2).
pub fn ranges_to_unmap(list: &[u8], medium: &Medium) -> Result<Vec<Blocks>, Sense> {
    if list.is_empty() {
        return Ok(Vec::new());
    }
    let descriptors =
        field(list, 2..4).and_then(|length| list.get(HEADER..HEADER + length as usize));
    let (descriptors, _incomplete) =
        descriptors.ok_or(Sense::PARAMETER_LIST_LENGTH)?.as_chunks::<DESCRIPTOR>();
    if descriptors.len() > MAX_UNMAP_RANGES {
        return Err(Sense::bad_parameter(2));
    }
    let mut total = 0;
    let check = |(index, descriptor): (usize, &[u8; DESCRIPTOR])| {
        let count = number(&descriptor[8..12]);
        let blocks = medium.blocks(number(&descriptor[..8]), count)?;
        total += count;
        if total > MAX_UNMAP_BLOCKS {
            Err(Sense::bad_parameter(HEADER + index * DESCRIPTOR + 8))
        } else {
            Ok(blocks)
        }
    };
    descriptors.iter().enumerate().map(check).collect()
}

/// GET LBA STATUS (SBC-3 5.6), with as many ranges as fit in `room` bytes, and at least one.
pub fn status(cdb: &Cdb, room: usize, medium: &Medium) -> Result<Vec<u8>, Sense> {
    let mut lba = medium.blocks(cdb.field(2..10), 1)?.start;
    let (size, capacity) = (medium.block_size(), medium.capacity());
    let mut data = vec![0; HEADER];
    for _ in 0..(room.saturating_sub(HEADER) / DESCRIPTOR).clamp(1, MAX_STATUS_RANGES) {
        if lba >= capacity {
            break;
        }
        let run =
            medium.storage.allocation(lba * size).map_err(|error| medium.read_error(&error))?;
        // A block is mapped if any of its bytes is.
        let mapped = run.mapped || run.end / size <= lba || !medium.properties.thin;
        let end = if run.mapped { run.end.div_ceil(size) } else { run.end / size };
        let count = (end.clamp(lba + 1, capacity) - lba).min(u32::MAX.into());
        push(&mut data, 8, lba);
        push(&mut data, 4, count);
        data.extend([u8::from(!mapped), 0, 0, 0]);
        lba += count;
    }
    store_length(&mut data, 0..4, 4);
    Ok(data)
}
