//! The window that all queue pairs to one peer share. Packets here are 1 KiB.

use std::time::Instant;

use super::prelude::*;

const MTU: PathMtu = PathMtu::Bytes1024;
/// So short that the path is fast, and nothing is paced.
const ROUND_TRIP: Duration = Duration::from_micros(5);
const QUIET: Feedback =
    Feedback { sent_packets: 0, acknowledged_packets: 0, round_trip: None, loss: None };
const LOST: Feedback = Feedback { loss: Some(Loss::Gap), ..QUIET };

struct Path {
    now: Instant,
    round_trip: Duration,
    window: CongestionWindow,
    shares: [Share; 2],
}

impl Path {
    fn new(largest_packets: u64) -> Self {
        let now = Instant::now();
        Self {
            now,
            round_trip: ROUND_TRIP,
            window: CongestionWindow::new(largest_packets << 10, MTU, now),
            shares: Default::default(),
        }
    }

    /// With a window of 64.
    fn opened(largest_packets: u64) -> Self {
        let mut path = Self::new(largest_packets);
        assert_eq!([16, 32].map(|packets| path.exchange(packets)), [32, 64]);
        path.now += 10 * ROUND_TRIP;
        path
    }

    fn report(&mut self, qp: usize, in_flight: u32, feedback: Feedback) -> &mut Self {
        self.window.update(self.now, &mut self.shares[qp], in_flight, MTU, feedback);
        self
    }

    fn room(&self, own: u32) -> u32 {
        self.window.room(own, MTU, self.now)
    }

    /// Sends `packets`, has them acknowledged, and returns the room then.
    fn exchange(&mut self, packets: u32) -> u32 {
        let round_trip = Some(Sample::Exact(self.round_trip));
        self.report(0, packets, QUIET);
        self.now += self.round_trip + TICK;
        self.report(0, 0, Feedback { acknowledged_packets: packets, round_trip, ..QUIET }).room(0)
    }

    fn round_trip(&mut self) -> u32 {
        self.exchange(self.room(0))
    }
}

#[test]
fn a_full_window_doubles_each_round_trip_up_to_the_peers_buffer() {
    let mut path = Path::opened(600);
    assert_eq!([(); 5].map(|()| path.round_trip()), [128, 256, 512, 600, 600]);
}

#[test]
fn a_window_that_is_hardly_used_does_not_grow() {
    let mut path = Path::opened(600);
    assert_eq!([(); 3].map(|()| path.exchange(31)), [64; 3]);
}

#[test]
fn a_burst_of_losses_shrinks_it_once_and_then_it_grows_slowly() {
    let mut path = Path::opened(600);
    assert_eq!(path.report(0, 0, LOST).report(1, 0, LOST).report(0, 0, LOST).room(0), 32);
    assert_eq!([(); 3].map(|()| path.round_trip()), [36, 40, 44]);
    assert_eq!(path.report(0, 0, LOST).room(0), 30);
}

#[test]
fn marks_shrink_it_once_in_a_round_trip_and_stray_losses_never() {
    let mut path = Path::opened(600);
    assert_eq!(path.report(0, 0, Feedback { loss: Some(Loss::Stray), ..QUIET }).room(0), 64);
    (0..3).for_each(|_| path.window.on_mark(path.now));
    assert_eq!(path.room(0), 32);
}

#[test]
fn it_never_closes() {
    let mut path = Path::new(600);
    for _ in 0..20 {
        path.report(0, 0, LOST).now += ROUND_TRIP;
    }
    assert_eq!((path.room(0), path.window.room(0, PathMtu::Bytes4096, path.now)), (1, 1));
}

#[test]
fn small_packets_cost_as_much_as_a_socket_charges() {
    let path = Path::opened(600);
    assert_eq!(path.window.room(0, PathMtu::Bytes256, path.now), 64);
}

#[test]
fn on_a_slow_path_bursts_are_spread_over_the_round_trip() {
    let mut path = Path { round_trip: Duration::from_millis(64), ..Path::new(600) };
    assert_eq!(path.exchange(16), 2);
    let start = path.report(0, 2, Feedback { sent_packets: 2, ..QUIET }).now;
    // 32 packets, at twice the window's rate while it starts, less the time that a sender may catch up.
    let wait = path.window.blocked_until(start).unwrap() - start;
    assert_eq!((path.room(2), (wait + TICK).as_micros()), (0, 2000 - 250));
    path.now += wait;
    assert_eq!(path.room(2), 2);
}

#[test]
fn queue_pairs_draw_on_the_same_room_and_get_none_until_a_quarter_is_free() {
    let mut path = Path::opened(64);
    assert_eq!(path.report(0, 40, QUIET).room(0), 24);
    assert_eq!(path.report(1, 9, QUIET).room(9), 0);
    assert_eq!(path.report(0, 39, QUIET).room(9), 16);
    assert_eq!(path.report(0, 0, QUIET).report(1, 0, QUIET).room(0), 64);
}

#[test]
fn what_a_stalled_queue_pair_sent_is_written_off_for_the_others_only() {
    let mut path = Path::opened(64);
    let now = path.report(0, 64, QUIET).now;
    let stalls_at = path.window.blocked_until(now).unwrap();
    assert_eq!(stalls_at, now + Duration::from_millis(20));
    path.now = stalls_at;
    assert_eq!(path.report(0, 64, QUIET).report(1, 0, QUIET).window.blocked_until(stalls_at), None);
    assert_eq!((path.report(0, 64, QUIET).room(64), path.room(0)), (0, 64));
    // It is not given back a second time.
    assert_eq!(path.report(1, 30, QUIET).report(0, 0, QUIET).room(0), 34);
}

#[test]
fn a_stop_of_a_minute_hardly_lengthens_the_timeouts() {
    let mut path = Path::opened(600);
    path.round_trip = Duration::from_secs(60);
    path.round_trip();
    let sent = path.report(0, 1, QUIET).now;
    assert!(path.window.is_silent(sent + Duration::from_millis(200)));
}
