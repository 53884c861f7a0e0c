//! librdmacm's event channels, ids and events, with owners.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{io, ptr, slice};

use socket2::SockAddr;
use softrdma_device::cm::Parameters;
use softrdma_verbs_sys::cm::*;
use softrdma_verbs_sys::*;

use super::discovery::name_of;
use super::library::{Manager, Owned, Verbs, set_nonblocking, succeeded};
use crate::{Error, Result};

const RESOLVE_MILLISECONDS: c_int = 5000;
const BACKLOG: c_int = 1024;

pub struct Events {
    manager: &'static Manager,
    channel: Owned<rdma_event_channel, ()>,
}

/// A copy of an event that has been acknowledged.
pub struct Event {
    pub kind: u32,
    pub status: c_int,
    /// Only the data and the depths are set.
    pub offer: Parameters,
    /// The new id of a connection request.
    pub request: Option<Id>,
}

impl Events {
    pub fn new() -> Result<Arc<Self>> {
        let manager = Manager::get()?;
        // SAFETY: the channel is new, and every id keeps its channel.
        let channel = unsafe {
            let channel = (manager.rdma_create_event_channel)();
            Owned::new("open the connection manager", channel, manager.rdma_destroy_event_channel)
        }?;
        let events = Self { manager, channel };
        set_nonblocking(events.descriptor())?;
        Ok(Arc::new(events))
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel is live, and keeps its descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.channel.get()).fd) }
    }

    pub fn create_id(self: &Arc<Self>) -> Result<Id> {
        let (channel, mut id) = (self.channel.get(), ptr::null_mut());
        // SAFETY: the channel is live, and the id is new.
        unsafe {
            let code =
                (self.manager.rdma_create_id)(channel, &mut id, ptr::null_mut(), RDMA_PS_TCP);
            succeeded("make a connection id", code).and_then(|()| self.adopt(id))
        }
    }

    /// # Safety
    /// `id` must be on this channel, and have no owner.
    unsafe fn adopt(self: &Arc<Self>, id: *mut rdma_cm_id) -> Result<Id> {
        // SAFETY: the id has no other owner, and `Id` drops it before the channel.
        let id = unsafe { Owned::new("make a connection id", id, self.manager.rdma_destroy_id) }?;
        Ok(Id { id, events: Arc::clone(self) })
    }

    /// Never waits.
    pub fn next(self: &Arc<Self>) -> Result<Option<Event>> {
        let mut raw = ptr::null_mut();
        // SAFETY: the channel is live.
        if unsafe { (self.manager.rdma_get_cm_event)(self.channel.get(), &mut raw) } != 0 {
            return match io::Error::last_os_error() {
                error if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
                error => Err(Error::failed_to("get a connection event")(error)),
            };
        }
        // SAFETY: the event and its data are valid until it is acknowledged. All ids here are of the
        // connected kind, and a request brings a new one.
        unsafe {
            let rdma_cm_event { id, event: kind, status, param, .. } = *raw;
            let offer = parameters(&param.conn);
            (self.manager.rdma_ack_cm_event)(raw);
            let request = (kind == RDMA_CM_EVENT_CONNECT_REQUEST).then(|| self.adopt(id));
            Ok(Some(Event { kind, status, offer, request: request.transpose()? }))
        }
    }
}

/// # Safety
/// The private data must be null, or readable for its length.
unsafe fn parameters(c: &rdma_conn_param) -> Parameters {
    let (start, length) = (c.private_data.cast::<u8>(), c.private_data_len.into());
    // SAFETY: the private data is not null, and is readable for its length.
    let data = (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, length) });
    Parameters {
        data: data.unwrap_or_default().to_vec(),
        responder_depth: c.responder_resources,
        initiator_depth: c.initiator_depth,
        ..Parameters::default()
    }
}

/// It points into `own`, whose data has been checked to fit.
fn c_parameters(own: &Parameters) -> rdma_conn_param {
    rdma_conn_param {
        private_data: own.data.as_ptr().cast(),
        private_data_len: own.data.len() as u8,
        responder_resources: own.responder_depth,
        initiator_depth: own.initiator_depth,
        flow_control: own.flow_control.into(),
        retry_count: own.retry_count,
        rnr_retry_count: own.rnr_retry_count,
        srq: 0,
        qp_num: own.qpn.get(),
    }
}

