//! Connecting, accepting, rejecting and disconnecting.

use std::ffi::{c_int, c_void};

use softrdma_device::cm::{Enhancement, Parameters, Reason, Timeout};
use softrdma_wire::Qpn;

use super::event::completing;
use super::handle::{Handle, with_id};
use super::sys::*;
use crate::entry::*;
use crate::sys::*;

/// What Linux's software device announces, 134 ms.
pub const ACK_DELAY: Timeout = Timeout(15);

/// What a null `rdma_conn_param` stands for.
fn default_parameters() -> rdma_conn_param {
    rdma_conn_param {
        responder_resources: RDMA_MAX_RESP_RES,
        initiator_depth: RDMA_MAX_RESP_RES,
        retry_count: 7,
        rnr_retry_count: 7,
        ..Default::default()
    }
}

/// # Safety
/// `data` is null or has `length` bytes for `'a`.
unsafe fn private_data<'a>(data: *const c_void, length: u8) -> &'a [u8] {
    // SAFETY: `data` is null, or readable for `length` bytes.
    unsafe { array(data.cast(), length) }.unwrap_or_default()
}

impl Handle {
    /// A depth that the program leaves open becomes the one in `wanted`, if the device has as much.
    ///
    /// # Safety
    /// `given` is null or valid, with its private data.
    unsafe fn parameters(
        &self,
        given: *const rdma_conn_param,
        wanted: [u8; 2],
    ) -> Result<Parameters> {
        let (qp, connected) = (get!(self.qp), get!(self.ps) == RDMA_PS_TCP);
        // SAFETY: `given` is null or readable, and the id's queue pair is null or live.
        let (given, qp) = unsafe { (given.as_ref(), qp.as_ref()) };
        Errno::INVALID.unless(
            given.is_some() || qp.is_some() || !connected,
            "an id without a queue pair needs parameters",
        )?;
        let given = given.copied().unwrap_or_else(default_parameters);
        let most = self.id.device().limits().max_read_depth;
        let depth = |given: u8, wanted: u8| match given {
            RDMA_MAX_RESP_RES => Ok(wanted.min(most)),
            _ => Errno::INVALID
                .unless(given <= most || !connected, "a read depth is above the device's limit")
                .map(|()| given),
        };
        Ok(Parameters {
            // SAFETY: the private data is null, or as long as the parameters say.
            data: unsafe { private_data(given.private_data, given.private_data_len) }.to_vec(),
            qpn: Qpn::new(qp.map_or(given.qp_num, |qp| qp.qp_num)),
            responder_depth: depth(given.responder_resources, wanted[0])?,
            initiator_depth: depth(given.initiator_depth, wanted[1])?,
            flow_control: given.flow_control != 0,
            retry_count: given.retry_count,
            rnr_retry_count: given.rnr_retry_count,
            shared_queue: qp.map_or(given.srq != 0, |qp| !qp.srq.is_null()),
            ack_delay: ACK_DELAY,
            enhancement: self.notes().enhancement,
        })
    }

    /// # Safety
    /// As for [`Self::parameters`].
    unsafe fn accept(&self, given: *const rdma_conn_param) -> Result<()> {
        let Parameters { responder_depth, initiator_depth, enhancement, .. } = self.notes().offer;
        // SAFETY: `given` is null or readable, and so is its private data.
        let mut parameters = unsafe { self.parameters(given, [responder_depth, initiator_depth]) }?;
        parameters.enhancement.vendor = enhancement.vendor;
        if get!(self.qp_type) != IBV_QPT_UD {
            self.id.propose(&parameters)?;
            self.ready_qp()?;
        }
        Ok(self.id.accept(&parameters).inspect_err(|_| _ = self.fail_qp())?)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_connect(
    id: *mut rdma_cm_id,
    given: *const rdma_conn_param,
) -> c_int {
    // SAFETY: `id` is null or live, and `given` is null or readable, as is its private data.
    unsafe {
        completing(id, |handle| Ok(handle.id.connect(&handle.parameters(given, [u8::MAX; 2])?)?))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_accept(
    id: *mut rdma_cm_id,
    given: *const rdma_conn_param,
) -> c_int {
    // SAFETY: `id` is null or live, and `given` is null or readable, as is its private data.
    unsafe {
        if id.is_null() || (*id).qp_type != IBV_QPT_UD {
            return completing(id, |handle| handle.accept(given));
        }
        // No event follows.
        with_id(id, |handle| handle.accept(given).map(|()| handle.discard_event()))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_establish(id: *mut rdma_cm_id) -> c_int {
    let establish = |handle: &Handle| {
        Errno::INVALID.unless(get!(handle.qp).is_null(), "the id has a queue pair already")?;
        Ok(handle.id.establish()?)
    };
    // SAFETY: `id` is null or live.
    unsafe { with_id(id, establish) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_reject(
    id: *mut rdma_cm_id,
    data: *const c_void,
    length: u8,
) -> c_int {
    // SAFETY: `id` is null or live, and `data` is null or readable for `length` bytes.
    unsafe {
        with_id(id, |handle| Ok(handle.id.reject(Reason::CONSUMER, private_data(data, length))?))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_reject_ece(
    id: *mut rdma_cm_id,
    data: *const c_void,
    length: u8,
) -> c_int {
    // SAFETY: `id` is null or live, and `data` is null or readable for `length` bytes.
    unsafe {
        with_id(id, |handle| {
            Ok(handle.id.reject(Reason::VENDOR_OPTION, private_data(data, length))?)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_notify(id: *mut rdma_cm_id, event: u32) -> c_int {
    // SAFETY: `id` is null or live.
    unsafe {
        with_id(id, |handle| {
            Errno::INVALID
                .unless(event == IBV_EVENT_COMM_EST, "the event is not IBV_EVENT_COMM_EST")?;
            Ok(handle.id.notice_data()?)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_disconnect(id: *mut rdma_cm_id) -> c_int {
    // SAFETY: `id` is null or live.
    unsafe {
        completing(id, |handle| {
            handle.fail_qp()?;
            Ok(handle.id.disconnect()?)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_set_local_ece(id: *mut rdma_cm_id, ece: *const ibv_ece) -> c_int {
    let set = |handle: &Handle| {
        // SAFETY: `ece` is null or readable.
        let ibv_ece { vendor_id, options, comp_mask } = *unsafe { input(ece) }?;
        Errno::INVALID.unless(
            get!(handle.qp).is_null() && vendor_id != 0 && comp_mask == 0,
            "the id has a queue pair, the vendor is zero, or comp_mask is not",
        )?;
        handle.notes().enhancement = Enhancement { vendor: vendor_id, options };
        Ok(())
    };
    // SAFETY: `id` is null or live.
    unsafe { with_id(id, set) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_get_remote_ece(id: *mut rdma_cm_id, ece: *mut ibv_ece) -> c_int {
    let get = |handle: &Handle| {
        Errno::INVALID.unless(get!(handle.qp).is_null(), "the id has a queue pair already")?;
        let Enhancement { vendor, options } = handle.notes().offer.enhancement;
        // SAFETY: `ece` is null or writable.
        unsafe { output(ece, ibv_ece { vendor_id: vendor, options, comp_mask: 0 }) }
    };
    // SAFETY: `id` is null or live.
    unsafe { with_id(id, get) }
}
