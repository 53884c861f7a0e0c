//! A scripted peer that behaves as a RoCE adapter does. It has no window, goes back N, asks for an ACK every 256
//! packets, takes part in ECN and enforces its read depth. Each test has loopback addresses of its own.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use softrdma_device::control::{Remote, Reply, Request};
use softrdma_device::counters::Counters;
use softrdma_device::wire::*;
use softrdma_device::*;

const MTU: PathMtu = PathMtu::Bytes1024;
const PACKETS: u32 = 1024;
const LENGTH: u32 = PACKETS << 10;
const READ_DEPTH: u8 = 2;
const ADAPTER_QPN: Qpn = Qpn::new(0x123);
/// Among those that softrdma sends from.
const SOURCE_PORT: u16 = 0xb123;
const STOCK_BUFFER: u32 = 212_992;
const PATIENCE: Duration = Duration::from_secs(60);
const QUIET: Duration = Duration::from_millis(20);
const FAR: RemoteAddress = RemoteAddress { address: 0, key: Key(7) };

struct Adapter {
    receiver: UdpSocket,
    sender: UdpSocket,
    flow: Flow,
    identification: u16,
    peer: Qpn,
}

impl Adapter {
    fn send_bytes(&mut self, packet: &mut [u8]) {
        self.identification = self.identification.wrapping_add(1);
        Icrc::new(&self.flow, packet.len() as u16).write_icrc(packet, self.identification);
        self.sender.send_to(packet, (self.flow.destination.ip(), ROCE_PORT)).unwrap();
    }

    fn headers(&self, psn: u32, body: Body) -> Headers {
        Headers::new(Service::Rc, self.peer, Psn::new(psn), body)
    }

    fn send(&mut self, headers: Headers, payload: &[u8]) {
        self.send_bytes(&mut Packet { headers, payload }.to_bytes());
    }

    fn receive_bytes(&self, wait: Duration) -> Option<Vec<u8>> {
        let mut bytes = vec![0; MAX_PACKET_LENGTH];
        self.receiver.set_read_timeout(Some(wait)).unwrap();
        let length = self.receiver.recv(&mut bytes).ok()?;
        Some(bytes[..length].to_vec())
    }

    fn receive(&self, wait: Duration) -> Option<Headers> {
        let headers = Packet::parse(&self.receive_bytes(wait)?).unwrap().headers;
        assert!(headers.migrated, "an adapter with no alternate path expects MigReq");
        Some(headers)
    }

    /// Waits for one packet, and takes all that follow it closely.
    fn flight(&self) -> Vec<Headers> {
        let first = self.receive(PATIENCE).expect("a packet");
        std::iter::successors(Some(first), |_| self.receive(QUIET)).collect()
    }

    fn acknowledge(&mut self, psn: Psn) {
        let aeth = Aeth { syndrome: Syndrome::ACK, msn: Msn::default() };
        self.send(self.headers(psn.get(), Body::Acknowledge(aeth)), &[]);
    }
}

/// Its queue pair has no ACK timeout, so only what the adapter says moves it.
struct Ours {
    device: Device,
    cq: CqId,
    qpn: Qpn,
    memory: *mut [u8],
    key: Key,
}

impl Ours {
    fn start(&self) -> RemoteAddress {
        RemoteAddress { address: self.memory.addr() as u64, key: self.key }
    }

    fn post(&self, operation: Operation) {
        let list = [Sge { address: self.start().address, length: LENGTH, key: self.key }];
        let (data, flags) = (Data::List(&list), SendFlags::empty());
        let request =
            SendRequest { id: WorkId(0), operation, data, flags, recipient: Recipient::Peer };
        self.device.post_sends(self.qpn, |batch| batch.post(&request)).unwrap();
    }

    fn counters(&self) -> Counters {
        let remote = Remote::connect(self.device.slot()).unwrap().unwrap();
        match remote.ask(&Request::Statistics, PATIENCE) {
            Ok(Reply::Statistics(statistics)) => statistics.counters,
            _ => panic!("no statistics"),
        }
    }

