//! Work requests and completions, to and from their C forms.

use softrdma_device::wire::{AtomicOperation, Immediate, Key, QKey, Qpn, RemoteAddress, Trailer};
use softrdma_device::{Completed, Operation, Sge};
use softrdma_verbs_sys::*;

use super::pointer;
use crate::Status;
use crate::backend::{Details, Done, Objects, Path, Request};

/// It points into `sges`, and at no next request.
#[inline]
pub fn to_c(request: &Request, sges: &[Sge], inline_bytes: u32, qkey: QKey) -> ibv_send_wr {
    let list = &sges[request.sges.clone()];
    let mut c = ibv_send_wr {
        wr_id: request.id,
        sg_list: list.as_ptr().cast_mut(),
        num_sge: list.len() as i32,
        send_flags: request.flags.bits().into(),
        ..Default::default()
    };
    set_operation(&mut c, request.operation);
    let length: u64 = list.iter().map(|sge| u64::from(sge.length)).sum();
    let has_payload = matches!(request.operation, Operation::Send(_) | Operation::Write { .. });
    if has_payload && (1..=inline_bytes.into()).contains(&length) {
        c.send_flags |= IBV_SEND_INLINE;
    }
    match request.objects {
        Objects::Datagram(Path::Handle(handle), qpn) => {
            c.wr.ud =
                DatagramTarget { ah: pointer(handle), remote_qpn: qpn.get(), remote_qkey: qkey.0 };
        }
        Objects::Binding { window, region } => {
            (c.bind_mw.mw, c.bind_mw.bind_info.mr) =
                (pointer(window.handle), pointer(region.handle));
        }
        _ => {}
    }
    c
}

#[inline]
fn set_operation(c: &mut ibv_send_wr, operation: Operation) {
    let rdma = |at: RemoteAddress| RdmaTarget { remote_addr: at.address, rkey: at.key.0 };
    let word = |immediate: Immediate| u32::from_ne_bytes(immediate.0);
    (c.opcode, c.imm_data) = match operation {
        Operation::Send(Trailer::None) => (IBV_WR_SEND, 0),
        Operation::Send(Trailer::Immediate(immediate)) => (IBV_WR_SEND_WITH_IMM, word(immediate)),
        Operation::Send(Trailer::Invalidate(key)) => (IBV_WR_SEND_WITH_INV, key.0),
        Operation::Write { to, immediate } => {
            c.wr.rdma = rdma(to);
            immediate.map_or((IBV_WR_RDMA_WRITE, 0), |it| (IBV_WR_RDMA_WRITE_WITH_IMM, word(it)))
        }
        Operation::Read { from } => {
            c.wr.rdma = rdma(from);
            (IBV_WR_RDMA_READ, 0)
        }
        Operation::Atomic { at, operation } => {
            let (opcode, compare_add, swap) = match operation {
                AtomicOperation::FetchAdd { add } => (IBV_WR_ATOMIC_FETCH_AND_ADD, add, 0),
                AtomicOperation::CompareSwap { compare, swap } => {
                    (IBV_WR_ATOMIC_CMP_AND_SWP, compare, swap)
                }
            };
            c.wr.atomic =
                AtomicTarget { remote_addr: at.address, compare_add, swap, rkey: at.key.0 };
            (opcode, 0)
        }
        Operation::Bind(binding) => {
            c.bind_mw.rkey = binding.key.0;
            let info = &mut c.bind_mw.bind_info;
            (info.addr, info.length) = (binding.address, binding.length);
            info.mw_access_flags = binding.access.bits();
            (IBV_WR_BIND_MW, 0)
        }
        Operation::AtomicWrite { .. } | Operation::Flush { .. } | Operation::Invalidate(_) => {
            unreachable!("no work makes such a request")
        }
    };
}

#[inline]
pub fn from_c(completion: &ibv_wc, is_rxe: bool) -> Done {
    /// rxe passes on the kernel's flag, which is not libibverbs'.
    const RXE_WITH_INV: u32 = 1 << 2;
    let with_invalidation = IBV_WC_WITH_INV | if is_rxe { RXE_WITH_INV } else { 0 };
    let has = |flag: u32| completion.wc_flags & flag != 0;
    let outcome = Status::check(completion.status).map(|()| Details {
        length: completion.byte_len,
        trailer: match (has(IBV_WC_WITH_IMM), has(with_invalidation)) {
            (true, _) => Trailer::Immediate(Immediate(completion.imm_data.to_ne_bytes())),
            (false, true) => Trailer::Invalidate(Key(completion.imm_data)),
            (false, false) => Trailer::None,
        },
        is_write: completion.opcode == Completed::ReceiveWrite as u32,
        source: Qpn::new(completion.src_qp),
    });
    Done { id: completion.wr_id, outcome }
}
