//! A queue pair of a system device.

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{io, mem, ptr};

use rustix::time::{ClockId, Timespec, clock_gettime};
use socket2::{Domain, InterfaceIndexOrAddress, Socket, Type};
use softrdma_device::cm::Parameters;
use softrdma_device::wire::Qpn;
use softrdma_device::{QpState, Sge};
use softrdma_verbs_sys::*;

use super::connection::Connection;
use super::library::{Owned, provided, set_nonblocking, succeeded};
use super::{System, raw_gid, requests};
use crate::backend::{ConnectionEvent, Done, Incoming, POLL_BATCH, Queues, Quick, Request, Shape};
use crate::{Address, Error, Result};

/// No verb tells the limit, so a device that refuses this much gets none.
const INLINE_BYTES: u32 = 64;

pub struct SystemQueues {
    shape: Shape,
    number: Qpn,
    inline_bytes: u32,
    list: Vec<ibv_send_wr>,
    last_look: Timespec,
    /// Attaching a queue pair tells the network nothing. A socket in the group does.
    groups: Vec<(IpAddr, Socket)>,
    // Fields drop in this order.
    connection: Connection,
    qp: Option<Owned<ibv_qp>>,
    cq: Owned<ibv_cq>,
    notifications: Owned<ibv_comp_channel>,
    system: Arc<System>,
}

// SAFETY: the pointers in `list` are used only within the call that sets them.
unsafe impl Send for SystemQueues {}

impl SystemQueues {
    pub(super) fn new(system: Arc<System>, shape: &Shape) -> Result<Self> {
        let (verbs, context) = (system.verbs, system.context.get());
        let entries = (shape.send_depth + shape.receive_depth) as c_int;
        // SAFETY: each object is new. Locals and fields alike drop them in the reverse order.
        let (notifications, cq) = unsafe {
            let channel = (verbs.ibv_create_comp_channel)(context);
            let channel =
                Owned::new("make an event channel", channel, verbs.ibv_destroy_comp_channel)?;
            let cq = (verbs.ibv_create_cq)(context, entries, ptr::null_mut(), channel.get(), 0);
            let cq = Owned::new("make a completion queue", cq, verbs.ibv_destroy_cq)?;
            (channel, cq)
        };
        let kind = if shape.local.is_some() { IBV_QPT_UD } else { IBV_QPT_RC };
        let create = |inline| {
            create_qp(&system, &cq, kind, capacities(shape, inline)).map(|qp| (qp, inline))
        };
        let (qp, inline_bytes) = create(INLINE_BYTES).or_else(|_| create(0))?;
        let pair = Self {
            shape: *shape,
            // SAFETY: the queue pair is live.
            number: Qpn::new(unsafe { (*qp.get()).qp_num }),
            inline_bytes,
            list: Vec::new(),
            last_look: Timespec::default(),
            groups: Vec::new(),
            connection: Connection::new(Arc::clone(&system))?,
            qp: Some(qp),
            cq,
            notifications,
            system,
        };
        set_nonblocking(pair.descriptors()[0])?;
        pair.start()?;
        Ok(pair)
    }

    fn start(&self) -> Result<()> {
        const PLACE: c_int = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
        let (qp, system) = (live(&self.qp)?, &self.system);
        let to = |state| ibv_qp_attr { qp_state: state as u32, port_num: 1, ..Default::default() };
        let Some(local) = self.shape.local else {
            // The route will say which port it really is.
            return modify(system, qp, to(QpState::Init), PLACE | IBV_QP_ACCESS_FLAGS);
        };
        let (port_num, qkey) = (system.gid_of(local)?.port_num as u8, self.shape.datagram_key.0);
        modify(
            system,
            qp,
            ibv_qp_attr { port_num, qkey, ..to(QpState::Init) },
            PLACE | IBV_QP_QKEY,
        )?;
        modify(system, qp, to(QpState::ReadyToReceive), IBV_QP_STATE)?;
        modify(system, qp, to(QpState::ReadyToSend), IBV_QP_STATE | IBV_QP_SQ_PSN)
    }
}

fn capacities(shape: &Shape, inline: u32) -> ibv_qp_cap {
    ibv_qp_cap {
        max_send_wr: shape.send_depth as u32,
        max_recv_wr: shape.receive_depth as u32,
        max_send_sge: shape.sges as u32,
        max_recv_sge: shape.receive_sges() as u32,
        max_inline_data: inline,
    }
}

pub(super) fn create_qp(
    system: &System,
    cq: &Owned<ibv_cq>,
    qp_type: u32,
    cap: ibv_qp_cap,
) -> Result<Owned<ibv_qp>> {
    let mut attributes = ibv_qp_init_attr {
        send_cq: cq.get(),
        recv_cq: cq.get(),
        cap,
        qp_type,
        ..Default::default()
    };
    // SAFETY: the domain and the completion queue are live, and outlive the new queue pair.
    unsafe {
        let qp = (system.verbs.ibv_create_qp)(system.domain.get(), &mut attributes);
        Owned::new("make a queue pair", qp, system.verbs.ibv_destroy_qp)
    }
}

#[inline]
fn live(qp: &Option<Owned<ibv_qp>>) -> Result<&Owned<ibv_qp>> {
    qp.as_ref().ok_or(Error::CLOSED)
}

pub fn modify(system: &System, qp: &Owned<ibv_qp>, mut to: ibv_qp_attr, mask: c_int) -> Result<()> {
    // SAFETY: the queue pair is live.
    let code = unsafe { (system.verbs.ibv_modify_qp)(qp.get(), &mut to, mask) };
    succeeded("change the queue pair's state", code)
}

