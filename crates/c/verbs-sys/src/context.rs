//! The context, and the tables through which the header's inline functions call us.

use std::ffi::{c_int, c_void};

use libc::pthread_mutex_t;

use super::*;

c_structs! { CONTEXT_LAYOUTS:
    struct ibv_context_ops {
        _compat_query_device: slot!((*mut ibv_context, *mut ibv_device_attr) -> c_int),
        _compat_query_port: slot!((*mut ibv_context, u8, *mut ibv_port_attr) -> c_int),
        _compat_alloc_pd: Absent,
        _compat_dealloc_pd: Absent,
        _compat_reg_mr: Absent,
        _compat_rereg_mr: Absent,
        _compat_dereg_mr: Absent,
        alloc_mw: slot!((*mut ibv_pd, u32) -> *mut ibv_mw),
        bind_mw: slot!((*mut ibv_qp, *mut ibv_mw, *mut ibv_mw_bind) -> c_int),
        dealloc_mw: slot!((*mut ibv_mw) -> c_int),
        _compat_create_cq: Absent,
        poll_cq: slot!((*mut ibv_cq, c_int, *mut ibv_wc) -> c_int),
        req_notify_cq: slot!((*mut ibv_cq, c_int) -> c_int),
        _compat_cq_event: Absent,
        _compat_resize_cq: Absent,
        _compat_destroy_cq: Absent,
        _compat_create_srq: Absent,
        _compat_modify_srq: Absent,
        _compat_query_srq: Absent,
        _compat_destroy_srq: Absent,
        post_srq_recv: slot!((*mut ibv_srq, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int),
        _compat_create_qp: Absent,
        _compat_query_qp: Absent,
        _compat_modify_qp: Absent,
        _compat_destroy_qp: Absent,
        post_send: slot!((*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int),
        post_recv: slot!((*mut ibv_qp, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int),
        _compat_create_ah: Absent,
        _compat_destroy_ah: Absent,
        _compat_attach_mcast: Absent,
        _compat_detach_mcast: Absent,
        _compat_async_event: Absent,
    }

    struct ibv_context {
        device: *mut ibv_device,
        ops: ibv_context_ops,
        cmd_fd: c_int,
        async_fd: c_int,
        num_comp_vectors: c_int,
        mutex: pthread_mutex_t,
        abi_compat: *mut c_void,
    }

    /// Programs see from `sz` that the slots of later releases are missing.
    struct verbs_context (GrowsAtFront) {
        query_port: slot!((*mut ibv_context, u8, *mut ibv_port_attr, usize) -> c_int),
        advise_mr: slot!((*mut ibv_pd, u32, u32, *mut ibv_sge, u32) -> c_int),
        alloc_null_mr: Absent,
        read_counters: Absent,
        attach_counters_point_flow: Absent,
        create_counters: Absent,
        destroy_counters: Absent,
        reg_dm_mr: slot!((*mut ibv_pd, *mut ibv_dm, u64, usize, u32) -> *mut ibv_mr),
        alloc_dm: slot!((*mut ibv_context, *mut ibv_alloc_dm_attr) -> *mut ibv_dm),
        free_dm: slot!((*mut ibv_dm) -> c_int),
        modify_flow_action_esp: Absent,
        destroy_flow_action: Absent,
        create_flow_action_esp: Absent,
        modify_qp_rate_limit: Absent,
        alloc_parent_domain:
            slot!((*mut ibv_context, *mut ibv_parent_domain_init_attr) -> *mut ibv_pd),
        dealloc_td: slot!((*mut ibv_td) -> c_int),
        alloc_td: slot!((*mut ibv_context, *mut ibv_td_init_attr) -> *mut ibv_td),
        modify_cq: Absent,
        post_srq_ops: Absent,
        destroy_rwq_ind_table: Absent,
        create_rwq_ind_table: Absent,
        destroy_wq: Absent,
        modify_wq: Absent,
        create_wq: Absent,
        query_rt_values: slot!((*mut ibv_context, *mut ibv_values_ex) -> c_int),
        create_cq_ex: slot!((*mut ibv_context, *mut ibv_cq_init_attr_ex) -> *mut ibv_cq_ex),
        private as "priv": *mut c_void,
        query_device_ex:
            slot!((*mut ibv_context, *const c_void, *mut ibv_device_attr_ex, usize) -> c_int),
        ibv_destroy_flow: Absent,
        placeholder2 as "ABI_placeholder2": Absent,
        ibv_create_flow: Absent,
        placeholder1 as "ABI_placeholder1": Absent,
        open_qp: slot!((*mut ibv_context, *mut ibv_qp_open_attr) -> *mut ibv_qp),
        create_qp_ex: slot!((*mut ibv_context, *mut ibv_qp_init_attr_ex) -> *mut ibv_qp),
        get_srq_num: slot!((*mut ibv_srq, *mut u32) -> c_int),
        create_srq_ex: slot!((*mut ibv_context, *mut ibv_srq_init_attr_ex) -> *mut ibv_srq),
        open_xrcd: slot!((*mut ibv_context, *mut ibv_xrcd_init_attr) -> *mut ibv_xrcd),
        close_xrcd: slot!((*mut ibv_xrcd) -> c_int),
        placeholder3 as "_ABI_placeholder3": u64,
        sz: usize,
        context: ibv_context,
    }
}
