//! Things as the verbs' manual pages name them.

use std::fmt::Display;

use softrdma_transport::{Access, Operation, ReceiveTarget, WorkId};

pub(crate) fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

pub(crate) fn bytes(count: impl Display) -> String {
    counted(count, "byte")
}

/// Programs number their requests, or use addresses.
pub(crate) fn work_id(WorkId(id): WorkId) -> String {
    if id >> 32 == 0 { format!("wr_id {id}") } else { format!("wr_id {id:#x}") }
}

/// The object that a request was posted to.
pub(crate) fn queue(queue: ReceiveTarget) -> String {
    match queue {
        ReceiveTarget::Qp(qpn) => format!("QP {qpn}"),
        ReceiveTarget::Shared(srq) => format!("SRQ {}", srq.get()),
    }
}

pub(crate) fn operation(operation: &Operation) -> &'static str {
    match operation {
        Operation::Send(_) => "send",
        Operation::Write { .. } => "RDMA write",
        Operation::Read { .. } => "RDMA read",
        Operation::Atomic { .. } => "atomic",
        Operation::AtomicWrite { .. } => "atomic write",
        Operation::Flush { .. } => "flush",
        Operation::Invalidate(_) => "invalidation",
        Operation::Bind(_) => "window bind",
    }
}

pub(crate) fn access(access: Access) -> String {
    let rights = access - Access::ON_DEMAND - Access::ZERO_BASED - Access::RELAXED_ORDERING;
    let name = |(name, _)| format!("IBV_ACCESS_{}", if name == "BIND" { "MW_BIND" } else { name });
    let names: Vec<_> = rights.iter_names().map(name).collect();
    if names.is_empty() { "no access flags".into() } else { names.join(" | ") }
}
