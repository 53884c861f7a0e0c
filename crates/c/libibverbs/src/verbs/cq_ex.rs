//! Extended completion queues, which are read one field at a time.

use std::ffi::c_int;

use softrdma_transport::Completion;

use super::object::Object;
use super::*;
use crate::entry::*;
use crate::sys::*;

pub unsafe extern "C" fn create_cq_ex(
    context: *mut ibv_context,
    given: *mut ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    const TIMES: u64 =
        IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
    const FIELDS: u64 = IBV_WC_STANDARD_FLAGS | TIMES;
    const KNOWN: u32 = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD;
    // SAFETY: `given` is checked for null and readable as far as its mask says, and its handles are
    // live.
    null_or(|| unsafe {
        Errno::INVALID.unless(!given.is_null(), NULL)?;
        let ibv_cq_init_attr_ex { cqe, cq_context, channel, comp_vector, comp_mask, .. } = *given;
        let mut attributes =
            ibv_cq_init_attr_ex { cqe, cq_context, channel, comp_vector, ..Default::default() };
        Errno::INVALID
            .unless(comp_mask & !KNOWN == 0, "comp_mask has a bit that is not supported")?;
        Errno::UNSUPPORTED.unless(
            (*given).wc_flags & !FIELDS == 0,
            "wc_flags names a field that is not supported",
        )?;
        if comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS != 0 {
            Errno::UNSUPPORTED.unless(
                (*given).flags & !IBV_CREATE_CQ_ATTR_SINGLE_THREADED == 0,
                "flags has a bit that is not supported",
            )?;
        }
        if comp_mask & IBV_CQ_INIT_ATTR_MASK_PD != 0 {
            attributes.parent_domain = (*given).parent_domain;
        }
        let context = Context::from_c(context)?;
        if (*given).wc_flags & TIMES != 0 {
            context.device().keep_exact_times()?;
        }
        Ok(create_cq(&context, &attributes)?.cast())
    })
}

/// A slot that gives one field of the current completion, as `ibv_poll_cq` would.
macro_rules! field {
    ($name:ident -> $type:ty) => {{
        unsafe extern "C" fn read(cq: *mut ibv_cq_ex) -> $type {
            // SAFETY: `cq` is live, and this thread has started to poll it.
            unsafe {
                read_current(cq, |context, completion| {
                    work_completion(completion, context.device().fabric()).$name.into()
                })
            }
        }
        Some(read)
    }};
}

pub(super) fn polling_operations() -> ibv_cq_ex {
    ibv_cq_ex {
        start_poll: Some(start_poll),
        next_poll: Some(next_poll),
        end_poll: Some(end_poll),
        read_opcode: field!(opcode -> u32),
        read_vendor_err: field!(vendor_err -> u32),
        read_byte_len: field!(byte_len -> u32),
        read_imm_data: field!(imm_data -> u32),
        read_qp_num: field!(qp_num -> u32),
        read_src_qp: field!(src_qp -> u32),
        read_wc_flags: field!(wc_flags -> u32),
        read_slid: field!(slid -> u32),
        read_sl: field!(sl -> u8),
        read_dlid_path_bits: field!(dlid_path_bits -> u8),
        read_completion_ts: Some(read_completion_ts),
        read_completion_wallclock_ns: Some(read_completion_wallclock_ns),
        ..Default::default()
    }
}

/// # Safety
/// `cq` is live. The header's inline functions have followed it, so it is not null.
unsafe fn queue<'a>(cq: *mut ibv_cq_ex) -> &'a Object<Cq> {
    // SAFETY: `cq` is live and not null, and the object starts with the C structure.
    unsafe { &*cq.cast() }
}

unsafe extern "C" fn start_poll(cq: *mut ibv_cq_ex, attributes: *mut ibv_poll_cq_attr) -> c_int {
    // SAFETY: `cq` is null or live, and `attributes` is null or readable.
    unsafe {
        if attributes.as_ref().is_some_and(|attributes| attributes.comp_mask != 0) {
            return Errno::INVALID
                .because("comp_mask is not zero")
                .logged("ibv_start_poll")
                .publish();
        }
        queue(cq).device().offer_core(queue(cq).id);
        queue(cq).current.begin();
        let errno = next_poll(cq);
        if errno != 0 {
            end_poll(cq);
        }
        errno
    }
}

/// Takes one completion at a time, because the program may stop after any of them.
unsafe extern "C" fn next_poll(cq: *mut ibv_cq_ex) -> c_int {
    // SAFETY: `cq` is live, and this thread has called `ibv_start_poll` on it.
    let polled = contained(|| unsafe {
        let queue = queue(cq);
        Ok(queue.device().poll_cq(queue.id, 1, |completion| {
            ((*cq).wr_id, (*cq).status) = (completion.id.0, completion.status as u32);
            *queue.current.state() = Some(*completion);
        })?)
    });
    polled.map_or_else(Errno::publish, |count| if count == 0 { libc::ENOENT } else { 0 })
}

unsafe extern "C" fn end_poll(cq: *mut ibv_cq_ex) {
    // SAFETY: `cq` is live, and this thread has called `ibv_start_poll` on it.
    unsafe { queue(cq).current.end() }
}

/// # Safety
/// `cq` is live, and this thread is polling it.
unsafe fn read_current<T: Default>(
    cq: *mut ibv_cq_ex,
    read: impl FnOnce(&Context, &Completion) -> T,
) -> T {
    // SAFETY: `cq` is live, and this thread has started to poll it.
    let (context, current) = unsafe { (queue(cq).context(), queue(cq).current.state()) };
    current.as_ref().map(|completion| read(context, completion)).unwrap_or_default()
}

unsafe extern "C" fn read_completion_ts(cq: *mut ibv_cq_ex) -> u64 {
    // SAFETY: `cq` is live, and this thread has started to poll it.
    unsafe { read_current(cq, |context, completion| context.adapter().clock_at(completion.time)) }
}

unsafe extern "C" fn read_completion_wallclock_ns(cq: *mut ibv_cq_ex) -> u64 {
    // SAFETY: the caller is polling this live queue.
    unsafe {
        read_current(cq, |context, completion| context.adapter().wall_clock_at(completion.time))
    }
}
