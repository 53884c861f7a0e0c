//! What the device and its port say about themselves.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;
use std::time::Instant;

use softrdma_device::{Device, Fabric};
use softrdma_transport::{MAX_MESSAGE_LENGTH, QpKind};
use softrdma_wire::{PartitionKey, PathMtu};

use super::*;
use crate::entry::*;
use crate::sys::*;

/// A locally administered identifier, which the IEEE gives to no vendor.
const VENDOR_ID: u32 = 0x02_5352;
const PART_ID: u32 = 1;
const CLOCK_KILOHERTZ: u64 = 1_000_000;
const SMALLEST_PAGE: u64 = 4096;
/// The most that a responder takes to acknowledge: 4.096 µs times two to this power.
const ACK_DELAY: u8 = 15;

// A port must name a speed. This is four lanes of 25 Gbit/s.
const WIDTH_4X: u8 = 2;
const SPEED_EDR: u8 = 32;
const SPEED_IN_100_MBPS: u64 = 1000;
const PHYSICAL_DISABLED: u8 = 3;
const PHYSICAL_LINK_UP: u8 = 5;

fn count(limit: impl Into<u64>) -> c_int {
    limit.into().try_into().unwrap_or(c_int::MAX)
}

fn device_attributes(device: &Device) -> ibv_device_attr {
    let limits = device.limits();
    let guid = u64::from_ne_bytes(device.port().guid());
    let (qps, read_depth) = (count(limits.max_qps), count(limits.max_read_depth));
    let (groups, members) = (count(limits.max_multicast_groups), count(limits.max_group_members));
    ibv_device_attr {
        fw_ver: c_text(env!("CARGO_PKG_VERSION")),
        node_guid: guid,
        sys_image_guid: guid,
        max_mr_size: u64::MAX,
        page_size_cap: !(SMALLEST_PAGE - 1),
        vendor_id: VENDOR_ID,
        vendor_part_id: PART_ID,
        max_qp: qps,
        max_qp_wr: count(limits.max_requests),
        device_cap_flags: IBV_DEVICE_CURR_QP_STATE_MOD
            | IBV_DEVICE_SYS_IMAGE_GUID
            | IBV_DEVICE_RC_RNR_NAK_GEN
            | IBV_DEVICE_SRQ_RESIZE
            | if limits.has_windows {
                IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B
            } else {
                0
            }
            | IBV_DEVICE_MEM_MGT_EXTENSIONS
            | IBV_DEVICE_XRC,
        max_sge: count(limits.max_sges),
        max_sge_rd: count(limits.max_read_sges),
        max_cq: count(limits.max_cqs),
        max_cqe: count(limits.max_completions),
        max_mr: count(limits.max_keys),
        max_mw: if limits.has_windows { count(limits.max_keys) } else { 0 },
        max_pd: count(limits.max_domains),
        max_qp_rd_atom: read_depth,
        max_qp_init_rd_atom: read_depth,
        max_res_rd_atom: qps.saturating_mul(read_depth),
        // They are the processor's own, but UCX 1.13 uses none that claim as much.
        atomic_cap: IBV_ATOMIC_HCA,
        max_mcast_grp: groups,
        max_mcast_qp_attach: members,
        max_total_mcast_qp_attach: groups.saturating_mul(members),
        max_ah: count(limits.max_address_handles),
        max_srq: count(limits.max_srqs),
        max_srq_wr: count(limits.max_requests),
        max_srq_sge: count(limits.max_sges),
        max_pkeys: 1,
        local_ca_ack_delay: ACK_DELAY,
        phys_port_cnt: 1,
        ..Default::default()
    }
}

fn extended_attributes(device: &Device) -> ibv_device_attr_ex {
    let orig_attr = device_attributes(device);
    let ud = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
    let uc = ud | IBV_ODP_SUPPORT_WRITE;
    let rc = uc
        | IBV_ODP_SUPPORT_READ
        | IBV_ODP_SUPPORT_ATOMIC
        | IBV_ODP_SUPPORT_FLUSH
        | IBV_ODP_SUPPORT_ATOMIC_WRITE;
    let has_atomic_write =
        send_operations(QpKind::Rc, device.limits()) & IBV_QP_EX_WITH_ATOMIC_WRITE != 0;
    let newer_flags =
        IBV_DEVICE_FLUSH_GLOBAL | if has_atomic_write { IBV_DEVICE_ATOMIC_WRITE } else { 0 };
    let general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT;
    ibv_device_attr_ex {
        orig_attr,
        odp_caps: ibv_odp_caps { general_caps, rc, uc, ud },
        xrc_odp_caps: rc & !IBV_ODP_SUPPORT_RECV,
        completion_timestamp_mask: u64::MAX,
        hca_core_clock: CLOCK_KILOHERTZ,
        device_cap_flags_ex: u64::from(orig_attr.device_cap_flags) | newer_flags,
        max_dm_size: device.limits().device_memory_bytes.into(),
        phys_port_cnt_ex: orig_attr.phys_port_cnt.into(),
        ..Default::default()
    }
}

