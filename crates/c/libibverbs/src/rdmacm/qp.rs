//! An id's queue pair: making it, and taking it through its states.

use std::ffi::c_int;
use std::ptr;

use softrdma_transport::QpState::{self, Init, ReadyToReceive, ReadyToSend};

use super::handle::{Handle, with_id};
use super::library::library;
use super::sys::*;
use super::{made, succeeded};
use crate::entry::*;
use crate::sys::*;
use crate::verbs::{address_of, create_qp_ex, ibv_destroy_qp, ibv_modify_qp};

const WAY_UP: [QpState; 3] = [Init, ReadyToReceive, ReadyToSend];

/// Builds the mask of an `ibv_qp_attr` from the values that are present.
struct Mask(c_int);

impl Mask {
    fn take<T: Default>(&mut self, attribute: c_int, value: Option<T>) -> T {
        self.0 |= if value.is_some() { attribute } else { 0 };
        value.unwrap_or_default()
    }
}

impl Handle {
    fn attributes(&self, state: QpState) -> Result<(ibv_qp_attr, c_int)> {
        let (changes, port) = (self.id.qp_changes(state)?, self.id.device().port());
        let mut mask = Mask(IBV_QP_STATE);
        let attributes = ibv_qp_attr {
            qp_state: state as u32,
            qp_access_flags: mask.take(IBV_QP_ACCESS_FLAGS, changes.access.map(|it| it.bits())),
            pkey_index: mask.take(IBV_QP_PKEY_INDEX, changes.partition_index),
            port_num: mask.take(IBV_QP_PORT, changes.port),
            qkey: mask.take(IBV_QP_QKEY, changes.qkey).0,
            ah_attr: mask.take(IBV_QP_AV, changes.route.map(|route| address_of(&port, route))),
            path_mtu: mask.take(IBV_QP_PATH_MTU, changes.path_mtu.map(|mtu| mtu.code().into())),
            dest_qp_num: mask.take(IBV_QP_DEST_QPN, changes.peer).get(),
            rq_psn: mask.take(IBV_QP_RQ_PSN, changes.receive_psn).get(),
            sq_psn: mask.take(IBV_QP_SQ_PSN, changes.send_psn).get(),
            max_rd_atomic: mask.take(IBV_QP_MAX_QP_RD_ATOMIC, changes.initiator_depth),
            max_dest_rd_atomic: mask.take(IBV_QP_MAX_DEST_RD_ATOMIC, changes.responder_depth),
            min_rnr_timer: mask.take(IBV_QP_MIN_RNR_TIMER, changes.rnr_timer).code(),
            timeout: mask.take(IBV_QP_TIMEOUT, changes.ack_timeout),
            retry_cnt: mask.take(IBV_QP_RETRY_CNT, changes.retry_count),
            rnr_retry: mask.take(IBV_QP_RNR_RETRY, changes.rnr_retry_count),
            ..Default::default()
        };
        Ok((attributes, mask.0))
    }

    /// Does nothing if the id has no queue pair.
    fn modify_qp(&self, attributes: impl FnOnce() -> Result<(ibv_qp_attr, c_int)>) -> Result<()> {
        let qp = get!(self.qp);
        if qp.is_null() {
            return Ok(());
        }
        let (mut attributes, mask) = attributes()?;
        // SAFETY: the id's queue pair is live.
        succeeded(unsafe { ibv_modify_qp(qp, &raw mut attributes, mask) })
    }

    pub fn ready_qp(&self) -> Result<()> {
        WAY_UP.into_iter().try_for_each(|state| self.modify_qp(|| self.attributes(state)))
    }

    pub fn fail_qp(&self) -> Result<()> {
        let attributes = ibv_qp_attr { qp_state: QpState::Error as u32, ..Default::default() };
        self.modify_qp(|| Ok((attributes, IBV_QP_STATE)))
    }

