//! Making and destroying queue pairs, and their multicast groups.

use std::collections::HashSet;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};

use softrdma_device::Device;
use softrdma_os::lock;
use softrdma_transport::{Capacities, DomainId, QpChanges, QpKind, QpSetup, QpState};
use softrdma_wire::{Gid, Qpn};

use super::object::{Held, Object, Resource, pointer_to};
use super::registry::Serial;
use super::*;
use crate::entry::*;
use crate::sys::*;

/// What a queue pair is made from.
pub(super) struct QpParts {
    pub kind: QpKind,
    pub signal_all: bool,
    owner: Owner,
    send_cq: Option<Held<Cq>>,
    receive_cq: Option<Held<Cq>>,
    srq: Option<Held<Srq>>,
}

enum Owner {
    Domain(Held<Domain>),
    /// For [`QpKind::XrcReceive`], which may have several handles.
    Xrc(Held<XrcHandle>),
}

pub(super) struct Qp {
    pub qpn: Qpn,
    pub parts: QpParts,
    pub capacities: Capacities,
    /// Present if the queue pair was made for the `ibv_wr_*` calls.
    pub builder: Option<Box<Session<Builder>>>,
    groups: Mutex<HashSet<Gid>>,
    /// For a handle from `ibv_open_qp`.
    _ticket: Option<Ticket>,
}

impl Resource for Qp {
    type C = ibv_qp;
    type Extended = ibv_qp_ex_with_flush;
    const NOUN: &'static str = "queue pair";

    fn release(&self, device: &Device) -> Result<()> {
        Errno::BUSY.unless(
            lock(&self.groups).is_empty(),
            "the queue pair is still in a multicast group",
        )?;
        match &self.parts.owner {
            Owner::Domain(_) => Ok(device.destroy_qp(self.qpn)?),
            Owner::Xrc(handle) => handle.domain.close_target(self.qpn),
        }
    }

    fn abandon(&self, device: &Device) {
        lock(&self.groups).retain(|group| device.detach_multicast(self.qpn, *group).is_err());
        // Its requests must not outlive their regions, which may go first.
        if let Owner::Domain(_) = self.parts.owner {
            let reset = QpChanges { state: Some(QpState::Reset), ..QpChanges::default() };
            let _ = device.modify_qp(self.qpn, &reset);
        }
    }
}

const KINDS: [(u32, QpKind); 5] = [
    (IBV_QPT_RC, QpKind::Rc),
    (IBV_QPT_UC, QpKind::Uc),
    (IBV_QPT_UD, QpKind::Ud),
    (IBV_QPT_XRC_SEND, QpKind::XrcSend),
    (IBV_QPT_XRC_RECV, QpKind::XrcReceive),
];

impl QpParts {
    /// Takes the objects that the type of queue pair uses, and ignores the others.
    ///
    /// # Safety
    /// Those pointers are null or live.
    unsafe fn hold(context: &Arc<Context>, given: &ibv_qp_init_attr_ex) -> Result<Self> {
        let known = KINDS.iter().find(|(number, _)| *number == given.qp_type);
        let &(_, kind) = known.ok_or_else(|| {
            Errno::UNSUPPORTED.because("there is no such type of queue pair here")
        })?;
        // SAFETY: the handles in `given` are null or live.
        unsafe {
            if kind == QpKind::XrcReceive {
                return Ok(Self::xrc_target(Object::hold(given.xrcd, context)?));
            }
            let receives = kind != QpKind::XrcSend;
            Ok(Self {
                kind,
                signal_all: given.sq_sig_all != 0,
                owner: Owner::Domain(Object::hold(given.pd, context)?),
                send_cq: Some(Object::hold(given.send_cq, context)?),
                receive_cq: receives.then(|| Object::hold(given.recv_cq, context)).transpose()?,
                srq: if receives { Object::hold_if_given(given.srq, context)? } else { None },
            })
        }
    }

    fn xrc_target(handle: Held<XrcHandle>) -> Self {
        let (kind, owner) = (QpKind::XrcReceive, Owner::Xrc(handle));
        Self { kind, signal_all: false, owner, send_cq: None, receive_cq: None, srq: None }
    }

    fn domain(&self) -> DomainId {
        match &self.owner {
            Owner::Domain(domain) => domain.id,
            Owner::Xrc(handle) => handle.domain.id,
        }
    }

