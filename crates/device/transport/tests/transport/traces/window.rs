//! The window that all queue pairs to one peer share. Packets here are 1 KiB.

use std::time::Instant;

use super::prelude::*;

const MTU: PathMtu = PathMtu::Bytes1024;
const QUIET: Feedback = Feedback { acknowledged_packets: 0, lost: false };
const LOST: Feedback = Feedback { acknowledged_packets: 0, lost: true };

struct Path {
    now: Instant,
    window: CongestionWindow,
    shares: [Share; 2],
}

impl Path {
    fn new(largest_packets: u64) -> Self {
        let now = Instant::now();
        Self {
            now,
            window: CongestionWindow::new(largest_packets << 10, now),
            shares: Default::default(),
        }
    }

    fn report(&mut self, qp: usize, in_flight: u32, feedback: Feedback) -> &mut Self {
        self.window.update(self.now, &mut self.shares[qp], in_flight, MTU, feedback);
        self
    }

    fn room(&self, own: u32) -> u32 {
        self.window.room(own, MTU)
    }

    /// Sends `packets`, has them acknowledged, and returns the room then.
    fn exchange(&mut self, packets: u32) -> u32 {
        let acknowledged = Feedback { acknowledged_packets: packets, lost: false };
        self.report(0, packets, QUIET).report(0, 0, acknowledged).room(0)
    }

    fn round_trip(&mut self) -> u32 {
        self.exchange(self.room(0))
    }
}

#[test]
fn a_full_window_doubles_each_round_trip_up_to_the_largest() {
    let mut path = Path::new(600);
    assert_eq!([(); 5].map(|()| path.round_trip()), [128, 256, 512, 600, 600]);
}

#[test]
fn a_window_that_is_hardly_used_does_not_grow() {
    let mut path = Path::new(600);
    assert_eq!([(); 3].map(|()| path.exchange(31)), [64; 3]);
}

#[test]
fn a_burst_of_losses_halves_it_once_and_then_it_grows_slowly() {
    let mut path = Path::new(600);
    assert_eq!(path.report(0, 0, LOST).report(1, 0, LOST).report(0, 0, LOST).room(0), 32);
    assert_eq!([(); 3].map(|()| path.round_trip()), [36, 40, 44]);
    assert_eq!(path.report(0, 0, LOST).room(0), 22);
}

#[test]
fn it_never_closes() {
    let mut path = Path::new(600);
    for _ in 0..10 {
        path.round_trip();
        path.report(0, 0, LOST);
    }
    assert_eq!((path.room(0), path.window.room(0, PathMtu::Bytes4096)), (16, 4));
}

#[test]
fn small_packets_cost_as_much_as_a_socket_charges() {
    assert_eq!(Path::new(600).window.room(0, PathMtu::Bytes256), 64);
}

#[test]
fn queue_pairs_draw_on_the_same_room_and_get_none_until_a_quarter_is_free() {
    let mut path = Path::new(64);
    assert_eq!(path.report(0, 40, QUIET).room(0), 24);
    assert_eq!(path.report(1, 9, QUIET).room(9), 0);
    assert_eq!(path.report(0, 39, QUIET).room(9), 16);
    assert_eq!(path.report(0, 0, QUIET).report(1, 0, QUIET).room(0), 64);
}

#[test]
fn what_a_stalled_queue_pair_sent_is_written_off_for_the_others_only() {
    let mut path = Path::new(64);
    let stalls_at = path.report(0, 64, QUIET).window.stalls_at();
    assert_eq!(stalls_at, path.now + Duration::from_millis(20));
    path.now = stalls_at;
    assert_eq!(path.report(0, 64, QUIET).report(1, 0, QUIET).window.stalls_at(), stalls_at);
    path.window.write_off(stalls_at);
    assert_eq!((path.report(0, 64, QUIET).room(64), path.room(0)), (0, 64));
    // It is not given back a second time.
    assert_eq!(path.report(1, 30, QUIET).report(0, 0, QUIET).room(0), 34);
}
