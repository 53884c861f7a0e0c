//! An engine with no thread, and one queue pair that sends to itself on the local link.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use softrdma_host::Slot;
use softrdma_link::{Faults, LocalLink, UdpLink};
use softrdma_os::EventQueue;
use softrdma_transport::*;
use softrdma_wire::{Gid, PathMtu, Psn, RnrTimer, Route, Trailer};

use super::*;

const DEPTH: u32 = 256;

fn looped() -> (Engine, Qpn, CqId) {
    let gid = Gid::from(IpAddr::from(Ipv4Addr::LOCALHOST));
    // Devices take the lowest slots.
    let open = |slot| Some((slot, LocalLink::open(slot, None).ok()?));
    let (slot, local) = Slot::all().skip(1000).find_map(open).unwrap();
    let udp = UdpLink::new(&[], 0, Faults::default());
    let mut engine = Engine::new(
        Queues::new(Resources::new([0; 32]), QpTable::new(slot)),
        Egress::new(udp, Some(local)),
    );
    let Queues { resources, qps, .. } = &mut engine.queues;
    let (cq, mtu) = (resources.create_cq(4 * DEPTH), PathMtu::Bytes1024);
    let setup = QpSetup {
        kind: QpKind::Rc,
        domain: resources.create_domain(),
        send_cq: Some(cq),
        receive_cq: Some(cq),
        shared_queue: None,
        capacities: Capacities {
            send_requests: DEPTH,
            receive_requests: DEPTH,
            send_sges: 1,
            receive_sges: 1,
            inline_bytes: 0,
        },
        signal_all: true,
    };
    let observer = Observer { events: Arc::new(EventQueue::new().unwrap()), cookie: 0 };
    let qpn = slot.qpn(0);
    qps.insert(QueuePair::create(qpn, &setup, mtu, resources).unwrap(), observer);
    let to = |state| QpChanges { state: Some(state), ..QpChanges::default() };
    let steps = [
        QpChanges {
            partition_index: Some(0),
            port: Some(1),
            access: Some(Access::empty()),
            ..to(QpState::Init)
        },
        QpChanges {
            route: Some(Route::new(gid, gid)),
            path_mtu: Some(mtu),
            peer: Some(qpn),
            receive_psn: Some(Psn::new(0)),
            responder_depth: Some(0),
            rnr_timer: RnrTimer::from_code(1),
            ..to(QpState::ReadyToReceive)
        },
        QpChanges {
            send_psn: Some(Psn::new(0)),
            initiator_depth: Some(0),
            ack_timeout: Some(0),
            retry_count: Some(0),
            rnr_retry_count: Some(0),
            ..to(QpState::ReadyToSend)
        },
    ];
    steps.iter().for_each(|step| engine.modify_qp(qpn, step, Instant::now()).unwrap());
    engine.egress.local.as_mut().unwrap().handle_events();
    (engine, qpn, cq)
}

#[test]
fn a_stream_holds_up_a_timer_for_only_so_many_rounds() {
    let (mut engine, qpn, cq) = looped();
    let domain = engine.queues.qps.get(qpn).unwrap().qp.setup().domain;
    let region = Region { domain, address: 64, length: 1, iova: 64, access: Access::LOCAL_WRITE };
    // The messages are empty, so nothing is ever stored there.
    let key = engine.queues.resources.register(region).unwrap();
    let receive = ReceiveRequest { id: WorkId(0), list: &[Sge { address: 64, length: 1, key }] };
    let send = SendRequest {
        id: WorkId(0),
        operation: Operation::Send(Trailer::None),
        data: Data::List(&[]),
        flags: SendFlags::empty(),
        recipient: Recipient::Peer,
    };
    engine.timers.insert((Instant::now(), qpn));
    for _ in 0..=MAX_ROUNDS_WITHOUT_TIMERS {
        let qp = &mut engine.queues.qps.get(qpn).unwrap().qp;
        while qp.post_receive(&receive).is_ok() {}
        while qp.post_send(&send).is_ok() {}
        engine.push(qpn);
        assert!(engine.progress());
        let succeeded = |completion: &Completion| assert_eq!(completion.status, Status::Success);
        engine.queues.resources.poll_cq(cq, usize::MAX, succeeded).unwrap();
    }
    assert!(engine.timers.is_empty());
}
