//! The bytes on the link, and what arbitrary ones do to a node.

use std::net::IpAddr;

use proptest::collection::vec;
use proptest::prelude::*;
use softrdma::Address;
use softrdma_ipoib::Counter;
use softrdma_ipoib::node::Path;
use softrdma_ipoib::wire::{
    Content, Discovery, LinkAddress, PrivateData, Purpose, groups, header_for,
};

use crate::support::*;

const LINK_1: [u8; 20] = [0x80, 0, 0x40, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 198, 18, 0, 1];

fn question(ip: fn(u16) -> IpAddr) -> Discovery {
    Discovery { sender: ip(1), link: Some(link(1, CONNECTED)), purpose: Purpose::Ask(ip(2)) }
}

#[test]
fn an_arp_request_has_20_byte_addresses() {
    let start = [8, 6, 0, 0, 0, 32, 8, 0, 20, 4, 0, 1];
    let frame = [&start[..], &LINK_1, &[10, 0, 0, 1], &[0; 20], &[10, 0, 0, 2]].concat();
    assert_eq!(question(ipv4).to_frame(false), frame);
    assert_eq!(Content::parse(&frame), Ok(Content::Discovery(question(ipv4))));
}

#[test]
fn a_solicitation_pads_its_link_address_to_24_bytes() {
    let frame = question(ipv6).to_frame(false);
    assert_eq!(frame[..4], [0x86, 0xdd, 0, 0]);
    assert_eq!(frame[28..44], [0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, 0, 0, 2]);
    assert_eq!(frame[68..], [&[1, 3, 0, 0][..], &LINK_1].concat());
    assert_eq!(Content::parse(&frame), Ok(Content::Discovery(question(ipv6))));
}

#[test]
fn connections_use_the_service_id_and_private_data_of_rfc_4755() {
    let node = link(1, CONNECTED).node;
    assert_eq!(LinkAddress::service(node), Address::Service(node.ip(), 0x0100_0000_0000_4001));
    let (data, bytes) =
        (PrivateData { node, receive_mtu: 65_524 }, [0, 0, 0x40, 1, 0, 0, 0xff, 0xf4]);
    assert_eq!((data.to_bytes(), PrivateData::parse(node.ip(), &bytes)), (bytes, Some(data)));
    for bad in [&bytes[..7], &[0; 8], &[0, 0, 0x40, 1, 0, 0, 0, 3], &[0, 255, 255, 255, 0, 0, 8, 0]]
    {
        assert_eq!(PrivateData::parse(node.ip(), bad), None);
    }
}

#[test]
fn groups_map_as_the_manual_says() {
    for (group, over_ipv4, over_ipv6) in [
        ("255.255.255.255", "239.192.64.255", "ff12:401b:ffff::ffff:ffff"),
        ("224.0.0.251", "239.192.64.27", "ff12:401b:ffff::1b"),
        ("ff02::1:ff00:22", "239.192.96.2", "ff12:601b:ffff::2"),
    ] {
        let carrier = |gid| {
            groups::carrier(gid, softrdma_ipoib::wire::Partition::DEFAULT, group.parse().unwrap())
                .to_string()
        };
        assert_eq!([ipv4(1), ipv6(1)].map(carrier), [over_ipv4, over_ipv6]);
    }
}

#[test]
fn malformed_frames_are_counted_and_dropped() {
    let changed = |mut frame: Vec<u8>, at: usize, value| {
        frame[at] = value;
        frame
    };
    let (arp, solicitation) = (question(ipv4).to_frame(false), question(ipv6).to_frame(false));
    let packet = [&header_for(ipv4(1))[..], &udp(ipv4(1), ipv4(2), 100, 0)].concat();
    let malformed = [
        vec![8, 0, 0],
        packet[..103].to_vec(),
        [&header_for(ipv6(1)), &packet[4..]].concat(),
        arp[..59].to_vec(),
        changed(arp.clone(), 5, 1),                           // Ethernet.
        changed(arp.clone(), 11, 9),                          // No such operation.
        changed(arp.clone(), 31, 9),                          // Another node's address.
        changed(solicitation.clone(), 11, 254),               // It has passed a router.
        changed(solicitation.clone(), 47, !solicitation[47]), // The checksum.
    ];
    let mut script = Script::new(2, DATAGRAM);
    let from = link(1, CONNECTED).node;
    for frame in malformed.iter().chain([&changed(packet.clone(), 0, 0x81)]) {
        assert_eq!(script.node.handle_frame(script.now, from, Path::Datagram, frame), None);
    }
    assert_eq!(script.count(Counter::Malformed), malformed.len());
    assert_eq!((script.count(Counter::UnknownType), script.datagrams()), (1, vec![]));

    let reserved = changed(packet, 3, 0xff);
    let delivered = script.node.handle_frame(script.now, from, Path::Datagram, &reserved);
    assert_eq!(delivered, Some(&reserved[4..]));
}

#[test]
fn the_manual_explains_every_counter() {
    let manual = include_str!("../../../../../docs/reference/ipoib.md");
    for counter in Counter::ALL {
        let row = format!("| `{}` | {} |", counter.name(), counter.meaning());
        assert!(manual.contains(&row), "{row}");
    }
}

/// A good frame with a few bytes of its headers changed, and perhaps cut short.
fn damaged_frame() -> impl Strategy<Value = Vec<u8>> {
    let packet =
        |ip: fn(u16) -> IpAddr| [&header_for(ip(1))[..], &udp(ip(2), ip(1), 1200, 0)].concat();
    let frames = vec![
        question(ipv4).to_frame(false),
        question(ipv6).to_frame(true),
        packet(ipv4),
        packet(ipv6),
    ];
    let byte = prop_oneof![any::<u8>(), prop::sample::select(&[0, 1, 43, 44, 58, 60, 0x4f][..])];
    let changes = vec((prop_oneof![0..12usize, 0..60usize], byte), 0..6);
    (prop::sample::select(frames), changes, 0..4000usize).prop_map(
        |(mut frame, changes, length)| {
            changes.into_iter().for_each(|(at, byte)| frame[at] = byte);
            frame.truncate(length);
            frame
        },
    )
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn no_frame_or_packet_makes_a_node_panic_or_overfill_a_datagram(frames in vec(damaged_frame(), 20)) {
        let mut script = Script::new(2, DATAGRAM);
        let from = script.meet(1, CONNECTED);
        for frame in frames {
            script.node.handle_frame(script.now, from, Path::Datagram, &frame);
            script.send(frame.get(4..).unwrap_or_default());
            script.pass(500);
            prop_assert!(script.datagrams().iter().all(|(_, frame)| frame.len() <= 1024));
        }
    }
}
