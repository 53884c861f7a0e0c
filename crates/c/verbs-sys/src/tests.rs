use std::mem::offset_of;

use softrdma_transport::{Access, Completed, QpEvent, QpState, SendFlags, Sge, Status};
use softrdma_wire::PathMtu;

use super::probe::{Constant, Growth, Layout, check};
use super::*;

const HEADER: &str = "infiniband/verbs.h";

fn assert_agrees(layouts: &[&[Layout]], constants: &[&[Constant]]) {
    check(HEADER, layouts, constants).unwrap_or_else(|complaints| panic!("{complaints}"));
}

#[test]
fn declarations_match_the_header() {
    assert_agrees(
        &[CONTEXT_LAYOUTS, DEVICE_LAYOUTS, MEMORY_LAYOUTS, QUEUE_LAYOUTS, WORK_LAYOUTS],
        &[DEVICE_CONSTANTS, MEMORY_CONSTANTS, QUEUE_CONSTANTS, WORK_CONSTANTS],
    );
}

#[test]
fn the_probe_notices_a_wrong_offset_and_a_wrong_value() {
    let fields = &[("handle", 4, 4)];
    let layout = Layout { name: "ibv_pd", size: 16, growth: Growth::Fixed, fields, members: &[] };
    let complaints = check(HEADER, &[&[layout]], &[&[("IBV_QPT_RC", 3)]]).unwrap_err();
    assert!(complaints.contains("offsetof(struct ibv_pd, handle) == 4"), "{complaints}");
    assert!(complaints.contains("IBV_QPT_RC == 3"), "{complaints}");
}

/// These cross the boundary by a cast.
#[test]
fn the_transport_numbers_things_as_the_header_does() {
    let sge = Layout {
        name: "ibv_sge",
        size: size_of::<Sge>(),
        growth: Growth::Fixed,
        fields: &[
            ("addr", offset_of!(Sge, address), 8),
            ("length", offset_of!(Sge, length), 4),
            ("lkey", offset_of!(Sge, key), 4),
        ],
        members: &[],
    };
    let constants = [
        ("IBV_QPS_RESET", QpState::Reset as i64),
        ("IBV_QPS_INIT", QpState::Init as i64),
        ("IBV_QPS_RTR", QpState::ReadyToReceive as i64),
        ("IBV_QPS_RTS", QpState::ReadyToSend as i64),
        ("IBV_QPS_SQD", QpState::SendQueueDrain as i64),
        ("IBV_QPS_SQE", QpState::SendQueueError as i64),
        ("IBV_QPS_ERR", QpState::Error as i64),
        ("IBV_WC_SUCCESS", Status::Success as i64),
        ("IBV_WC_LOC_LEN_ERR", Status::LocalLength as i64),
        ("IBV_WC_LOC_QP_OP_ERR", Status::LocalOperation as i64),
        ("IBV_WC_LOC_PROT_ERR", Status::LocalProtection as i64),
        ("IBV_WC_WR_FLUSH_ERR", Status::Flushed as i64),
        ("IBV_WC_MW_BIND_ERR", Status::WindowBind as i64),
        ("IBV_WC_BAD_RESP_ERR", Status::BadResponse as i64),
        ("IBV_WC_LOC_ACCESS_ERR", Status::LocalAccess as i64),
        ("IBV_WC_REM_INV_REQ_ERR", Status::RemoteInvalidRequest as i64),
        ("IBV_WC_REM_ACCESS_ERR", Status::RemoteAccess as i64),
        ("IBV_WC_REM_OP_ERR", Status::RemoteOperation as i64),
        ("IBV_WC_RETRY_EXC_ERR", Status::RetryExceeded as i64),
        ("IBV_WC_RNR_RETRY_EXC_ERR", Status::RnrRetryExceeded as i64),
        ("IBV_WC_REM_ABORT_ERR", Status::RemoteAbort as i64),
        ("IBV_WC_FATAL_ERR", Status::Fatal as i64),
        ("IBV_WC_RESP_TIMEOUT_ERR", Status::ResponseTimeout as i64),
        ("IBV_WC_GENERAL_ERR", Status::General as i64),
        ("IBV_WC_SEND", Completed::Send as i64),
        ("IBV_WC_RDMA_WRITE", Completed::Write as i64),
        ("IBV_WC_RDMA_READ", Completed::Read as i64),
        ("IBV_WC_COMP_SWAP", Completed::CompareSwap as i64),
        ("IBV_WC_FETCH_ADD", Completed::FetchAdd as i64),
        ("IBV_WC_BIND_MW", Completed::Bind as i64),
        ("IBV_WC_LOCAL_INV", Completed::Invalidate as i64),
        ("IBV_WC_ATOMIC_WRITE", Completed::AtomicWrite as i64),
        ("IBV_WC_RECV", Completed::Receive as i64),
        ("IBV_WC_RECV_RDMA_WITH_IMM", Completed::ReceiveWrite as i64),
        ("IBV_EVENT_QP_FATAL", QpEvent::Fatal as i64),
        ("IBV_EVENT_QP_REQ_ERR", QpEvent::InvalidRequest as i64),
        ("IBV_EVENT_QP_ACCESS_ERR", QpEvent::AccessViolation as i64),
        ("IBV_EVENT_COMM_EST", QpEvent::Established as i64),
        ("IBV_EVENT_SQ_DRAINED", QpEvent::SendQueueDrained as i64),
        ("IBV_EVENT_QP_LAST_WQE_REACHED", QpEvent::LastReceiveReached as i64),
        ("IBV_ACCESS_LOCAL_WRITE", Access::LOCAL_WRITE.bits().into()),
        ("IBV_ACCESS_REMOTE_WRITE", Access::REMOTE_WRITE.bits().into()),
        ("IBV_ACCESS_REMOTE_READ", Access::REMOTE_READ.bits().into()),
        ("IBV_ACCESS_REMOTE_ATOMIC", Access::REMOTE_ATOMIC.bits().into()),
        ("IBV_ACCESS_MW_BIND", Access::BIND.bits().into()),
        ("IBV_ACCESS_ZERO_BASED", Access::ZERO_BASED.bits().into()),
        ("IBV_ACCESS_ON_DEMAND", Access::ON_DEMAND.bits().into()),
        ("IBV_SEND_FENCE", SendFlags::FENCE.bits().into()),
        ("IBV_SEND_SIGNALED", SendFlags::SIGNALLED.bits().into()),
        ("IBV_SEND_SOLICITED", SendFlags::SOLICITED.bits().into()),
        ("IBV_MTU_256", PathMtu::Bytes256.code().into()),
        ("IBV_MTU_4096", PathMtu::Bytes4096.code().into()),
    ];
    assert_agrees(&[&[sge]], &[&constants]);
}
