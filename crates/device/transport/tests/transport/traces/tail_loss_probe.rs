//! Retries ahead of the ACK timeout, on a path that is known to lose packets.

use super::prelude::*;

const ROUND_TRIP: Duration = Duration::from_millis(1);

/// Sends PSNs 0 to 8, of which the last is lost once if `with_loss`.
fn after_round_trips(plan: Plan, round_trip: Duration, with_loss: bool) -> Script {
    let mut qp = Script::new(plan);
    for psn in 0..9 {
        qp.post_small(1).emits([small(psn)]);
        if psn == 8 && with_loss {
            qp.feed(nak(psn, Nak::Sequence)).emits([small(psn)]);
        }
        qp.wait(round_trip).feed(ack(psn)).completes(&[(psn.into(), Success)]);
    }
    qp
}

fn next_wait(qp: &Script) -> Duration {
    qp.qp.poll_timeout().unwrap() - qp.now
}

#[test]
fn a_path_without_loss_waits_the_whole_timeout() {
    let mut qp = after_round_trips(RC, ROUND_TRIP, false);
    assert_eq!(next_wait(qp.post_small(1).emits_count(1)), TIMEOUT);
}

#[test]
fn early_retries_back_off_and_spend_no_retry_count() {
    let mut qp = after_round_trips(Plan { retry_count: 1, ..RC }, ROUND_TRIP, true);
    let start = qp.post_small(1).emits([small(9)]).now;
    for round_trips in [3, 6, 12, 24] {
        qp.wait(ROUND_TRIP * round_trips - TICK).emits([]).wait(TICK).emits([small(9)]);
    }
    assert_eq!(qp.qp.poll_timeout(), Some(start + TIMEOUT));
    while qp.qp.poll_timeout().is_some() {
        let wait = next_wait(&qp);
        qp.wait(wait).drain();
    }
    assert_eq!(qp.completes(&[(9, RetryExceeded)]).now, start + 2 * TIMEOUT);
}

#[test]
fn a_nak_for_the_gap_of_an_early_retry_starts_no_other() {
    let mut qp = after_round_trips(RC, ROUND_TRIP, true);
    qp.post_small(2).emits_count(2).wait(3 * ROUND_TRIP).emits_count(2);
    qp.feed(nak(9, Nak::Sequence)).emits([]);
}

#[test]
fn a_short_round_trip_still_waits_half_a_millisecond() {
    let mut qp = after_round_trips(RC, Duration::from_micros(2), true);
    assert_eq!(next_wait(qp.post_small(1).emits_count(1)), Duration::from_micros(500));
}

#[test]
fn an_old_loss_is_forgotten() {
    let mut qp = after_round_trips(RC, ROUND_TRIP, true);
    qp.wait(Duration::from_secs(10));
    assert_eq!(next_wait(qp.post_small(1).emits_count(1)), TIMEOUT);
}

#[test]
fn a_loss_without_measurements_is_not_enough() {
    let mut qp = Script::new(RC);
    qp.post_small(1).emits_count(1).feed(nak(0, Nak::Sequence)).emits_count(1);
    assert_eq!(next_wait(&qp), TIMEOUT);
}
