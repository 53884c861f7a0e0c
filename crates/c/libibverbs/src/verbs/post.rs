//! Posting lists of work requests.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::result::Result;

use softrdma_device::{Device, ReceiveTarget, SendBatch};
use softrdma_transport::{
    Data, Operation, QpKind, ReceiveRequest, Recipient, SendFlags, SendRequest, Sge, VerbError,
    WorkId,
};
use softrdma_wire::{
    AtomicOperation, Immediate, Key, QKey, Qpn, RemoteAddress, SrqNumber, Trailer,
};

use super::object::Object;
use super::*;
use crate::entry::{array, contained, contained_as, output, status};
use crate::sys::*;

/// Room to gather inline data from several places. It is above the device's limit.
const GATHER_BYTES: usize = 4096;

pub(super) const BAD_LIST: VerbError = VerbError::Invalid("the list of buffers is not valid");

pub(super) fn remote(address: u64, key: u32) -> RemoteAddress {
    RemoteAddress { address, key: Key(key) }
}

/// C keeps immediate data in the order of the wire.
pub(super) fn immediate(value: u32) -> Immediate {
    Immediate(value.to_ne_bytes())
}

pub(super) fn send_flags(flags: u32) -> SendFlags {
    SendFlags::from_bits_truncate(flags as u8)
}

/// # Safety
/// `ah` is null or live.
#[inline(always)]
pub(super) unsafe fn datagram(target: DatagramTarget) -> Result<Recipient, VerbError> {
    // SAFETY: the request's address handle is null or live.
    let handle = unsafe { Object::<AddressHandle>::from_c(target.ah) };
    let route = handle.map_err(|_| VerbError::Invalid("a datagram needs an address"))?.route;
    let (qpn, qkey) = (Qpn::new(target.remote_qpn), QKey(target.remote_qkey));
    Ok(Recipient::Datagram { route, qpn, qkey })
}

/// # Safety
/// The members of unions that the opcode selects are valid.
#[inline(always)]
unsafe fn operation_of(request: &ibv_send_wr) -> Result<Operation, VerbError> {
    // SAFETY: the member that the opcode selects is valid, and each is read only for its opcodes.
    let (rdma, atomic) = unsafe {
        (|| remote(request.wr.rdma.remote_addr, request.wr.rdma.rkey), || request.wr.atomic)
    };
    let atomic_at = |operation| Operation::Atomic {
        at: remote(atomic().remote_addr, atomic().rkey),
        operation,
    };
    Ok(match request.opcode {
        IBV_WR_SEND => Operation::Send(Trailer::None),
        IBV_WR_SEND_WITH_IMM => Operation::Send(Trailer::Immediate(immediate(request.imm_data))),
        IBV_WR_SEND_WITH_INV => Operation::Send(Trailer::Invalidate(Key(request.imm_data))),
        IBV_WR_RDMA_WRITE => Operation::Write { to: rdma(), immediate: None },
        IBV_WR_RDMA_WRITE_WITH_IMM => {
            Operation::Write { to: rdma(), immediate: Some(immediate(request.imm_data)) }
        }
        IBV_WR_RDMA_READ => Operation::Read { from: rdma() },
        IBV_WR_ATOMIC_WRITE => Operation::AtomicWrite { to: rdma() },
        IBV_WR_ATOMIC_FETCH_AND_ADD => {
            atomic_at(AtomicOperation::FetchAdd { add: atomic().compare_add })
        }
        IBV_WR_ATOMIC_CMP_AND_SWP => atomic_at(AtomicOperation::CompareSwap {
            compare: atomic().compare_add,
            swap: atomic().swap,
        }),
        IBV_WR_LOCAL_INV => Operation::Invalidate(Key(request.imm_data)),
        IBV_WR_BIND_MW => {
            let BindRequest { mw, rkey, bind_info } = &request.bind_mw;
            // SAFETY: the request's window and region are null or live.
            unsafe { binding(*mw, *rkey, bind_info) }?
        }
        _ => return Err(VerbError::Invalid("there is no such opcode")),
    })
}

/// # Safety
/// The element names readable memory that lasts for `'a`.
#[inline(always)]
unsafe fn bytes_of<'a>(element: &Sge) -> Result<&'a [u8], VerbError> {
    // SAFETY: the element names memory that is readable for `'a`.
    unsafe { array(element.address as *const u8, element.length) }.ok_or(BAD_LIST)
}