    /// # Safety
    /// Every handle in `wanted` is null or live.
    unsafe fn create_qp(&self, wanted: &mut ibv_qp_init_attr_ex) -> Result<()> {
        let context = get!(self.verbs);
        Errno::INVALID.unless(
            get!(self.qp).is_null() && !context.is_null(),
            "the id has a queue pair already, or is not bound to a device",
        )?;
        if wanted.comp_mask & IBV_QP_INIT_ATTR_PD == 0 || wanted.pd.is_null() {
            (wanted.comp_mask, wanted.pd) = (wanted.comp_mask | IBV_QP_INIT_ATTR_PD, get!(self.pd));
        }
        // SAFETY: the domain is the id's own, or one that the caller allocated.
        let pd = unsafe { input(wanted.pd) }?;
        Errno::INVALID
            .unless(pd.context == context, "the protection domain is not of the id's device")?;
        let has_xrc_domain =
            wanted.comp_mask & IBV_QP_INIT_ATTR_XRCD != 0 && !wanted.xrcd.is_null();
        if get!(self.qp_type) == IBV_QPT_XRC_RECV && !has_xrc_domain {
            wanted.xrcd = library().xrc_domain(self.nic())?;
            wanted.comp_mask |= IBV_QP_INIT_ATTR_XRCD;
        }
        if wanted.srq.is_null() {
            wanted.srq = get!(self.srq);
        }
        // SAFETY: the handles in `wanted` are null or live.
        unsafe { self.start_qp(wanted) }.inspect_err(|_| self.destroy_qp())
    }

    /// # Safety
    /// As for [`Self::create_qp`].
    unsafe fn start_qp(&self, wanted: &mut ibv_qp_init_attr_ex) -> Result<()> {
        wanted.recv_cq = self.receive_cq(wanted.recv_cq, wanted.cap.max_recv_wr)?;
        wanted.send_cq = self.send_cq(wanted.send_cq, wanted.cap.max_send_wr)?;
        let context = get!(self.verbs);
        // SAFETY: the handles in `wanted` are null or live.
        let qp = made(unsafe { create_qp_ex(context, wanted) })?;
        set!(self.qp = qp);
        match get!(self.qp_type) {
            IBV_QPT_UD => self.ready_qp()?,
            _ => self.modify_qp(|| self.attributes(Init))?,
        }
        set!(self.pd = wanted.pd);
        Ok(())
    }

    pub fn destroy_qp(&self) {
        let qp = get!(self.qp);
        set!(self.qp = ptr::null_mut());
        if !qp.is_null() {
            self.detach_groups(qp);
            // SAFETY: it was the id's.
            unsafe { ibv_destroy_qp(qp) };
        }
        self.destroy_cqs();
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_create_qp_ex(
    id: *mut rdma_cm_id,
    wanted: *mut ibv_qp_init_attr_ex,
) -> c_int {
    // SAFETY: `id` is null or live, and `wanted` is null or this call's alone, with live handles.
    unsafe { with_id(id, |handle| handle.create_qp(in_out(wanted)?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_create_qp(
    id: *mut rdma_cm_id,
    pd: *mut ibv_pd,
    wanted: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: `id` is null or live, and `wanted` is null or this call's alone, with live handles.
    unsafe {
        with_id(id, |handle| {
            let wanted = in_out(wanted)?;
            let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } =
                *wanted;
            let blank =
                ibv_qp_init_attr_ex { comp_mask: IBV_QP_INIT_ATTR_PD, pd, ..Default::default() };
            let mut extended = ibv_qp_init_attr_ex {
                qp_context,
                send_cq,
                recv_cq,
                srq,
                cap,
                qp_type,
                sq_sig_all,
                ..blank
            };
            handle.create_qp(&mut extended)?;
            let ibv_qp_init_attr_ex { send_cq, recv_cq, srq, cap, .. } = extended;
            *wanted = ibv_qp_init_attr { send_cq, recv_cq, srq, cap, ..*wanted };
            Ok(())
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_destroy_qp(id: *mut rdma_cm_id) {
    // SAFETY: `id` is null or live.
    let _ = guarded(|| unsafe { Handle::from_c(id) }.map(Handle::destroy_qp));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_init_qp_attr(
    id: *mut rdma_cm_id,
    attributes: *mut ibv_qp_attr,
    mask: *mut c_int,
) -> c_int {
    // SAFETY: `id` is null or live, and the attributes and their mask are null or writable.
    unsafe {
        with_id(id, |handle| {
            let number = *input(attributes.cast::<u32>())?;
            let state = WAY_UP.into_iter().find(|state| *state as u32 == number);
            let found = handle.attributes(state.ok_or_else(|| {
                Errno::INVALID.because("the state is none of INIT, RTR and RTS")
            })?)?;
            output(attributes, found.0).and(output(mask, found.1))
        })
    }
}
