//! The completion queues and the shared receive queue that an id can own.

use std::ffi::c_int;
use std::ptr;

use super::handle::{Handle, with_id};
use super::library::library;
use super::made;
use super::sys::*;
use crate::entry::*;
use crate::sys::*;
use crate::verbs::{
    create_srq_ex, ibv_create_comp_channel, ibv_create_cq, ibv_destroy_comp_channel,
    ibv_destroy_cq, ibv_destroy_srq,
};

type OwnCq = (*mut ibv_cq, *mut ibv_comp_channel);

impl Handle {
    /// `given`, or else the id's own, which is made if there will be `entries` to complete.
    pub fn send_cq(&self, given: *mut ibv_cq, entries: u32) -> Result<*mut ibv_cq> {
        let (cq, channel) =
            self.own_cq((get!(self.send_cq), get!(self.send_cq_channel)), given, entries)?;
        set!(self.send_cq = cq);
        set!(self.send_cq_channel = channel);
        Ok(if given.is_null() { cq } else { given })
    }

    /// Like [`Self::send_cq`].
    pub fn receive_cq(&self, given: *mut ibv_cq, entries: u32) -> Result<*mut ibv_cq> {
        let (cq, channel) =
            self.own_cq((get!(self.recv_cq), get!(self.recv_cq_channel)), given, entries)?;
        set!(self.recv_cq = cq);
        set!(self.recv_cq_channel = channel);
        Ok(if given.is_null() { cq } else { given })
    }

    fn own_cq(&self, own: OwnCq, given: *mut ibv_cq, entries: u32) -> Result<OwnCq> {
        Errno::INVALID.unless(
            own.0.is_null() || given.is_null() || own.0 == given,
            "the id has another completion queue already",
        )?;
        if !own.0.is_null() || !given.is_null() || entries == 0 {
            return Ok(own);
        }
        let (context, entries) = (get!(self.verbs), entries.try_into()?);
        // SAFETY: the context is the shared one, or null, and the channel is new.
        unsafe {
            let channel = made(ibv_create_comp_channel(context))?;
            let cq = made(ibv_create_cq(context, entries, self.as_c().cast(), channel, 0));
            Ok((cq.inspect_err(|_| _ = ibv_destroy_comp_channel(channel))?, channel))
        }
    }

    /// Leaves those that a queue pair or a shared receive queue still uses.
    pub fn destroy_cqs(&self) {
        let (send, receive) = (
            (get!(self.send_cq), get!(self.send_cq_channel)),
            (get!(self.recv_cq), get!(self.recv_cq_channel)),
        );
        let receive_gone = destroy(receive);
        // Programs set both pairs of fields themselves, and to the same queue.
        if if send.0 == receive.0 { receive_gone } else { destroy(send) } {
            set!(self.send_cq = ptr::null_mut());
            set!(self.send_cq_channel = ptr::null_mut());
        }
        if receive_gone {
            set!(self.recv_cq = ptr::null_mut());
            set!(self.recv_cq_channel = ptr::null_mut());
        }
    }

    /// # Safety
    /// Every handle in `wanted` is null or live.
    unsafe fn create_srq(&self, wanted: &mut ibv_srq_init_attr_ex) -> Result<()> {
        let mask = wanted.comp_mask;
        Errno::INVALID.unless(mask & IBV_SRQ_INIT_ATTR_TYPE != 0, "comp_mask lacks the type")?;
        if mask & IBV_SRQ_INIT_ATTR_PD == 0 || wanted.pd.is_null() {
            wanted.pd = get!(self.pd);
        }
        wanted.comp_mask |= IBV_SRQ_INIT_ATTR_PD;
        if wanted.srq_type == IBV_SRQT_XRC {
            if mask & IBV_SRQ_INIT_ATTR_XRCD == 0 || wanted.xrcd.is_null() {
                wanted.xrcd = library().xrc_domain(self.nic())?;
            }
            let given = if mask & IBV_SRQ_INIT_ATTR_CQ == 0 { ptr::null_mut() } else { wanted.cq };
            wanted.cq = self.receive_cq(given, wanted.attr.max_wr)?;
            wanted.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
        }
        let context = get!(self.verbs);
        // SAFETY: the handles in `wanted` are null or live.
        let srq =
            made(unsafe { create_srq_ex(context, wanted) }).inspect_err(|_| self.destroy_cqs())?;
        set!(self.srq = srq);
        Ok(())
    }

    pub fn destroy_srq(&self) {
        let srq = get!(self.srq);
        set!(self.srq = ptr::null_mut());
        if !srq.is_null() {
            // SAFETY: it was the id's.
            unsafe { ibv_destroy_srq(srq) };
            self.destroy_cqs();
        }
    }
}

/// True if the queue is gone.
fn destroy((cq, channel): OwnCq) -> bool {
    // SAFETY: each is null or the id's. A channel that another queue uses is refused.
    unsafe {
        let gone = !cq.is_null() && ibv_destroy_cq(cq) == 0;
        if gone && !channel.is_null() {
            ibv_destroy_comp_channel(channel);
        }
        gone
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_create_srq_ex(
    id: *mut rdma_cm_id,
    wanted: *mut ibv_srq_init_attr_ex,
) -> c_int {
    // SAFETY: `id` is null or live, and `wanted` is null or this call's alone, with live handles.
    unsafe { with_id(id, |handle| handle.create_srq(in_out(wanted)?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_create_srq(
    id: *mut rdma_cm_id,
    pd: *mut ibv_pd,
    wanted: *mut ibv_srq_init_attr,
) -> c_int {
    // SAFETY: `id` is null or live, and `wanted` is null or this call's alone, with live handles.
    unsafe {
        with_id(id, |handle| {
            let wanted = in_out(wanted)?;
            let mut extended = ibv_srq_init_attr_ex {
                srq_context: wanted.srq_context,
                attr: wanted.attr,
                comp_mask: IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
                srq_type: if (*id).qp_type == IBV_QPT_XRC_RECV {
                    IBV_SRQT_XRC
                } else {
                    IBV_SRQT_BASIC
                },
                pd,
                ..Default::default()
            };
            handle.create_srq(&mut extended).map(|()| wanted.attr = extended.attr)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_destroy_srq(id: *mut rdma_cm_id) {
    // SAFETY: `id` is null or live.
    let _ = guarded(|| unsafe { Handle::from_c(id) }.map(Handle::destroy_srq));
}
