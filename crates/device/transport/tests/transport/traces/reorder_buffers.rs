//! A responder that keeps what follows a gap.

use super::prelude::*;

const KEEPING: Plan = Plan { reorder_buffers: 1, ..RC };

/// Has carried out the PSN before `next`.
fn in_step(next: u32) -> Script {
    let first = Psn::new(next).previous().get();
    let mut qp = Script::new(Plan { receive_psn: first, ..KEEPING });
    let nothing = write(first, qp.at(0), 0, vec![]);
    qp.feed(nothing).emits([ack(first)]);
    qp
}

#[test]
fn kept_requests_take_effect_in_order_once_the_gap_fills() {
    let mut qp = in_step(0xff_ffff);
    let at = qp.at(2048);
    qp.receives(2).feed(read(3, at, 8)).emits([nak(0xff_ffff, Nak::Sequence)]);
    qp.feed_burst(write(0, at, 600, fresh(600))).feed(small(4)).feed(small(4));
    qp.emits([]).is_untouched().completes_receives(&[]);
    qp.feed(small(0xff_ffff)).emits([response(3, fresh(8)), ack(4)]).holds(2048, fresh(600));
    qp.completes_receives(&[(0, Success), (1, Success)]);
}

#[test]
fn each_gap_draws_one_nak_when_its_turn_comes() {
    let mut qp = in_step(0);
    qp.receives(8).feed(small(1)).feed(small(5)).feed(small(7)).emits([nak(0, Nak::Sequence)]);
    qp.feed(small(0)).emits([ack(1)]).feed(small(3)).emits([nak(2, Nak::Sequence)]);
    qp.feed(small(7)).emits([]).feed(small(2)).emits([ack(3)]);
    qp.feed(small(4)).emits([ack(5)]).feed(small(5)).emits([ack(5)]);
    assert_eq!(qp.feed(small(6)).emits([ack(7)]).received().len(), 8);
}

#[test]
fn a_retry_may_overlap_what_is_kept() {
    let mut qp = in_step(0);
    let message = fresh(1000);
    qp.receives(1).feed_burst(send(1, message[256..].to_vec()).at(Last)).emits_count(1);
    qp.feed_burst(send(0, message[..512].to_vec()).at(First)).emits([ack(3)]).holds(0, message);
}

#[test]
fn a_kept_request_is_judged_when_its_turn_comes() {
    let mut qp = in_step(0);
    let (good, bad) = (qp.at(2048), RemoteAddress { key: Key(1), ..qp.at(2048) });
    qp.feed(write(1, bad, 8, fresh(8))).feed(write(2, good, 8, fresh(8))).emits_count(1);
    qp.is_in(QpState::ReadyToSend).feed(write(0, good, 0, vec![]));
    qp.emits([nak(1, Nak::RemoteAccess)]).is_in(QpState::Error).is_untouched();
}

#[test]
fn a_wait_for_a_receive_drops_the_rest() {
    let mut qp = in_step(0);
    qp.receives(1).feed(small(1)).feed(small(2)).feed(small(0)).emits([not_ready(1, RNR_TIMER)]);
    qp.feed(small(3)).receives(3).feed(small(1)).emits([ack(1)]).feed(small(2)).emits([ack(2)]);
}

#[test]
fn a_reorder_buffer_reaches_1024_packets() {
    let mut qp = in_step(0);
    let at = qp.at(0);
    for psn in (0..1100).rev() {
        qp.feed(write(psn, at, 8, fresh(8)));
    }
    qp.emits([ack(1023)]);
}

#[test]
fn nothing_is_kept_before_the_first_request_or_across_a_reset() {
    let mut qp = Script::new(KEEPING);
    qp.receives(1).feed(small(1)).feed(small(0)).emits([ack(0)]).feed(small(2));
    qp.enter(QpState::Reset).connect();
    qp.receives(4).feed(small(0)).feed(small(3)).feed(small(1)).emits([ack(1)]);
}

#[test]
fn queue_pairs_share_the_reorder_buffers_and_an_abandoned_one_is_taken() {
    for (pause, acknowledged) in [(999, 1), (1000, 2)] {
        let mut qp = in_step(0);
        qp.feed(small(1));
        let (setup, mtu) = (*qp.qp.setup(), qp.plan.mtu);
        let other = QueuePair::create(Qpn::new(7), &setup, mtu, &mut qp.resources).unwrap();
        let first = std::mem::replace(&mut qp.qp, other);
        qp.plan.receive_psn = 0;
        qp.connect();
        qp.wait(Duration::from_millis(pause)).receives(3);
        qp.feed(small(0)).feed(small(2)).feed(small(1)).emits([ack(acknowledged)]);
        qp.qp = first;
        qp.receives(2).feed(small(0)).emits([ack(2 - acknowledged)]);
    }
}

#[test]
fn only_the_lost_read_responses_are_asked_for_again() {
    let mut qp = Script::on_fast_path(KEEPING, Duration::from_millis(1));
    qp.post(READ, 8 * 256).emits([read(0, FAR, 8 * 256)]);
    let data = fresh(8 * 256);
    let part = |index: u32| response(index, data[index as usize * 256..][..256].to_vec());
    qp.feed(part(0).at(First)).feed(part(3).at(Middle));
    qp.emits([read(1, FAR.advance(256), 2 * 256)]);
    qp.feed(part(4).at(Middle)).feed(part(6).at(Middle)).feed(part(7).at(Last)).emits([]);
    qp.feed(part(1).at(First)).feed(part(2).at(Last)).completes(&[]);
    qp.emits([read(5, FAR.advance(5 * 256), 256)]);
    qp.feed(part(5)).emits([]).completes(&[(0, Success)]).holds(0, data.clone());
}
