//! Getting events. As on Linux, that is also when a queue pair is readied or failed.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;

use softrdma_check::handles;
use softrdma_device::cm::{Channel, Destination, EventKind, IdKey, Parameters};

use super::channel::queue_of;
use super::handle::{Handle, with_id, with_id_as};
use super::library::{Ids, library};
use super::sys::*;
use crate::entry::*;
use crate::verbs::{Nic, address_of};

#[repr(C)]
struct Event {
    c: rdma_cm_event,
    /// The id that cannot be destroyed until this is acknowledged.
    owner: IdKey,
    /// What `private_data` points at.
    data: Vec<u8>,
}

impl Event {
    fn new(handle: &Handle, event: u32, status: c_int) -> Self {
        let c = rdma_cm_event { id: handle.as_c(), event, status, ..Default::default() };
        Self { c, owner: handle.id.key(), data: Vec::new() }
    }

    /// The fields for private data are the same in both kinds of parameters.
    fn with_data(mut self, data: Vec<u8>) -> Self {
        self.c.param.conn.private_data = data.as_ptr().cast();
        self.c.param.conn.private_data_len = data.len() as u8;
        Self { data, ..self }
    }

    fn with_offer(mut self, offer: Parameters) -> Self {
        self.c.param.conn = rdma_conn_param {
            responder_resources: offer.responder_depth,
            initiator_depth: offer.initiator_depth,
            flow_control: offer.flow_control.into(),
            retry_count: offer.retry_count,
            rnr_retry_count: offer.rnr_retry_count,
            srq: offer.shared_queue.into(),
            qp_num: offer.qpn.get(),
            ..Default::default()
        };
        self.with_data(offer.data)
    }

    fn with_destination(
        mut self,
        handle: &Handle,
        to: Destination,
        private_data: *const c_void,
    ) -> Self {
        let ah_attr = address_of(&handle.id.device().port(), to.route);
        let (qp_num, qkey) = (to.qpn.get(), to.qkey.0);
        self.c.param.ud =
            rdma_ud_param { private_data, private_data_len: 0, ah_attr, qp_num, qkey };
        self
    }
}

/// `None` for an event that the program is not to see.
fn translate(ids: &mut Ids, handle: &Handle, kind: EventKind) -> Result<Option<Event>> {
    let new = |event, status| Event::new(handle, event, status);
    Ok(Some(match kind {
        EventKind::Rejected { .. } | EventKind::Disconnected { .. } if handle.notes().failed => {
            return Ok(None);
        }
        EventKind::AddressResolved => new(RDMA_CM_EVENT_ADDR_RESOLVED, 0),
        EventKind::NoSourceAddress => new(RDMA_CM_EVENT_ADDR_ERROR, -libc::ENODEV),
        EventKind::RouteResolved => new(RDMA_CM_EVENT_ROUTE_RESOLVED, 0),
        // A request that cannot be wrapped is rejected by its drop.
        EventKind::Requested { request, offer } => {
            return Ok(requested(ids, handle, request, offer).ok());
        }
        EventKind::Replied(offer) => replied(handle, offer),
        EventKind::Established => new(RDMA_CM_EVENT_ESTABLISHED, 0),
        EventKind::LookedUp { server, data } => new(RDMA_CM_EVENT_ESTABLISHED, 0)
            .with_destination(handle, server, ptr::null())
            .with_data(data),
        EventKind::LookupFailed { status, data } => {
            new(RDMA_CM_EVENT_UNREACHABLE, status.0.into()).with_data(data)
        }
        EventKind::Rejected { reason, data } => {
            let _ = handle.fail_qp();
            new(RDMA_CM_EVENT_REJECTED, reason.0.into()).with_data(data)
        }
        EventKind::Unreachable => new(RDMA_CM_EVENT_UNREACHABLE, -libc::ETIMEDOUT),
        EventKind::Disconnected { timed_out } => {
            new(RDMA_CM_EVENT_DISCONNECTED, if timed_out { -libc::ETIMEDOUT } else { 0 })
        }
        EventKind::TimeWaitOver => new(RDMA_CM_EVENT_TIMEWAIT_EXIT, 0),
        EventKind::DeviceRemoved => new(RDMA_CM_EVENT_DEVICE_REMOVAL, 0),
        EventKind::Joined { group, cookie } => {
            let Some((context, attached)) = handle.finish_join(cookie) else { return Ok(None) };
            match attached {
                Ok(()) => new(RDMA_CM_EVENT_MULTICAST_JOIN, 0),
                Err(error) => new(RDMA_CM_EVENT_MULTICAST_ERROR, -error.0),
            }
            .with_destination(handle, group, context)
        }
        EventKind::Posted { code, status, argument } => {
            let mut event = new(code, status);
            event.c.param.arg = argument;
            event
        }
    }))
}

