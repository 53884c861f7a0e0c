//! Shared receive queues.

use std::ffi::c_int;
use std::sync::Arc;

use softrdma_device::Device;
use softrdma_transport::SrqSetup;
use softrdma_wire::SrqNumber;

use super::object::{Held, Object, Resource};
use super::*;
use crate::entry::*;
use crate::sys::*;

type XrcParts = (Held<XrcHandle>, Held<Cq>);

pub(super) struct Srq {
    pub number: SrqNumber,
    _domain: Held<Domain>,
    _xrc: Option<XrcParts>,
}

impl Resource for Srq {
    type C = ibv_srq;
    type Extended = ibv_srq;
    const NOUN: &'static str = "shared receive queue";

    fn release(&self, device: &Device) -> Result<()> {
        Ok(device.destroy_srq(self.number)?)
    }
}

fn create(
    domain: Held<Domain>,
    xrc: Option<XrcParts>,
    &ibv_srq_init_attr { srq_context, attr }: &ibv_srq_init_attr,
) -> Result<*mut ibv_srq> {
    let setup = SrqSetup {
        domain: domain.id,
        requests: attr.max_wr,
        sges: attr.max_sge,
        xrc: xrc.as_ref().map(|(handle, cq)| (handle.domain.id, cq.id)),
    };
    let owner = Arc::clone(domain.context());
    Object::create(&owner, |serial| {
        let number = owner.device().create_srq(&setup, owner.observer(serial))?;
        let (context, pd, handle) = (owner.as_c(), domain.as_c(), serial.handle());
        let c = ibv_srq { context, srq_context, pd, handle, ..Default::default() };
        Ok((c, Srq { number, _domain: domain, _xrc: xrc }))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_create_srq(
    pd: *mut ibv_pd,
    attributes: *mut ibv_srq_init_attr,
) -> *mut ibv_srq {
    // SAFETY: `pd` is null or live, and `attributes` is null or readable.
    null_or(|| unsafe { create(Domain::hold(pd)?, None, input(attributes)?) })
}

pub unsafe extern "C" fn create_srq_ex(
    context: *mut ibv_context,
    attributes: *mut ibv_srq_init_attr_ex,
) -> *mut ibv_srq {
    const XRC_PARTS: u32 = IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
    const KNOWN: u32 = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | XRC_PARTS;
    // SAFETY: `context` is null or live, and `attributes` is null or readable, with live handles.
    null_or(|| unsafe {
        let (context, given) = (Context::from_c(context)?, input(attributes)?);
        let has = |parts| given.comp_mask & parts == parts;
        Errno::UNSUPPORTED
            .unless(given.comp_mask & !KNOWN == 0, "comp_mask has a bit that is not supported")?;
        Errno::INVALID
            .unless(has(IBV_SRQ_INIT_ATTR_PD), "comp_mask lacks the protection domain")?;
        let xrc = match if has(IBV_SRQ_INIT_ATTR_TYPE) { given.srq_type } else { IBV_SRQT_BASIC } {
            IBV_SRQT_BASIC => None,
            IBV_SRQT_XRC => {
                Errno::INVALID.unless(
                    has(XRC_PARTS),
                    "comp_mask lacks the XRC domain or the completion queue",
                )?;
                Some((Object::hold(given.xrcd, &context)?, Object::hold(given.cq, &context)?))
            }
            _ => {
                return Err(Errno::UNSUPPORTED
                    .because("there is no such type of shared receive queue here"));
            }
        };
        let basics = ibv_srq_init_attr { srq_context: given.srq_context, attr: given.attr };
        create(Object::hold(given.pd, &context)?, xrc, &basics)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_modify_srq(
    srq: *mut ibv_srq,
    attributes: *mut ibv_srq_attr,
    mask: c_int,
) -> c_int {
    errno_or_zero(|| {
        // SAFETY: `srq` is null or live, and `attributes` is null or readable.
        let (srq, attributes) = unsafe { (Object::<Srq>::from_c(srq)?, input(attributes)?) };
        Errno::INVALID
            .unless(mask & !(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT) == 0, "the mask has an unknown bit")?;
        let requests = (mask & IBV_SRQ_MAX_WR != 0).then_some(attributes.max_wr);
        let limit = (mask & IBV_SRQ_LIMIT != 0).then_some(attributes.srq_limit);
        Ok(srq.device().modify_srq(srq.number, requests, limit)?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_srq(srq: *mut ibv_srq, attributes: *mut ibv_srq_attr) -> c_int {
    // SAFETY: `srq` is null or live, and the result is null or writable.
    errno_or_zero(|| unsafe {
        let srq = Object::<Srq>::from_c(srq)?;
        let now = srq.device().query_srq(srq.number)?;
        let found = ibv_srq_attr { max_wr: now.requests, max_sge: now.sges, srq_limit: now.limit };
        output(attributes, found)
    })
}

pub unsafe extern "C" fn get_srq_num(srq: *mut ibv_srq, number: *mut u32) -> c_int {
    // SAFETY: `srq` is null or live, and `number` is null or writable.
    errno_or_zero(|| unsafe { output(number, Object::<Srq>::from_c(srq)?.number.get()) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int {
    // SAFETY: `srq` is null or live, and the program gives it up.
    unsafe { Object::<Srq>::destroy(srq, "ibv_destroy_srq") }
}