    /// The sizes of queues that the queue pair lacks are ignored.
    fn setup(&self, sizes: ibv_qp_cap) -> QpSetup {
        let sends = u32::from(self.send_cq.is_some());
        let receives = u32::from(self.receive_cq.is_some() && self.srq.is_none());
        QpSetup {
            kind: self.kind,
            domain: self.domain(),
            send_cq: self.send_cq.as_ref().map(|cq| cq.id),
            receive_cq: self.receive_cq.as_ref().map(|cq| cq.id),
            shared_queue: self.srq.as_ref().map(|srq| srq.number),
            capacities: Capacities {
                send_requests: sizes.max_send_wr * sends,
                receive_requests: sizes.max_recv_wr * receives,
                send_sges: sizes.max_send_sge * sends,
                receive_sges: sizes.max_recv_sge * receives,
                inline_bytes: sizes.max_inline_data * sends,
            },
            signal_all: self.signal_all,
        }
    }
}

impl Qp {
    fn new(qpn: Qpn, parts: QpParts, capacities: Capacities) -> Self {
        Self { qpn, parts, capacities, builder: None, groups: Mutex::default(), _ticket: None }
    }

    fn c_structure(
        &self,
        context: &Context,
        serial: Serial,
        user: *mut c_void,
    ) -> ibv_qp_ex_with_flush {
        let parts = &self.parts;
        let qp_base = ibv_qp {
            context: context.as_c(),
            qp_context: user,
            pd: match &parts.owner {
                Owner::Domain(domain) => domain.as_c(),
                Owner::Xrc(_) => std::ptr::null_mut(),
            },
            send_cq: pointer_to(&parts.send_cq),
            recv_cq: pointer_to(&parts.receive_cq),
            srq: pointer_to(&parts.srq),
            handle: serial.handle(),
            qp_num: self.qpn.get(),
            state: QpState::Reset as u32,
            qp_type: KINDS.iter().find(|(_, kind)| *kind == parts.kind).map_or(0, |it| it.0),
            ..Default::default()
        };
        ibv_qp_ex_with_flush {
            base: ibv_qp_ex { qp_base, ..building_operations() },
            wr_flush: Some(wr_flush),
        }
    }

    pub fn sizes(&self) -> ibv_qp_cap {
        ibv_qp_cap {
            max_send_wr: self.capacities.send_requests,
            max_recv_wr: self.capacities.receive_requests,
            max_send_sge: self.capacities.send_sges,
            max_recv_sge: self.capacities.receive_sges,
            max_inline_data: self.capacities.inline_bytes,
        }
    }
}