fn requested(ids: &mut Ids, listener: &Handle, request: IdKey, offer: Parameters) -> Result<Event> {
    let id = listener.id.take_request(request)?;
    let synchronous = listener.notes().synchronous;
    let c = rdma_cm_id {
        channel: if synchronous { ptr::null_mut() } else { get!(listener.channel) },
        context: get!(listener.context),
        ps: get!(listener.ps),
        qp_type: get!(listener.qp_type),
        ..Default::default()
    };
    // The calls that can fail on the way to showing its addresses.
    library().domain(Nic::of(id.device()))?;
    let adopt = |queue| {
        if synchronous {
            id.migrate(&queue)?;
        }
        Ok(id)
    };
    // SAFETY: a live id's channel is live.
    let handle = unsafe { Handle::publish(ids, c, adopt) }?;
    handle.show_addresses()?;
    handle.notes().offer = offer.clone();
    let mut event = Event::new(handle, RDMA_CM_EVENT_CONNECT_REQUEST, 0).with_offer(offer);
    event.c.listen_id = listener.as_c();
    if !synchronous {
        event.owner = listener.id.key();
    }
    Ok(event)
}

fn replied(handle: &Handle, offer: Parameters) -> Event {
    handle.notes().offer = offer.clone();
    let (event, status) = if get!(handle.qp).is_null() {
        (RDMA_CM_EVENT_CONNECT_RESPONSE, 0)
    } else if let Err(error) = handle.ready_qp().and_then(|()| Ok(handle.id.establish()?)) {
        let _ = handle.fail_qp();
        handle.notes().failed = true;
        (RDMA_CM_EVENT_CONNECT_ERROR, -error.0)
    } else {
        (RDMA_CM_EVENT_ESTABLISHED, 0)
    };
    Event::new(handle, event, status).with_offer(offer)
}

