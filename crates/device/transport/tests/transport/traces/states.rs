//! Changes of state, and what a queue pair does in each.

use QpState::*;

use super::prelude::*;

const DRAIN_AND_TELL: fn() -> QpChanges =
    || QpChanges { notify_when_drained: Some(true), ..to(SendQueueDrain) };

#[test]
fn a_refused_change_names_its_cause_and_changes_nothing() {
    let [init, receiving, sending] = RC.steps();
    let group = Route { destination: Gid([0xff; 16]), ..RC.route() };
    let cases = [
        (0, receiving, "a queue pair cannot go from Reset to ReadyToReceive"),
        (0, QpChanges { port: None, ..init }, "going from Reset to Init needs the attribute PORT"),
        (
            0,
            QpChanges { qkey: Some(QKEY), ..init },
            "going from Reset to Init cannot set the attribute QKEY",
        ),
        (0, QpChanges { port: Some(2), ..init }, "the device has only port 1"),
        (
            0,
            QpChanges { partition_index: Some(1), ..init },
            "the partition key index is 1, above the limit of 0",
        ),
        (
            1,
            QpChanges { peer: None, ..receiving },
            "going from Init to ReadyToReceive needs the attribute DEST_QPN",
        ),
        (
            1,
            QpChanges { route: Some(group), ..receiving },
            "a connection cannot lead to a multicast group",
        ),
        (
            1,
            QpChanges { responder_depth: Some(129), ..receiving },
            "the read depth is 129, above the limit of 128",
        ),
        (
            2,
            QpChanges { ack_timeout: Some(32), ..sending },
            "the ACK timeout is 32, above the limit of 31",
        ),
        (
            2,
            QpChanges { retry_count: Some(8), ..sending },
            "the retry count is 8, above the limit of 7",
        ),
        (
            2,
            QpChanges { assumed_state: Some(Init), ..sending },
            "the queue pair is not in the assumed state",
        ),
        (3, to(SendQueueError), "a queue pair cannot go from ReadyToSend to SendQueueError"),
    ];
    for (steps, changes, message) in cases {
        let mut qp = Script::in_reset(RC);
        RC.steps()[..steps].iter().for_each(|step| qp.modify(step).unwrap());
        let before = qp.qp.attributes();
        assert_eq!(qp.modify(&changes).unwrap_err().to_string(), message);
        assert_eq!(qp.qp.attributes(), before);
    }
}

#[test]
fn each_state_on_the_way_up_allows_one_thing_more() {
    let mut qp = Script::in_reset(RC);
    let mut abilities = Vec::new();
    for step in RC.steps() {
        let sends = qp.try_post(SEND, Data::List(&[]), SendFlags::empty()).is_ok();
        abilities.push((qp.post_receive(0, &[]).is_ok(), qp.accept(&ack(0), None).is_ok(), sends));
        qp.modify(&step).unwrap();
    }
    assert_eq!(abilities, [(false, false, false), (true, false, false), (true, true, false)]);
    qp.post_small(1).emits([small(0)]);
}

#[test]
fn the_first_request_before_ready_to_send_establishes_the_connection() {
    let mut qp = Script::in_reset(RC);
    RC.steps()[..2].iter().for_each(|step| qp.modify(step).unwrap());
    qp.receives(2).feed(small(0)).emits([ack(0)]).raises(&[QpEvent::Established]);
    qp.feed(small(1)).raises(&[]);
    Script::new(RC).receives(1).feed(small(0)).raises(&[]);
}

#[test]
fn the_error_state_flushes_old_and_new_requests_signalled_or_not() {
    let mut qp = Script::new(Plan { signal_all: false, ..RC });
    qp.receives(1).post_small(1).emits_count(1).post_small(1).feed(read(0, FAR, 0)).enter(Error);
    qp.receives(1).post_small(1).emits([]).completes(&[(0, Flushed), (1, Flushed), (2, Flushed)]);
    qp.completes_receives(&[(0, Flushed), (1, Flushed)]).raises(&[]);
    assert_eq!((qp.accept(&small(1), None), qp.qp.poll_timeout()), (Err(NotAdmitted), None));
}

#[test]
fn a_reset_forgets_everything_without_completions() {
    let mut qp = Script::new(RC);
    qp.receives(2).post_small(2).emits_count(2).feed(send(0, fresh(256)).at(First)).enter(Reset);
    assert_eq!((qp.qp.in_flight(), qp.qp.poll_timeout()), (0, None));
    qp.completes(&[]).completes_receives(&[]).connect();
    qp.emits([]).feed(small(0)).emits([not_ready(0, RNR_TIMER)]);
    qp.post(SEND, 0).emits([send(0, vec![])]);
}

#[test]
fn draining_finishes_and_retries_what_has_started_and_holds_the_rest() {
    let mut qp = Script::new(RC);
    qp.post(SEND, 600).post_small(1).transmit(SendBudget { burst: 1, ..PLENTY }).unwrap();
    qp.modify(&DRAIN_AND_TELL()).unwrap();
    qp.emits_count(2).wait(TIMEOUT).emits_count(3).raises(&[]);
    assert!(qp.qp.attributes().draining);
    qp.feed(ack(2)).emits([]).completes(&[(0, Success)]).raises(&[QpEvent::SendQueueDrained]);
    assert!(!qp.qp.attributes().draining);
    qp.feed(read(0, FAR, 0)).emits([response(0, vec![])]).raises(&[]);
    qp.enter(ReadyToSend).emits([small(3)]);
}

#[test]
fn an_idle_queue_is_drained_at_once_and_says_so_only_if_asked() {
    let mut qp = Script::new(RC);
    qp.enter(SendQueueDrain).raises(&[]).enter(ReadyToSend).modify(&DRAIN_AND_TELL()).unwrap();
    qp.raises(&[QpEvent::SendQueueDrained]);
}

#[test]
fn a_failed_unreliable_send_stops_only_the_send_queue_until_it_is_restarted() {
    for kind in [QpKind::Uc, QpKind::Ud] {
        let mut qp = Script::of_kind(kind);
        qp.post_list(SEND, &[Sge { address: 0, length: 8, key: Key(1) }]).post_small(1).emits([]);
        qp.post_small(1).completes(&[(0, LocalProtection), (1, Flushed), (2, Flushed)]);
        qp.is_in(SendQueueError).receives(1).feed(small(0)).completes_receives(&[(0, Success)]);
        qp.enter(ReadyToSend).post_small(1).emits_count(1).completes(&[(3, Success)]);
    }
}
