//! ARP, neighbour discovery and peers, in simulated time.

use softrdma::DatagramAddress;
use softrdma_ipoib::Counter;
use softrdma_ipoib::node::{Action, MAX_NEIGHBOURS, MAX_PEERS, MAX_UNRESOLVED, MAX_WAITING, Path};
use softrdma_ipoib::wire::{Purpose, header_for};

use crate::support::*;

#[test]
fn packets_wait_in_order_for_the_answer_up_to_a_bound() {
    for (target, audience) in [(ipv4(2), broadcast()), (ipv6(2), group("239.192.96.2"))] {
        let (mut script, peer) = (Script::new(1, DATAGRAM), link(2, DATAGRAM));
        (0..MAX_WAITING + 3).for_each(|mark| script.send_to(target, 100, mark as u8));
        assert_eq!(script.discovery(), [(audience, Purpose::Ask(target))]);
        assert!(script.node.accepts_packets(script.now));
        script.hear(peer, target, Purpose::Announce);
        assert!(
            script.marks().into_iter().eq((0..MAX_WAITING as u8).map(|mark| (peer.node, mark)))
        );
        assert_eq!(script.count(Counter::UnresolvedOverflow), 3);
    }
}

#[test]
fn a_silent_neighbour_is_asked_three_times_and_then_reported() {
    for (target, type_at, error) in [(ipv4(2), 20, [3, 1]), (ipv6(2), 40, [1, 3])] {
        let mut script = Script::new(1, DATAGRAM);
        script.send_to(target, 100, 0);
        for _ in 0..3 {
            assert_eq!((script.discovery().len(), script.actions()), (1, vec![]));
            script.pass(1000);
        }
        let [Action::Deliver(packet)] = &script.actions()[..] else { panic!("no ICMP error") };
        assert_eq!(packet[type_at..][..2], error);
        assert_eq!((script.count(Counter::Unresolved), script.datagrams()), (1, vec![]));
    }
}

#[test]
fn an_old_address_is_used_while_it_is_checked_and_then_forgotten() {
    let mut script = Script::new(1, DATAGRAM);
    let peer = script.meet(2, DATAGRAM);
    script.pass(29_000);
    script.send_to(ipv4(2), 100, 7);
    assert_eq!(script.marks(), [(peer, 7)]);
    script.pass(1000);
    script.send_to(ipv4(2), 100, 8);
    assert_eq!(script.marks(), [(peer, 2), (peer, 8)], "a question about 10.0.0.2, and the packet");
    (0..3).for_each(|_| script.pass(1000));
    script.send_to(ipv4(2), 100, 9);
    assert_eq!(script.discovery(), [(broadcast(), Purpose::Ask(ipv4(2))); 3]);

    script.pass(300_000);
    script.datagrams();
    script.send_to(ipv6(2), 100, 9);
    assert_eq!(script.discovery(), [(group("239.192.96.2"), Purpose::Ask(ipv6(2)))]);
}

#[test]
fn an_announcement_moves_a_neighbour_but_makes_none() {
    let mut script = Script::new(1, DATAGRAM);
    script.meet(2, DATAGRAM);
    for number in [1, 2, 3] {
        script.hear(link(9, DATAGRAM), ipv4(number), Purpose::Announce);
    }
    script.send_to(ipv4(2), 100, 7);
    assert_eq!(script.marks(), [(link(9, DATAGRAM).node, 7)]);
    script.send_to(ipv4(3), 100, 7);
    assert_eq!(script.discovery(), [(broadcast(), Purpose::Ask(ipv4(3)))]);
    assert_eq!(script.count(Counter::AddressConflict), 1);
}

#[test]
fn a_scan_of_dead_addresses_is_bounded_and_leaves_room_for_a_live_one() {
    let mut script = Script::new(1, DATAGRAM);
    let scanned = 2 * MAX_NEIGHBOURS;
    for number in 0..scanned as u16 {
        (0..4).for_each(|_| script.send_to(ipv4(100 + number), 100, 0));
        script.now += std::time::Duration::from_micros(1);
    }
    let dropped = script.count(Counter::UnresolvedOverflow) + script.count(Counter::Evicted);
    assert!(4 * scanned - dropped <= MAX_UNRESOLVED + MAX_NEIGHBOURS);
    let questions = (script.discovery().len(), script.count(Counter::DiscoveryOverflow));
    assert_eq!(questions, (1024, scanned - 1024));
    script.send_to(ipv4(2), 100, 7);
    script.datagrams();
    script.hear(link(2, DATAGRAM), ipv4(2), Purpose::Answer(ipv4(1), None));
    assert_eq!(script.marks(), [(link(2, DATAGRAM).node, 7)]);
}

#[test]
fn a_full_table_forgets_the_neighbour_that_was_unused_longest() {
    let mut script = Script::new(1, DATAGRAM);
    let meet = |script: &mut Script, number| {
        script.pass(1);
        script.hear(link(number, DATAGRAM), ipv4(number), Purpose::Ask(ipv4(1)));
        script.datagrams();
    };
    (2..).take(MAX_NEIGHBOURS).for_each(|number| meet(&mut script, number));
    script.send_to(ipv4(2), 100, 0);
    meet(&mut script, 5000);
    [2, 4].into_iter().for_each(|number| script.send_to(ipv4(number), 100, 7));
    assert_eq!(script.marks(), [2, 4].map(|number| (link(number, DATAGRAM).node, 7)));
    script.send_to(ipv4(3), 100, 7);
    assert_eq!(script.discovery(), [(broadcast(), Purpose::Ask(ipv4(3)))]);
}

#[test]
fn a_peer_gets_copies_of_group_frames_for_as_long_as_it_answers() {
    let peer = link(2, DATAGRAM).node;
    let mut script = Script::with(1, DATAGRAM, 1024, vec![peer.ip()]);
    assert_eq!(script.actions(), [Action::Greet(peer.ip())]);
    script.send_to(ipv4(2), 100, 0);
    script.datagrams();
    assert!(script.node.handle_greeting(script.now, peer));
    let told = [Purpose::Announce, Purpose::Announce, Purpose::Ask(ipv4(2))];
    assert_eq!(script.discovery(), told.map(|purpose| (peer, purpose)));

    script.send_to([224, 0, 0, 5].into(), 100, 7);
    assert_eq!(script.marks(), [(group("239.192.64.5"), 7), (peer, 7)]);
    let frame = [&header_for(ipv4(2))[..], &udp(ipv4(2), [224, 0, 0, 5].into(), 100, 0)].concat();
    let mut hears = |from, path| script.node.handle_frame(script.now, from, path, &frame).is_some();
    assert!(hears(peer, Path::Datagram) && hears(link(3, DATAGRAM).node, Path::Multicast));
    assert!(!hears(peer, Path::Multicast) && !hears(link(1, DATAGRAM).node, Path::Multicast));

    script.pass(20_000);
    script.datagrams();
    script.send_to([224, 0, 0, 5].into(), 100, 7);
    assert_eq!(script.marks(), [(group("239.192.64.5"), 7)]);
    assert_eq!(script.actions(), [Action::Greet(peer.ip())]);
}

#[test]
fn strangers_cannot_crowd_a_named_peer_out() {
    let named = link(2, DATAGRAM).node;
    let mut script = Script::with(1, DATAGRAM, 1024, vec![named.ip()]);
    let mut greet = |node: DatagramAddress| script.node.handle_greeting(script.now, node);
    assert_eq!((10..1000).filter(|it| greet(link(*it, DATAGRAM).node)).count(), MAX_PEERS - 1);
    assert!(greet(named));
}