/// # Safety
/// The list names readable memory.
#[inline(never)]
unsafe fn post_gathered(
    batch: &mut SendBatch<'_>,
    request: SendRequest<'_>,
    list: &[Sge],
) -> Result<(), VerbError> {
    let total: u64 = list.iter().map(|element| u64::from(element.length)).sum();
    VerbError::at_most("the inline data", total, GATHER_BYTES as u64)?;
    let mut room = MaybeUninit::<[u8; GATHER_BYTES]>::uninit();
    let (start, mut length) = (room.as_mut_ptr().cast::<u8>(), 0);
    // SAFETY: the list names readable memory. The pieces fit the room, and fill the slice that is
    // made.
    let gathered = unsafe {
        for element in list {
            let piece = bytes_of(element)?;
            start.add(length).copy_from_nonoverlapping(piece.as_ptr(), piece.len());
            length += piece.len();
        }
        std::slice::from_raw_parts(start, length)
    };
    batch.post(&SendRequest { data: Data::Inline(gathered), ..request })
}

/// # Safety
/// `given` is a valid request for a queue pair of this kind.
#[inline(always)]
unsafe fn post_one(
    batch: &mut SendBatch<'_>,
    kind: QpKind,
    given: &ibv_send_wr,
) -> Result<(), VerbError> {
    // SAFETY: the request's list is as long as it says, and its handles and inline data are live.
    unsafe {
        let operation = operation_of(given)?;
        let list = match operation {
            Operation::Bind(_) | Operation::Invalidate(_) => &[],
            _ => array(given.sg_list, given.num_sge).ok_or(BAD_LIST)?,
        };
        let mut request = SendRequest {
            id: WorkId(given.wr_id),
            operation,
            data: Data::List(list),
            flags: send_flags(given.send_flags),
            recipient: match kind {
                QpKind::Ud => datagram(given.wr.ud)?,
                QpKind::XrcSend => Recipient::SharedQueue(SrqNumber::new(given.remote_srqn)),
                _ => Recipient::Peer,
            },
        };
        // As with adapters, the flag means nothing where the list is a place for results.
        let sends_data = !matches!(operation, Operation::Read { .. } | Operation::Atomic { .. });
        if given.send_flags & IBV_SEND_INLINE != 0 && sends_data {
            match list {
                [] => {}
                [only] => request.data = Data::Inline(bytes_of(only)?),
                _ => return post_gathered(batch, request, list),
            }
        }
        batch.post(&request)
    }
}

/// Gives the status of posting a list that stopped at `next`.
///
/// # Safety
/// `bad` is null or valid to write.
#[inline(always)]
unsafe fn conclude<T>(posted: crate::entry::Result<()>, next: *mut T, bad: *mut *mut T) -> c_int {
    if posted.is_err() {
        // SAFETY: `bad` is null or writable.
        let _ = unsafe { output(bad, next) };
    }
    status(posted)
}

pub unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    mut next: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: `qp` is null or live, and the requests form a readable list.
    unsafe {
        let posted = contained(
            #[inline(always)]
            || {
                let qp = Object::<Qp>::from_c(qp)?;
                Ok(qp.device().post_sends(
                    qp.qpn,
                    #[inline(always)]
                    |batch| {
                        while let Some(request) = next.as_ref() {
                            post_one(batch, qp.parts.kind, request)?;
                            next = request.next;
                        }
                        Ok(())
                    },
                )?)
            },
        );
        conclude(posted, next, bad)
    }
}

/// # Safety
/// `next` starts a valid list, and `bad` is null or valid to write.
#[inline(always)]
unsafe fn post_receives(
    call: &'static str,
    queue: crate::entry::Result<(&Device, ReceiveTarget)>,
    mut next: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the requests form a readable list, each with as many elements as it says.
    unsafe {
        let posted = contained_as(
            call,
            #[inline(always)]
            || {
                let (device, target) = queue?;
                Ok(device.post_receives(
                    target,
                    #[inline(always)]
                    |batch| {
                        while let Some(request) = next.as_ref() {
                            let list = array(request.sg_list, request.num_sge).ok_or(BAD_LIST)?;
                            batch.post(&ReceiveRequest { id: WorkId(request.wr_id), list })?;
                            next = request.next;
                        }
                        Ok(())
                    },
                )?)
            },
        );
        conclude(posted, next, bad)
    }
}

pub unsafe extern "C" fn post_recv(
    qp: *mut ibv_qp,
    first: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: `qp` is null or live, the requests form a readable list, and `bad` is null or writable.
    unsafe {
        let queue = Object::<Qp>::from_c(qp).map(|qp| (qp.device(), ReceiveTarget::Qp(qp.qpn)));
        post_receives("ibv_post_recv", queue, first, bad)
    }
}

pub unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    first: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: `srq` is null or live, the requests form a readable list, and `bad` is null or writable.
    unsafe {
        let srq = Object::<Srq>::from_c(srq);
        post_receives(
            "ibv_post_srq_recv",
            srq.map(|it| (it.device(), ReceiveTarget::Shared(it.number))),
            first,
            bad,
        )
    }
}
