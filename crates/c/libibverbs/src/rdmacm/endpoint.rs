//! Endpoints: synchronous ids that are set up in one call.

use std::ffi::c_int;
use std::ptr;

use super::address::{rdma_bind_addr, rdma_resolve_addr, rdma_resolve_route};
use super::checked;
use super::event::completing;
use super::handle::{Handle, rdma_destroy_id, with_id};
use super::qp::rdma_create_qp;
use super::sys::*;
use crate::entry::*;
use crate::sys::*;

impl Handle {
    /// # Safety
    /// The arguments are as for [`rdma_create_ep`].
    unsafe fn set_up(
        &self,
        info: &rdma_addrinfo,
        pd: *mut ibv_pd,
        wanted: Option<&mut ibv_qp_init_attr>,
    ) -> Result<()> {
        let id = self.as_c();
        if info.ai_flags & RAI_PASSIVE != 0 {
            // SAFETY: `id` is live, and the addresses in `info` are null or socket addresses.
            checked(unsafe { rdma_bind_addr(id, info.ai_src_addr) })?;
            if !pd.is_null() {
                set!(self.pd = pd);
            }
            self.notes().template =
                wanted.map(|wanted| ibv_qp_init_attr { qp_type: info.ai_qp_type, ..*wanted });
            return Ok(());
        }
        // SAFETY: `id` is live, and the addresses in `info` are null or socket addresses.
        unsafe {
            checked(rdma_resolve_addr(id, info.ai_src_addr, info.ai_dst_addr, 0))?;
            checked(rdma_resolve_route(id, 0))?;
            let Some(wanted) = wanted else { return Ok(()) };
            wanted.qp_type = info.ai_qp_type;
            checked(rdma_create_qp(id, pd, wanted))
        }
    }

    /// Gives the listener's event to the new id that it names, with a queue pair if one was asked for.
    fn hand_over_request(&self) -> Result<*mut rdma_cm_id> {
        let (event, pd, template) = (get!(self.event), get!(self.pd), self.notes().template);
        // SAFETY: the event is live, and so is the id that it names, which nobody else has yet.
        unsafe {
            let rdma_cm_event { id, event: RDMA_CM_EVENT_CONNECT_REQUEST, .. } = *event else {
                return Err(Errno::INVALID.because("the listener's event is no connection request"));
            };
            ((*self.as_c()).event, (*id).event) = (ptr::null_mut(), event);
            let made = template
                .map_or(Ok(()), |mut wanted| checked(rdma_create_qp(id, pd, &raw mut wanted)));
            made.map(|()| id).inspect_err(|_| rdma_destroy_ep(id))
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_create_ep(
    id: *mut *mut rdma_cm_id,
    info: *const rdma_addrinfo,
    pd: *mut ibv_pd,
    wanted: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: `info` and the attributes are null or readable, and the other handles are null or live.
    minus_one_or_zero(|| unsafe {
        let info = input(info)?;
        let handle =
            Handle::create(ptr::null_mut(), ptr::null_mut(), info.ai_port_space, info.ai_qp_type)?;
        let endpoint = handle.as_c();
        let ready = handle.set_up(info, pd, wanted.as_mut()).and_then(|()| output(id, endpoint));
        ready.inspect_err(|_| rdma_destroy_ep(endpoint))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_destroy_ep(id: *mut rdma_cm_id) {
    // SAFETY: `id` is null or live, and the program gives it up.
    let _ = guarded(|| unsafe {
        let handle = Handle::from_c(id)?;
        if !(*id).qp.is_null() {
            handle.destroy_qp();
        }
        handle.destroy_srq();
        checked(rdma_destroy_id(id))
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_get_request(
    listener: *mut rdma_cm_id,
    id: *mut *mut rdma_cm_id,
) -> c_int {
    // SAFETY: `listener` is null or live, and `id` is checked before it is written.
    unsafe {
        match completing(listener, |handle| {
            Errno::INVALID.unless(
                handle.notes().synchronous && !id.is_null(),
                "the listener is not synchronous, or a pointer is null",
            )
        }) {
            0 => with_id(listener, |handle| output(id, handle.hand_over_request()?)),
            failure => failure,
        }
    }
}
