//! Nodes with no device, and packets to give them.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use etherparse::PacketBuilder;
use proptest::test_runner::{Config as Cases, RngSeed};
use softrdma::DatagramAddress;
use softrdma_ipoib::node::{Action, Config, Frame, Hop, Node, Path};
use softrdma_ipoib::wire::{Content, Discovery, LinkAddress, PrivateData, Purpose};
use softrdma_ipoib::{Counter, Counters};

use crate::heap::Heap;

pub const DATAGRAM: bool = false;
pub const CONNECTED: bool = true;

pub fn seeded(cases: u32) -> Cases {
    Cases { cases, rng_seed: RngSeed::Fixed(4391), failure_persistence: None, ..Cases::default() }
}

pub fn ipv4(number: u16) -> IpAddr {
    Ipv4Addr::from_bits(0x0a00_0000 + u32::from(number)).into()
}

pub fn ipv6(number: u16) -> IpAddr {
    [0xfd00, 0, 0, 0, 0, 0, 0, number].into()
}

/// Addresses rise with `number`.
pub fn link(number: u16, takes_connections: bool) -> LinkAddress {
    let gid = Ipv4Addr::from_bits(0xc612_0000 + u32::from(number));
    LinkAddress { node: DatagramAddress::new(gid, 0x4000 + u32::from(number)), takes_connections }
}

/// A UDP packet of `length` bytes that is filled with `mark`. In IPv4 it has DF set.
pub fn udp(source: IpAddr, destination: IpAddr, length: usize, mark: u8) -> Vec<u8> {
    let builder = match (source, destination) {
        (IpAddr::V4(from), IpAddr::V4(to)) => PacketBuilder::ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => PacketBuilder::ipv6(from.octets(), to.octets(), 64),
        _ => panic!("the versions differ"),
    };
    let (builder, mut packet) = (builder.udp(9, 9), Vec::new());
    let payload = vec![mark; length - builder.size(0)];
    builder.write(&mut packet, &payload).unwrap();
    packet
}

/// Node `number`, which has `ipv4(number)` and `ipv6(number)` and has finished announcing them.
pub struct Script {
    pub node: Node<Heap>,
    pub now: Instant,
    number: u16,
    counters: Arc<Counters>,
}

impl Script {
    pub fn new(number: u16, mode: bool) -> Self {
        Self::with(number, mode, 1024, Vec::new())
    }

    pub fn with(number: u16, mode: bool, datagram_length: usize, peers: Vec<IpAddr>) -> Self {
        let partition = softrdma_ipoib::wire::Partition::DEFAULT;
        let config = Config {
            own: link(number, mode),
            partition,
            datagram_length,
            peers,
            identification: 7,
        };
        let (now, counters) = (Instant::now(), Arc::default());
        let mut node = Node::new(now, &config, Heap, Arc::clone(&counters));
        node.set_addresses(now, vec![ipv4(number), ipv6(number)]);
        let mut script = Self { node, now, number, counters };
        script.pass(2000);
        assert_eq!(script.discovery().len(), 4, "each address is announced twice");
        script
    }

    pub fn pass(&mut self, milliseconds: u64) {
        self.now += Duration::from_millis(milliseconds);
        self.node.handle_timeout(self.now);
    }

    pub fn count(&self, counter: Counter) -> usize {
        self.counters.get(counter) as usize
    }

    pub fn send(&mut self, packet: &[u8]) {
        let frame = [&[0xee; 4], packet].concat();
        self.node.handle_packet(self.now, frame, |it| Some(Hop::Neighbour(it.destination)));
    }

    pub fn send_to(&mut self, to: IpAddr, length: usize, mark: u8) {
        let own = if to.is_ipv4() { ipv4 } else { ipv6 };
        self.send(&udp(own(self.number), to, length, mark));
    }

    pub fn hear(&mut self, link: LinkAddress, sender: IpAddr, purpose: Purpose) {
        let frame = Discovery { sender, link: Some(link), purpose }.to_frame(true);
        assert_eq!(self.node.handle_frame(self.now, link.node, Path::Datagram, &frame), None);
    }

    /// Makes node `number` a resolved neighbour, and returns its place.
    pub fn meet(&mut self, number: u16, mode: bool) -> DatagramAddress {
        self.hear(link(number, mode), ipv4(number), Purpose::Ask(ipv4(self.number)));
        self.hear(link(number, mode), ipv6(number), Purpose::Ask(ipv6(self.number)));
        assert_eq!(self.discovery().len(), 2);
        link(number, mode).node
    }

    pub fn establish(&mut self, node: DatagramAddress) {
        self.node.handle_established(self.now, PrivateData { node, receive_mtu: 65_524 });
    }

    pub fn actions(&mut self) -> Vec<Action> {
        std::iter::from_fn(|| self.node.poll_action()).collect()
    }

    pub fn datagrams(&mut self) -> Vec<(DatagramAddress, Vec<u8>)> {
        let datagrams = std::iter::from_fn(|| self.node.poll_datagram());
        datagrams.map(|(to, frame)| (to, flatten(frame))).collect()
    }

    /// The datagrams, which must all be ARP or neighbour discovery.
    pub fn discovery(&mut self) -> Vec<(DatagramAddress, Purpose)> {
        let purpose = |(to, frame): (_, Vec<u8>)| match Content::parse(&frame) {
            Ok(Content::Discovery(message)) => (to, message.purpose),
            other => panic!("expected discovery, not {other:?}"),
        };
        self.datagrams().into_iter().map(purpose).collect()
    }

    /// The last byte of each datagram.
    pub fn marks(&mut self) -> Vec<(DatagramAddress, u8)> {
        self.datagrams().into_iter().map(|(to, frame)| (to, frame[frame.len() - 1])).collect()
    }

    pub fn frames_for(&mut self, peer: DatagramAddress) -> Vec<Vec<u8>> {
        std::iter::from_fn(|| self.node.poll_frame_for(self.now, peer)).map(flatten).collect()
    }

    pub fn marks_for(&mut self, peer: DatagramAddress) -> Vec<u8> {
        self.frames_for(peer).iter().map(|frame| frame[frame.len() - 1]).collect()
    }
}

fn flatten(frame: Frame<Vec<u8>>) -> Vec<u8> {
    [frame.head.unwrap_or_default(), frame.body].concat()
}

pub fn group(text: &str) -> DatagramAddress {
    DatagramAddress::group(text.parse::<IpAddr>().unwrap())
}

pub fn broadcast() -> DatagramAddress {
    group("239.192.64.255")
}