/// Makes a queue pair, and stores its real sizes in `basics`. Fields of `extras` that `comp_mask`
/// leaves out are zero.
///
/// # Safety
/// The pointers in both are null or live.
unsafe fn create(
    context: &Arc<Context>,
    basics: &mut ibv_qp_init_attr,
    extras: ibv_qp_init_attr_ex,
) -> Result<*mut ibv_qp> {
    let ibv_qp_init_attr { send_cq, recv_cq, srq, qp_type, sq_sig_all, .. } = *basics;
    let given = ibv_qp_init_attr_ex { send_cq, recv_cq, srq, qp_type, sq_sig_all, ..extras };
    // SAFETY: the handles in `given` are null or live.
    let parts = unsafe { QpParts::hold(context, &given) }?;
    let offered = send_operations(parts.kind, context.device().limits());
    Errno::UNSUPPORTED.unless(
        given.send_ops_flags & !offered == 0,
        "send_ops_flags names an operation that this queue pair cannot have",
    )?;
    Object::create(context, |serial| {
        let setup = parts.setup(basics.cap);
        let (qpn, capacities) = context.device().create_qp(&setup, context.observer(serial))?;
        if let Owner::Xrc(handle) = &parts.owner {
            handle.domain.add_target(qpn);
        }
        let builder = (given.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0).then(Box::default);
        let qp = Qp { builder, ..Qp::new(qpn, parts, capacities) };
        basics.cap = qp.sizes();
        Ok((qp.c_structure(context, serial, basics.qp_context), qp))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_create_qp(
    pd: *mut ibv_pd,
    attributes: *mut ibv_qp_init_attr,
) -> *mut ibv_qp {
    // SAFETY: `pd` is null or live, and the attributes are null or this call's alone.
    null_or(|| unsafe {
        let extras = ibv_qp_init_attr_ex { pd, ..Default::default() };
        create(Object::<Domain>::from_c(pd)?.context(), in_out(attributes)?, extras)
    })
}

pub unsafe extern "C" fn create_qp_ex(
    context: *mut ibv_context,
    given: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    const KNOWN: u32 = IBV_QP_INIT_ATTR_PD
        | IBV_QP_INIT_ATTR_XRCD
        | IBV_QP_INIT_ATTR_CREATE_FLAGS
        | IBV_QP_INIT_ATTR_MAX_TSO_HEADER
        | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    // SAFETY: `given` is checked for null and usable as far as its mask says, and its handles are live.
    // The structure starts with the fields of `ibv_qp_init_attr`.
    null_or(|| unsafe {
        Errno::INVALID.unless(!given.is_null(), NULL)?;
        let comp_mask = (*given).comp_mask;
        let has = |field| comp_mask & field != 0;
        let lacking = has(!KNOWN)
            || has(IBV_QP_INIT_ATTR_CREATE_FLAGS) && (*given).create_flags != 0
            || has(IBV_QP_INIT_ATTR_MAX_TSO_HEADER) && (*given).max_tso_header != 0;
        Errno::UNSUPPORTED.unless(
            !lacking,
            "comp_mask, create_flags or max_tso_header asks for what the device lacks",
        )?;
        let mut extras = ibv_qp_init_attr_ex { comp_mask, ..Default::default() };
        if has(IBV_QP_INIT_ATTR_PD) {
            extras.pd = (*given).pd;
        }
        if has(IBV_QP_INIT_ATTR_XRCD) {
            extras.xrcd = (*given).xrcd;
        }
        if has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) {
            extras.send_ops_flags = (*given).send_ops_flags;
        }
        create(&Context::from_c(context)?, in_out(given.cast())?, extras)
    })
}

/// Another handle to an XRC receiving queue pair. Events go to the handle that made it.
pub unsafe extern "C" fn open_qp(
    context: *mut ibv_context,
    attributes: *mut ibv_qp_open_attr,
) -> *mut ibv_qp {
    const NEEDED: u32 = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    null_or(|| {
        // SAFETY: `context` is null or live, and `attributes` is null or readable.
        let (context, given) = unsafe { (Context::from_c(context)?, input(attributes)?) };
        Errno::INVALID.unless(
            given.comp_mask & !IBV_QP_OPEN_ATTR_CONTEXT == NEEDED,
            "comp_mask must name the number, the XRC domain and the type",
        )?;
        Errno::INVALID.unless(
            given.qp_type == IBV_QPT_XRC_RECV,
            "only an XRC receiving queue pair can be opened",
        )?;
        // SAFETY: the XRC domain is null or live.
        let handle = unsafe { Object::<XrcHandle>::hold(given.xrcd, &context) }?;
        let user = if given.comp_mask == NEEDED { std::ptr::null_mut() } else { given.qp_context };
        let qpn = Qpn::new(given.qp_num);
        Object::create(&context, |serial| {
            let state = context.device().query_qp(qpn)?.state;
            let _ticket = Some(context.adapter().aliases.take()?);
            handle.domain.open_target(qpn)?;
            let qp =
                Qp { _ticket, ..Qp::new(qpn, QpParts::xrc_target(handle), Capacities::default()) };
            let mut c = qp.c_structure(&context, serial, user);
            c.base.qp_base.state = state as u32;
            Ok((c, qp))
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int {
    // SAFETY: `qp` is null or live, and the program gives it up.
    unsafe { Object::<Qp>::destroy(qp, "ibv_destroy_qp") }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_attach_mcast(
    qp: *mut ibv_qp,
    gid: *const ibv_gid,
    _lid: u16,
) -> c_int {
    errno_or_zero(|| {
        // SAFETY: `qp` is null or live, and `gid` is null or readable.
        let (qp, group) = unsafe { (Object::<Qp>::from_c(qp)?, Gid(*input(gid.cast())?)) };
        let mut groups = lock(&qp.groups);
        qp.device().attach_multicast(qp.qpn, group)?;
        groups.insert(group);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_detach_mcast(
    qp: *mut ibv_qp,
    gid: *const ibv_gid,
    _lid: u16,
) -> c_int {
    errno_or_zero(|| {
        // SAFETY: `qp` is null or live, and `gid` is null or readable.
        let (qp, group) = unsafe { (Object::<Qp>::from_c(qp)?, Gid(*input(gid.cast())?)) };
        let mut groups = lock(&qp.groups);
        qp.device().detach_multicast(qp.qpn, group)?;
        groups.remove(&group);
        Ok(())
    })
}
