//! What becomes of a packet that is too long for its path, or that has no path.

use softrdma_ipoib::Counter;
use softrdma_ipoib::node::{Action, Hop, MAX_WAITING};
use softrdma_ipoib::wire::Purpose;

use crate::support::*;

/// The lengths of the packets that go out, or else the MTU that is reported.
fn outcome(script: &mut Script) -> Result<Vec<usize>, u16> {
    let lengths: Vec<_> = script.datagrams().iter().map(|(_, frame)| frame.len() - 4).collect();
    let [Action::Deliver(error)] = &script.actions()[..] else { return Ok(lengths) };
    let (icmp, kind, longest) =
        if error[0] >> 4 == 4 { (&error[20..], [3, 4], 576) } else { (&error[40..], [2, 0], 1280) };
    assert_eq!((&icmp[..2], error.len(), lengths), (&kind[..], longest, vec![]));
    Err(u16::from_be_bytes([icmp[6], icmp[7]]))
}

#[test]
fn a_sender_learns_the_path_mtu_but_never_below_1280_for_ipv6() {
    let (ipv4_group, ipv6_group) = ([224, 0, 0, 1].into(), "ff02::1".parse().unwrap());
    for (datagram, to, length, expected) in [
        (1024, ipv4(2), 1020, Ok(vec![1020])),
        (1024, ipv4(2), 1021, Err(1020)),
        (1024, ipv6(2), 1020, Ok(vec![1020])),
        (1024, ipv6(2), 1021, Ok(vec![1016, 61])),
        (1024, ipv6(2), 1280, Ok(vec![1016, 320])),
        (1024, ipv6(2), 1281, Err(1280)),
        (4096, ipv6(2), 4092, Ok(vec![4092])),
        (4096, ipv6(2), 4093, Err(4092)),
        (1024, ipv4_group, 2020, Ok(vec![1020, 1020])),
        (1024, ipv6_group, 1976, Ok(vec![1016, 1016])),
    ] {
        let mut script = Script::with(1, CONNECTED, datagram, Vec::new());
        script.meet(2, DATAGRAM);
        script.send_to(to, length, 0);
        assert_eq!(outcome(&mut script), expected, "{length} bytes to {to}");
        assert_eq!(script.count(Counter::TooBig), expected.is_err().into());
    }
}

#[test]
fn an_icmp_error_draws_no_other() {
    let mut script = Script::new(1, DATAGRAM);
    script.meet(2, DATAGRAM);
    let mut error = udp(ipv4(1), ipv4(2), 2000, 0);
    (error[9], error[20]) = (1, 3);
    script.send(&error);
    assert_eq!((outcome(&mut script), script.count(Counter::TooBig)), (Ok(vec![]), 1));
}

#[test]
fn the_route_chooses_the_neighbour() {
    let mut script = Script::new(1, DATAGRAM);
    let gateway = script.meet(2, DATAGRAM);
    for (mark, hop) in [(1, Some(Hop::Neighbour(ipv6(2)))), (2, Some(Hop::Broadcast)), (3, None)] {
        let frame = [vec![0; 4], udp(ipv4(1), ipv4(500), 100, mark)].concat();
        script.node.handle_packet(script.now, frame, |_| hop);
    }
    assert_eq!(script.marks(), [(gateway, 1), (broadcast(), 2)]);
    assert_eq!(script.count(Counter::NoRoute), 1);
}

#[test]
fn a_full_datagram_queue_holds_the_host_back_but_not_arp() {
    let mut script = Script::new(1, DATAGRAM);
    script.meet(2, DATAGRAM);
    for _ in 0..MAX_WAITING {
        assert!(script.node.accepts_packets(script.now));
        script.send_to(ipv4(2), 100, 0);
    }
    assert!(!script.node.accepts_packets(script.now));
    script.hear(link(3, DATAGRAM), ipv4(3), Purpose::Ask(ipv4(1)));
    let datagrams = script.datagrams();
    assert_eq!((datagrams[0].0, datagrams.len()), (link(3, DATAGRAM).node, 1 + MAX_WAITING));
    assert!(script.node.accepts_packets(script.now));
}
