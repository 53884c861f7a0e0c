//! Two stations on loopback, with a pool of a few descriptors.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use etherparse::Ipv4Header;
use softrdma::{Device, DeviceOptions};
use softrdma_ipoib::node::Hop;
use softrdma_ipoib::{Counter, Station, StationSettings};

use crate::support::{CONNECTED, DATAGRAM, ipv4, udp};

const DESCRIPTORS: usize = 3;
const PACKETS: usize = 200;
const TIMEOUT: Duration = Duration::from_secs(90);

struct End {
    device: Device,
    station: Station,
    /// Time stands still, so that a busy machine cannot make a neighbour look dead.
    now: Instant,
    /// The data of all the packets that came, one after the other.
    received: Vec<u8>,
}

impl End {
    fn new(number: u16, is_connected: bool) -> Self {
        let (now, gid) = (Instant::now(), IpAddr::from([127, 43, 91, number as u8]));
        let device = DeviceOptions::new().address(gid).open().unwrap();
        let settings = StationSettings {
            gid,
            partition: softrdma_ipoib::wire::Partition::DEFAULT,
            counters: Default::default(),
            is_connected,
            peers: vec![],
            descriptors: DESCRIPTORS,
        };
        let mut station = Station::new(now, &device, settings).unwrap();
        station.set_groups([]).unwrap();
        station.node.set_addresses(now, vec![ipv4(number)]);
        Self { device, station, now, received: Vec::new() }
    }

    fn turn(&mut self) {
        self.station.wait(Duration::ZERO, []).unwrap();
        self.station.turn(self.now, |packet| self.received.extend(&packet[20..])).unwrap();
        // One pool for datagrams and one for the connection.
        assert!(self.station.descriptors_in_use() <= 2 * DESCRIPTORS);
    }

    fn send(&mut self, packet: &[u8]) {
        let frame = self.device.allocate_from(&[&[0; 4], packet].concat()).unwrap();
        self.station.node.handle_packet(self.now, frame, |it| Some(Hop::Neighbour(it.destination)));
    }
}

/// Each packet is 65,520 bytes long, and may be split.
fn packet(from: u16, to: u16, index: usize) -> Vec<u8> {
    let whole = udp(ipv4(from), ipv4(to), 65_520, index as u8);
    let (header, data) = Ipv4Header::from_slice(&whole).unwrap();
    [&Ipv4Header { dont_fragment: false, ..header }.to_bytes()[..], data].concat()
}

fn run_until(ends: &mut [End; 2], mut is_done: impl FnMut(&mut [End; 2]) -> bool) {
    let start = Instant::now();
    while !is_done(ends) {
        assert!(start.elapsed() < TIMEOUT, "stuck, with {}", ends[0].station.counters());
        ends.iter_mut().for_each(End::turn);
    }
}

fn burst(from: u16, to: u16, mode: bool) -> End {
    let mut ends = [End::new(from, CONNECTED), End::new(to, mode)];
    ends[0].send(&udp(ipv4(from), ipv4(to), 28, 0));
    run_until(&mut ends, |[a, b]| !b.received.is_empty() && a.station.descriptors_in_use() == 0);
    ends[1].received.clear();
    let buffers = ends[0].device.buffers_in_use();

    let (mut sent, mut was_held_back) = (0, false);
    run_until(&mut ends, |[a, b]| {
        while sent < PACKETS && a.station.node.accepts_packets(a.now) {
            a.send(&packet(from, to, sent));
            sent += 1;
        }
        was_held_back |= sent < PACKETS;
        b.received.len() >= PACKETS * 65_500
    });
    assert!(was_held_back);
    let expected = (0..PACKETS).flat_map(|index| packet(from, to, index).split_off(20));
    assert!(expected.eq(ends[1].received.iter().copied()));
    run_until(&mut ends, |[a, _]| {
        a.station.descriptors_in_use() == 0 && a.device.buffers_in_use() <= buffers
    });
    let [sender, _] = ends;
    sender
}

#[test]
fn a_burst_of_64_kb_packets_passes_through_a_few_descriptors_in_order() {
    let over_datagrams = burst(1, 2, DATAGRAM);
    assert_eq!(over_datagrams.station.counters().get(Counter::Fragmented), PACKETS as u64);
    let over_a_connection = burst(3, 4, CONNECTED);
    assert_eq!(
        over_a_connection.station.counters().get(Counter::SentConnected),
        PACKETS as u64 + 1
    );
}

#[test]
fn stations_that_connect_at_once_end_with_one_connection_and_lose_nothing() {
    let mut ends = [End::new(5, CONNECTED), End::new(6, CONNECTED)];
    ends[0].send(&packet(5, 6, 1));
    ends[1].send(&packet(6, 5, 2));
    run_until(&mut ends, |ends| ends.iter().all(|end| end.received.len() == 65_500));
    for end in &ends {
        assert_eq!(
            [Counter::Opened, Counter::Closed].map(|it| end.station.counters().get(it)),
            [1, 0]
        );
    }
}

#[test]
fn an_idle_connection_ends_at_both_stations_and_is_made_again_on_demand() {
    let mut ends = [End::new(7, CONNECTED), End::new(8, CONNECTED)];
    let counts =
        |ends: &[End; 2], counter| ends.each_ref().map(|it| it.station.counters().get(counter));
    for round in 1..=2 {
        ends[0].send(&packet(7, 8, 0));
        run_until(&mut ends, |[a, b]| {
            !b.received.is_empty() && a.station.descriptors_in_use() == 0
        });
        ends[1].received.clear();
        assert_eq!(counts(&ends, Counter::Opened), [round; 2]);
        ends[0].now += Duration::from_secs(120);
        run_until(&mut ends, |ends| counts(ends, Counter::Closed) == [round; 2]);
    }
    assert_eq!(counts(&ends, Counter::Unacknowledged), [0; 2]);
}
