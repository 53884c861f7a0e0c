//! The states of a connection, in simulated time.

use std::time::Duration;

use softrdma::DatagramAddress;
use softrdma_ipoib::Counter;
use softrdma_ipoib::node::{
    Action, MAX_CONNECTIONS, MAX_STALLED, MAX_STALLED_IN_ALL, MAX_WAITING, Path,
};
use softrdma_ipoib::wire::{PrivateData, Purpose};

use crate::support::*;

/// Node `own`, which has asked node `other` for a connection and holds a packet marked 7 for it.
fn requesting(own: u16, other: u16) -> (Script, DatagramAddress) {
    let mut script = Script::new(own, CONNECTED);
    let peer = script.meet(other, CONNECTED);
    assert_eq!(script.actions(), [], "connections are made on demand");
    script.send_to(ipv4(other), 65_520, 7);
    assert_eq!((script.actions(), script.marks_for(peer)), (vec![Action::Connect(peer)], vec![]));
    (script, peer)
}

fn connected() -> (Script, DatagramAddress) {
    let (mut script, peer) = requesting(1, 2);
    script.establish(peer);
    assert_eq!(script.marks_for(peer), [7]);
    (script, peer)
}

/// The node must be asking for `ipv4(number)` again.
fn answer_again(script: &mut Script, number: u16, as_node: u16) {
    assert_eq!(script.discovery(), [(broadcast(), Purpose::Ask(ipv4(number)))]);
    script.hear(link(as_node, CONNECTED), ipv4(number), Purpose::Announce);
}

#[test]
fn one_connection_carries_both_ip_versions() {
    let (mut script, peer) = connected();
    script.send_to(ipv6(2), 65_520, 8);
    assert_eq!(
        (script.marks_for(peer), script.actions(), script.marks()),
        (vec![8], vec![], vec![])
    );
}

#[test]
fn the_smaller_receive_mtu_holds() {
    let (mut script, node) = requesting(1, 2);
    script.node.handle_established(script.now, PrivateData { node, receive_mtu: 9004 });
    script.send_to(ipv4(2), 9000, 8);
    assert_eq!(script.marks_for(node), [8]);
    let [Action::Deliver(error)] = &script.actions()[..] else { panic!("no ICMP error") };
    assert_eq!(error[26..28], 9000u16.to_be_bytes());
}

#[test]
fn of_two_requests_that_cross_the_smaller_address_accepts() {
    for rejection_comes_first in [false, true] {
        let ((mut small, to_large), (mut large, to_small)) = (requesting(1, 2), requesting(2, 1));
        assert!(!large.node.handle_request(large.now, to_small));
        if rejection_comes_first {
            small.node.handle_rejection(small.now, to_large);
        }
        assert!(small.node.handle_request(small.now, to_large));
        for (script, peer) in [(&mut small, to_large), (&mut large, to_small)] {
            script.establish(peer);
            assert_eq!((script.marks_for(peer), script.actions()), (vec![7], vec![]));
        }
        assert!(!large.node.handle_request(large.now, to_small), "the loser may come late");
        large.pass(1000);
        assert!(large.node.handle_request(large.now, to_small), "now the peer has restarted");
    }
}

#[test]
fn only_an_idle_connection_is_closed() {
    let (mut script, peer) = connected();
    script.pass(119_000);
    script.node.handle_frame(script.now, peer, Path::Connection, &[]);
    script.pass(119_000);
    assert_eq!(script.actions(), []);
    script.pass(1000);
    assert_eq!(script.actions(), [Action::Disconnect(peer)]);
    assert_eq!([Counter::Opened, Counter::Closed].map(|it| script.count(it)), [1, 1]);
}

#[test]
fn waiting_packets_follow_a_restarted_peer() {
    for new_number in [2, 9] {
        let (mut script, peer) = connected();
        (1..=3).for_each(|mark| script.send_to(ipv4(2), 100, mark));
        script.node.handle_closed(script.now, peer);
        answer_again(&mut script, 2, new_number);
        let peer = link(new_number, CONNECTED).node;
        assert_eq!(script.actions(), [Action::Connect(peer)]);
        script.establish(peer);
        assert_eq!(script.marks_for(peer), [1, 2, 3]);
    }
}

#[test]
fn a_neighbour_that_will_not_connect_gets_datagrams_for_a_while() {
    let rejects = |script: &mut Script, peer| script.node.handle_rejection(script.now, peer);
    let is_silent = |script: &mut Script, peer| {
        script.pass(5000);
        answer_again(script, 1, 1);
        assert_eq!(script.actions(), [Action::Disconnect(peer), Action::Connect(peer)]);
        script.node.handle_closed(script.now, peer);
    };
    for refusal in [rejects, is_silent] {
        let (mut script, peer) = requesting(2, 1);
        refusal(&mut script, peer);
        answer_again(&mut script, 1, 1);
        script.send_to(ipv4(1), 100, 8);
        assert_eq!(script.marks(), [(peer, 8)]);
        assert!(
            matches!(script.actions()[..], [Action::Deliver(_)]),
            "the long packet is reported"
        );
        script.pass(30_000);
        script.send_to(ipv4(1), 100, 9);
        assert_eq!(script.actions(), [Action::Connect(peer)]);
    }
}

#[test]
fn a_busy_neighbour_holds_the_host_back_and_a_stalled_one_does_not() {
    let (mut script, peer) = connected();
    let other = script.meet(3, DATAGRAM);
    (0..MAX_WAITING).for_each(|_| script.send_to(ipv4(2), 100, 0));
    for _ in 0..10 {
        script.pass(1);
        assert!(!script.node.accepts_packets(script.now));
        script.node.poll_frame_for(script.now, peer).unwrap();
        assert!(script.node.accepts_packets(script.now));
        script.send_to(ipv4(2), 100, 0);
    }
    assert_eq!(script.node.poll_timeout(script.now), script.now + Duration::from_millis(2));
    script.pass(2);
    assert!(script.node.poll_timeout(script.now) > script.now);
    for mark in MAX_WAITING..MAX_STALLED + 2 {
        assert!(script.node.accepts_packets(script.now));
        script.send_to(ipv4(2), 100, mark as u8);
    }
    script.send_to(ipv4(3), 100, 8);
    assert_eq!((script.marks(), script.count(Counter::Stalled)), (vec![(other, 8)], 2));
    let kept = script.marks_for(peer).split_off(MAX_WAITING);
    assert!(kept.into_iter().eq((MAX_WAITING..MAX_STALLED).map(|mark| mark as u8)));
}

#[test]
fn stalled_neighbours_share_a_bound_and_leave_the_others_their_queues() {
    let mut script = Script::new(1, CONNECTED);
    let kept = [2, 3, 4].map(|number| {
        let (_, before) = (script.meet(number, CONNECTED), script.count(Counter::Stalled));
        (0..1000).for_each(|_| script.send_to(ipv4(number), 100, 0));
        1000 - (script.count(Counter::Stalled) - before)
    });
    assert_eq!(kept, [MAX_STALLED, MAX_STALLED_IN_ALL - MAX_STALLED, MAX_WAITING]);
}

#[test]
fn past_the_most_connections_neighbours_get_datagrams() {
    let mut script = Script::new(1, CONNECTED);
    let accepts =
        |number: &u16| script.node.handle_request(script.now, link(*number, CONNECTED).node);
    assert_eq!((10..200).filter(accepts).count(), MAX_CONNECTIONS);
    let peer = script.meet(2, CONNECTED);
    script.send_to(ipv4(2), 100, 7);
    assert_eq!((script.marks(), script.actions()), (vec![(peer, 7)], vec![]));
}
