//! Work requests and completions, and the extended interfaces to both.

use std::ffi::{c_int, c_void};

pub use softrdma_transport::Sge as ibv_sge;

use super::*;

/// The `wr` member of [`ibv_send_wr`].
#[repr(C)]
#[derive(Clone, Copy)]
pub union SendTarget {
    pub rdma: RdmaTarget,
    pub atomic: AtomicTarget,
    pub ud: DatagramTarget,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RdmaTarget {
    pub remote_addr: u64,
    pub rkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct AtomicTarget {
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub rkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DatagramTarget {
    pub ah: *mut ibv_ah,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
}

/// The `bind_mw` member of [`ibv_send_wr`].
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BindRequest {
    pub mw: *mut ibv_mw,
    pub rkey: u32,
    pub bind_info: ibv_mw_bind_info,
}

c_structs! { WORK_LAYOUTS:
    /// `imm_data` is also `invalidate_rkey`.
    struct ibv_send_wr {
        wr_id: u64,
        next: *mut ibv_send_wr,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        imm_data: u32,
        wr: SendTarget,
        remote_srqn as "qp_type.xrc.remote_srqn": u32,
        bind_mw: BindRequest,
    } also [
        wr.rdma.remote_addr, wr.rdma.rkey,
        wr.atomic.remote_addr, wr.atomic.compare_add, wr.atomic.swap, wr.atomic.rkey,
        wr.ud.ah, wr.ud.remote_qpn, wr.ud.remote_qkey,
        bind_mw.mw, bind_mw.rkey, bind_mw.bind_info,
    ]

    struct ibv_recv_wr {
        wr_id: u64,
        next: *mut ibv_recv_wr,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
    }

    struct ibv_data_buf {
        addr: *mut c_void,
        length: usize,
    }

    /// `imm_data` is also `invalidated_rkey`.
    struct ibv_wc {
        wr_id: u64,
        status: u32,
        opcode: u32,
        vendor_err: u32,
        byte_len: u32,
        imm_data: u32,
        qp_num: u32,
        src_qp: u32,
        wc_flags: u32,
        pkey_index: u16,
        slid: u16,
        sl: u8,
        dlid_path_bits: u8,
    }

    struct ibv_poll_cq_attr { comp_mask: u32 }

    /// In C, the fields of `ibv_cq` are repeated here.
    struct ibv_cq_ex {
        context: *mut ibv_context,
        channel: *mut ibv_comp_channel,
        cq_context: *mut c_void,
        handle: u32,
        cqe: c_int,
        mutex: libc::pthread_mutex_t,
        cond: libc::pthread_cond_t,
        comp_events_completed: u32,
        async_events_completed: u32,
        comp_mask: u32,
        status: u32,
        wr_id: u64,
        start_poll: slot!((*mut ibv_cq_ex, *mut ibv_poll_cq_attr) -> c_int),
        next_poll: slot!((*mut ibv_cq_ex) -> c_int),
        end_poll: slot!((*mut ibv_cq_ex)),
        read_opcode: slot!((*mut ibv_cq_ex) -> u32),
        read_vendor_err: slot!((*mut ibv_cq_ex) -> u32),
        read_byte_len: slot!((*mut ibv_cq_ex) -> u32),
        read_imm_data: slot!((*mut ibv_cq_ex) -> u32),
        read_qp_num: slot!((*mut ibv_cq_ex) -> u32),
        read_src_qp: slot!((*mut ibv_cq_ex) -> u32),
        read_wc_flags: slot!((*mut ibv_cq_ex) -> u32),
        read_slid: slot!((*mut ibv_cq_ex) -> u32),
        read_sl: slot!((*mut ibv_cq_ex) -> u8),
        read_dlid_path_bits: slot!((*mut ibv_cq_ex) -> u8),
        read_completion_ts: slot!((*mut ibv_cq_ex) -> u64),
        read_cvlan: Absent,
        read_flow_tag: Absent,
        read_tm_info: Absent,
        read_completion_wallclock_ns: slot!((*mut ibv_cq_ex) -> u64),
    }

    /// Later slots belong to operations that creating the queue pair refuses.
    struct ibv_qp_ex (GrowsAtEnd) {
        qp_base: ibv_qp,
        comp_mask: u64,
        wr_id: u64,
        wr_flags: u32,
        wr_atomic_cmp_swp: slot!((*mut ibv_qp_ex, u32, u64, u64, u64)),
        wr_atomic_fetch_add: slot!((*mut ibv_qp_ex, u32, u64, u64)),
        wr_bind_mw: slot!((*mut ibv_qp_ex, *mut ibv_mw, u32, *const ibv_mw_bind_info)),
        wr_local_inv: slot!((*mut ibv_qp_ex, u32)),
        wr_rdma_read: slot!((*mut ibv_qp_ex, u32, u64)),
        wr_rdma_write: slot!((*mut ibv_qp_ex, u32, u64)),
        wr_rdma_write_imm: slot!((*mut ibv_qp_ex, u32, u64, u32)),
        wr_send: slot!((*mut ibv_qp_ex)),
        wr_send_imm: slot!((*mut ibv_qp_ex, u32)),
        wr_send_inv: slot!((*mut ibv_qp_ex, u32)),
        wr_send_tso: Absent,
        wr_set_ud_addr: slot!((*mut ibv_qp_ex, *mut ibv_ah, u32, u32)),
        wr_set_xrc_srqn: slot!((*mut ibv_qp_ex, u32)),
        wr_set_inline_data: slot!((*mut ibv_qp_ex, *mut c_void, usize)),
        wr_set_inline_data_list: slot!((*mut ibv_qp_ex, usize, *const ibv_data_buf)),
        wr_set_sge: slot!((*mut ibv_qp_ex, u32, u64, u32)),
        wr_set_sge_list: slot!((*mut ibv_qp_ex, usize, *const ibv_sge)),
        wr_start: slot!((*mut ibv_qp_ex)),
        wr_complete: slot!((*mut ibv_qp_ex) -> c_int),
        wr_abort: slot!((*mut ibv_qp_ex)),
        wr_atomic_write: slot!((*mut ibv_qp_ex, u32, u64, *const c_void)),
    }
}

c_constants! { WORK_CONSTANTS:
    u32 {
        IBV_WR_RDMA_WRITE = 0,
        IBV_WR_RDMA_WRITE_WITH_IMM = 1,
        IBV_WR_SEND = 2,
        IBV_WR_SEND_WITH_IMM = 3,
        IBV_WR_RDMA_READ = 4,
        IBV_WR_ATOMIC_CMP_AND_SWP = 5,
        IBV_WR_ATOMIC_FETCH_AND_ADD = 6,
        IBV_WR_LOCAL_INV = 7,
        IBV_WR_BIND_MW = 8,
        IBV_WR_SEND_WITH_INV = 9,
        IBV_WR_ATOMIC_WRITE = 15,
        IBV_SEND_INLINE = 1 << 3,
        IBV_WC_GRH = 1,
        IBV_WC_WITH_IMM = 1 << 1,
        IBV_WC_WITH_INV = 1 << 3,
    }
}
