//! Changing and reading a queue pair's attributes.

use std::ffi::c_int;

use softrdma_check::report_bad_attribute;
use softrdma_device::{Device, Port};
use softrdma_transport::{QpAttributes, QpChanges, QpState};
use softrdma_wire::{PathMtu, Psn, QKey, Qpn, RnrTimer, Route};

use super::object::Object;
use super::*;
use crate::entry::*;
use crate::sys::*;

fn state_of(number: u32) -> Result<QpState> {
    use QpState::*;
    let states = [Reset, Init, ReadyToReceive, ReadyToSend, SendQueueDrain, SendQueueError, Error];
    states
        .into_iter()
        .find(|state| *state as u32 == number)
        .ok_or_else(|| Errno::INVALID.because("there is no such state"))
}

fn path_mtu_of(code: u32) -> Result<PathMtu> {
    code.try_into()
        .ok()
        .and_then(PathMtu::from_code)
        .ok_or_else(|| Errno::INVALID.because("path_mtu is none of IBV_MTU_256 to IBV_MTU_4096"))
}

fn changes_of(device: &Device, qpn: Qpn, given: &ibv_qp_attr, mask: c_int) -> Result<QpChanges> {
    const UP_TO_DEST_QPN: c_int = (IBV_QP_DEST_QPN << 1) - 1;
    let has = |attribute| mask & attribute != 0;
    // There is one path, so "migrated" is the only state of migration.
    let migrates = has(IBV_QP_PATH_MIG_STATE) && given.path_mig_state != IBV_MIG_MIGRATED;
    Errno::UNSUPPORTED.unless(
        !has(!UP_TO_DEST_QPN | IBV_QP_ALT_PATH | IBV_QP_CAP) && !migrates,
        "the mask names an attribute that is not supported, such as an alternate path",
    )?;
    let report = |field, fix| move |_: &Errno| report_bad_attribute(qpn, field, fix);
    let rnr_timer = || {
        let timer = RnrTimer::from_code(given.min_rnr_timer)
            .ok_or_else(|| Errno::INVALID.because("min_rnr_timer is above 31"));
        timer.inspect_err(report("min_rnr_timer", "give a code from 0 to 31."))
    };
    let path_mtu = || {
        let fix = "give one of IBV_MTU_256 to IBV_MTU_4096, not a number of bytes.";
        path_mtu_of(given.path_mtu).inspect_err(report("path_mtu", fix))
    };
    let route = || {
        let fix = "set port_num and is_global to 1, grh.dgid to the peer's GID, and \
                   grh.sgid_index to a GID of the same IP version.";
        route_of(device, &given.ah_attr).inspect_err(report("ah_attr", fix))
    };
    Ok(QpChanges {
        state: has(IBV_QP_STATE).then(|| state_of(given.qp_state)).transpose()?,
        assumed_state: has(IBV_QP_CUR_STATE).then(|| state_of(given.cur_qp_state)).transpose()?,
        notify_when_drained: has(IBV_QP_EN_SQD_ASYNC_NOTIFY)
            .then_some(given.en_sqd_async_notify != 0),
        access: has(IBV_QP_ACCESS_FLAGS).then(|| access_of(given.qp_access_flags)).transpose()?,
        partition_index: has(IBV_QP_PKEY_INDEX).then_some(given.pkey_index),
        port: has(IBV_QP_PORT).then_some(given.port_num),
        qkey: has(IBV_QP_QKEY).then_some(QKey(given.qkey)),
        route: has(IBV_QP_AV).then(route).transpose()?,
        path_mtu: has(IBV_QP_PATH_MTU).then(path_mtu).transpose()?,
        peer: has(IBV_QP_DEST_QPN).then_some(Qpn::new(given.dest_qp_num)),
        receive_psn: has(IBV_QP_RQ_PSN).then_some(Psn::new(given.rq_psn)),
        send_psn: has(IBV_QP_SQ_PSN).then_some(Psn::new(given.sq_psn)),
        initiator_depth: has(IBV_QP_MAX_QP_RD_ATOMIC).then_some(given.max_rd_atomic),
        responder_depth: has(IBV_QP_MAX_DEST_RD_ATOMIC).then_some(given.max_dest_rd_atomic),
        rnr_timer: has(IBV_QP_MIN_RNR_TIMER).then(rnr_timer).transpose()?,
        ack_timeout: has(IBV_QP_TIMEOUT).then_some(given.timeout),
        retry_count: has(IBV_QP_RETRY_CNT).then_some(given.retry_cnt),
        rnr_retry_count: has(IBV_QP_RNR_RETRY).then_some(given.rnr_retry),
    })
}

fn c_attributes(port: &Port, now: &QpAttributes, cap: ibv_qp_cap) -> ibv_qp_attr {
    let routed = now.route != Route::default();
    ibv_qp_attr {
        qp_state: now.state as u32,
        cur_qp_state: now.state as u32,
        path_mtu: now.path_mtu.code().into(),
        path_mig_state: IBV_MIG_MIGRATED,
        qkey: now.qkey.0,
        rq_psn: now.receive_psn.get(),
        sq_psn: now.send_psn.get(),
        dest_qp_num: now.peer.get(),
        qp_access_flags: now.access.bits(),
        cap,
        ah_attr: if routed { address_of(port, now.route) } else { ibv_ah_attr::default() },
        sq_draining: now.draining.into(),
        max_rd_atomic: now.initiator_depth,
        max_dest_rd_atomic: now.responder_depth,
        min_rnr_timer: now.rnr_timer.code(),
        port_num: PORT,
        timeout: now.ack_timeout,
        retry_cnt: now.retry_count,
        rnr_retry: now.rnr_retry_count,
        ..Default::default()
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_modify_qp(
    qp: *mut ibv_qp,
    attributes: *mut ibv_qp_attr,
    mask: c_int,
) -> c_int {
    // SAFETY: `qp` is null or live, and `attributes` is null or readable.
    errno_or_zero(|| unsafe {
        let pair = Object::<Qp>::from_c(qp)?;
        let changes = changes_of(pair.device(), pair.qpn, input(attributes)?, mask)?;
        pair.device().modify_qp(pair.qpn, &changes)?;
        if let Some(state) = changes.state {
            (*qp).state = state as u32;
        }
        Ok(())
    })
}

/// Gives every attribute, whatever the mask.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_qp(
    qp: *mut ibv_qp,
    attributes: *mut ibv_qp_attr,
    _mask: c_int,
    made_with: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: `qp` is null or live, and both results are null or writable.
    errno_or_zero(|| unsafe {
        let pair = Object::<Qp>::from_c(qp)?;
        pair.device().called(Verb::QueryQp)?;
        let (now, cap) = (pair.device().query_qp(pair.qpn)?, pair.sizes());
        (*qp).state = now.state as u32;
        output(attributes, c_attributes(&pair.device().port(), &now, cap))?;
        let ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } = *qp;
        let sq_sig_all = pair.parts.signal_all.into();
        let basics =
            ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all };
        output(made_with, basics)
    })
}

/// Only a write's last byte is ordered after the others, so this promises nothing.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_query_qp_data_in_order(_: *mut ibv_qp, _opcode: u32, _flags: u32) -> c_int {
    0
}
