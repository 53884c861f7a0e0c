//! Retries that begin with the missing packet alone.

use super::prelude::*;

const ROUND_TRIP: Duration = Duration::from_millis(1);
/// The first of the six packets that are outstanding after [`tried`].
const GAP: u32 = 11;

/// Has measured the round trip and met three gaps, and now tries the peer with a fourth.
fn tried() -> Script {
    tried_with(ROUND_TRIP)
}

fn tried_with(round_trip: Duration) -> Script {
    let mut qp = Script::on_fast_path(RC, round_trip);
    for psn in 0..GAP {
        qp.post_small(1).emits([small(psn)]);
        if psn >= 8 {
            qp.feed(nak(psn, Nak::Sequence)).emits([small(psn)]);
        }
        qp.wait(round_trip).feed(ack(psn)).completes(&[(psn.into(), Success)]);
    }
    qp.post_small(6).emits_count(6).qp.take_feedback();
    qp.feed(nak(GAP, Nak::Sequence)).emits([small(GAP)]);
    qp
}

#[test]
fn a_peer_that_leaps_is_sent_only_what_it_lacks_and_the_window_stays() {
    let mut qp = tried();
    qp.budget.window = 0;
    qp.feed(nak(GAP, Nak::Sequence)).emits([]);
    qp.feed(nak(GAP + 2, Nak::Sequence)).emits([small(GAP + 2)]);
    // The last packet was lost too.
    qp.feed(ack(GAP + 4)).emits([small(GAP + 5)]).feed(ack(GAP + 5)).emits([]);
    let feedback = qp.qp.take_feedback();
    assert_eq!((feedback.acknowledged_packets, feedback.loss), (6, Some(Loss::Stray)));
}

#[test]
fn new_requests_do_not_wait_for_the_answer() {
    tried().post_small(1).emits([small(GAP + 6)]);
}

#[test]
fn for_a_peer_that_keeps_nothing_the_retry_covers_the_rest_and_the_next_is_whole() {
    let mut qp = tried();
    assert_eq!(
        qp.feed(ack(GAP)).emits((GAP + 1..GAP + 6).map(small)).qp.take_feedback().loss,
        Some(Loss::Gap)
    );
    qp.feed(nak(GAP + 2, Nak::Sequence)).emits((GAP + 2..GAP + 6).map(small));
}

#[test]
fn an_early_retry_is_one_packet_and_a_timeout_is_all() {
    let mut qp = tried();
    qp.feed(nak(GAP + 2, Nak::Sequence)).emits([small(GAP + 2)]);
    qp.wait(3 * ROUND_TRIP).emits([small(GAP + 2)]);
    qp.wait(TIMEOUT).emits((GAP + 2..GAP + 6).map(small));
}

#[test]
fn an_early_retry_of_one_packet_waits_at_least_150_microseconds() {
    let mut qp = tried_with(Duration::from_micros(2));
    qp.feed(nak(GAP + 2, Nak::Sequence)).emits_count(1);
    assert_eq!(qp.qp.poll_timeout(), Some(qp.now + Duration::from_micros(150)));
}

#[test]
fn a_trial_that_gets_no_answer_goes_on_with_everything() {
    tried()
        .wait(3 * ROUND_TRIP)
        .emits([small(GAP)])
        .wait(6 * ROUND_TRIP)
        .emits((GAP..GAP + 6).map(small));
}

/// Streams 20,000 packets past a link that loses one in `period`, and gives how many were sent and
/// how often the window heard of a loss.
fn stream(reorder_buffers: usize, period: u32) -> (u32, u32) {
    const WINDOW: u32 = 256;
    let (mut from, mut to) = (
        Script::on_fast_path(RC, ROUND_TRIP),
        Script::new(Plan { side: 1, reorder_buffers, ..RC }),
    );
    let write = Operation::Write { to: to.at(0), immediate: None };
    let (mut posted, mut completed, mut sent, mut losses) = (0, 0, 0, 0);
    while completed < 1000 {
        while posted < 1000.min(completed + 32) {
            from.post(write, 20 * 256);
            posted += 1;
        }
        let room = |qp: &Script| SendBudget { window: WINDOW - qp.qp.in_flight(), ..PLENTY };
        while let (budget, from) = (room(&from), &mut from)
            && let Some(burst) = from.transmit(budget)
        {
            for packet in burst.split(RC.mtu) {
                sent += 1;
                // The first are spared, for the round trip to be measured.
                if sent < 3000 || sent % period != 0 {
                    to.accept(&packet, None).unwrap();
                }
            }
        }
        from.wait(ROUND_TRIP);
        to.drain().iter().for_each(|answer| from.accept(answer, None).unwrap());
        losses += u32::from(from.qp.take_feedback().loss > Some(Loss::Stray));
        let cq = from.send_cq;
        completed += from.poll(cq).iter().inspect(|it| assert_eq!(it.status, Success)).count();
    }
    (sent, losses)
}

#[test]
fn steady_loss_costs_little_with_a_reorder_buffer_and_is_survived_without() {
    let ((keeping, losses), (dropping, _)) = (stream(1, 101), stream(0, 101));
    assert!(keeping < 21_500 && dropping > 40_000, "{keeping} and {dropping} packets");
    assert!(losses <= 5, "{losses} losses");
}

#[test]
fn frequent_gaps_are_congestion_even_if_they_are_mended() {
    let (sent, losses) = stream(1, 21);
    assert!(sent < 23_000 && losses > 100, "{sent} packets and {losses} losses");
}
