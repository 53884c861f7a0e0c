//! The program's calls, by name, and the hook that each passes first.

use std::sync::atomic::Ordering::Relaxed;

use crate::{Device, Result};

macro_rules! verbs {
    ($($verb:ident = $name:literal,)*) => {
        /// A call. Its variants, such as `ibv_create_qp_ex` or `ibv_wr_complete`, count as it does.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Verb {
            $($verb,)*
        }

        impl Verb {
            pub(crate) const ALL: &[Self] = &[$(Self::$verb,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$verb => $name,)*
                }
            }
        }
    };
}

verbs! {
    OpenDevice = "ibv_open_device",
    QueryDevice = "ibv_query_device",
    QueryPort = "ibv_query_port",
    QueryGid = "ibv_query_gid",
    AllocPd = "ibv_alloc_pd",
    DeallocPd = "ibv_dealloc_pd",
    RegMr = "ibv_reg_mr",
    ReregMr = "ibv_rereg_mr",
    DeregMr = "ibv_dereg_mr",
    AllocMw = "ibv_alloc_mw",
    DeallocMw = "ibv_dealloc_mw",
    CreateCompChannel = "ibv_create_comp_channel",
    CreateCq = "ibv_create_cq",
    ResizeCq = "ibv_resize_cq",
    DestroyCq = "ibv_destroy_cq",
    ReqNotifyCq = "ibv_req_notify_cq",
    PollCq = "ibv_poll_cq",
    CreateSrq = "ibv_create_srq",
    ModifySrq = "ibv_modify_srq",
    QuerySrq = "ibv_query_srq",
    DestroySrq = "ibv_destroy_srq",
    CreateQp = "ibv_create_qp",
    ModifyQp = "ibv_modify_qp",
    QueryQp = "ibv_query_qp",
    DestroyQp = "ibv_destroy_qp",
    CreateAh = "ibv_create_ah",
    AttachMcast = "ibv_attach_mcast",
    DetachMcast = "ibv_detach_mcast",
    PostSend = "ibv_post_send",
    PostRecv = "ibv_post_recv",
    PostSrqRecv = "ibv_post_srq_recv",
    CreateId = "rdma_create_id",
    BindAddr = "rdma_bind_addr",
    Listen = "rdma_listen",
    ResolveAddr = "rdma_resolve_addr",
    ResolveRoute = "rdma_resolve_route",
    Connect = "rdma_connect",
    Accept = "rdma_accept",
    Reject = "rdma_reject",
    Disconnect = "rdma_disconnect",
    JoinMulticast = "rdma_join_multicast",
}

impl Verb {
    /// What a program needs to drain its queues and free its objects.
    pub(crate) fn outlives_device(self) -> bool {
        use Verb::*;
        matches!(self, PostSend | PostRecv | PostSrqRecv | PollCq | ReqNotifyCq)
            || matches!(self, DeallocPd | DeregMr | DeallocMw | DestroyCq | DestroySrq | DestroyQp)
            || matches!(self, DetachMcast | Reject | Disconnect)
    }
}

impl Device {
    /// Comes first in each of the program's calls, which must then fail if this does. The caller
    /// holds neither the device's lock nor the connection manager's.
    #[inline(always)]
    pub fn called(&self, verb: Verb) -> Result<()> {
        if self.has_rules().load(Relaxed) { self.called_under_rules(verb) } else { Ok(()) }
    }

    #[cold]
    #[inline(never)]
    fn called_under_rules(&self, verb: Verb) -> Result<()> {
        // A forked child has no rules, and the call itself refuses it if need be.
        self.shared().map_or(Ok(()), |shared| shared.run_call_rules(verb))
    }
}
