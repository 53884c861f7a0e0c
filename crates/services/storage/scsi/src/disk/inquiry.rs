//! INQUIRY and its pages of vital product data (SPC-4 6.6 and 7.8, SBC-3 6.6).

use uuid::Uuid;

use super::TARGET_PORT;
use super::command::{MAX_BLOCKS_WITHOUT_DATA, max_compare_and_write};
use super::medium::Medium;
use super::provisioning::{MAX_UNMAP_BLOCKS, MAX_UNMAP_RANGES};
use crate::bytes::{store, store_length, terminated};
use crate::{BlockLimits, Cdb, Provisioning, Sense, SerialNumber};

const VENDOR: &str = "SOFTRDMA";
const PRODUCT: &str = "Disk";
const REVISION: &str =
    concat!(env!("CARGO_PKG_VERSION_MAJOR"), ".", env!("CARGO_PKG_VERSION_MINOR"));
/// SAM-5, iSCSI, SPC-4 and SBC-3.
const STANDARDS: [u16; 4] = [0x00a0, 0x0960, 0x0460, 0x04c0];
/// The peripheral qualifier and type of a LUN that has no unit.
const NO_UNIT: u8 = 0x7f;

/// The page cache works in these, so less costs a read or frees nothing.
const GRANULARITY: u64 = 4096;
const OPTIMAL_TRANSFER: u64 = 1 << 20;

const SUPPORTED_PAGES: u8 = 0x00;
const IDENTIFICATION: u8 = 0x83;
const EXTENDED: u8 = 0x86;
const CHARACTERISTICS: u8 = 0xb1;

pub fn reply(
    cdb: &Cdb,
    target_name: &str,
    medium: Option<&Medium>,
    max_transfer: usize,
) -> Result<Vec<u8>, Sense> {
    let (wants_page, page) = (cdb.0[1] & 1 != 0, cdb.0[2]);
    let medium = match (wants_page, medium) {
        (false, _) if page != 0 => return Err(Sense::bad_cdb_field(2, 7)),
        (false, _) => return Ok(standard(medium.is_some())),
        (true, None) => return Err(Sense::NO_SUCH_UNIT),
        (true, Some(medium)) => medium,
    };
    let mut data = vec![0, page, 0, 0];
    match page {
        SUPPORTED_PAGES => data.extend([
            SUPPORTED_PAGES,
            SerialNumber::PAGE,
            IDENTIFICATION,
            EXTENDED,
            BlockLimits::PAGE,
            CHARACTERISTICS,
            Provisioning::PAGE,
        ]),
        SerialNumber::PAGE => data.extend(serial_number(medium).bytes()),
        IDENTIFICATION => identify(&mut data, target_name, medium),
        EXTENDED => {
            // Simple tasks, and a volatile cache.
            data.extend([0, 0x01, 0x01]);
            data.resize(64, 0);
        }
        BlockLimits::PAGE => block_limits(&mut data, medium, max_transfer as u64),
        CHARACTERISTICS => {
            // 1 means no rotation, and 0 an unknown rate. The form is unknown.
            data.extend([0, u8::from(!medium.properties.rotational)]);
            data.resize(64, 0);
        }
        // UNMAP and both sizes of WRITE SAME unmap, zeros are read back, and the type is thin.
        Provisioning::PAGE if medium.properties.thin => data.extend([0, 0xe4, 2, 0]),
        Provisioning::PAGE => data.resize(8, 0),
        _ => return Err(Sense::bad_cdb_field(2, 7)),
    }
    store_length(&mut data, 2..4, 4);
    Ok(data)
}

fn standard(has_unit: bool) -> Vec<u8> {
    // SPC-4, hierarchical LUNs with format 2, and command queuing.
    let mut data = vec![if has_unit { 0 } else { NO_UNIT }, 0, 6, 0x12, 0, 0, 0, 0x02];
    data.extend(format!("{VENDOR:8}{PRODUCT:16}{REVISION:4.4}").bytes());
    data.resize(58, 0);
    data.extend(STANDARDS.iter().flat_map(|standard| standard.to_be_bytes()));
    data.resize(96, 0);
    store_length(&mut data, 4..5, 5);
    data
}

/// A locally assigned NAA name, the kind that needs no company identifier (SPC-4 7.8.6.6.3).
fn naa_name(medium: &Medium) -> u64 {
    const LOCAL: u64 = 3;
    let named = |identity: u64| LOCAL << 60 | identity >> 4;
    let Some(serial) = &medium.properties.serial else { return named(medium.properties.identity) };
    // A default serial number that is carried over to a moved image brings its name along.
    let carried = u64::from_str_radix(serial, 16).ok().filter(|name| name >> 60 == LOCAL);
    carried.unwrap_or_else(|| named(Uuid::new_v5(&Uuid::nil(), serial.as_bytes()).as_u64_pair().0))
}

fn serial_number(medium: &Medium) -> String {
    medium.properties.serial.clone().unwrap_or_else(|| format!("{:016x}", naa_name(medium)))
}

fn identify(data: &mut Vec<u8>, target_name: &str, medium: &Medium) {
    // The two bytes give the protocol and code set, then the association and type (SPC-4 7.8.6.1).
    let mut designate = |[coding, kind]: [u8; 2], value: &[u8]| {
        if let Ok(length) = value.len().try_into() {
            data.extend([coding, kind, 0, length]);
            data.extend(value);
        }
    };
    designate([0x01, 0x03], &naa_name(medium).to_be_bytes());
    designate([0x02, 0x01], format!("{VENDOR:8}{}", serial_number(medium)).as_bytes());
    designate([0x51, 0x94], &u32::from(TARGET_PORT).to_be_bytes());
    designate([0x53, 0x98], &terminated(&format!("{target_name},t,{TARGET_PORT:#06x}")));
    designate([0x53, 0xa8], &terminated(target_name));
}

fn block_limits(data: &mut Vec<u8>, medium: &Medium, max_transfer: u64) {
    let size = medium.block_size();
    let granularity = GRANULARITY.max(medium.properties.physical_block_size.into()) / size;
    data.resize(BlockLimits::LENGTH.into(), 0);
    // WSNZ: WRITE SAME needs a count.
    data[4] = 1;
    store(&mut data[5..6], max_compare_and_write(medium));
    store(&mut data[6..8], granularity);
    store(&mut data[8..12], max_transfer / size);
    store(&mut data[12..16], OPTIMAL_TRANSFER.min(max_transfer) / size);
    if medium.properties.thin {
        store(&mut data[20..24], MAX_UNMAP_BLOCKS);
        store(&mut data[24..28], MAX_UNMAP_RANGES as u64);
        store(&mut data[28..32], granularity);
        // The alignment, 0, is valid.
        data[32] = 0x80;
    }
    store(&mut data[36..44], MAX_BLOCKS_WITHOUT_DATA);
}
