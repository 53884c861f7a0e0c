//! What the C interface cannot reach. Each test has a loopback address of its own.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softrdma_device::cm::*;
use softrdma_device::{Config, Device};
use softrdma_os::EventQueue;
use softrdma_transport::{QpKind, QpState};
use softrdma_wire::Qpn;

struct Host {
    ip: Ipv4Addr,
    manager: ConnectionManager,
    channel: Channel,
}

impl Host {
    fn new() -> Self {
        static HOSTS: AtomicU32 = AtomicU32::new(1);
        let number = (std::process::id() & 0xf_ffff) << 4 | HOSTS.fetch_add(1, Ordering::Relaxed);
        let ip = Ipv4Addr::from(127 << 24 | number);
        let device =
            Device::open(&Config { address: Some(ip.into()), ..Config::default() }).unwrap();
        let channel = Arc::new(EventQueue::new().unwrap());
        Self { ip, manager: ConnectionManager::open(device, Vec::new()).unwrap(), channel }
    }

    fn id(&self, space: PortSpace, kind: QpKind) -> Id {
        self.manager.create_id(self.channel.clone(), space, kind).unwrap()
    }

    fn listen(&self, space: PortSpace, kind: QpKind) -> (Id, SocketAddr) {
        let id = self.id(space, kind);
        id.bind((self.ip, 0).into()).and_then(|()| id.listen(0)).unwrap();
        let address = id.addresses().unwrap().local.unwrap();
        (id, address)
    }

    fn route(&self, space: PortSpace, kind: QpKind, server: SocketAddr) -> Id {
        let id = self.id(space, kind);
        id.resolve_address(None, server).and_then(|()| id.resolve_route()).unwrap();
        assert_eq!(
            [self.event(), self.event()],
            [EventKind::AddressResolved, EventKind::RouteResolved]
        );
        id
    }

    fn event(&self) -> EventKind {
        let timeout = Timespec { tv_sec: 60, tv_nsec: 0 };
        poll(&mut [PollFd::new(&*self.channel, PollFlags::IN)], Some(&timeout)).unwrap();
        self.channel.try_take().expect("an event").kind
    }

    fn request(&self, listener: &Id) -> (Id, Parameters) {
        let EventKind::Requested { request, offer } = self.event() else { panic!("no request") };
        (listener.take_request(request).unwrap(), offer)
    }
}

fn from_qp(qpn: u32) -> Parameters {
    Parameters { qpn: Qpn::new(qpn), ..Parameters::default() }
}

#[test]
fn a_raw_service_has_no_ip_header_and_port_zero_is_a_port() {
    let (server, client) = (Host::new(), Host::new());
    let space = PortSpace::Raw(ServiceId(0x1000_0000_0012_0000));
    let (listener, address) = server.listen(space, QpKind::Rc);
    assert_eq!(address.port(), 0);
    let id = client.route(space, QpKind::Rc, address);
    let error = id.connect(&Parameters { data: vec![7; 93], ..from_qp(5) }).unwrap_err();
    assert_eq!(error.to_string(), "93 bytes of private data are more than the 92 that fit");
    id.connect(&Parameters { data: vec![7; 92], ..from_qp(5) }).unwrap();
    let (accepted, offer) = server.request(&listener);
    assert_eq!(offer.data, [7; 92]);
    assert_eq!(accepted.addresses().unwrap().peer, Some((client.ip, 0).into()));
}

