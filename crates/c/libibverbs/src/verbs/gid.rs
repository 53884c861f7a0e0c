//! The GID table.

use std::ffi::c_int;

use softrdma_device::{GidEntry, GidKind, Port};

use super::*;
use crate::entry::*;
use crate::sys::*;

const EMPTY: Errno = Errno(libc::ENODATA);

fn table_entry(port: &Port, index: u32) -> Result<ibv_gid_entry> {
    Errno::INVALID.unless(
        (index as usize) < port.gid_table_length(),
        "the index is past the end of the GID table",
    )?;
    let GidEntry { gid, kind, address } = port
        .gid_entry(index as usize)
        .ok_or_else(|| EMPTY.because("that entry of the GID table is empty"))?;
    Ok(ibv_gid_entry {
        gid: ibv_gid { raw: gid.0 },
        gid_index: index,
        port_num: PORT.into(),
        gid_type: match kind {
            GidKind::InfiniBand => IBV_GID_TYPE_IB,
            GidKind::RoceV1 => IBV_GID_TYPE_ROCE_V1,
            GidKind::RoceV2 => IBV_GID_TYPE_ROCE_V2,
        },
        ndev_ifindex: if kind == GidKind::InfiniBand { 0 } else { address.interface_index },
    })
}

/// # Safety
/// `context` is null or open.
unsafe fn look_up(context: *mut ibv_context, port: u32, index: u32) -> Result<ibv_gid_entry> {
    check_port(port)?;
    // SAFETY: `context` is null or live.
    table_entry(&unsafe { Context::for_verb(context, Verb::QueryGid) }?.device().port(), index)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_gid(
    context: *mut ibv_context,
    port: u8,
    index: c_int,
    gid: *mut ibv_gid,
) -> c_int {
    // SAFETY: `context` is null or live, and `gid` is null or writable.
    minus_one_or_zero(|| unsafe {
        match look_up(context, port.into(), index.try_into()?) {
            Err(EMPTY) => output(gid, ibv_gid { raw: [0; 16] }),
            entry => output(gid, entry?.gid),
        }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_gid_type(
    context: *mut ibv_context,
    port: u8,
    index: u32,
    kind: *mut u32,
) -> c_int {
    // SAFETY: `context` is null or live, and `kind` is null or writable.
    minus_one_or_zero(|| unsafe {
        match look_up(context, port.into(), index) {
            Err(EMPTY) => output(kind, 0),
            // This private call knows only "InfiniBand or RoCE v1" and "RoCE v2".
            entry => output(kind, (entry?.gid_type == IBV_GID_TYPE_ROCE_V2).into()),
        }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn _ibv_query_gid_ex(
    context: *mut ibv_context,
    port: u32,
    index: u32,
    entry: *mut ibv_gid_entry,
    flags: u32,
    entry_size: usize,
) -> c_int {
    errno_or_zero(|| {
        Errno::INVALID.unless(flags == 0, "flags is not zero")?;
        // SAFETY: `context` is null or live, and `entry` is null or writable for `entry_size` bytes.
        unsafe { output_sized(entry, entry_size, &look_up(context, port, index)?) }
    })
}

/// Gives the number of entries, or a negative error number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn _ibv_query_gid_table(
    context: *mut ibv_context,
    entries: *mut ibv_gid_entry,
    room: usize,
    flags: u32,
    entry_size: usize,
) -> isize {
    let filled = guarded(|| {
        // SAFETY: `context` is null or live.
        let context = unsafe { Context::from_c(context) }?;
        let port = context.device().port();
        let table: Vec<_> = (0..port.gid_table_length() as u32)
            .filter_map(|index| table_entry(&port, index).ok())
            .collect();
        Errno::INVALID.unless(
            flags == 0 && table.len() <= room,
            "flags is not zero, or the table does not fit",
        )?;
        for (index, entry) in table.iter().enumerate() {
            // SAFETY: the array has `room` entries, and a null one fails at the first.
            unsafe {
                output_sized(entries.wrapping_byte_add(index * entry_size), entry_size, entry)
            }?;
        }
        Ok(table.len().cast_signed())
    });
    filled.unwrap_or_else(|error| -(error.publish() as isize))
}