/// Takes the oldest event, after a read of the queue's descriptor.
fn claim(queue: &Channel) -> Result<Option<*mut rdma_cm_event>> {
    let mut ids = library().ids();
    let Some(event) = queue.take(|event| event) else { return Ok(None) };
    // SAFETY: a handle is taken off the list before it is destroyed.
    let Some(handle) = ids.get(&event.id).and_then(|tracked| unsafe { tracked.handle.as_ref() })
    else {
        return Ok(None);
    };
    let Some(event) = translate(&mut ids, handle, event.kind)? else { return Ok(None) };
    ids.entry(event.owner).and_modify(|tracked| {
        tracked.unacknowledged += 1;
        // A synchronous id's events are the library's to acknowledge.
        if softrdma_check::is_on() && !handle.notes().synchronous {
            handles::event_taken(tracked.address);
        }
    });
    Ok(Some(Box::into_raw(Box::new(event)).cast()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_get_cm_event(
    channel: *mut rdma_event_channel,
    event: *mut *mut rdma_cm_event,
) -> c_int {
    // Programs destroy a channel under the thread that waits on it, so the wait keeps the queue.
    // Every frame down to the read may unwind, so a cancelled thread lets go of it too.
    let queue = value_or(None, || {
        Errno::INVALID.unless(!event.is_null(), NULL)?;
        // SAFETY: `channel` is null or live.
        unsafe { queue_of(channel) }.map(Some)
    });
    let Some(queue) = &queue else { return -1 };
    wait_for_event(queue.as_fd().as_raw_fd(), || match claim(queue)? {
        // SAFETY: `event` is null or writable.
        Some(claimed) => unsafe { output(event, claimed) }.map(|()| true),
        None => Ok(false),
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int {
    minus_one_or_zero(|| {
        Errno::INVALID.unless(!event.is_null(), NULL)?;
        // SAFETY: it came from `claim`, and the C structure comes first.
        let event = unsafe { Box::from_raw(event.cast::<Event>()) };
        library().acknowledge(event.owner);
        Ok(())
    })
}

/// Runs `start`, and for a synchronous id waits for its event and leaves that in the id.
///
/// # Safety
/// `id` is null or live, and the caller is `extern "C-unwind"`.
pub unsafe fn completing(id: *mut rdma_cm_id, start: impl FnOnce(&Handle) -> Result<()>) -> c_int {
    let (call, mut synchronous) = (std::any::type_name_of_val(&start), false);
    // Once started, another thread may get the event of an asynchronous id, and destroy that.
    let start = |handle: &Handle| {
        synchronous = handle.notes().synchronous;
        start(handle)?;
        if synchronous {
            handle.discard_event();
        }
        Ok(())
    };
    // SAFETY: `id` is null or live.
    unsafe {
        match with_id_as(call, id, start) {
            0 if synchronous => {}
            status => return status,
        }
        if rdma_get_cm_event((*id).channel, &raw mut (*id).event) != 0 {
            return -1;
        }
        minus_one(guarded_as(call, || outcome(&*(*id).event)))
    }
}

fn outcome(event: &rdma_cm_event) -> Result<()> {
    match (event.event, event.status) {
        (RDMA_CM_EVENT_DEVICE_REMOVAL, _) => {
            Err(Errno(libc::ENODEV).because("the device has failed"))
        }
        (_, 0) => Ok(()),
        (RDMA_CM_EVENT_REJECTED, _) => {
            Err(Errno(libc::ECONNREFUSED).because("the peer has rejected the connection"))
        }
        (_, status) => Err(Errno(status.saturating_abs()).because("its event has that status")),
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_write_cm_event(
    id: *mut rdma_cm_id,
    event: u32,
    status: c_int,
    argument: u64,
) -> c_int {
    // SAFETY: `id` is null or live.
    unsafe {
        with_id(id, |handle| {
            Errno::INVALID
                .unless(event == RDMA_CM_EVENT_USER, "the event is not RDMA_CM_EVENT_USER")?;
            Ok(handle.id.post(event, status, argument)?)
        })
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_event_str(event: u32) -> *const c_char {
    const NAMES: [&CStr; 18] = [
        c"RDMA_CM_EVENT_ADDR_RESOLVED",
        c"RDMA_CM_EVENT_ADDR_ERROR",
        c"RDMA_CM_EVENT_ROUTE_RESOLVED",
        c"RDMA_CM_EVENT_ROUTE_ERROR",
        c"RDMA_CM_EVENT_CONNECT_REQUEST",
        c"RDMA_CM_EVENT_CONNECT_RESPONSE",
        c"RDMA_CM_EVENT_CONNECT_ERROR",
        c"RDMA_CM_EVENT_UNREACHABLE",
        c"RDMA_CM_EVENT_REJECTED",
        c"RDMA_CM_EVENT_ESTABLISHED",
        c"RDMA_CM_EVENT_DISCONNECTED",
        c"RDMA_CM_EVENT_DEVICE_REMOVAL",
        c"RDMA_CM_EVENT_MULTICAST_JOIN",
        c"RDMA_CM_EVENT_MULTICAST_ERROR",
        c"RDMA_CM_EVENT_ADDR_CHANGE",
        c"RDMA_CM_EVENT_TIMEWAIT_EXIT",
        c"RDMA_CM_EVENT_ADDRINFO_RESOLVED",
        c"RDMA_CM_EVENT_ADDRINFO_ERROR",
    ];
    NAMES.get(event as usize).unwrap_or(&c"UNKNOWN EVENT").as_ptr()
}
