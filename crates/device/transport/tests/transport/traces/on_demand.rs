//! Regions whose pages need not be mapped.

use super::prelude::*;

/// An implicit region over everything, of which the bytes from 512 on are not mapped.
fn with_hole() -> Script {
    let mut qp = Script::new(RC);
    qp.key = qp.register(0..u64::MAX, READ_WRITE | Access::ON_DEMAND);
    qp.memory.unmapped = 512..u64::MAX;
    qp
}

#[test]
fn a_peer_that_reaches_an_unmapped_page_gets_an_access_error() {
    let at = with_hole().at(512);
    for request in [write(0, at, 8, fresh(8)), read(0, at, 8), atomic(0, at)] {
        let mut qp = with_hole();
        qp.feed(request).emits([nak(0, Nak::RemoteAccess)]).is_untouched();
        qp.raises(&[QpEvent::AccessViolation]).is_in(QpState::Error);
    }
}

#[test]
fn a_read_is_answered_up_to_the_fault() {
    let mut qp = with_hole();
    let at = qp.at(256);
    qp.budget.burst = 1;
    qp.feed(read(0, at, 512)).feed(read(2, at, 8));
    qp.emits([response(0, original(256, 256)).at(First), nak(1, Nak::RemoteAccess)]);
}

#[test]
fn a_fault_in_a_replay_is_no_error() {
    let mut qp = with_hole();
    let request = read(0, qp.at(0), 8);
    qp.feed(request.clone()).emits_count(1).memory.unmapped = 0..8;
    qp.feed(request).emits([]).is_in(QpState::ReadyToSend);
}

#[test]
fn an_unmapped_local_buffer_is_a_protection_error() {
    with_hole().post(SEND, 513).emits([]).completes(&[(0, LocalProtection)]);
    let mut qp = with_hole();
    qp.post(READ, 513).emits_count(1).feed_burst(response(0, fresh(513)));
    qp.completes(&[(0, LocalProtection)]);
    let mut qp = with_hole();
    qp.receives(1).feed_burst(send(0, fresh(513))).emits([nak(0, Nak::RemoteOperation)]);
    qp.completes_receives(&[(0, LocalProtection)]);
}

#[test]
fn a_window_onto_such_a_region_is_checked_too() {
    let mut qp = with_hole();
    let (domain, region, access) = (qp.domain, qp.key, Access::REMOTE_WRITE);
    let key = qp.resources.create_window(domain, WindowKind::Domain).unwrap();
    let binding = WindowBinding { key, region, address: 0, length: 1024, access };
    qp.post(Operation::Bind(binding), 0).emits([]).completes(&[(0, Success)]);
    qp.feed(write(0, RemoteAddress { address: 512, key }, 8, fresh(8)));
    qp.emits([nak(0, Nak::RemoteAccess)]).is_untouched();
}
