//! Extended queue pairs: the `ibv_wr_*` calls.
//!
//! The header's inline functions have followed the handle, so it is not null here. All but
//! `ibv_wr_start` are called between that and the end of the batch, on its thread.

use std::ffi::{c_int, c_void};
use std::result::Result;

use softrdma_device::Limits;
use softrdma_transport::{Capacities, Operation, QpKind, Recipient, Sge, VerbError, WorkId};
use softrdma_wire::{AtomicOperation, Feth, Key, Reth, SrqNumber, Trailer};

use super::object::Object;
use super::*;
use crate::entry::{Errno, array, contained, null_or, status};
use crate::sys::*;

/// The value travels as inline data.
const ATOMIC_WRITE_LENGTH: u32 = 8;

/// The operations that a queue pair of this kind can be made for.
pub(super) fn send_operations(kind: QpKind, limits: &Limits) -> u64 {
    const DATAGRAM: u64 = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    const UNRELIABLE: u64 = DATAGRAM
        | IBV_QP_EX_WITH_RDMA_WRITE
        | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM
        | IBV_QP_EX_WITH_BIND_MW
        | IBV_QP_EX_WITH_LOCAL_INV;
    const RELIABLE: u64 = UNRELIABLE
        | IBV_QP_EX_WITH_RDMA_READ
        | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP
        | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD
        | IBV_QP_EX_WITH_SEND_WITH_INV
        | IBV_QP_EX_WITH_FLUSH
        | IBV_QP_EX_WITH_ATOMIC_WRITE;
    let mut operations = match kind {
        QpKind::Rc | QpKind::XrcSend => RELIABLE,
        QpKind::Uc => UNRELIABLE,
        QpKind::Ud => DATAGRAM,
        QpKind::XrcReceive => 0,
    };
    if !limits.has_windows {
        operations &= !IBV_QP_EX_WITH_BIND_MW;
    }
    if limits.max_inline < ATOMIC_WRITE_LENGTH {
        operations &= !IBV_QP_EX_WITH_ATOMIC_WRITE;
    }
    operations
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_qp_to_qp_ex(qp: *mut ibv_qp) -> *mut ibv_qp_ex {
    // Programs call this for every request, so it goes without a guard.
    // SAFETY: `qp` is null or live.
    match unsafe { Object::<Qp>::from_c(qp) } {
        Ok(pair) if pair.builder.is_some() => qp.cast(),
        other => null_or(|| {
            other.and_then(|_| {
                Err(Errno::UNSUPPORTED
                    .because("the queue pair was not created with send_ops_flags"))
            })
        }),
    }
}

/// # Safety
/// `qp` is live for `'a`.
#[inline(always)]
unsafe fn session<'a>(qp: *mut ibv_qp_ex) -> Option<(&'a Object<Qp>, &'a Session<Builder>)> {
    // SAFETY: `qp` is null or live.
    let qp = unsafe { Object::<Qp>::from_c(qp.cast()) }.ok()?;
    Some((qp, qp.builder.as_ref()?))
}

/// # Safety
/// `qp` is live, and this thread has started a batch on it.
#[inline(always)]
unsafe fn build(
    qp: *mut ibv_qp_ex,
    step: impl FnOnce(&mut Builder, &Capacities) -> Result<(), VerbError>,
) {
    // SAFETY: `qp` is null or live, and this thread has called `ibv_wr_start` on it.
    unsafe {
        if let Some((qp, session)) = session(qp) {
            session.state().step(|builder| step(builder, &qp.capacities));
        }
    }
}

/// Starts a request, with the id and flags that the program has put in the structure.
///
/// # Safety
/// As for [`build`].
#[inline(always)]
unsafe fn add(qp: *mut ibv_qp_ex, operation: Result<Operation, VerbError>) {
    // SAFETY: `qp` is null or live, and this thread has called `ibv_wr_start` on it.
    unsafe {
        build(qp, |builder, room| {
            builder.add(room, WorkId((*qp).wr_id), operation?, send_flags((*qp).wr_flags))
        });
    }
}