pub struct Id {
    // Fields drop in this order.
    id: Owned<rdma_cm_id>,
    events: Arc<Events>,
}

/// Calls a function of librdmacm on an [`Id`].
macro_rules! call {
    ($id:expr, $action:expr, $function:ident($($argument:expr),*)) => {
        // SAFETY: the id is live, and each caller passes pointers to values that outlive the call.
        succeeded($action, unsafe { ($id.events.manager.$function)($id.id.get(), $($argument),*) })
    };
}

impl Id {
    pub fn listen(&self, address: SocketAddr) -> Result<()> {
        let address = SockAddr::from(address);
        call!(self, "bind", rdma_bind_addr(address.as_ptr().cast()))?;
        call!(self, "listen", rdma_listen(BACKLOG))
    }

    pub fn resolve_address(&self, source: Option<SocketAddr>, peer: SocketAddr) -> Result<()> {
        let (source, peer) = (source.map(SockAddr::from), SockAddr::from(peer));
        let source = source.as_ref().map_or(ptr::null(), |source| source.as_ptr().cast());
        let peer = peer.as_ptr().cast();
        call!(self, "resolve the address", rdma_resolve_addr(source, peer, RESOLVE_MILLISECONDS))
    }

    pub fn resolve_route(&self) -> Result<()> {
        call!(self, "resolve the route", rdma_resolve_route(RESOLVE_MILLISECONDS))
    }

    pub fn connect(&self, own: &Parameters) -> Result<()> {
        call!(self, "connect", rdma_connect(&mut c_parameters(own)))
    }

    pub fn accept(&self, own: &Parameters) -> Result<()> {
        call!(self, "accept", rdma_accept(&mut c_parameters(own)))
    }

    /// The data has been checked to fit.
    pub fn reject(&self, data: &[u8]) -> Result<()> {
        call!(self, "reject", rdma_reject(data.as_ptr().cast(), data.len() as u8))
    }

    pub fn establish(&self) -> Result<()> {
        call!(self, "confirm the connection", rdma_establish())
    }

    pub fn notice_data(&self) -> Result<()> {
        call!(self, "confirm the connection", rdma_notify(IBV_EVENT_COMM_EST))
    }

    pub fn disconnect(&self) -> Result<()> {
        call!(self, "disconnect", rdma_disconnect())
    }

    pub fn migrate(&mut self, events: &Arc<Events>) -> Result<()> {
        call!(self, "move a connection id", rdma_migrate_id(events.channel.get()))?;
        self.events = Arc::clone(events);
        Ok(())
    }

    /// What takes the queue pair to `qp_state`, with its mask.
    pub fn qp_attributes(&self, qp_state: u32) -> Result<(ibv_qp_attr, c_int)> {
        let (mut attributes, mut mask) = (ibv_qp_attr { qp_state, ..Default::default() }, 0);
        call!(
            self,
            "get the connection's attributes",
            rdma_init_qp_attr(&mut attributes, &mut mask)
        )?;
        Ok((attributes, mask))
    }

    /// A listener on a wildcard has none.
    pub fn device_name(&self, verbs: &Verbs) -> Option<String> {
        // SAFETY: the id is live, and keeps its device open.
        unsafe {
            let context = (*self.id.get()).verbs;
            (!context.is_null()).then(|| name_of(verbs, (*context).device))
        }
    }

    /// The local one and the peer's.
    pub fn addresses(&self) -> [Option<SocketAddr>; 2] {
        // SAFETY: the id is live. Each storage starts as zeroes, so it is valid for its whole length.
        unsafe {
            let rdma_addr { src_storage, dst_storage, .. } = (*self.id.get()).route.addr;
            let length = size_of_val(&src_storage) as libc::socklen_t;
            [src_storage, dst_storage].map(|storage| SockAddr::new(storage, length).as_socket())
        }
    }
}
