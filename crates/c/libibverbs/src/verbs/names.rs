//! Names for enumerations, and link rates. Programs and scripts match on rdma-core's wording.

use std::ffi::{CStr, c_char, c_int};

fn name(names: &[&'static CStr], number: c_int) -> *const c_char {
    usize::try_from(number).ok().and_then(|index| names.get(index)).unwrap_or(&UNKNOWN).as_ptr()
}

const UNKNOWN: &CStr = c"unknown";

#[unsafe(no_mangle)]
pub extern "C" fn ibv_node_type_str(node_type: c_int) -> *const c_char {
    const NAMES: &[&CStr] = &[
        UNKNOWN,
        c"InfiniBand channel adapter",
        c"InfiniBand switch",
        c"InfiniBand router",
        c"iWARP NIC",
        c"usNIC",
        c"usNIC UDP",
        c"unspecified",
    ];
    name(NAMES, node_type)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_port_state_str(state: c_int) -> *const c_char {
    const NAMES: &[&CStr] =
        &[c"no state change (NOP)", c"down", c"init", c"armed", c"active", c"active defer"];
    name(NAMES, state)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_event_type_str(event: c_int) -> *const c_char {
    const NAMES: &[&CStr] = &[
        c"CQ error",
        c"local work queue catastrophic error",
        c"invalid request local work queue error",
        c"local access violation work queue error",
        c"communication established",
        c"send queue drained",
        c"path migrated",
        c"path migration request error",
        c"local catastrophic error",
        c"port active",
        c"port error",
        c"LID change",
        c"P_Key change",
        c"SM change",
        c"SRQ catastrophic error",
        c"SRQ limit reached",
        c"last WQE reached",
        c"client reregistration",
        c"GID table change",
        c"WQ fatal",
        c"Device link speed change",
    ];
    name(NAMES, event)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_wc_status_str(status: c_int) -> *const c_char {
    const NAMES: &[&CStr] = &[
        c"success",
        c"local length error",
        c"local QP operation error",
        c"local EE context operation error",
        c"local protection error",
        c"Work Request Flushed Error",
        c"memory management operation error",
        c"bad response error",
        c"local access error",
        c"remote invalid request error",
        c"remote access error",
        c"remote operation error",
        c"transport retry counter exceeded",
        c"RNR retry counter exceeded",
        c"local RDD violation error",
        c"remote invalid RD request",
        c"aborted error",
        c"invalid EE context number",
        c"invalid EE context state",
        c"fatal error",
        c"response timeout error",
        c"general error",
        c"TM error",
        c"TM software rendezvous",
    ];
    name(NAMES, status)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_wr_opcode_str(opcode: c_int) -> *const c_char {
    const NAMES: &[&CStr] = &[
        c"rdma-write",
        c"rdma-write-with-imm",
        c"send",
        c"send-with-imm",
        c"rdma-read",
        c"atomic-cmp-and-swp",
        c"atomic-fetch-and-add",
        c"local-inv",
        c"bind-mw",
        c"send-with-inv",
        c"tso",
        c"driver1",
        UNKNOWN,
        UNKNOWN,
        c"flush",
        c"atomic-write",
    ];
    name(NAMES, opcode)
}

/// `ibv_rate` from its first value on: megabits a second, and multiples of 2.5 Gbit/s if it has any.
const RATES: &[(c_int, Option<c_int>)] = &[
    (2_500, Some(1)),
    (10_000, Some(4)),
    (30_000, Some(12)),
    (5_000, Some(2)),
    (20_000, Some(8)),
    (40_000, Some(16)),
    (60_000, Some(24)),
    (80_000, Some(32)),
    (120_000, Some(48)),
    (14_062, None),
    (56_250, None),
    (112_500, None),
    (168_750, None),
    (25_781, None),
    (103_125, None),
    (206_250, None),
    (309_375, None),
    (28_125, Some(11)),
    (53_125, Some(20)),
    (425_000, Some(160)),
    (637_500, Some(240)),
    (850_000, Some(320)),
    (1_275_000, Some(480)),
];
const FIRST_RATE: c_int = 2;
const RATE_MAX: c_int = 0;

fn rate(rate: c_int) -> Option<&'static (c_int, Option<c_int>)> {
    RATES.get(usize::try_from(rate.checked_sub(FIRST_RATE)?).ok()?)
}

fn find_rate(wanted: impl Fn(&(c_int, Option<c_int>)) -> bool) -> c_int {
    (FIRST_RATE..).zip(RATES).find(|(_, rate)| wanted(rate)).map_or(RATE_MAX, |(number, _)| number)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_rate_to_mbps(number: c_int) -> c_int {
    rate(number).map_or(-1, |&(megabits, _)| megabits)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_rate_to_mult(number: c_int) -> c_int {
    rate(number).and_then(|&(_, multiple)| multiple).unwrap_or(-1)
}

#[unsafe(no_mangle)]
pub extern "C" fn mbps_to_ibv_rate(megabits: c_int) -> c_int {
    find_rate(|rate| rate.0 == megabits)
}

#[unsafe(no_mangle)]
pub extern "C" fn mult_to_ibv_rate(multiple: c_int) -> c_int {
    find_rate(|rate| rate.1 == Some(multiple))
}
