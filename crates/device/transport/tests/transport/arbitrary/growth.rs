//! What a queue pair allocates, as the allocator counts it.

use allocation_counter::measure;
use softrdma_transport::*;
use softrdma_wire::{Body, Headers, RemoteAddress, Reth};

use super::{KINDS, Subject};
use crate::support::{Arena, Node, RC};

/// More than full queues and all remembered replies take.
const MAX_HELD_BYTES: u64 = 64 << 10;

#[test]
fn a_long_life_of_arbitrary_input_holds_bounded_memory() {
    for (index, kind) in (0..).zip(KINDS) {
        let mut subject = Subject::seeded(kind, index % 2 == 1);
        let held = measure(|| (0..40_000).for_each(|step| subject.step_by(index << 32 | step)));
        assert!(held.bytes_max < MAX_HELD_BYTES, "{kind:?}: {held:?}");
    }
}

#[test]
fn a_peer_that_asks_without_end_costs_bounded_memory() {
    let budget = SendBudget { burst: 1, window: 0, read: 1 };
    for link_is_stuck in [false, true] {
        let mut node = Node::connected(RC, Arena::new(Vec::new()));
        let held = measure(|| {
            for _ in 0..20_000 {
                let body = Body::ReadRequest(Reth { start: RemoteAddress::default(), length: 0 });
                let due = node.qp.attributes().receive_psn;
                for psn in [due, due.previous(), due.advance(9)] {
                    let headers = Headers::new(RC.kind.service(), RC.qpn(), psn, body);
                    _ = node.deliver(headers, (&[], 0), None);
                }
                while !link_is_stuck && node.transmit(budget).is_some() {}
            }
        });
        assert!(held.bytes_max < MAX_HELD_BYTES, "{held:?}");
        assert_eq!(node.qp.state() == QpState::Error, link_is_stuck);
    }
}
