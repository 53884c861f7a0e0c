//! A receiver that is not ready.

use super::prelude::*;

#[test]
fn a_send_without_a_receive_is_put_off_and_what_follows_is_dropped() {
    let mut qp = Script::new(RC);
    qp.feed(send(0, fresh(8))).emits([not_ready(0, RNR_TIMER)]);
    qp.feed(send(1, fresh(8))).emits([]).is_untouched();
    qp.feed(send(0, fresh(8))).emits([not_ready(0, RNR_TIMER)]);
    qp.receives(1).feed(send(0, fresh(8))).emits([ack(0)]).completes_receives(&[(0, Success)]);
}

#[test]
fn a_write_needs_its_receive_only_for_the_last_packet() {
    let mut qp = Script::new(RC);
    let mut packets =
        write_with_immediate(0, qp.at(2000), fresh(300)).split(RC.mtu).collect::<Vec<_>>();
    let last = packets.pop().unwrap();
    qp.feed(packets.remove(0)).feed(last.clone()).emits([not_ready(1, RNR_TIMER)]);
    qp.receives(1).feed(last).emits([ack(1)]).holds(2000, fresh(300)).holds(0, original(0, 1024));
    let Completion { operation, length, trailer, .. } = qp.received()[0];
    assert_eq!((operation, length), (Completed::ReceiveWrite, 300));
    assert_eq!(trailer, Trailer::Immediate(IMMEDIATE));
}

#[test]
fn the_requester_waits_as_long_as_the_nak_says() {
    for (code, microseconds) in [(1, 10), (2, 20), (3, 30), (14, 1280), (31, 491_520), (0, 655_360)]
    {
        let mut qp = Script::new(RC);
        let refusal = not_ready(1, RnrTimer::from_code(code).unwrap());
        qp.post_small(2).emits_count(2).feed(refusal).completes(&[(0, Success)]);
        assert_eq!(qp.qp.take_feedback().loss, None);
        qp.post_small(1).wait(Duration::from_micros(microseconds) - TICK).emits([]);
        qp.wait(TICK).emits([small(1), small(2)]);
    }
}

#[test]
fn each_wait_uses_one_rnr_retry_however_many_naks_arrive() {
    for rnr_retry_count in [0, 1, 6] {
        let mut qp = Script::new(Plan { rnr_retry_count, retry_count: 0, ..RC });
        qp.post_small(2).emits_count(2);
        for _ in 0..rnr_retry_count {
            qp.feed(not_ready(0, RNR_TIMER)).feed(not_ready(0, RNR_TIMER));
            qp.feed(nak(0, Nak::Sequence)).emits([]).wait(RNR_TIMER.duration()).emits_count(2);
        }
        qp.completes(&[]).feed(not_ready(0, RNR_TIMER));
        qp.completes(&[(0, RnrRetryExceeded), (1, Flushed)]).is_in(QpState::Error);
    }
}

#[test]
fn progress_restores_the_rnr_retries() {
    let mut qp = Script::new(Plan { rnr_retry_count: 1, ..RC });
    qp.post_small(3).emits_count(3);
    for psn in 0..3 {
        qp.feed(not_ready(psn, RNR_TIMER)).wait(RNR_TIMER.duration()).emits((psn..3).map(small));
    }
}

#[test]
fn seven_waits_for_ever_even_through_losses() {
    let mut qp = Script::new(Plan { retry_count: 1, ..RC });
    qp.post_small(1).emits_count(1);
    for _ in 0..300 {
        qp.feed(not_ready(0, RNR_TIMER)).wait(RNR_TIMER.duration()).emits([small(0)]);
        qp.wait(TIMEOUT).emits([small(0)]);
    }
    qp.feed(ack(0)).completes(&[(0, Success)]);
}
