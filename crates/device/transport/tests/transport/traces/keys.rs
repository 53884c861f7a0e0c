//! Regions, memory windows of both types, and invalidation.

use super::prelude::*;

/// A window's next key, and a binding of it to the 100 bytes at 1000, for writing.
fn window(qp: &mut Script, kind: WindowKind) -> WindowBinding {
    let domain = qp.domain;
    let key = Key(qp.resources.create_window(domain, kind).unwrap().0 ^ 1);
    WindowBinding { key, region: qp.key, address: 1000, length: 100, access: Access::REMOTE_WRITE }
}

fn bound(kind: WindowKind) -> (Script, WindowBinding) {
    let mut qp = Script::new(RC);
    let binding = window(&mut qp, kind);
    qp.post(Operation::Bind(binding), 0).emits([]).completes(&[(0, Success)]);
    (qp, binding)
}

/// Whether the peer's next request may write eight bytes. Leaves the queue pair as new.
fn opens(qp: &mut Script, key: Key, address: u64) -> bool {
    let psn = qp.qp.attributes().receive_psn.get();
    qp.memory.journal.clear();
    qp.feed(write(psn, RemoteAddress { address, key }, 8, fresh(8)));
    let is_open = !qp.memory.journal.is_empty();
    qp.emits([if is_open { ack(psn) } else { nak(psn, Nak::RemoteAccess) }]).pending_events();
    qp.enter(QpState::Reset).connect();
    is_open
}

fn switch_to_another_queue_pair(qp: &mut Script) {
    let setup = *qp.qp.setup();
    qp.qp = QueuePair::create(Qpn::new(7), &setup, RC.mtu, &mut qp.resources).unwrap();
    qp.connect();
}

fn send_with_invalidate(key: Key) -> Frame {
    frame(0, Body::Send(Trailer::Invalidate(key)), fresh(8))
}

#[test]
fn peers_use_a_regions_own_addresses() {
    let mut qp = Script::new(RC);
    let region = qp.region(1000..1100, READ_WRITE);
    let moved = qp.resources.register(Region { iova: 5004, ..region }).unwrap();
    let zero_based = qp.register(2000..2100, READ_WRITE | Access::ZERO_BASED);
    assert!(opens(&mut qp, moved, 5014) && !opens(&mut qp, moved, 1010));
    assert!(opens(&mut qp, zero_based, 92) && !opens(&mut qp, zero_based, 93));
    qp.holds(1010, fresh(8)).holds(2092, fresh(8));
    // Aligned for the peer, but not in this process.
    qp.feed(atomic(0, RemoteAddress { address: 5008, key: moved }));
    qp.emits([nak(0, Nak::InvalidRequest)]);
}

#[test]
fn a_region_that_goes_during_a_write_takes_no_more_bytes() {
    let mut qp = Script::new(RC);
    let at = RemoteAddress { address: 0, key: qp.register(0..512, READ_WRITE) };
    qp.feed(write(0, at, 512, fresh(256)).at(First)).resources.deregister(at.key).unwrap();
    qp.feed(write(1, at, 512, fresh(256)).at(Last)).emits([nak(1, Nak::RemoteAccess)]);
    qp.holds(256, original(256, 256));
}

#[test]
fn reregistering_keeps_the_key_and_a_refusal_keeps_the_region() {
    let mut qp = Script::new(RC);
    let (key, moved) = (qp.key, qp.region(1000..1100, READ_WRITE));
    assert!(qp.resources.reregister(key, Region { access: REMOTE, ..moved }).is_err());
    assert!(qp.resources.reregister(key, Region { length: u64::MAX, ..moved }).is_err());
    assert!(opens(&mut qp, key, 0));
    qp.resources.reregister(key, moved).unwrap();
    assert!(opens(&mut qp, key, 1000) && !opens(&mut qp, key, 0));
}

#[test]
fn a_window_opens_only_its_range_to_its_access_under_its_new_key() {
    for kind in [WindowKind::Domain, WindowKind::QueuePair] {
        let (mut qp, WindowBinding { key, .. }) = bound(kind);
        let open = [999, 1000, 1092, 1093].map(|address| opens(&mut qp, key, address));
        assert_eq!(open, [false, true, true, false]);
        assert!(!opens(&mut qp, Key(key.0 ^ 1), 1000));
        qp.feed(read(0, RemoteAddress { address: 1000, key }, 8))
            .emits([nak(0, Nak::RemoteAccess)]);
    }
}

