//! Protection domains, thread domains and the parent domains that pair them.

use std::ffi::c_int;
use std::sync::Arc;

use softrdma_device::Device;
use softrdma_transport::DomainId;

use super::object::{Held, Object, Resource};
use super::*;
use crate::entry::*;
use crate::sys::*;

pub(super) struct Domain {
    pub id: DomainId,
    /// For a parent domain, which is another name for a protection domain.
    stands_for: Option<(Held<Domain>, Option<Held<ThreadDomain>>, Ticket)>,
}

impl Resource for Domain {
    type C = ibv_pd;
    type Extended = ibv_pd;
    const NOUN: &'static str = "protection domain";

    fn release(&self, device: &Device) -> Result<()> {
        if self.stands_for.is_none() {
            device.called(Verb::DeallocPd)?;
            device.destroy_domain(self.id)?;
        }
        Ok(())
    }
}

impl Domain {
    /// For calls in which the domain says which context is meant.
    ///
    /// # Safety
    /// `pd` is null or live.
    pub unsafe fn hold(pd: *mut ibv_pd) -> Result<Held<Self>> {
        // SAFETY: `pd` is null or live.
        unsafe { Object::hold(pd, Object::<Self>::from_c(pd)?.context()) }
    }

    fn publish(self, context: &Arc<Context>) -> Result<*mut ibv_pd> {
        let c = ibv_pd { context: context.as_c(), handle: self.id.0 };
        Object::create(context, |_| Ok((c, self)))
    }
}

/// A promise that one thread at a time uses some objects. The device has no use for it.
struct ThreadDomain {
    _ticket: Ticket,
}

impl Resource for ThreadDomain {
    type C = ibv_td;
    type Extended = ibv_td;
    const NOUN: &'static str = "thread domain";
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    null_or(|| {
        // SAFETY: `context` is null or live.
        let context = unsafe { Context::for_verb(context, Verb::AllocPd) }?;
        Domain { id: context.device().create_domain()?, stands_for: None }.publish(&context)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int {
    // SAFETY: `pd` is null or live, and the program gives it up.
    unsafe { Object::<Domain>::destroy(pd, "ibv_dealloc_pd") }
}

/// The allocators are never called: they place buffers that an adapter reads, and there are none.
pub unsafe extern "C" fn alloc_parent_domain(
    context: *mut ibv_context,
    attributes: *mut ibv_parent_domain_init_attr,
) -> *mut ibv_pd {
    const KNOWN: u32 =
        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
    // SAFETY: `context` is null or live, and `attributes` is null or readable.
    null_or(|| unsafe {
        let context = Context::from_c(context)?;
        Errno::INVALID.unless(!attributes.is_null(), NULL)?;
        Errno::UNSUPPORTED.unless(
            (*attributes).comp_mask & !KNOWN == 0,
            "comp_mask has a bit that is not supported",
        )?;
        let domain = Object::<Domain>::hold((*attributes).pd, &context)?;
        let thread = Object::hold_if_given((*attributes).td, &context)?;
        let ticket = context.adapter().aliases.take()?;
        Domain { id: domain.id, stands_for: Some((domain, thread, ticket)) }.publish(&context)
    })
}

pub unsafe extern "C" fn alloc_td(
    context: *mut ibv_context,
    attributes: *mut ibv_td_init_attr,
) -> *mut ibv_td {
    null_or(|| {
        // SAFETY: `context` is null or live, and `attributes` is null or readable.
        let (owner, attributes) = unsafe { (Context::from_c(context)?, input(attributes)?) };
        Errno::INVALID
            .unless(attributes.comp_mask == 0, "comp_mask has a bit that is not supported")?;
        let _ticket = owner.adapter().aliases.take()?;
        Object::create(&owner, |_| Ok((ibv_td { context }, ThreadDomain { _ticket })))
    })
}

pub unsafe extern "C" fn dealloc_td(td: *mut ibv_td) -> c_int {
    // SAFETY: `td` is null or live, and the program gives it up.
    unsafe { Object::<ThreadDomain>::destroy(td, "ibv_dealloc_td") }
}
