//! Completion channels and asynchronous events.

use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Mutex};

use rustix::fs::{OFlags, fcntl_getfl};
use softrdma_device::{CompletionChannel, Error, WeakDevice};
use softrdma_os::{Process, Spin, lock};
use softrdma_transport::{DeviceEvent, Event};

use super::object::Object;
use super::registry::{Registry, Serial};
use super::*;
use crate::entry::*;
use crate::sys::*;

/// The program holds one reference, and so does each completion queue that uses it. As in
/// rdma-core, it outlives its context.
#[repr(C)]
pub(super) struct Channel {
    c: ibv_comp_channel,
    pub notifications: Arc<CompletionChannel>,
    registry: Arc<Registry>,
    owner: Process,
    device: WeakDevice,
    /// Keeps the device open behind librdmacm's context.
    _context: Option<Arc<Context>>,
    spin: Mutex<Spin>,
}

// SAFETY: the C structure never changes, and we do not follow its pointer.
unsafe impl Send for Channel {}
// SAFETY: the C structure never changes, and we do not follow its pointer.
unsafe impl Sync for Channel {}

impl Channel {
    /// # Safety
    /// `handle` is null, which gives `None`, or live.
    pub unsafe fn hold(
        handle: *mut ibv_comp_channel,
        context: &Context,
    ) -> Result<Option<Arc<Self>>> {
        if handle.is_null() {
            return Ok(None);
        }
        // SAFETY: a live channel is a live `Arc`, which starts with the C structure.
        let channel = unsafe {
            Arc::increment_strong_count(handle.cast::<Self>());
            Arc::from_raw(handle.cast::<Self>())
        };
        Errno::INVALID.unless(
            Arc::ptr_eq(&channel.registry, context.registry()?),
            "the channel belongs to another context",
        )?;
        Ok(Some(channel))
    }

    fn is_inherited(&self) -> bool {
        !self.owner.is_current()
            && (self.device.upgrade().is_none_or(|it| it.is_inherited())
                || !self.registry.is_usable())
    }

