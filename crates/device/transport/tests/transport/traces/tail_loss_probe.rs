//! Retries ahead of the ACK timeout, and what else a queue pair takes from its path.

use std::time::Instant;

use super::prelude::*;

const ROUND_TRIP: Duration = Duration::from_millis(1);

fn advised(plan: Plan, advice: Advice) -> Script {
    let mut qp = Script::new(plan);
    qp.qp.advise(advice);
    qp
}

fn probing(wait: Duration) -> Advice {
    Advice { probe_timeout: Some(wait), ..Advice::default() }
}

fn next_wait(qp: &Script) -> Duration {
    qp.qp.poll_timeout().unwrap() - qp.now
}

/// The wait before the first probe, on a path that has seen `history`.
fn first_wait(history: Feedback, then: Duration) -> Duration {
    let mut qp = Script::new(Plan { ack_timeout: 21, ..RC });
    let (mut window, share) =
        (CongestionWindow::new(1 << 20, RC.mtu, Instant::now()), &mut Share::default());
    window.update(qp.now, share, 0, RC.mtu, history);
    let now = qp.wait(then).now;
    window.account(now, share, &mut qp.qp);
    next_wait(qp.post_small(1).emits_count(1))
}

#[test]
fn probes_are_there_from_the_first_packet_and_come_sooner_after_a_loss() {
    let measured =
        Feedback { round_trip: Some(Sample::Exact(4 * ROUND_TRIP)), ..Feedback::default() };
    let lossy = Feedback { loss: Some(Loss::Gap), ..measured };
    let histories = [(Feedback::default(), 0), (measured, 0), (lossy, 0), (lossy, 11)];
    assert_eq!(
        histories.map(|(history, then)| first_wait(history, Duration::from_secs(then)).as_millis()),
        [200, 50, 10, 50]
    );
}

#[test]
fn early_retries_back_off_and_spend_no_retry_count() {
    let mut qp = advised(Plan { retry_count: 1, ..RC }, probing(3 * ROUND_TRIP));
    let start = qp.post_small(1).emits([small(0)]).now;
    for round_trips in [3, 6, 12, 24] {
        qp.wait(ROUND_TRIP * round_trips - TICK).emits([]).wait(TICK).emits([small(0)]);
    }
    assert_eq!(qp.qp.poll_timeout(), Some(start + TIMEOUT));
    while qp.qp.poll_timeout().is_some() {
        let wait = next_wait(&qp);
        qp.wait(wait).drain();
    }
    assert_eq!(qp.completes(&[(0, RetryExceeded)]).now, start + 2 * TIMEOUT);
}

#[test]
fn the_first_probe_is_one_packet_and_the_next_is_all() {
    let mut qp = advised(RC, probing(ROUND_TRIP));
    qp.post_small(3).emits_count(3).wait(ROUND_TRIP).emits([small(0)]);
    // Nor does a NAK for the same gap start another.
    qp.feed(nak(0, Nak::Sequence)).emits([]).feed(ack(0));
    assert!(matches!(qp.qp.take_feedback().loss, Some(Loss::Suspected(_))));
    qp.wait(ROUND_TRIP).emits([small(1), small(2)]);
}

#[test]
fn a_short_round_trip_still_waits_half_a_millisecond() {
    let mut qp = advised(RC, probing(Duration::from_micros(6)));
    assert_eq!(next_wait(qp.post_small(1).emits_count(1)), Duration::from_micros(500));
}

#[test]
fn a_timeout_is_never_shorter_than_the_path() {
    let mut qp = advised(RC, Advice { least_timeout: 2 * TIMEOUT, ..probing(100 * TIMEOUT) });
    // Each is halved by a probe.
    assert_eq!(next_wait(qp.post_small(1).emits_count(1)), 4 * TIMEOUT);
    assert_eq!(next_wait(qp.wait(4 * TIMEOUT).emits_count(1)), 4 * TIMEOUT);
    assert_eq!(next_wait(qp.wait(4 * TIMEOUT).emits_count(1)), TIMEOUT);
}

#[test]
fn congestion_excuses_only_so_many_timeouts() {
    let advice = Advice { is_full: true, is_congested: true, ..Advice::default() };
    let mut qp = advised(Plan { retry_count: 0, ..RC }, advice);
    qp.post_small(1).emits_count(1).feed(nak(0, Nak::Sequence)).emits_count(1);
    (0..16).for_each(|_| _ = qp.wait(TIMEOUT).emits_count(1));
    qp.wait(TIMEOUT).completes(&[(0, RetryExceeded)]);
}
