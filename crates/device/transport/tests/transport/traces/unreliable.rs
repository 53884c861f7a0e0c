//! UC and UD.

use super::prelude::*;

#[test]
fn an_unreliable_send_completes_as_it_leaves_and_sets_no_timer() {
    for kind in [QpKind::Uc, QpKind::Ud] {
        let mut qp = Script::of_kind(kind);
        let packets = qp.post_small(1).drain();
        assert!(!packets[0].headers.ack_request);
        qp.completes(&[(0, Success)]);
        assert_eq!((qp.qp.poll_timeout(), qp.qp.in_flight()), (None, 0));
    }
}

#[test]
fn a_lost_packet_costs_its_message_and_the_next_gets_the_receive() {
    let mut qp = Script::of_kind(QpKind::Uc);
    qp.receives(2).feed(send(0, fresh(256)).at(First)).feed(send(2, fresh(256)).at(Middle));
    qp.feed(send(3, fresh(8)).at(Last)).completes_receives(&[]);
    qp.feed(send(900, vec![1; 8]))
        .emits([])
        .completes_receives(&[(0, Success)])
        .holds(0, vec![1; 8]);
}

#[test]
fn no_sender_can_stop_an_unreliable_queue_pair() {
    for kind in [QpKind::Uc, QpKind::Ud] {
        let mut qp = Script::of_kind(kind);
        let short = qp.sge(0, 100);
        qp.feed(small(0)).receive_into(&[short]).feed(send(1, fresh(101))).is_untouched();
        qp.receives(1).feed(small(2)).completes_receives(match kind {
            QpKind::Ud => &[(0, Success)],
            _ => &[(0, LocalLength), (1, Success)],
        });
        qp.emits([]).raises(&[]).is_in(QpState::ReadyToSend);
    }
    let mut qp = Script::of_kind(QpKind::Uc);
    qp.feed(write(0, FAR, 8, fresh(8))).emits([]).is_untouched().is_in(QpState::ReadyToSend);
}

#[test]
fn a_receive_with_a_bad_key_stops_it() {
    for kind in [QpKind::Uc, QpKind::Ud] {
        let mut qp = Script::of_kind(kind);
        qp.receive_into(&[Sge { address: 0, length: 99, key: Key(1) }]).receives(1).feed(small(0));
        qp.completes_receives(&[(0, LocalProtection), (1, Flushed)]).is_in(QpState::Error);
    }
}

#[test]
fn a_datagram_needs_the_queue_key_and_lands_after_its_routing_header() {
    let mut qp = Script::of_kind(QpKind::Ud);
    let stranger = qp.addressed(small(0)).with(|headers| headers.datagram.qkey = QKey(2));
    assert_eq!(qp.receives(1).accept(&stranger, None), Err(NotAdmitted));
    // Base and datagram headers, the padded payload and the CRC.
    let grh = RC.route().reversed().grh(12 + 8 + 12 + 4);
    qp.feed(send(77, fresh(9))).holds(0, grh.to_vec()).holds(40, fresh(9));
    let Completion { length, datagram_source, .. } = qp.received()[0];
    assert_eq!((length, datagram_source), (49, Some(RC.peer())));
}

#[test]
fn a_controlled_queue_key_stands_for_the_senders_own() {
    for (asked, sent) in [(QKey(5), QKey(5)), (QKey(0x8000_0005), QKEY)] {
        let mut qp = Script::of_kind(QpKind::Ud);
        let (route, qpn) = (RC.route(), Qpn::new(9));
        let recipient = Recipient::Datagram { route, qpn, qkey: asked };
        let (id, data, flags) = (WorkId(0), Data::List(&[]), SendFlags::empty());
        qp.post_send(&SendRequest { id, operation: SEND, data, flags, recipient }).unwrap();
        assert_eq!(qp.qp.next_datagram(), Some((route, qpn)));
        let Headers { destination, datagram, .. } = qp.drain()[0].headers;
        assert_eq!((destination, datagram), (qpn, Deth { qkey: sent, source: RC.qpn() }));
    }
}

#[test]
fn a_datagram_is_at_most_one_packet() {
    let mut qp = Script::of_kind(QpKind::Ud);
    qp.post(SEND, 256).post(SEND, 257).emits_count(1).completes(&[(0, Success), (1, LocalLength)]);
}