/// A slot that starts a request for an operation.
macro_rules! starts {
    (($($argument:ident: $type:ty),*) => $operation:expr) => {{
        unsafe extern "C" fn start(qp: *mut ibv_qp_ex, $($argument: $type),*) {
            let operation = $operation;
            // SAFETY: `qp` is null or live, and this thread has called `ibv_wr_start` on it.
            unsafe { add(qp, Ok(operation)) }
        }
        Some(start)
    }};
}

pub(super) fn building_operations() -> ibv_qp_ex {
    ibv_qp_ex {
        wr_atomic_cmp_swp: starts!((key: u32, at: u64, compare: u64, swap: u64) => {
            Operation::Atomic {
                at: remote(at, key),
                operation: AtomicOperation::CompareSwap { compare, swap },
            }
        }),
        wr_atomic_fetch_add: starts!((key: u32, at: u64, add: u64) => Operation::Atomic {
            at: remote(at, key),
            operation: AtomicOperation::FetchAdd { add },
        }),
        wr_local_inv: starts!((key: u32) => Operation::Invalidate(Key(key))),
        wr_rdma_read: starts!((key: u32, at: u64) => Operation::Read { from: remote(at, key) }),
        wr_rdma_write: starts!((key: u32, at: u64) => Operation::Write {
            to: remote(at, key),
            immediate: None,
        }),
        wr_rdma_write_imm: starts!((key: u32, at: u64, value: u32) => Operation::Write {
            to: remote(at, key),
            immediate: Some(immediate(value)),
        }),
        wr_send: starts!(() => Operation::Send(Trailer::None)),
        wr_send_imm: starts!((value: u32) => Operation::Send(Trailer::Immediate(immediate(value)))),
        wr_send_inv: starts!((key: u32) => Operation::Send(Trailer::Invalidate(Key(key)))),
        wr_bind_mw: Some(wr_bind_mw),
        wr_atomic_write: Some(wr_atomic_write),
        wr_set_ud_addr: Some(wr_set_ud_addr),
        wr_set_xrc_srqn: Some(wr_set_xrc_srqn),
        wr_set_inline_data: Some(wr_set_inline_data),
        wr_set_inline_data_list: Some(wr_set_inline_data_list),
        wr_set_sge: Some(wr_set_sge),
        wr_set_sge_list: Some(wr_set_sge_list),
        wr_start: Some(wr_start),
        wr_complete: Some(wr_complete),
        wr_abort: Some(wr_abort),
        ..Default::default()
    }
}

unsafe extern "C" fn wr_bind_mw(
    qp: *mut ibv_qp_ex,
    mw: *mut ibv_mw,
    key: u32,
    range: *const ibv_mw_bind_info,
) {
    // SAFETY: this thread has called `ibv_wr_start`, and the window, range and region are null or live.
    unsafe {
        let range = range.as_ref().ok_or(VerbError::Invalid("a bind needs a range"));
        add(qp, range.and_then(|range| binding(mw, key, range)));
    }
}

unsafe extern "C" fn wr_atomic_write(qp: *mut ibv_qp_ex, key: u32, at: u64, value: *const c_void) {
    // SAFETY: this thread has called `ibv_wr_start`, and the value is readable.
    unsafe {
        add(qp, Ok(Operation::AtomicWrite { to: remote(at, key) }));
        let value = array(value.cast(), ATOMIC_WRITE_LENGTH).ok_or(BAD_LIST);
        build(qp, |builder, _| builder.set_inline(ATOMIC_WRITE_LENGTH, [value]));
    }
}

