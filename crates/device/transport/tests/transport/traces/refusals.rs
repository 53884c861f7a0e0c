//! Every fatal NAK: what draws it, and what each side then reports.

use super::prelude::*;

/// The last of `requests` draws the NAK and the event, and the one receive is flushed.
#[track_caller]
fn refused(plan: Plan, requests: impl Fn(RemoteAddress) -> Vec<Frame>, code: Nak, event: QpEvent) {
    let mut qp = Script::new(plan);
    let mut requests = requests(qp.at(0));
    let last = requests.pop().unwrap();
    for request in requests {
        qp.feed(request).drain();
    }
    qp.memory.journal.clear();
    let psn = last.headers.psn.get();
    qp.receives(1).feed(last).emits([nak(psn, code)]).raises(&[event]).is_untouched();
    qp.completes_receives(&[(0, Flushed)]).is_in(QpState::Error);
}

#[test]
fn an_opcode_out_of_sequence_is_an_invalid_request() {
    let (code, event) = (Nak::InvalidRequest, QpEvent::InvalidRequest);
    refused(RC, |_| vec![send(0, fresh(256)).at(Middle)], code, event);
    refused(RC, |at| vec![write(0, at, 8, fresh(8)).at(Last)], code, event);
    let first = |at| write(0, at, 600, fresh(256)).at(First);
    refused(RC, |at| vec![first(at), write(1, at, 8, fresh(8))], code, event);
    refused(RC, |at| vec![first(at), send(1, fresh(8)).at(Last)], code, event);
    refused(RC, |at| vec![first(at), read(1, at, 8)], code, event);
}

#[test]
fn an_operation_that_the_queue_pair_does_not_allow_is_an_invalid_request() {
    let (code, event) = (Nak::InvalidRequest, QpEvent::InvalidRequest);
    let without = |access| Plan { access: REMOTE - access, ..RC };
    refused(without(Access::REMOTE_WRITE), |at| vec![write(0, at, 8, fresh(8))], code, event);
    refused(without(Access::REMOTE_WRITE), |at| vec![atomic_write(0, at, fresh(8))], code, event);
    refused(without(Access::REMOTE_READ), |at| vec![read(0, at, 8)], code, event);
    refused(without(Access::REMOTE_ATOMIC), |at| vec![atomic(0, at)], code, event);
}

#[test]
fn a_wrong_length_or_alignment_is_an_invalid_request() {
    let cases: [fn(RemoteAddress) -> Frame; 9] = [
        |at| write(0, at, 8, fresh(12)),
        |at| write(0, at, 12, fresh(8)),
        |at| write(0, at, 600, fresh(252)).at(First),
        |at| write(0, at, 256, fresh(256)).at(First),
        |at| write(0, at, 260, fresh(260)),
        |at| read(0, at, MAX_MESSAGE_LENGTH + 1),
        |at| Frame { payload: fresh(4), ..read(0, at, 8) },
        |at| atomic(0, at.advance(4)),
        |at| atomic_write(0, at, fresh(4)),
    ];
    for case in cases {
        refused(RC, |at| vec![case(at)], Nak::InvalidRequest, QpEvent::AccessViolation);
    }
}

#[test]
fn a_bad_key_or_range_is_a_remote_access_error() {
    let cases: [fn(RemoteAddress) -> Frame; 6] = [
        |at| write(0, RemoteAddress { key: Key(at.key.0 ^ 1), ..at }, 8, fresh(8)),
        |at| write(0, at, MEMORY_LENGTH as u32 + 1, fresh(256)).at(First),
        |at| write(0, RemoteAddress { address: u64::MAX - 3, ..at }, 8, fresh(8)),
        |at| read(0, at.advance(1), MEMORY_LENGTH as u32),
        |at| atomic(0, at.advance(MEMORY_LENGTH as u32)),
        |_| atomic_write(0, FAR, fresh(8)),
    ];
    for case in cases {
        refused(RC, |at| vec![case(at)], Nak::RemoteAccess, QpEvent::AccessViolation);
    }
}

#[test]
fn more_reads_than_the_responder_can_hold_are_an_invalid_request() {
    let (code, event) = (Nak::InvalidRequest, QpEvent::AccessViolation);
    refused(Plan { depth: 0, ..RC }, |at| vec![read(0, at, 8)], code, event);
    let mut qp = Script::new(RC);
    for psn in 0..=128 {
        qp.feed(read(psn, FAR, 0));
    }
    qp.emits((0..128).map(|psn| response(psn, vec![])).chain([nak(128, code)])).raises(&[event]);
}

