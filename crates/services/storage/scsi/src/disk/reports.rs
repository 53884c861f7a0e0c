//! The short replies.

use super::medium::Medium;
use super::opcodes::cdb_length;
use crate::bytes::{push, store_length};
use crate::{Capacity, Cdb, Lun, Sense};

/// REPORT LUNS (SPC-4 6.33).
pub fn luns(cdb: &Cdb, units: impl FnOnce() -> Vec<u8>) -> Result<Vec<u8>, Sense> {
    let listed = match cdb.0[2] {
        0 | 2 => units(),
        // Only the well-known units, and there are none.
        1 => Vec::new(),
        _ => return Err(Sense::bad_cdb_field(2, 7)),
    };
    let mut data = vec![0; 8];
    data.extend(listed.into_iter().filter_map(|lun| Lun::new(lun.into())).flat_map(|lun| lun.0));
    store_length(&mut data, 0..4, 8);
    Ok(data)
}

/// REQUEST SENSE (SPC-4 6.39).
pub fn sense(cdb: &Cdb, sense: Sense) -> Vec<u8> {
    if cdb.0[1] & 1 != 0 { sense.descriptor_format() } else { sense.fixed_format() }
}

/// READ CAPACITY (SBC-3 5.15 and 5.16).
pub fn capacity(cdb: &Cdb, medium: &Medium) -> Vec<u8> {
    let is_long = cdb_length(cdb.0[0]) == 16;
    let mut data = Vec::new();
    push(&mut data, if is_long { 8 } else { 4 }, medium.capacity() - 1);
    push(&mut data, 4, medium.block_size());
    if is_long {
        let properties = &medium.properties;
        let exponent = (properties.physical_block_size / properties.block_size).max(1).ilog2();
        // LBPME and LBPRZ.
        data.extend([0, exponent as u8, if properties.thin { 0xc0 } else { 0 }]);
        data.resize(Capacity::LENGTH as usize, 0);
    }
    data
}

/// READ DEFECT DATA (SBC-3 5.17 and 5.18): the lists that were asked for are valid, and empty.
pub fn defects(cdb: &Cdb) -> Vec<u8> {
    match cdb_length(cdb.0[0]) {
        10 => vec![0, cdb.0[2] & 0x1f, 0, 0],
        _ => vec![0, cdb.0[1] & 0x1f, 0, 0, 0, 0, 0, 0],
    }
}