#[test]
fn a_late_acknowledger_raises_its_clients_timeout_and_first_psns_differ() {
    let (server, client) = (Host::new(), Host::new());
    let (listener, address) = server.listen(PortSpace::Tcp, QpKind::Rc);
    let mut psns = std::collections::HashSet::new();
    for (delay, timeout) in [(0, 17), (15, 17), (16, 18), (18, 19), (22, 22), (31, 31)] {
        let id = client.route(PortSpace::Tcp, QpKind::Rc, address);
        id.connect(&from_qp(100 + u32::from(delay))).unwrap();
        let (accepted, _) = server.request(&listener);
        accepted.accept(&Parameters { ack_delay: Timeout(delay), ..from_qp(6) }).unwrap();
        assert!(matches!(client.event(), EventKind::Replied(_)));
        let sending = id.qp_changes(QpState::ReadyToSend).unwrap();
        assert_eq!(sending.ack_timeout, Some(timeout));
        assert_eq!(
            sending.send_psn,
            accepted.qp_changes(QpState::ReadyToReceive).unwrap().receive_psn
        );
        psns.insert(sending.send_psn);
    }
    assert!(psns.len() > 3, "{psns:?}");
}

#[test]
fn neither_side_asks_for_more_reads_than_the_other_has_granted() {
    let (server, client) = (Host::new(), Host::new());
    let (listener, address) = server.listen(PortSpace::Tcp, QpKind::Rc);
    let id = client.route(PortSpace::Tcp, QpKind::Rc, address);
    id.connect(&Parameters { initiator_depth: 16, responder_depth: 3, ..from_qp(5) }).unwrap();
    let (accepted, _) = server.request(&listener);
    accepted.accept(&Parameters { initiator_depth: 16, responder_depth: 2, ..from_qp(6) }).unwrap();
    assert!(matches!(client.event(), EventKind::Replied(_)));
    let depth = |id: &Id| id.qp_changes(QpState::ReadyToSend).unwrap().initiator_depth;
    assert_eq!([depth(&id), depth(&accepted)], [Some(2), Some(3)]);
}

#[test]
fn a_request_waits_for_a_late_listener() {
    let (server, client) = (Host::new(), Host::new());
    let (early, address) = server.listen(PortSpace::Tcp, QpKind::Rc);
    let (late, late_address) = (server.id(PortSpace::Tcp, QpKind::Rc), (server.ip, 7).into());
    let ids = [late_address, address].map(|to| client.route(PortSpace::Tcp, QpKind::Rc, to));
    ids[0].connect(&from_qp(5)).and_then(|()| ids[1].connect(&from_qp(6))).unwrap();
    // The second request has arrived, and so has the first.
    let _second = server.request(&early);
    late.bind(late_address).and_then(|()| late.listen(0)).unwrap();
    assert_eq!(server.request(&late).1.qpn, Qpn::new(5));
}

#[test]
fn a_listener_takes_only_its_own_transport() {
    let (server, client) = (Host::new(), Host::new());
    let (listener, address) = server.listen(PortSpace::InfiniBand, QpKind::XrcReceive);
    let wrong = client.route(PortSpace::InfiniBand, QpKind::Uc, address);
    wrong.connect(&from_qp(5)).unwrap();
    assert!(matches!(
        client.event(),
        EventKind::Rejected { reason: Reason::INVALID_TRANSPORT, .. }
    ));
    let right = client.route(PortSpace::InfiniBand, QpKind::XrcSend, address);
    right.connect(&from_qp(5)).unwrap();
    let (accepted, _) = server.request(&listener);
    accepted.accept(&from_qp(6)).unwrap();
    assert!(matches!(client.event(), EventKind::Replied(offer) if offer.qpn == Qpn::new(6)));
}

#[test]
fn a_device_with_one_address_uses_no_other() {
    let host = Host::new();
    let id = host.id(PortSpace::Tcp, QpKind::Rc);
    let error = id.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "127.0.0.1 is not among the device's addresses; see --address and --nic"
    );
    id.resolve_address(None, (Ipv4Addr::LOCALHOST, 7).into()).unwrap();
    assert_eq!(id.addresses().unwrap().local.unwrap().ip(), host.ip);
}

#[test]
fn a_devices_loopback_address_is_its_own_before_it_listens() {
    let (server, client) = (Host::new(), Host::new());
    let address = (server.ip, 7).into();
    let id = client.route(PortSpace::Tcp, QpKind::Rc, address);
    assert_eq!(id.addresses().unwrap().peer, Some(address));
}
