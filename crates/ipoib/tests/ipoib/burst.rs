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
const PATIENCE: Duration = Duration::from_secs(90);

struct End {
    device: Device,
    station: Station,
    /// The data of all the packets that came, one after the other.
    received: Vec<u8>,
}

impl End {
    fn new(now: Instant, number: u16, is_connected: bool) -> Self {
        let gid = IpAddr::from([127, 43, 91, number as u8]);
        let device = DeviceOptions::new().address(gid).open().unwrap();
        let settings =
            StationSettings { gid, is_connected, peers: vec![], descriptors: DESCRIPTORS };
        let mut station = Station::new(now, &device, settings).unwrap();
        station.set_groups([]).unwrap();
        station.node.set_addresses(now, vec![ipv4(number)]);
        Self { device, station, received: Vec::new() }
    }

    fn turn(&mut self, now: Instant) {
        self.station.wait(Duration::ZERO, []).unwrap();
        self.station.turn(now, |packet| self.received.extend(&packet[20..])).unwrap();
        // One pool for datagrams and one for the connection.
        assert!(self.station.descriptors_in_use() <= 2 * DESCRIPTORS);
    }

    fn send(&mut self, now: Instant, packet: &[u8]) {
        let frame = self.device.allocate_from(&[&[0; 4], packet].concat()).unwrap();
        self.station.node.handle_packet(now, frame, |it| Some(Hop::Neighbour(it.destination)));
    }
}

/// Each packet is 65,520 bytes long, and may be split.
fn packet(from: u16, to: u16, index: usize) -> Vec<u8> {
    let whole = udp(ipv4(from), ipv4(to), 65_520, index as u8);
    let (header, data) = Ipv4Header::from_slice(&whole).unwrap();
    [&Ipv4Header { dont_fragment: false, ..header }.to_bytes()[..], data].concat()
}

/// Time stands still, so that a busy machine cannot make a neighbour look dead.
fn run_until(now: Instant, ends: &mut [End; 2], mut is_done: impl FnMut(&mut [End; 2]) -> bool) {
    while !is_done(ends) {
        assert!(now.elapsed() < PATIENCE, "stuck, with {}", ends[0].station.counters());
        ends.iter_mut().for_each(|end| end.turn(now));
    }
}

fn burst(from: u16, to: u16, mode: bool) -> End {
    let now = Instant::now();
    let mut ends = [End::new(now, from, CONNECTED), End::new(now, to, mode)];
    ends[0].send(now, &udp(ipv4(from), ipv4(to), 28, 0));
    run_until(now, &mut ends, |[a, b]| {
        !b.received.is_empty() && a.station.descriptors_in_use() == 0
    });
    ends[1].received.clear();
    let buffers = ends[0].device.buffers_in_use();

    let (mut sent, mut was_held_back) = (0, false);
    run_until(now, &mut ends, |[a, b]| {
        while sent < PACKETS && a.station.node.accepts_packets(now) {
            a.send(now, &packet(from, to, sent));
            sent += 1;
        }
        was_held_back |= sent < PACKETS;
        b.received.len() >= PACKETS * 65_500
    });
    assert!(was_held_back);
    let expected = (0..PACKETS).flat_map(|index| packet(from, to, index).split_off(20));
    assert!(expected.eq(ends[1].received.iter().copied()));
    run_until(now, &mut ends, |[a, _]| {
        a.station.descriptors_in_use() == 0 && a.device.buffers_in_use() == buffers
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
    let now = Instant::now();
    let mut ends = [End::new(now, 5, CONNECTED), End::new(now, 6, CONNECTED)];
    ends[0].send(now, &packet(5, 6, 1));
    ends[1].send(now, &packet(6, 5, 2));
    run_until(now, &mut ends, |ends| ends.iter().all(|end| end.received.len() == 65_500));
    for end in &ends {
        assert_eq!(
            [Counter::Opened, Counter::Closed].map(|it| end.station.counters().get(it)),
            [1, 0]
        );
    }
}
