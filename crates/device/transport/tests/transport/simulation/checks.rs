//! Compares what happened in one direction with the model.

use softrdma_transport::*;
use softrdma_wire::{AtomicOperation, GRH_LENGTH, Route};

use super::endpoint::{Endpoint, Seen};
use super::scenario::{Mistake, Scenario};
use super::workload::{Request, TARGET};
use crate::support::{Change, extent, within};

pub fn check(scenario: &Scenario, from: &Endpoint, to: &Endpoint) {
    let succeeded = check_sends(scenario, from, to);
    check_bystanders(to);
    if from.node.plan.kind == QpKind::Rc || !scenario.is_faulty() {
        check_changes(from, to, succeeded);
        check_receives(from, to, succeeded);
    } else {
        check_survivors(from, to);
    }
}

/// Requests succeed in order up to one that fails with good reason, and the rest are flushed.
/// Returns how many are known to have succeeded.
fn check_sends(scenario: &Scenario, from: &Endpoint, to: &Endpoint) -> usize {
    let requests = &from.workload.requests;
    let (mut next, mut failed) = (0, None);
    for Seen { completion, bytes } in &from.sent {
        let index = completion.id.0 as usize;
        assert!(index >= next, "request {index} completed twice or out of order");
        for skipped in &requests[next..index] {
            let is_signalled =
                from.node.plan.signal_all || skipped.flags.contains(SendFlags::SIGNALLED);
            let may_be_silent = !is_signalled && failed.is_none() && skipped.mistake.is_none();
            assert!(may_be_silent, "a completion is missing before request {index}");
        }
        next = index + 1;
        let (request, status) = (&requests[index], completion.status);
        if failed.is_some() {
            assert_eq!(status, Status::Flushed, "request {index}");
        } else if status == Status::Success {
            assert_eq!(request.mistake, None, "request {index} succeeded");
            assert!(from.node.plan.signal_all || request.flags.contains(SendFlags::SIGNALLED));
            assert_eq!(completion.operation, completed(request.operation));
            assert_eq!(completion.length as usize, request.bytes.len());
            assert!(*bytes == request.bytes, "request {index} completed with the wrong bytes");
        } else {
            assert!(is_justified(scenario, from, to, request, status), "{index}: {status:?}");
            assert_eq!(from.node.qp.state(), QpState::Error);
            failed = Some(index);
        }
    }
    assert!(next == requests.len() || from.is_silent(), "request {next} hangs");
    let succeeded = failed.unwrap_or(next);
    for request in requests[..succeeded].iter().filter(|request| request.fetches()) {
        assert!(from.node.memory.gather(&request.list) == request.bytes, "a result is wrong");
    }
    succeeded
}

fn is_justified(
    scenario: &Scenario,
    from: &Endpoint,
    to: &Endpoint,
    request: &Request,
    status: Status,
) -> bool {
    let is_refused = scenario.mistake.is_some_and(Mistake::is_found_by_peer);
    let has_peer_stopped = to.node.qp.state() == QpState::Error;
    match (status, from.node.plan.side) {
        // A peer that has refused a request does not repeat what the network has lost.
        (Status::RetryExceeded, 0) => {
            to.is_silent() || is_refused && has_peer_stopped && scenario.is_faulty()
        }
        (Status::RetryExceeded, _) => scenario.mistake.is_some() && has_peer_stopped,
        (Status::Flushed, 1) => is_refused,
        _ => request.mistake.map(Mistake::status) == Some(status),
    }
}

fn completed(operation: Operation) -> Completed {
    match operation {
        Operation::Send(_) => Completed::Send,
        Operation::Write { .. } => Completed::Write,
        Operation::Read { .. } => Completed::Read,
        Operation::Atomic { operation, .. } => match operation {
            AtomicOperation::FetchAdd { .. } => Completed::FetchAdd,
            AtomicOperation::CompareSwap { .. } => Completed::CompareSwap,
        },
        Operation::Flush { .. } => Completed::Flush,
        Operation::AtomicWrite { .. } => Completed::AtomicWrite,
        Operation::Invalidate(_) => Completed::Invalidate,
        Operation::Bind(_) => Completed::Bind,
    }
}

/// Outside the target area, only the buffers of receives, reads and atomics change.
fn check_bystanders(end: &Endpoint) {
    let fetches = end.workload.requests.iter().filter(|request| request.fetches());
    let lists = fetches.map(|request| &request.list).chain(&end.receives);
    let buffers = lists.flatten().map(|sge| extent(sge.address, sge.length));
    let writable: Vec<_> = buffers.filter(|buffer| buffer.start > TARGET.end).collect();
    for changed in end.node.memory.journal.iter().map(Change::extent) {
        let is_allowed = [TARGET].iter().chain(&writable).any(|area| within(&changed, area));
        assert!(is_allowed, "{changed:x?} has changed");
    }
}