pub(super) unsafe extern "C" fn wr_flush(
    qp: *mut ibv_qp_ex,
    key: u32,
    at: u64,
    length: usize,
    placement: u8,
    selectivity: u8,
) {
    let feth = Feth { placement, selectivity };
    let length =
        u32::try_from(length).ok().filter(|_| (1..=3).contains(&placement) && selectivity <= 1);
    let flush = length
        .map(|length| Operation::Flush { range: Reth { start: remote(at, key), length }, feth });
    // SAFETY: the caller has started a batch on this live queue pair.
    unsafe {
        add(qp, flush.ok_or(VerbError::Invalid("the flush's length, type or level is not valid")))
    }
}

unsafe extern "C" fn wr_set_ud_addr(
    qp: *mut ibv_qp_ex,
    ah: *mut ibv_ah,
    remote_qpn: u32,
    remote_qkey: u32,
) {
    let target = DatagramTarget { ah, remote_qpn, remote_qkey };
    // SAFETY: this thread has called `ibv_wr_start`, and the address handle is null or live.
    unsafe { build(qp, |builder, _| builder.set_recipient(datagram(target)?)) }
}

unsafe extern "C" fn wr_set_xrc_srqn(qp: *mut ibv_qp_ex, number: u32) {
    let recipient = Recipient::SharedQueue(SrqNumber::new(number));
    // SAFETY: `qp` is null or live, and this thread has called `ibv_wr_start` on it.
    unsafe { build(qp, |builder, _| builder.set_recipient(recipient)) }
}

unsafe extern "C" fn wr_set_inline_data(qp: *mut ibv_qp_ex, addr: *mut c_void, length: usize) {
    // SAFETY: this thread has called `ibv_wr_start`, and the buffers are as many and as long as it
    // says.
    unsafe { wr_set_inline_data_list(qp, 1, &ibv_data_buf { addr, length }) }
}

unsafe extern "C" fn wr_set_inline_data_list(
    qp: *mut ibv_qp_ex,
    count: usize,
    first: *const ibv_data_buf,
) {
    // SAFETY: this thread has called `ibv_wr_start`, and the buffers are as many and as long as it
    // says.
    unsafe {
        build(qp, |builder, room| {
            let buffers = array(first, count).ok_or(BAD_LIST)?.iter();
            let pieces = buffers.map(|it| array(it.addr.cast(), it.length).ok_or(BAD_LIST));
            builder.set_inline(room.inline_bytes, pieces)
        });
    }
}

unsafe extern "C" fn wr_set_sge(qp: *mut ibv_qp_ex, key: u32, address: u64, length: u32) {
    // SAFETY: this thread has called `ibv_wr_start`, and the list is one element of ours.
    unsafe { wr_set_sge_list(qp, 1, &Sge { address, length, key: Key(key) }) }
}

unsafe extern "C" fn wr_set_sge_list(qp: *mut ibv_qp_ex, count: usize, first: *const Sge) {
    // SAFETY: this thread has called `ibv_wr_start`, and `first` is null or has `count` elements.
    unsafe {
        build(qp, |builder, room| builder.set_list(room, array(first, count).ok_or(BAD_LIST)?))
    }
}

unsafe extern "C" fn wr_start(qp: *mut ibv_qp_ex) {
    // SAFETY: `qp` is null or live.
    if let Some((_, session)) = unsafe { session(qp) } {
        session.begin();
    }
}

unsafe extern "C" fn wr_complete(qp: *mut ibv_qp_ex) -> c_int {
    // SAFETY: `qp` is null or live, and this thread has called `ibv_wr_start` on it.
    unsafe {
        let posted = contained(|| {
            let (qp, session) = session(qp).ok_or_else(|| {
                Errno::INVALID.because("the queue pair was not created with send_ops_flags")
            })?;
            Ok(qp.device().post_sends(qp.qpn, |batch| session.state().post(batch))?)
        });
        wr_abort(qp);
        status(posted)
    }
}

unsafe extern "C" fn wr_abort(qp: *mut ibv_qp_ex) {
    // SAFETY: `qp` is null or live, and this thread has called `ibv_wr_start` on it.
    unsafe {
        if let Some((_, session)) = session(qp) {
            session.state().clear();
            session.end();
        }
    }
}
