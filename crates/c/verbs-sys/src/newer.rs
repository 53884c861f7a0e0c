//! What releases after rdma-core 44 have added. The tests' headers are too old to check these.

use std::ffi::{c_int, c_void};

use super::*;

pub const IBV_DEVICE_FLUSH_GLOBAL: u64 = 1 << 38;
pub const IBV_DEVICE_ATOMIC_WRITE: u64 = 1 << 40;
pub const IBV_ODP_SUPPORT_FLUSH: u32 = 1 << 6;
pub const IBV_ODP_SUPPORT_ATOMIC_WRITE: u32 = 1 << 7;
pub const IBV_QP_EX_WITH_FLUSH: u64 = 1 << 11;
pub const IBV_REG_MR_MASK_IOVA: u64 = 1;
pub const IBV_REG_MR_MASK_ADDR: u64 = 1 << 1;
pub const IBV_REG_MR_MASK_FD: u64 = 1 << 2;
pub const IBV_REG_MR_MASK_BUF: u64 = 1 << 5;

#[repr(C)]
pub struct ibv_qp_ex_with_flush {
    pub base: ibv_qp_ex,
    pub wr_flush: slot!((*mut ibv_qp_ex, u32, u64, usize, u8, u8)),
}

/// A field is there only if `comp_mask` says so.
#[repr(C)]
pub struct ibv_mr_init_attr {
    pub length: usize,
    pub access: u32,
    pub comp_mask: u64,
    pub iova: u64,
    pub addr: *mut c_void,
    pub fd: c_int,
    pub fd_offset: u64,
    pub dmah: *mut c_void,
    pub buf: *mut c_void,
}
