//! Reads and atomics whose requests or responses come twice.

use super::prelude::*;

#[test]
fn a_duplicate_read_is_answered_from_where_it_asks() {
    let mut qp = Script::new(RC);
    let at = qp.at(1000);
    qp.feed(read(0, at, 600)).emits(response(0, original(1000, 600)).split(RC.mtu));
    qp.feed(read(1, at.advance(256), 344));
    qp.emits([
        response(1, original(1256, 256)).at(First),
        response(2, original(1512, 88)).at(Last),
    ]);
    assert_eq!(qp.qp.attributes().receive_psn, Psn::new(3));
}

#[test]
fn a_duplicate_read_cuts_short_the_response_under_way() {
    let mut qp = Script::new(RC);
    let at = qp.at(0);
    qp.feed(read(0, at, 1024)).transmit(SendBudget { burst: 2, ..PLENTY }).unwrap();
    qp.feed(read(1, at.advance(256), 768)).emits(response(1, original(256, 768)).split(RC.mtu));
}

#[test]
fn a_duplicate_that_matches_no_request_is_dropped() {
    let mut qp = Script::new(RC);
    let at = qp.at(0);
    qp.feed(read(0, at, 512)).feed(atomic(2, at)).emits_count(3).memory.journal.clear();
    let bad_key = RemoteAddress { key: Key(1), ..at };
    for stray in [read(1, at, 512), read(2, at, 8), atomic(0, at), read(0, bad_key, 512)] {
        qp.feed(stray).emits([]).is_untouched().is_in(QpState::ReadyToSend);
    }
}

#[test]
fn a_duplicate_atomic_gets_its_first_result_whatever_the_depth() {
    let mut qp = Script::new(Plan { depth: 1, ..RC });
    let (at, word) = (qp.at(64), qp.memory.word(64));
    let result = |psn| atomic_ack(psn, word + 5 * u64::from(psn));
    for psn in 0..200 {
        qp.feed(atomic(psn, at)).emits([result(psn)]);
    }
    for psn in 72..200 {
        qp.feed(atomic(psn, at)).emits([result(psn)]);
    }
    qp.feed(atomic(71, at)).emits([]);
    assert_eq!(qp.memory.word(64), word + 1000);
}

#[test]
fn an_atomic_write_is_stored_once_and_answered_as_an_empty_read() {
    let mut qp = Script::new(RC);
    let at = qp.at(64);
    qp.feed(atomic_write(0, at, fresh(8))).emits([response(0, vec![])]).holds(64, fresh(8));
    qp.feed(atomic_write(0, at, vec![0; 8])).emits([response(0, vec![])]).holds(64, fresh(8));
}

#[test]
fn linux_may_resume_a_read_without_a_first_packet() {
    let mut qp = Script::new(RC);
    qp.post(READ, 600).emits_count(1).feed(response(0, vec![1; 256]).at(First));
    qp.feed(response(2, vec![3; 88]).at(Last)).emits([read(1, FAR.advance(256), 344)]);
    qp.feed(response(1, vec![2; 256]).at(Middle)).feed(response(2, vec![3; 88]).at(Last));
    qp.completes(&[(0, Success)]).holds(0, [vec![1; 256], vec![2; 256], vec![3; 88]].concat());
}

#[test]
fn only_the_new_part_of_a_repeated_response_is_placed() {
    let mut qp = Script::new(RC);
    qp.post(READ, 600).emits_count(1).feed(response(0, vec![1; 256]).at(First));
    qp.feed_burst(response(0, vec![2; 600])).completes(&[(0, Success)]);
    qp.feed_burst(response(0, vec![3; 600])).holds(0, vec![1; 256]).holds(256, vec![2; 344]);
}

#[test]
fn a_long_read_is_split_and_a_retry_keeps_to_the_same_boundaries() {
    let mut qp = Script::new(RC);
    qp.budget.read = 4;
    let rest = [read(4, FAR.advance(1024), 1024), read(8, FAR.advance(2048), 52)];
    qp.post(READ, 2100).emits([read(0, FAR, 1024)].into_iter().chain(rest.clone()));
    qp.budget.read = 64;
    qp.feed(response(0, fresh(256)).at(First)).wait(TIMEOUT);
    qp.emits([read(1, FAR.advance(256), 768)].into_iter().chain(rest));
}
