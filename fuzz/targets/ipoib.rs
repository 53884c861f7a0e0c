//! Frames, connection requests and the host's packets into a live IPoIB node.

#![no_main]

#[path = "../../crates/services/ipoib/tests/ipoib/heap.rs"]
mod heap;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Instant;

use etherparse::{Icmpv6Slice, Icmpv6Type, IpNumber, PacketBuilder};
use softrdma::DatagramAddress;
use softrdma_fuzz::Dice;
use softrdma_ipoib::ip::Packet;
use softrdma_ipoib::node::{Action, Config, Frame, Hop, Node, Path};
use softrdma_ipoib::wire::{
    Content, Discovery, HEADER_LENGTH, LinkAddress, PrivateData, Purpose, header_for,
};

use self::heap::Heap;

const OWN: u8 = 2;
const NODES: usize = 5;
const IPV4_PROTOCOL_AT: usize = 9;
const IPV6_PROTOCOL_AT: usize = 6;
const IPV6_PAYLOAD_AT: usize = 40;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (dice, mut now) = (&mut Dice::new(input), Instant::now());
    let datagram_length = dice.pick(&[256, 1024, 4096]);
    let own = LinkAddress { node: place(OWN), takes_connections: dice.flag() };
    let config = Config {
        own,
        partition: softrdma_ipoib::wire::Partition::DEFAULT,
        datagram_length,
        peers: vec![place(1).ip()],
        identification: u32::MAX,
    };
    let mut node = Node::new(now, &config, Heap, Arc::default());
    node.set_addresses(now, [false, true].map(|is_v6| ip(OWN, is_v6))[..dice.below(3)].to_vec());
    let mut receive_mtus = [0; NODES];
    while !dice.is_spent() {
        let (number, is_v6) = (dice.below(NODES), dice.flag());
        let peer = place(number as u8);
        match dice.below(16) {
            0..5 => {
                let frame =
                    if dice.rarely() { packet(dice, is_v6) } else { discovery(dice, peer, is_v6) };
                let path = dice.pick(&[Path::Datagram, Path::Multicast, Path::Connection]);
                let packet = node.handle_frame(now, peer, path, &frame);
                assert!(packet.is_none_or(|packet| Packet::parse(packet).is_some()));
            }
            5..9 if node.accepts_packets(now) => {
                node.handle_packet(now, packet(dice, is_v6), |packet| {
                    let direct = Some(Hop::Neighbour(packet.destination));
                    let gateway = Some(Hop::Neighbour(ip(1, dice.flag())));
                    dice.pick(&[direct, direct, gateway, Some(Hop::Broadcast), None])
                })
            }
            9 => _ = node.handle_request(now, peer),
            10 => {
                let terms =
                    PrivateData { node: peer, receive_mtu: dice.pick(&[256, 257, 1500, 65_524]) };
                let terms =
                    PrivateData::parse(peer.ip(), &dice.rarely_damage(terms.to_bytes().into()));
                if let Some(terms) = terms.filter(|terms| terms.node == peer) {
                    receive_mtus[number] = terms.receive_mtu;
                    node.handle_established(now, terms);
                }
            }
            11 if dice.flag() => node.handle_rejection(now, peer),
            11 => node.handle_closed(now, peer),
            12 => _ = node.handle_greeting(now, peer),
            13 => {
                now += dice.wait();
                node.handle_timeout(now);
            }
            14 => {
                let frames = std::iter::from_fn(|| node.poll_frame_for(now, peer));
                frames.for_each(|frame| check(frame, receive_mtus[number]));
            }
            _ => std::iter::from_fn(|| node.poll_datagram())
                .for_each(|(_, frame)| check(frame, datagram_length)),
        }
        while let Some(action) = node.poll_action() {
            assert!(!matches!(action, Action::Deliver(error) if Packet::parse(&error).is_none()));
        }
    }
});