fn target_changes(end: &Endpoint) -> impl Iterator<Item = &Change> {
    end.node.memory.journal.iter().filter(|change| TARGET.contains(&change.address))
}

/// Byte for byte, the target area sees the model's stores in the model's order: all those of
/// requests that succeeded, and none from a mistake onwards.
fn check_changes(from: &Endpoint, to: &Endpoint, succeeded: usize) {
    fn stores(change: &Change) -> impl Iterator<Item = (u64, &u8)> {
        change.extent().zip(&change.bytes)
    }
    let (requests, model) = (&from.workload.requests, &from.workload.model.journal);
    let changes_of =
        |requests: &[Request]| &model[..requests.last().map_or(0, |last| last.changes)];
    let valid = requests.iter().take_while(|request| request.mistake.is_none()).count();
    let mut allowed = changes_of(&requests[..valid]).iter().flat_map(stores);
    let mut count = 0;
    for store in target_changes(to).flat_map(stores) {
        assert_eq!(Some(store), allowed.next(), "store {count} is not the model's");
        count += 1;
    }
    let due: usize =
        changes_of(&requests[..succeeded]).iter().map(|change| change.bytes.len()).sum();
    assert!(count >= due, "a request succeeded without taking effect");
}

fn check_receives(from: &Endpoint, to: &Endpoint, succeeded: usize) {
    let requests = &from.workload.requests;
    let mut messages = requests.iter().filter(|request| request.receive.is_some());
    let mut delivered = 0;
    for (index, seen) in to.received.iter().enumerate() {
        let (request, status) = (messages.next().unwrap(), seen.completion.status);
        assert_eq!(seen.completion.id, WorkId(index as u64));
        if status == Status::Success {
            assert_eq!((delivered, request.mistake), (index, None));
            assert!(is_delivery_of(request, seen, from), "receive {index} is wrong");
            delivered += 1;
        } else {
            assert_eq!(to.node.qp.state(), QpState::Error);
            let expected = request.mistake.and_then(Mistake::receive_status);
            let is_refusal = delivered == index && expected == Some(status);
            assert!(is_refusal || status == Status::Flushed, "receive {index}: {status:?}");
        }
    }
    let receives = |requests: &[Request]| requests.iter().flat_map(|sent| &sent.receive).count();
    let valid = requests.iter().take_while(|request| request.mistake.is_none()).count();
    assert!((receives(&requests[..succeeded])..=receives(&requests[..valid])).contains(&delivered));
    if to.node.qp.state() == QpState::Error && to.node.srq.is_none() {
        assert_eq!(to.received.len(), to.receives_posted, "a receive was not flushed");
    }
}

/// Unreliable messages may be lost, repeated or reordered, but never cut or mixed.
fn check_survivors(from: &Endpoint, to: &Endpoint) {
    for (index, seen) in to.received.iter().enumerate() {
        let Completion { id, status, .. } = seen.completion;
        assert_eq!((id, status), (WorkId(index as u64), Status::Success));
        let mut messages = from.workload.requests.iter().filter(|sent| sent.receive.is_some());
        assert!(messages.any(|sent| is_delivery_of(sent, seen, from)), "receive {index} is wrong");
    }
    for change in target_changes(to) {
        let is_part_of = |write: &Change| {
            within(&change.extent(), &write.extent())
                && write.bytes[(change.address - write.address) as usize..]
                    .starts_with(&change.bytes)
        };
        assert!(from.workload.model.journal.iter().any(is_part_of), "no write has these bytes");
    }
}

fn is_delivery_of(request: &Request, Seen { completion, bytes }: &Seen, from: &Endpoint) -> bool {
    let plan = from.node.plan;
    let mut payload = bytes.as_slice();
    if plan.kind == QpKind::Ud {
        let (grh, rest) = bytes.split_first_chunk::<GRH_LENGTH>().unwrap();
        assert_eq!(Route::from_grh(grh), Some(plan.route()));
        assert_eq!(completion.datagram_source, Some(plan.qpn()));
        payload = rest;
    }
    let is_write = matches!(request.operation, Operation::Write { .. });
    completion.operation == if is_write { Completed::ReceiveWrite } else { Completed::Receive }
        && completion.length as usize == bytes.len()
        && completion.trailer == request.trailer()
        && payload == request.bytes
}