    fn into_memory(self) -> Vec<u8> {
        self.device.deregister(self.key).unwrap();
        // SAFETY: it came from a box, and the device no longer reaches it.
        unsafe { Box::from_raw(self.memory) }.into_vec()
    }
}

fn connect() -> (Ours, Adapter) {
    static HOSTS: AtomicU32 = AtomicU32::new(1);
    let [own, far] = [(); 2].map(|()| {
        let number = (std::process::id() & 0xf_ffff) << 4 | HOSTS.fetch_add(1, Ordering::Relaxed);
        Ipv4Addr::from(127 << 24 | number)
    });
    let device = Device::open(&Config {
        address: Some(own.into()),
        link: LinkChoice::Udp,
        socket_buffer: Some(ByteCount(STOCK_BUFFER)),
        ..Config::default()
    })
    .unwrap();
    let events = Arc::new(EventQueue::new().unwrap());
    let observer = || Observer { events: Arc::clone(&events), cookie: 0 };
    let (domain, cq) =
        (device.create_domain().unwrap(), device.create_cq(4, observer(), None).unwrap());
    let memory = Box::into_raw(vec![0u8; LENGTH as usize].into_boxed_slice());
    let address = memory.addr() as u64;
    let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_READ;
    let region = Region { domain, address, length: LENGTH.into(), iova: address, access };
    // SAFETY: the memory is freed only once it is deregistered.
    let key = unsafe { device.register(region, false) }.unwrap();
    let setup = QpSetup {
        kind: QpKind::Rc,
        domain,
        send_cq: Some(cq),
        receive_cq: Some(cq),
        shared_queue: None,
        capacities: Capacities { send_requests: 4, send_sges: 1, ..Capacities::default() },
        signal_all: true,
    };
    let (qpn, _) = device.create_qp(&setup, observer()).unwrap();
    let [own_gid, far_gid] = [own, far].map(|ip| Gid::from(std::net::IpAddr::from(ip)));
    let to = |state| QpChanges { state: Some(state), ..QpChanges::default() };
    for step in [
        QpChanges {
            partition_index: Some(0),
            port: Some(1),
            access: Some(access),
            ..to(QpState::Init)
        },
        QpChanges {
            route: Some(Route::new(own_gid, far_gid)),
            path_mtu: Some(MTU),
            peer: Some(ADAPTER_QPN),
            receive_psn: Some(Psn::new(0)),
            responder_depth: Some(READ_DEPTH),
            rnr_timer: RnrTimer::from_code(1),
            ..to(QpState::ReadyToReceive)
        },
        QpChanges {
            send_psn: Some(Psn::new(0)),
            initiator_depth: Some(READ_DEPTH),
            ack_timeout: Some(0),
            retry_count: Some(7),
            rnr_retry_count: Some(7),
            ..to(QpState::ReadyToSend)
        },
    ] {
        device.modify_qp(qpn, &step).unwrap();
    }
    let adapter = Adapter {
        receiver: UdpSocket::bind((far, ROCE_PORT)).unwrap(),
        sender: UdpSocket::bind((far, SOURCE_PORT)).unwrap(),
        flow: Flow { source: far_gid, destination: own_gid, source_port: SOURCE_PORT },
        identification: 0x7000,
        peer: qpn,
    };
    (Ours { device, cq, qpn, memory, key }, adapter)
}

fn payload(psn: u32) -> [u8; 1024] {
    [(psn % 251) as u8; 1024]
}

fn message() -> Vec<u8> {
    (0..PACKETS).flat_map(payload).collect()
}

fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_burst_that_overflows_the_socket_draws_a_nak_and_needs_no_timeout() {
    let (ours, mut adapter) = connect();
    let target = Reth { start: ours.start(), length: LENGTH };
    let (mut next, mut naks) = (0, 0);
    while next < PACKETS {
        // The shard's lock keeps the device from reading, as if the adapter were far faster.
        let burst = |_: &mut SendBatch<'_>| {
            for psn in next..PACKETS {
                let headers = Headers {
                    position: Position::new(psn == 0, psn == PACKETS - 1),
                    ack_request: psn % 256 == 255,
                    ..adapter.headers(psn, Body::Write { target, immediate: None })
                };
                adapter.send(headers, &payload(psn));
            }
            Ok(())
        };
        ours.device.post_sends(ours.qpn, burst).unwrap();
        next = loop {
            let Headers { psn, body, .. } = adapter.receive(PATIENCE).expect("an answer");
            match body {
                Body::Acknowledge(Aeth { syndrome: Syndrome::Nak(Nak::Sequence), .. }) => {
                    naks += 1;
                    break psn.get();
                }
                _ if body.is_ack() && psn.get() == PACKETS - 1 => break PACKETS,
                _ => assert!(body.is_ack(), "{body:?}"),
            }
        };
    }
    assert!(naks > 0);
    assert_eq!(ours.device.burst_limit(ours.qpn), Some(STOCK_BUFFER as usize / 2));
    assert!(ours.into_memory() == message());
}

#[test]
fn a_long_read_keeps_to_the_read_depth() {
    let (ours, mut adapter) = connect();
    ours.post(Operation::Read { from: FAR });
    let mut next = 0;
    while next < PACKETS {
        let requests = adapter.flight();
        assert!(requests.len() <= READ_DEPTH.into(), "{requests:?}");
        for Headers { psn, body, .. } in requests {
            let Body::ReadRequest(Reth { length, .. }) = body else { panic!("{body:?}") };
            let response = adapter.headers(psn.get(), Body::ReadResponse(Aeth::default()));
            for (headers, _) in response.packets(length, MTU) {
                adapter.send(headers, &payload(headers.psn.get()));
                next = headers.psn.get() + 1;
            }
        }
    }
    let is_right = |it: &Completion| assert_eq!(it.status, Status::Success);
    wait_until(|| ours.device.poll_cq(ours.cq, 1, is_right).unwrap() == 1);
    assert!(ours.into_memory() == message());
}

#[test]
fn each_read_is_answered_with_its_own_msn() {
    let (ours, mut adapter) = connect();
    let request = Body::ReadRequest(Reth { start: ours.start(), length: 8 });
    let both = |_: &mut SendBatch<'_>| {
        (0..2).for_each(|psn| adapter.send(adapter.headers(psn, request), &[]));
        Ok(())
    };
    ours.device.post_sends(ours.qpn, both).unwrap();
    for msn in 1..=2 {
        let Body::ReadResponse(aeth) = adapter.receive(PATIENCE).unwrap().body else { panic!() };
        assert_eq!(aeth.msn, Msn::new(msn));
    }
}

#[test]
fn a_marked_packet_draws_a_notification() {
    let (ours, mut adapter) = connect();
    rustix::net::sockopt::set_ip_tos(&adapter.sender, 3).unwrap();
    let target = Reth { start: ours.start(), length: 8 };
    adapter.send(adapter.headers(0, Body::Write { target, immediate: None }), &[1; 8]);
    let notification = std::iter::from_fn(|| adapter.receive_bytes(PATIENCE))
        .find_map(|packet| Cnp::parse(&packet));
    assert_eq!(notification, Some(Cnp(ADAPTER_QPN)));
    assert_eq!(ours.counters().congestion.notifications_sent, 1);
}

#[test]
fn a_notification_shrinks_the_window_that_would_have_grown() {
    const FIRST_FLIGHT: usize = 16;
    let second_flight = |is_congested| {
        let (ours, mut adapter) = connect();
        ours.post(Operation::Write { to: FAR, immediate: None });
        let last = adapter.flight().pop().unwrap();
        if is_congested {
            adapter.send_bytes(&mut Cnp(ours.qpn).to_bytes());
            wait_until(|| ours.counters().congestion.notifications_received == 1);
        }
        adapter.acknowledge(last.psn);
        adapter.flight().len()
    };
    assert!(second_flight(true) < FIRST_FLIGHT);
    // On a busy machine, a paced flight can seem to end early.
    assert!((0..50).any(|_| second_flight(false) > FIRST_FLIGHT));
}
