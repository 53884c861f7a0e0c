//! Opening and closing contexts.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::ptr;
use std::sync::{Arc, LazyLock};

use softrdma_check::handles;
use softrdma_device::{AsyncEvent, Device, Error, Observer};
use softrdma_os::EventQueue;

use super::portal::Portal;
use super::registry::{Registry, Serial};
use super::*;
use crate::entry::{Errno, Result, minus_one_or_zero, null_or};
use crate::sys::*;

/// Notifications use no interrupts, but programs index the vectors by processor.
pub(super) fn completion_vectors() -> u32 {
    // SAFETY: `sysconf` has no requirements.
    static COUNT: LazyLock<u32> =
        LazyLock::new(|| unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }.max(1) as u32);
    *COUNT
}

/// What a context's handle points into.
#[repr(C)]
pub(super) struct Front {
    c: UnsafeCell<verbs_context>,
    /// Whether it starts a [`Portal`], and not a [`Context`].
    is_portal: bool,
}

// SAFETY: we write to the C structure only before a call hands it out or uses it.
unsafe impl Send for Front {}
// SAFETY: we write to the C structure only before a call hands it out or uses it.
unsafe impl Sync for Front {}

impl Front {
    pub fn of_portal(nic: Nic) -> Self {
        Self { c: operations(nic, -1).into(), is_portal: true }
    }

    pub fn set_descriptor(&self, descriptor: RawFd) {
        // SAFETY: the structure is ours, and the fields change only if the program has closed them.
        unsafe { ((*self.as_c()).cmd_fd, (*self.as_c()).async_fd) = (descriptor, descriptor) };
    }

    fn as_c(&self) -> *mut ibv_context {
        self.c.get().wrapping_byte_add(offset_of!(verbs_context, context)).cast()
    }
}

/// The program holds one reference unless there is a portal, and so does each of its objects.
#[repr(C)]
pub struct Context {
    front: Front,
    /// The adapter's, one step nearer to the data path.
    device: Device,
    adapter: Arc<Adapter>,
    registry: Arc<Registry>,
    events: Arc<EventQueue<AsyncEvent>>,
    pub(super) portal: Option<&'static Portal>,
}

impl Context {
    pub(super) fn open(
        nic: Nic,
        events: Arc<EventQueue<AsyncEvent>>,
        portal: Option<&'static Portal>,
    ) -> Result<Arc<Self>> {
        let adapter = Adapter::open(nic)?;
        adapter.device.observe(&events)?;
        let front =
            Front { c: operations(nic, events.as_fd().as_raw_fd()).into(), is_portal: false };
        let device = adapter.device.clone();
        Ok(Arc::new(Self { front, device, adapter, registry: Arc::default(), events, portal }))
    }

    /// # Safety
    /// `handle` is null or an open context.
    pub unsafe fn from_c(handle: *mut ibv_context) -> Result<Arc<Self>> {
        Errno::INVALID.unless(!handle.is_null(), "the context is null")?;
        let front = handle.wrapping_byte_sub(offset_of!(verbs_context, context)).cast::<Front>();
        // SAFETY: a portal is never freed, and any other open context is a live `Arc`.
        unsafe {
            if (*front).is_portal {
                return (*front.cast::<Portal>()).context();
            }
            Arc::increment_strong_count(front.cast::<Self>());
            Ok(Arc::from_raw(front.cast()))
        }
    }

    /// For a verb that the device has no call for, and so would not hear of.
    ///
    /// # Safety
    /// As for [`Self::from_c`].
    pub unsafe fn for_verb(handle: *mut ibv_context, verb: Verb) -> Result<Arc<Self>> {
        // SAFETY: `handle` is null or live.
        let context = unsafe { Self::from_c(handle) }?;
        context.device.called(verb)?;
        Ok(context)
    }

    pub fn as_c(&self) -> *mut ibv_context {
        self.portal.map_or(&self.front, |portal| &portal.front).as_c()
    }

    #[inline(always)]
    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn adapter(&self) -> &Arc<Adapter> {
        &self.adapter
    }

    pub(super) fn registry(&self) -> Result<&Arc<Registry>> {
        if self.device.is_inherited() || !self.registry.is_usable() {
            Err(Error::Forked.into())
        } else {
            Ok(&self.registry)
        }
    }

    pub(super) fn events(&self) -> &EventQueue<AsyncEvent> {
        &self.events
    }

    pub(super) fn observer(&self, serial: Serial) -> Observer {
        Observer { events: self.events.clone(), cookie: serial.0 }
    }
}

fn operations(nic: Nic, async_fd: RawFd) -> verbs_context {
    let ops = ibv_context_ops {
        _compat_query_device: Some(ibv_query_device),
        _compat_query_port: Some(ibv_query_port),
        alloc_mw: Some(alloc_mw),
        bind_mw: Some(bind_mw),
        dealloc_mw: Some(dealloc_mw),
        poll_cq: Some(poll_cq),
        req_notify_cq: Some(req_notify_cq),
        post_srq_recv: Some(post_srq_recv),
        post_send: Some(post_send),
        post_recv: Some(post_recv),
        ..Default::default()
    };
    let context = ibv_context {
        device: nic.as_c(),
        ops,
        // There are no commands, but programs expect a descriptor that they can duplicate.
        cmd_fd: async_fd,
        async_fd,
        num_comp_vectors: completion_vectors().cast_signed(),
        mutex: libc::PTHREAD_MUTEX_INITIALIZER,
        // Says that a `verbs_context` surrounds this structure.
        abi_compat: ptr::without_provenance_mut(usize::MAX),
    };
    verbs_context {
        query_port: Some(query_port),
        reg_dm_mr: Some(reg_dm_mr),
        alloc_dm: Some(alloc_dm),
        free_dm: Some(free_dm),
        advise_mr: Some(advise_mr),
        alloc_parent_domain: Some(alloc_parent_domain),
        dealloc_td: Some(dealloc_td),
        alloc_td: Some(alloc_td),
        query_rt_values: Some(query_rt_values),
        create_cq_ex: Some(create_cq_ex),
        query_device_ex: Some(query_device_ex),
        open_qp: Some(open_qp),
        create_qp_ex: Some(create_qp_ex),
        get_srq_num: Some(get_srq_num),
        create_srq_ex: Some(create_srq_ex),
        open_xrcd: Some(open_xrcd),
        close_xrcd: Some(close_xrcd),
        sz: size_of::<verbs_context>(),
        context,
        ..Default::default()
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
    null_or(|| {
        let context = Context::open(Nic::from_c(device)?, Arc::new(EventQueue::new()?), None)?;
        context.device().called(Verb::OpenDevice)?;
        let handle = context.as_c();
        handles::created(handle.addr(), "device context");
        std::mem::forget(context);
        Ok(handle)
    })
}

/// Also destroys every object that was made in the context, except completion channels.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    minus_one_or_zero(|| {
        // SAFETY: `context` is null or live.
        let context = unsafe { Context::from_c(context) }?;
        // Programs also close contexts that are not theirs: librdmacm's, or their parent's.
        if context.portal.is_none()
            && context.device.is_running_here()
            && let Ok(registry) = context.registry()
        {
            handles::forget(context.as_c().addr());
            context.device().exempt_from_rules(|| registry.destroy_all());
            // SAFETY: this is the reference that `ibv_open_device` kept for the program.
            unsafe { Arc::decrement_strong_count(Arc::as_ptr(&context)) };
        }
        Ok(())
    })
}