    /// Does the device's work for a moment, if a read of the descriptor would have to wait.
    fn await_event(&self) -> Result<()> {
        let events = &self.notifications.events;
        let would_wait = events.is_empty()
            && fcntl_getfl(events).is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK));
        if would_wait && let Some(device) = self.device.upgrade() {
            let mut spin = *lock(&self.spin);
            let is_interrupted = device.await_event(&self.notifications, &mut spin)?;
            *lock(&self.spin) = spin;
            Errno::INTERRUPTED.unless(!is_interrupted, "a signal has come")?;
        }
        Ok(())
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_create_comp_channel(
    context: *mut ibv_context,
) -> *mut ibv_comp_channel {
    null_or(|| {
        // SAFETY: `context` is null or live.
        let ours = unsafe { Context::for_verb(context, Verb::CreateCompChannel) }?;
        let (registry, device) = (ours.registry()?.clone(), ours.device().downgrade());
        let notifications = CompletionChannel::new()?;
        let owner = Process::current();
        let c =
            ibv_comp_channel { context, fd: notifications.events.as_fd().as_raw_fd(), refcnt: 0 };
        let channel = Channel {
            c,
            notifications,
            registry,
            owner,
            device,
            _context: ours.portal.map(|_| Arc::clone(&ours)),
            spin: Mutex::default(),
        };
        Ok(Arc::into_raw(Arc::new(channel)).cast_mut().cast())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
    errno_or_zero(|| {
        Errno::INVALID.unless(!channel.is_null(), NULL)?;
        // SAFETY: this is the program's reference, which it gets back if there are others.
        let channel = unsafe { Arc::from_raw(channel.cast::<Channel>()) };
        Arc::try_unwrap(channel).map(drop).map_err(|in_use| {
            std::mem::forget(in_use);
            Errno::BUSY.because("a completion queue still uses the channel")
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ibv_get_cq_event(
    channel: *mut ibv_comp_channel,
    cq: *mut *mut ibv_cq,
    cq_context: *mut *mut c_void,
) -> c_int {
    if channel.is_null() || cq.is_null() || cq_context.is_null() {
        return minus_one_or_zero(|| Err(Errno::INVALID.because(NULL)));
    }
    // SAFETY: no pointer is null, so the channel is live and the others are writable. A reported
    // queue stays until its event is acknowledged.
    unsafe {
        if (*channel.cast::<Channel>()).is_inherited() {
            // A forked child shares the descriptor, and reading it would take the parent's wake-up.
            return minus_one_or_zero(|| Err(Error::Forked.into()));
        }
        if minus_one_or_zero(|| (*channel.cast::<Channel>()).await_event()) != 0 {
            return -1;
        }
        wait_for_event((*channel).fd, || {
            let channel = &*channel.cast::<Channel>();
            let serial = channel.notifications.events.take(Serial);
            let Some(queue) = serial.and_then(|it| channel.registry.report_event(it)) else {
                return Ok(false);
            };
            *cq = queue.cast();
            *cq_context = (**cq).cq_context;
            Ok(true)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_ack_cq_events(cq: *mut ibv_cq, events: c_uint) {
    // SAFETY: `cq` is null or live.
    let _ = guarded(|| unsafe { Object::<Cq>::from_c(cq) }?.acknowledge(events));
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ibv_get_async_event(
    context: *mut ibv_context,
    event: *mut ibv_async_event,
) -> c_int {
    if context.is_null() || event.is_null() {
        return minus_one_or_zero(|| Err(Errno::INVALID.because(NULL)));
    }
    // SAFETY: neither is null, so `context` is open and `event` is writable.
    unsafe {
        let prepare = || {
            let context = Context::from_c(context)?;
            context.registry()?;
            context.portal.inspect(|portal| portal.keep_open());
            Ok(())
        };
        if minus_one_or_zero(prepare) != 0 {
            return -1;
        }
        wait_for_event((*context).async_fd, || {
            let context = Context::from_c(context)?;
            Ok(next_event(&context).map(|next| event.write(next)).is_some())
        })
    }
}

fn next_event(context: &Context) -> Option<ibv_async_event> {
    let next = context.events().take(|event| event)?;
    let event_type = match next.event {
        Event::CqOverrun(_) => IBV_EVENT_CQ_ERR,
        Event::SrqLimitReached(_) => IBV_EVENT_SRQ_LIMIT_REACHED,
        Event::Qp(_, event) => event as u32,
        Event::Device(event) => {
            let port = if event == DeviceEvent::Fatal { 0 } else { c_int::from(PORT) };
            // The element is a union, whose `port_num` is its first four bytes.
            let mut element = [0; size_of::<usize>()];
            element[..size_of::<c_int>()].copy_from_slice(&port.to_ne_bytes());
            let element = std::ptr::without_provenance_mut(usize::from_ne_bytes(element));
            return Some(ibv_async_event { element, event_type: event as u32 });
        }
    };
    let element = context.registry().ok()?.report_event(Serial(next.cookie))?;
    Some(ibv_async_event { element, event_type })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_ack_async_event(event: *mut ibv_async_event) {
    // SAFETY: the event is one of ours, so its type says what its element is.
    let _ = guarded(|| unsafe {
        let &ibv_async_event { element, event_type } = input(event)?;
        match event_type {
            IBV_EVENT_CQ_ERR => Object::<Cq>::from_c(element.cast())?.acknowledge(1),
            IBV_EVENT_SRQ_LIMIT_REACHED => Object::<Srq>::from_c(element.cast())?.acknowledge(1),
            IBV_EVENT_DEVICE_FATAL
            | IBV_EVENT_PORT_ACTIVE
            | IBV_EVENT_PORT_ERR
            | IBV_EVENT_GID_CHANGE => Ok(()),
            _ => Object::<Qp>::from_c(element.cast())?.acknowledge(1),
        }
    });
}