fn port_attributes(device: &Device) -> ibv_port_attr {
    let port = device.port();
    let is_infiniband = port.fabric == Fabric::InfiniBand;
    let (state, phys_state) = match device.is_port_down() {
        true => (IBV_PORT_DOWN, PHYSICAL_DISABLED),
        false => (IBV_PORT_ACTIVE, PHYSICAL_LINK_UP),
    };
    ibv_port_attr {
        state,
        max_mtu: PathMtu::Bytes4096.code().into(),
        active_mtu: port.active_mtu().code().into(),
        gid_tbl_len: count(port.gid_table_length() as u64),
        port_cap_flags: IBV_PORT_CM_SUP | if is_infiniband { 0 } else { IBV_PORT_IP_BASED_GIDS },
        max_msg_sz: MAX_MESSAGE_LENGTH,
        pkey_tbl_len: 1,
        lid: port.lid(),
        max_vl_num: 1,
        active_width: WIDTH_4X,
        active_speed: SPEED_EDR,
        phys_state,
        sm_lid: port.subnet_manager_lid(),
        link_layer: if is_infiniband { IBV_LINK_LAYER_INFINIBAND } else { IBV_LINK_LAYER_ETHERNET },
        flags: if port.lid() == 0 { IBV_QPF_GRH_REQUIRED } else { 0 },
        ..Default::default()
    }
}

pub(super) fn check_port(number: impl Into<u32>) -> Result<()> {
    Errno::INVALID.unless(number.into() == u32::from(PORT), "the only port is 1")
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_device(
    context: *mut ibv_context,
    attributes: *mut ibv_device_attr,
) -> c_int {
    // SAFETY: `context` is null or live, and `attributes` is null or writable.
    errno_or_zero(|| unsafe {
        output(
            attributes,
            device_attributes(Context::for_verb(context, Verb::QueryDevice)?.device()),
        )
    })
}

pub unsafe extern "C" fn query_device_ex(
    context: *mut ibv_context,
    _input: *const c_void,
    attributes: *mut ibv_device_attr_ex,
    size: usize,
) -> c_int {
    // SAFETY: `context` is null or live, and `attributes` is null or writable for the size given.
    errno_or_zero(|| unsafe {
        output_sized(
            attributes,
            size,
            &extended_attributes(Context::for_verb(context, Verb::QueryDevice)?.device()),
        )
    })
}

/// The exported call is older than `port_cap_flags2`, and its callers' structure ends before it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_port(
    context: *mut ibv_context,
    port: u8,
    attributes: *mut ibv_port_attr,
) -> c_int {
    // SAFETY: `context` is null or live, and `attributes` is null or holds at least the older
    // structure.
    unsafe { query_port(context, port, attributes, offset_of!(ibv_port_attr, port_cap_flags2)) }
}

pub unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    port: u8,
    attributes: *mut ibv_port_attr,
    size: usize,
) -> c_int {
    // SAFETY: `context` is null or live, and `attributes` is null or writable for the size given.
    errno_or_zero(|| unsafe {
        check_port(port)?;
        output_sized(
            attributes,
            size,
            &port_attributes(Context::for_verb(context, Verb::QueryPort)?.device()),
        )
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_port_speed(
    _: *mut ibv_context,
    port: u32,
    speed: *mut u64,
) -> c_int {
    // SAFETY: `speed` is null or writable.
    errno_or_zero(|| check_port(port).and_then(|()| unsafe { output(speed, SPEED_IN_100_MBPS) }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_pkey(
    _: *mut ibv_context,
    port: u8,
    index: c_int,
    key: *mut u16,
) -> c_int {
    minus_one_or_zero(|| {
        check_port(port)?;
        Errno::INVALID.unless(index == 0, "the only P_Key has index 0")?;
        // SAFETY: `key` is null or writable.
        unsafe { output(key, PartitionKey::DEFAULT.0.to_be()) }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_pkey_index(_: *mut ibv_context, port: u8, key: u16) -> c_int {
    value_or(-1, || {
        check_port(port)?;
        (PartitionKey(u16::from_be(key)) == PartitionKey::DEFAULT)
            .then_some(0)
            .ok_or_else(|| Errno::NOT_FOUND.because("the only P_Key is 0xffff"))
    })
}

/// As with adapters, the whole count of the clock that stamps completions is in `tv_nsec`.
pub unsafe extern "C" fn query_rt_values(
    context: *mut ibv_context,
    values: *mut ibv_values_ex,
) -> c_int {
    errno_or_zero(|| {
        // SAFETY: `context` is null or live, and `values` is null or this call's alone.
        let (context, values) = unsafe { (Context::from_c(context)?, in_out(values)?) };
        Errno::INVALID.unless(
            values.comp_mask & !IBV_VALUES_MASK_RAW_CLOCK == 0,
            "comp_mask has a bit that is not supported",
        )?;
        if values.comp_mask != 0 {
            values.raw_clock.tv_sec = 0;
            values.raw_clock.tv_nsec = context.adapter().clock_at(Instant::now()).try_into()?;
        }
        Ok(())
    })
}