#[test]
fn a_failure_inside_a_send_completes_its_receive_and_raises_no_event() {
    let cases = [
        (send(1, fresh(45)).at(Last), LocalLength),
        (send(1, fresh(0)).at(Last), LocalLength),
        (send(1, fresh(8)), RemoteInvalidRequest),
    ];
    for (second, status) in cases {
        let mut qp = Script::new(RC);
        let buffer = qp.sge(0, 300);
        qp.receive_into(&[buffer]).receives(1).feed(send(0, fresh(256)).at(First)).feed(second);
        qp.emits([nak(1, Nak::InvalidRequest)]).holds(256, original(256, 100));
        qp.completes_receives(&[(0, status), (1, Flushed)]).raises(&[]);
    }
}

#[test]
fn a_receive_with_a_bad_key_is_a_remote_operation_error() {
    let mut qp = Script::new(RC);
    let key = qp.register(0..64, Access::empty());
    qp.receive_into(&[Sge { address: 0, length: 64, key }]).feed(send(0, fresh(8)));
    qp.emits([nak(0, Nak::RemoteOperation)]).completes_receives(&[(0, LocalProtection)]);
    qp.raises(&[]).is_untouched().is_in(QpState::Error);
}

#[test]
fn a_read_that_fails_late_does_not_blame_the_receive_of_a_later_send() {
    let mut qp = Script::new(RC);
    let key = qp.register(2000..3000, READ_WRITE);
    qp.receives(1).feed(read(0, RemoteAddress { address: 2000, key }, 8));
    qp.feed(send(1, fresh(256)).at(First)).resources.deregister(key).unwrap();
    qp.emits([nak(0, Nak::RemoteAccess)]).completes_receives(&[(0, Flushed)]);
    qp.raises(&[QpEvent::AccessViolation]);
}

#[test]
fn a_run_that_no_sender_could_make_is_refused() {
    let mut qp = Script::new(RC);
    let first = send(0, vec![]).at(First).headers;
    qp.receives(1).deliver(first, (&[], u32::MAX), Some(RC.mtu)).unwrap();
    qp.emits([nak(0, Nak::InvalidRequest)]);

    let mut qp = Script::new(RC);
    qp.receives(1).accept(&send(0, fresh(1024)), Some(PathMtu::Bytes512)).unwrap();
    qp.emits([nak(0, Nak::InvalidRequest)]).is_untouched();
}

#[test]
fn only_a_send_or_a_write_can_overlap_the_expected_packet() {
    let mut qp = Script::new(RC);
    let at = qp.at(0);
    qp.feed_burst(atomic_write(0xff_ffff, at, fresh(256 + 8))).emits([]).is_untouched();
}

#[test]
fn a_fatal_nak_fails_its_request_after_those_before_it_succeed() {
    let cases = [
        (Nak::InvalidRequest, RemoteInvalidRequest),
        (Nak::RemoteAccess, RemoteAccess),
        (Nak::RemoteOperation, RemoteOperation),
    ];
    for (code, status) in cases {
        for (operation, packets) in [(WRITE, 4), (READ, 3)] {
            let mut qp = Script::new(RC);
            qp.post_small(1).post(operation, 512).post_small(1).emits_count(packets);
            qp.feed(nak(2, code)).emits([]).completes(&[(0, Success), (1, status), (2, Flushed)]);
            qp.is_in(QpState::Error).raises(&[]);
        }
    }
}

#[test]
fn a_fatal_nak_is_not_pinned_on_an_earlier_read_whose_response_was_lost() {
    let mut qp = Script::new(RC);
    qp.post(READ, 8).post_small(1).emits_count(2);
    qp.feed(nak(1, Nak::InvalidRequest)).completes(&[]).emits([read(0, FAR, 8), small(1)]);
}

#[test]
fn a_response_that_does_not_suit_its_request_is_a_bad_response() {
    let cases = [
        (SEND, 8, response(0, fresh(8))),
        (READ, 8, atomic_ack(0, 1)),
        (READ, 8, response(0, fresh(12))),
        (READ, 8, response(0, fresh(4))),
        (READ, 600, response(0, fresh(252)).at(First)),
        (ATOMIC, 8, response(0, fresh(8))),
    ];
    for (operation, length, answer) in cases {
        let mut qp = Script::new(RC);
        qp.post(operation, length).emits_count(1).feed(answer);
        qp.completes(&[(0, BadResponse)]).is_untouched().is_in(QpState::Error);
    }
}
