//! Completion queues.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use softrdma_device::{Device, Fabric};
use softrdma_transport::{Arm, Completion, CqId};
use softrdma_wire::Trailer;

use super::object::{Held, Object, Resource};
use super::*;
use crate::entry::*;
use crate::sys::*;

pub(super) struct Cq {
    pub id: CqId,
    /// The completion that the extended interface is looking at.
    pub current: Session<Option<Completion>>,
    _channel: Option<Arc<Channel>>,
    _parent: Option<Held<Domain>>,
}

impl Resource for Cq {
    type C = ibv_cq;
    type Extended = ibv_cq_ex;
    const NOUN: &'static str = "completion queue";

    fn release(&self, device: &Device) -> Result<()> {
        Ok(device.destroy_cq(self.id)?)
    }
}

/// # Safety
/// The pointers in `attributes` are null or live.
pub(super) unsafe fn create_cq(
    context: &Arc<Context>,
    attributes: &ibv_cq_init_attr_ex,
) -> Result<*mut ibv_cq> {
    let &ibv_cq_init_attr_ex { cqe, cq_context, channel, comp_vector, .. } = attributes;
    Errno::INVALID.unless(
        cqe > 0 && comp_vector < completion_vectors(),
        "the size is zero, or the completion vector is not below num_comp_vectors",
    )?;
    // SAFETY: the channel and the parent domain are null or live.
    let (_channel, _parent) = unsafe {
        (
            Channel::hold(channel, context)?,
            Object::hold_if_given(attributes.parent_domain, context)?,
        )
    };
    Object::create(context, |serial| {
        let c = ibv_cq_ex {
            context: context.as_c(),
            channel,
            cq_context,
            handle: serial.handle(),
            cqe: cqe.try_into()?,
            ..polling_operations()
        };
        let notifications = _channel.as_ref().map(|channel| channel.notifications.clone());
        let id = context.device().create_cq(cqe, context.observer(serial), notifications)?;
        Ok((c, Cq { id, current: Session::default(), _channel, _parent }))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    entries: c_int,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    vector: c_int,
) -> *mut ibv_cq {
    null_or(|| {
        let (cqe, comp_vector) = (entries.try_into()?, vector.try_into()?);
        let attributes =
            ibv_cq_init_attr_ex { cqe, cq_context, channel, comp_vector, ..Default::default() };
        // SAFETY: `context` is null or live, and so is the channel.
        unsafe { create_cq(&Context::from_c(context)?, &attributes) }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_resize_cq(cq: *mut ibv_cq, entries: c_int) -> c_int {
    // SAFETY: `cq` is null or live.
    errno_or_zero(|| unsafe {
        let queue = Object::<Cq>::from_c(cq)?;
        Errno::INVALID.unless(entries > 0, "the size is not positive")?;
        queue.device().resize_cq(queue.id, entries.try_into()?)?;
        (*cq).cqe = entries;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int {
    // SAFETY: `cq` is null or live, and the program gives it up.
    unsafe { Object::<Cq>::destroy(cq, "ibv_destroy_cq") }
}

pub unsafe extern "C" fn req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    errno_or_zero(|| {
        // SAFETY: `cq` is null or live.
        let cq = unsafe { Object::<Cq>::from_c(cq) }?;
        let arm = if solicited_only == 0 { Arm::Any } else { Arm::Solicited };
        Ok(cq.device().arm_cq(cq.id, arm)?)
    })
}

#[inline(always)]
pub(super) fn work_completion(completion: &Completion, fabric: Fabric) -> ibv_wc {
    let (imm_data, trailer_flag) = match completion.trailer {
        Trailer::None => (0, 0),
        Trailer::Immediate(immediate) => (u32::from_ne_bytes(immediate.0), IBV_WC_WITH_IMM),
        Trailer::Invalidate(key) => (key.0, IBV_WC_WITH_INV),
    };
    let (src_qp, slid, grh_flag, sl) = match completion.datagram_source.map(|qpn| qpn.get()) {
        None => (0, 0, 0, 0),
        Some(qpn) if fabric == Fabric::InfiniBand => {
            (qpn, fabric.lid(completion.source_suffix), 0, 0)
        }
        // Ethernet has no service level. NVIDIA's adapters give a datagram's kind of IP header there
        // instead, and older releases of UCX drop every IPv4 datagram without that.
        Some(qpn) => (
            qpn,
            fabric.lid(completion.source_suffix),
            IBV_WC_GRH,
            1 + u8::from(completion.over_ipv4),
        ),
    };
    ibv_wc {
        wr_id: completion.id.0,
        status: completion.status as u32,
        opcode: completion.operation as u32,
        byte_len: completion.length,
        imm_data,
        qp_num: completion.qpn.get(),
        src_qp,
        sl,
        slid,
        wc_flags: trailer_flag | grh_flag,
        ..Default::default()
    }
}

/// Gives the number of completions, or a negative error number.
pub unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, room: c_int, mut next: *mut ibv_wc) -> c_int {
    let polled = contained(|| {
        // SAFETY: `cq` is null or live.
        let cq = unsafe { Object::<Cq>::from_c(cq) }?;
        Errno::INVALID.unless(room == 0 || !next.is_null(), NULL)?;
        let fabric = cq.device().fabric();
        // SAFETY: the array has `room` places, and the device gives no more completions than that.
        let store = |completion: &Completion| unsafe {
            next.write(work_completion(completion, fabric));
            next = next.add(1);
        };
        cq.device().offer_core(cq.id);
        Ok(cq.device().poll_cq(cq.id, room.try_into()?, store)? as c_int)
    });
    polled.unwrap_or_else(|error| -error.publish())
}