fn check(Frame { head, body }: Frame<Vec<u8>>, room: usize) {
    let frame = [head.unwrap_or_default(), body].concat();
    assert!(frame.len() <= room, "{} bytes do not fit in {room}", frame.len());
    match Packet::parse(&frame[HEADER_LENGTH..]) {
        Some(packet) => assert_eq!(HEADER_LENGTH + packet.bytes.len(), frame.len()),
        None => assert!(Content::parse(&frame).is_ok()),
    }
}

fn place(number: u8) -> DatagramAddress {
    DatagramAddress::new(Ipv4Addr::new(198, 18, 0, 1 + number), 0x4000 + u32::from(number))
}

fn ip(number: u8, is_v6: bool) -> IpAddr {
    match is_v6 {
        true => Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, number.into()).into(),
        false => [10, 0, 0, number].into(),
    }
}

fn any_ip(dice: &mut Dice, is_v6: bool) -> IpAddr {
    let odd = if is_v6 {
        ["::", "ff02::1", "::ffff:10.0.0.2"]
    } else {
        ["0.0.0.0", "224.0.0.1", "255.255.255.255"]
    };
    if dice.rarely() {
        dice.pick(&odd).parse().unwrap()
    } else {
        ip(dice.below(NODES) as u8, is_v6)
    }
}

fn discovery(dice: &mut Dice, node: DatagramAddress, is_v6: bool) -> Vec<u8> {
    let (sender, target) = (any_ip(dice, is_v6), any_ip(dice, is_v6));
    let link =
        Some(LinkAddress { node, takes_connections: dice.flag() }).filter(|_| !dice.rarely());
    let purpose =
        dice.pick(&[Purpose::Ask(target), Purpose::Answer(target, link), Purpose::Announce]);
    let mut frame = dice.rarely_damage(Discovery { sender, link, purpose }.to_frame(true));
    if is_v6 && !dice.rarely() {
        repair_checksum(frame.get_mut(HEADER_LENGTH..).unwrap_or_default());
    }
    frame
}

/// So that damage to a message gets past its ICMPv6 checksum.
fn repair_checksum(packet: &mut [u8]) -> Option<()> {
    let (header, message) = packet.split_at_mut_checked(IPV6_PAYLOAD_AT)?;
    let (source, destination) = (*header[8..].first_chunk()?, *header.last_chunk()?);
    let icmp = Icmpv6Slice::from_slice(message).ok()?;
    let kind = Icmpv6Type::Unknown {
        type_u8: icmp.type_u8(),
        code_u8: icmp.code_u8(),
        bytes5to8: icmp.bytes5to8(),
    };
    let checksum = kind.calc_checksum(source, destination, icmp.payload()).ok()?;
    message[2..4].copy_from_slice(&checksum.to_be_bytes());
    Some(())
}

/// A frame whose packet may have options, extension headers or the place of a fragment.
fn packet(dice: &mut Dice, is_v6: bool) -> Vec<u8> {
    let (source, destination) = (any_ip(dice, is_v6), any_ip(dice, is_v6));
    let builder = match (source, destination) {
        (IpAddr::V4(from), IpAddr::V4(to)) => PacketBuilder::ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => PacketBuilder::ipv6(from.octets(), to.octets(), 64),
        _ => unreachable!("they are of one version"),
    };
    let length = dice.pick(&[0, 64, 300, 1240, 5000]) + dice.below(8);
    let protocol = dice.pick(&[17, 0, 1, 43, 44, 58, 60]);
    let mut frame = header_for(source).to_vec();
    builder.write(&mut frame, IpNumber::UDP, &dice.sparse(length)).unwrap();
    frame[HEADER_LENGTH + if is_v6 { IPV6_PROTOCOL_AT } else { IPV4_PROTOCOL_AT }] = protocol;
    if !is_v6 {
        // The header's length, and the flags and the offset.
        frame[HEADER_LENGTH] += dice.below(16).saturating_sub(5) as u8;
        frame[HEADER_LENGTH + 6..][..2].copy_from_slice(&dice.array::<2>());
    }
    dice.rarely_damage(frame)
}
