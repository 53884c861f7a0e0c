//! Shared receive queues.

use super::prelude::*;

fn sharing() -> (Script, SrqNumber) {
    let qp = Script::new(Plan { shares_receives: true, ..RC });
    let srq = qp.srq.unwrap();
    (qp, srq)
}

#[test]
fn the_limit_is_reached_once_when_fewer_receives_are_left() {
    let (mut qp, srq) = sharing();
    qp.receives(4).resources.modify_srq(srq, None, Some(3)).unwrap();
    assert_eq!(qp.feed(small(0)).pending_events(), []);
    assert_eq!(
        qp.feed(small(1)).pending_events(),
        [PendingEvent::Event(Event::SrqLimitReached(srq))]
    );
    assert_eq!(qp.feed(small(2)).pending_events(), []);
    assert_eq!(qp.resources.query_srq(srq).unwrap().limit, 0);
}

#[test]
fn the_size_bounds_both_the_receives_and_the_limit() {
    let (mut qp, srq) = sharing();
    qp.receives(2);
    assert!(qp.resources.modify_srq(srq, Some(1), None).is_err());
    assert!(qp.resources.modify_srq(srq, Some(2), Some(3)).is_err());
    assert_eq!(qp.resources.query_srq(srq), Ok(SrqAttributes { requests: 32, sges: 4, limit: 0 }));
    qp.resources.modify_srq(srq, Some(2), None).unwrap();
    assert_eq!(qp.post_receive(9, &[]), Err(VerbError::Full("receive queue")));
}

#[test]
fn an_error_flushes_only_the_receive_in_hand() {
    let (mut qp, _) = sharing();
    qp.receives(2).feed(send(0, fresh(256)).at(First)).enter(QpState::Error);
    qp.completes_receives(&[(0, Flushed)]).raises(&[QpEvent::LastReceiveReached]);
    qp.enter(QpState::Error).raises(&[]).enter(QpState::Reset).connect();
    qp.feed(small(0)).completes_receives(&[(1, Success)]);
}

#[test]
fn a_queue_pair_that_shares_has_no_queue_of_its_own() {
    let (mut qp, _) = sharing();
    let error = qp.qp.post_receive(&ReceiveRequest { id: WorkId(0), list: &[] }).unwrap_err();
    assert_eq!(error.to_string(), "the queue pair has no receive queue of its own");
}
