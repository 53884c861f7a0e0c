//! How a responder puts packets in sequence, and whose packets it takes.

use super::prelude::*;

#[test]
fn a_gap_across_the_wrap_draws_one_nak() {
    let mut qp = Script::new(Plan { receive_psn: 0xff_ffff, ..RC });
    qp.receives(2).feed(small(0)).emits([nak(0xff_ffff, Nak::Sequence)]);
    qp.feed(small(1)).emits([]).is_untouched();
    qp.feed(small(0xff_ffff)).emits([ack(0xff_ffff)]);
    qp.feed(small(1)).emits([nak(0, Nak::Sequence)]);
}

#[test]
fn a_requester_counts_across_the_wrap() {
    let mut qp = Script::new(Plan { send_psn: 0xff_fffe, ..RC });
    qp.post_small(1).post(READ, 512).post_small(1);
    qp.emits([small(0xff_fffe), read(0xff_ffff, FAR, 512), small(1)]);
    qp.feed_burst(response(0xff_ffff, fresh(512))).feed(ack(1)).holds(0, fresh(512));
    qp.completes(&[(0, Success), (1, Success), (2, Success)]);
    assert_eq!(qp.qp.attributes().send_psn, Psn::new(2));
}

#[test]
fn half_the_circle_behind_is_a_duplicate_and_the_rest_is_early() {
    let mut qp = Script::new(RC);
    qp.feed(small(Psn::HALF)).emits([ack(0xff_ffff)]);
    qp.feed(small(Psn::HALF - 1)).emits([nak(0, Nak::Sequence)]);
}

#[test]
fn a_duplicate_is_acknowledged_but_not_carried_out() {
    let mut qp = Script::new(RC);
    let stored = write(1, qp.at(2000), 8, fresh(8));
    qp.receives(2).feed(small(0)).feed(stored.clone()).emits([ack(1)]).memory.journal.clear();
    qp.feed(small(0)).emits([ack(1)]).feed(stored).emits([ack(1)]);
    qp.is_untouched().completes_receives(&[(0, Success)]);
}

#[test]
fn only_the_new_part_of_an_overlapping_run_is_placed() {
    let mut qp = Script::new(RC);
    qp.receives(1).feed_burst(send(0, vec![1; 512]).at(First)).feed_burst(send(0, fresh(700)));
    qp.emits([ack(2)]).holds(0, vec![1; 512]).holds(512, fresh(700).split_off(512));
    assert_eq!(qp.received()[0].length, 700);
}

#[test]
fn an_ack_is_sent_when_asked_for_and_counts_messages() {
    let mut qp = Script::new(RC);
    qp.receives(3).feed(small(0).with(|headers| headers.ack_request = false)).emits([]);
    let acks = qp.feed(small(1)).feed(send(2, fresh(256)).at(First)).drain();
    let body = Body::Acknowledge(Aeth { syndrome: Syndrome::ACK, msn: Msn::new(2) });
    let headers = Headers::new(Service::Rc, RC.peer(), Psn::new(2), body);
    assert_eq!(acks, [Frame { headers, payload: Vec::new() }]);
}

#[test]
fn a_nak_that_has_not_left_gives_way_to_the_missing_packet() {
    let mut qp = Script::new(RC);
    qp.receives(1).feed(small(1)).feed(small(0).with(|headers| headers.ack_request = false));
    qp.emits([ack(0)]);
}

#[test]
fn responses_leave_in_the_order_of_their_requests() {
    let mut qp = Script::new(RC);
    let (at, word) = (qp.at(2048), qp.memory.word(4096));
    qp.receives(1).feed(read(0, at, 8)).feed(atomic(1, at.advance(2048))).feed(small(2));
    qp.emits([response(0, original(2048, 8)), atomic_ack(1, word), ack(2)]);
}

#[test]
fn packets_of_another_sender_service_or_partition_are_not_admitted() {
    let mut qp = Script::new(RC);
    qp.receives(1);
    let uc = small(0).with(|headers| headers.service = Service::Uc);
    let partition = small(0).with(|headers| headers.partition = PartitionKey(0x8001));
    assert_eq!([uc, partition].map(|frame| qp.accept(&frame, None)), [Err(NotAdmitted); 2]);
    let inward = RC.route().reversed();
    let other = Gid([9; 16]);
    for route in [Route { source: other, ..inward }, Route { destination: other, ..inward }] {
        let headers = small(0).headers;
        let incoming =
            Incoming { route: &route, headers, payload: &[][..], length: 0, burst_mtu: None };
        assert_eq!(qp.with(|qp, cx| qp.handle_packet(&incoming, cx)), Err(NotAdmitted));
    }
    qp.emits([]).completes_receives(&[]);
}