#[test]
fn a_window_is_no_local_key_and_keeps_its_region_registered() {
    let (mut qp, WindowBinding { key, region, .. }) = bound(WindowKind::Domain);
    qp.post_list(SEND, &[Sge { address: 1000, length: 8, key }]).emits([]);
    qp.completes(&[(1, LocalProtection)]);
    assert_eq!(qp.resources.deregister(region), Err(VerbError::Busy("memory region")));
    qp.resources.destroy_window(key).unwrap();
    assert_eq!(qp.resources.deregister(region), Ok(()));
}

#[test]
fn a_type_1_window_serves_the_domain_and_can_be_moved_or_unbound() {
    let (mut qp, first) = bound(WindowKind::Domain);
    switch_to_another_queue_pair(&mut qp);
    assert!(opens(&mut qp, first.key, 1000));
    let second = WindowBinding { key: Key(first.key.0 ^ 2), address: 2000, ..first };
    qp.post(Operation::Bind(second), 0).emits([]);
    assert!(opens(&mut qp, second.key, 2000) && !opens(&mut qp, first.key, 1000));
    qp.post(Operation::Bind(WindowBinding { length: 0, ..second }), 0).emits([]);
    assert!(!opens(&mut qp, second.key, 2000));
    assert_eq!(qp.resources.deregister(first.region), Ok(()));
}

#[test]
fn a_type_2_window_serves_one_queue_pair_and_must_be_invalidated_before_a_new_bind() {
    let (mut qp, binding) = bound(WindowKind::QueuePair);
    qp.post(Operation::Invalidate(binding.key), 0).emits([]);
    qp.completes(&[(1, Success)]);
    assert!(!opens(&mut qp, binding.key, 1000));
    qp.post(Operation::Bind(binding), 0).post(Operation::Bind(binding), 0).emits([]);
    qp.completes(&[(2, Success), (3, WindowBind)]);
    switch_to_another_queue_pair(&mut qp);
    assert!(!opens(&mut qp, binding.key, 1000));
    qp.receives(1).feed(send_with_invalidate(binding.key)).emits([ack(0)]);
    qp.is_in(QpState::Error);
}

#[test]
fn a_bind_needs_a_region_that_allows_it() {
    let cases =
        [(0..1099, READ_WRITE), (0..2000, READ_WRITE - Access::BIND), (0..2000, Access::BIND)];
    for (range, access) in cases {
        let mut qp = Script::new(RC);
        let region = qp.register(range, access);
        let binding = WindowBinding { region, ..window(&mut qp, WindowKind::QueuePair) };
        qp.post(Operation::Bind(binding), 0).emits([]).completes(&[(0, WindowBind)]);
        qp.is_in(QpState::Error);
    }
}

#[test]
fn a_bind_takes_its_turn_in_the_send_queue() {
    let mut qp = Script::new(RC);
    let binding = window(&mut qp, WindowKind::QueuePair);
    qp.post_small(1).post(Operation::Bind(binding), 0).post_small(1).emits([small(0)]);
    qp.feed(ack(0)).emits([small(1)]).completes(&[(0, Success), (1, Success)]);
}

#[test]
fn a_send_with_invalidate_closes_the_window_and_names_it() {
    let (mut qp, WindowBinding { key, .. }) = bound(WindowKind::QueuePair);
    qp.receives(1).feed(send_with_invalidate(key)).emits([ack(0)]);
    assert_eq!(qp.received()[0].trailer, Trailer::Invalidate(key));
    assert!(!opens(&mut qp, key, 1000));
}

#[test]
fn regions_and_type_1_windows_cannot_be_invalidated() {
    for choose in [|binding: WindowBinding| binding.key, |binding: WindowBinding| binding.region] {
        let (mut qp, binding) = bound(WindowKind::Domain);
        let key = choose(binding);
        qp.receives(1).feed(send_with_invalidate(key)).emits([ack(0)]);
        qp.completes_receives(&[(0, RemoteInvalidRequest)]).enter(QpState::Reset).connect();
        qp.post(Operation::Invalidate(key), 0).emits([]).completes(&[(1, WindowBind)]);
        qp.enter(QpState::Reset).connect();
        assert!(opens(&mut qp, key, 1000));
    }
}
