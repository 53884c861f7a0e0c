//! When a requester sends again after a loss, and when it gives up.

use super::prelude::*;

/// Soft-RoCE once began a retry for every NAK, until its retry count was gone.
#[test]
fn retry_storm_many_naks_for_one_gap_start_one_retry() {
    let mut qp = Script::new(Plan { retry_count: 2, ..RC });
    qp.post_small(6).emits((0..6).map(small));
    qp.feed(nak(2, Nak::Sequence)).emits((2..6).map(small));
    qp.completes(&[(0, Success), (1, Success)]);
    for _ in 0..50 {
        qp.feed(nak(2, Nak::Sequence)).emits([]);
    }
    // Of the two retries, exactly one is left.
    qp.wait(TIMEOUT).emits((2..6).map(small)).completes(&[]);
    qp.feed(nak(2, Nak::Sequence)).emits([]).is_in(QpState::ReadyToSend);
    qp.wait(TIMEOUT).emits([]);
    qp.completes(&[(2, RetryExceeded), (3, Flushed), (4, Flushed), (5, Flushed)]);
}

#[test]
fn retry_storm_many_out_of_order_responses_start_one_retry() {
    let mut qp = Script::new(Plan { retry_count: 1, ..RC });
    qp.post(READ, 40 * 256).post(ATOMIC, 8).post(SEND, 0).emits_count(3);
    qp.feed(response(0, fresh(256)).at(First)).emits([]);
    qp.feed(response(2, fresh(256)).at(Middle));
    qp.emits([read(1, FAR.advance(256), 39 * 256), atomic(40, FAR), send(41, vec![])]);
    for psn in 3..39 {
        qp.feed(response(psn, fresh(256)).at(Middle)).emits([]);
    }
    qp.feed(response(39, fresh(256)).at(Last)).feed(atomic_ack(40, 7)).feed(ack(41));
    qp.emits([]).completes(&[]);
    qp.feed_burst(response(1, fresh(39 * 256))).feed(atomic_ack(40, 7)).feed(ack(41)).emits([]);
    qp.completes(&[(0, Success), (1, Success), (2, Success)]);
}

#[test]
fn completions_go_on_while_a_retry_waits_for_the_link() {
    let mut qp = Script::new(RC);
    qp.post_small(4).emits_count(4);
    qp.feed(nak(0, Nak::Sequence)).feed(ack(1)).completes(&[(0, Success), (1, Success)]);
    qp.emits([small(2), small(3)]);
}

#[test]
fn progress_allows_another_retry_and_restores_the_count() {
    let mut qp = Script::new(Plan { retry_count: 1, ..RC });
    qp.post_small(10).emits_count(10);
    for psn in 0..10 {
        qp.feed(nak(psn, Nak::Sequence)).emits((psn..10).map(small));
    }
    qp.is_in(QpState::ReadyToSend);
}

#[test]
fn a_retry_resumes_inside_a_message() {
    let mut qp = Script::new(RC);
    qp.post(WRITE, 600).emits_count(3).feed(nak(1, Nak::Sequence));
    qp.emits([
        write(1, FAR, 600, original(256, 256)).at(Middle),
        write(2, FAR, 600, original(512, 88)).at(Last),
    ]);
}

#[test]
fn an_ack_past_a_read_shows_that_its_response_was_lost() {
    let mut qp = Script::new(RC);
    qp.post_small(1).post(READ, 8).post_small(1).emits_count(3);
    qp.feed(ack(2)).completes(&[(0, Success)]).emits([read(1, FAR, 8), small(2)]);
}

#[test]
fn stale_and_unasked_responses_are_ignored() {
    let mut qp = Script::new(RC);
    qp.post_small(3).emits_count(3).feed(ack(0)).completes(&[(0, Success)]);
    for psn in [0, 3, 1000, 0xff_ffff] {
        qp.feed(ack(psn)).feed(nak(psn, Nak::Sequence)).feed(nak(psn, Nak::RemoteAccess));
        qp.feed(not_ready(psn, RNR_TIMER)).feed(response(psn, fresh(8)));
        qp.emits([]).completes(&[]).is_untouched();
    }
}

#[test]
fn a_silent_peer_gets_the_first_try_and_retry_count_more() {
    for retry_count in [0, 1, 7] {
        let mut qp = Script::new(Plan { retry_count, ..RC });
        qp.receives(1).post_small(2);
        for _ in 0..=retry_count {
            qp.emits([small(0), small(1)]).wait(TIMEOUT - TICK).emits([]).completes(&[]).wait(TICK);
        }
        qp.emits([]).completes(&[(0, RetryExceeded), (1, Flushed)]);
        qp.completes_receives(&[(0, Flushed)]).is_in(QpState::Error).raises(&[]);
        assert_eq!(qp.qp.poll_timeout(), None);
    }
}

#[test]
fn the_timeout_doubles_with_its_code_above_a_floor_and_zero_is_for_ever() {
    let cases = [(0, None), (1, Some(1)), (14, Some(1)), (16, Some(4)), (31, Some(1 << 17))];
    for (ack_timeout, floors) in cases {
        let mut qp = Script::new(Plan { ack_timeout, ..RC });
        qp.post_small(1).emits_count(1);
        assert_eq!(qp.qp.poll_timeout(), floors.map(|floors| qp.now + TIMEOUT * floors));
    }
}

#[test]
fn progress_restarts_the_timer_and_later_requests_do_not() {
    let mut qp = Script::new(RC);
    qp.post_small(2).emits_count(2).wait(TIMEOUT / 2).feed(ack(0));
    qp.wait(TIMEOUT / 2).post_small(1).emits([small(2)]);
    qp.wait(TIMEOUT / 2).emits([small(1), small(2)]).feed(ack(2));
    assert_eq!(qp.qp.poll_timeout(), None);
}

#[test]
fn the_window_hears_of_acknowledged_packets_and_of_losses() {
    let mut qp = Script::new(RC);
    qp.post(WRITE, 1024).emits_count(4).feed(ack(0));
    assert_eq!(
        qp.qp.take_feedback(),
        Feedback { sent_packets: 4, acknowledged_packets: 1, ..Feedback::default() }
    );
    assert_eq!(qp.qp.in_flight(), 3);
    qp.feed(nak(3, Nak::Sequence));
    assert_eq!(
        qp.qp.take_feedback(),
        Feedback { acknowledged_packets: 2, loss: Some(Loss::Gap), ..Feedback::default() }
    );
    assert_eq!((qp.qp.in_flight(), qp.qp.take_feedback()), (0, Feedback::default()));
}