fn membership(group: IpAddr, interface: u32) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address((group, 0).into()), Type::DGRAM, None)?;
    match group {
        IpAddr::V4(group) => {
            socket.join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(interface))?
        }
        IpAddr::V6(group) => socket.join_multicast_v6(&group, interface)?,
    }
    Ok(socket)
}

impl Queues for SystemQueues {
    fn number(&self) -> Qpn {
        self.number
    }

    fn repeats_bindings(&self) -> bool {
        self.system.is_rxe
    }

    fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        // SAFETY: the channel is live, and keeps its descriptor open.
        let notifications = unsafe { BorrowedFd::borrow_raw((*self.notifications.get()).fd) };
        [notifications, self.connection.descriptor()]
    }

    unsafe fn post_sends(&mut self, requests: &[Request], sges: &[Sge]) -> Quick {
        let (post, qp) = (provided(self.system.operations().post_send)?, live(&self.qp)?.get());
        let (inline, qkey) = (self.inline_bytes, self.shape.datagram_key);
        self.list.clear();
        self.list
            .extend(requests.iter().map(|request| requests::to_c(request, sges, inline, qkey)));
        let first = self.list.iter_mut().rfold(ptr::null_mut(), |next, request| {
            request.next = next;
            request
        });
        // SAFETY: the chain and its SGEs outlive the call, and the caller keeps the memory that they name.
        Ok(succeeded("post a request", unsafe { post(qp, first, &mut ptr::null_mut()) })?)
    }

    unsafe fn post_receive(&mut self, id: u64, sges: &[Sge]) -> Quick {
        let (post, qp) = (provided(self.system.operations().post_recv)?, live(&self.qp)?.get());
        let (sg_list, num_sge) = (sges.as_ptr().cast_mut(), sges.len() as c_int);
        let mut request = ibv_recv_wr { wr_id: id, next: ptr::null_mut(), sg_list, num_sge };
        // SAFETY: the request and its SGEs outlive the call, and the caller keeps the memory that
        // they name.
        Ok(succeeded("post a receive", unsafe { post(qp, &mut request, &mut ptr::null_mut()) })?)
    }

    fn poll(&mut self, into: &mut Vec<Done>) -> Quick<bool> {
        let poll = provided(self.system.operations().poll_cq)?;
        let completions = &mut [ibv_wc::default(); POLL_BATCH];
        // SAFETY: the queue is live, and there is room for that many.
        let count = unsafe { poll(self.cq.get(), POLL_BATCH as c_int, completions.as_mut_ptr()) };
        succeeded("poll the completion queue", count.min(0))?;
        let from_c = |completion| requests::from_c(completion, self.system.is_rxe);
        into.extend(completions.iter().take(count as usize).map(from_c));
        // Looking for connection events takes a system call, so it is done once a tick.
        let now = || clock_gettime(ClockId::MonotonicCoarse);
        Ok(count == 0 && mem::replace(&mut self.last_look, now()) != self.last_look)
    }

    fn rearm(&mut self) -> Result<()> {
        let (verbs, arm) = (self.system.verbs, provided(self.system.operations().req_notify_cq)?);
        let (mut cq, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel and its one queue are live. The descriptor does not block.
        unsafe {
            while (verbs.ibv_get_cq_event)(self.notifications.get(), &mut cq, &mut context) == 0 {
                (verbs.ibv_ack_cq_events)(cq, 1);
            }
            succeeded("ask for a notification", arm(self.cq.get(), 0))
        }
    }

    fn connect(
        &mut self,
        source: Option<SocketAddr>,
        address: Address,
        parameters: Parameters,
    ) -> Result<()> {
        self.connection.connect(source, address, Parameters { qpn: self.number, ..parameters })
    }

    fn accept(&mut self, request: Box<dyn Incoming>, parameters: Parameters) -> Result<()> {
        self.connection.accept(
            live(&self.qp)?,
            request,
            Parameters { qpn: self.number, ..parameters },
        )
    }

    fn notice_data(&mut self) {
        self.connection.notice_data();
    }

    fn next_event(&mut self) -> Result<Option<ConnectionEvent>> {
        self.connection.next_event(live(&self.qp)?)
    }

    fn join(&mut self, group: IpAddr) -> Result<()> {
        const ACTION: &str = "join a multicast group";
        let local = self.shape.local.ok_or(Error::invalid("only datagrams go to groups"))?;
        let interface = self.system.gid_of(local)?.ndev_ifindex;
        let socket = membership(group, interface).map_err(Error::failed_to(ACTION))?;
        let qp = live(&self.qp)?.get();
        // SAFETY: the queue pair is live.
        succeeded(ACTION, unsafe { (self.system.verbs.ibv_attach_mcast)(qp, &raw_gid(group), 0) })?;
        self.groups.push((group, socket));
        Ok(())
    }

    fn leave(&mut self, group: IpAddr) -> Result<()> {
        let qp = live(&self.qp)?.get();
        // SAFETY: the queue pair is live.
        let code = unsafe { (self.system.verbs.ibv_detach_mcast)(qp, &raw_gid(group), 0) };
        succeeded("leave a multicast group", code)?;
        self.groups.retain(|(joined, _)| *joined != group);
        Ok(())
    }

    fn stop(&mut self) {
        let error = ibv_qp_attr { qp_state: QpState::Error as u32, ..Default::default() };
        // If this fails, destroying the queue pair still stops it.
        let _ = live(&self.qp).and_then(|qp| modify(&self.system, qp, error, IBV_QP_STATE));
        self.connection.end();
    }

    fn destroy(&mut self) -> Result<()> {
        self.qp.take().map_or(Ok(()), |qp| succeeded("destroy the queue pair", qp.destroy()))
    }
}
