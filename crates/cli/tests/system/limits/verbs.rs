//! The limits of the device and of connections that `tests/c/library` cannot reach alone.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};

use softrdma_wire::cm::{
    CommId, IpHeader, Mad, Message, PrivateData, Request, ServiceId, TransactionId,
};
use softrdma_wire::{Flow, Headers, Icrc, Packet, PathMtu, Qpn, ROCE_PORT, Service};

use super::cap_memory;
use crate::harness::{COMPILER, Host, PATIENCE, Suite, c_program};

pub fn register(suite: &mut Suite) {
    suite.add("limits::backlog_and_connections", &[COMPILER, &["prlimit"]].concat(), connections);
    suite.add("limits::gids", &["ibv_devinfo"], gids);
}

/// Asks `tests/c/hoard.c` for connections, as another host would.
struct Crowd {
    socket: UdpSocket,
    requests: u32,
}

impl Crowd {
    const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2));
    const SERVER: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
    /// So few that no socket on the way overflows.
    const BATCH: usize = 64;

    fn new(host: &Host) -> Self {
        let socket = host.enter(|| UdpSocket::bind((Self::ADDRESS, ROCE_PORT))).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { socket, requests: 0 }
    }

    fn request(&mut self, transport: Service) {
        self.requests += 1;
        let header = IpHeader { source: (Self::ADDRESS, 1).into(), destination: Self::SERVER };
        let request = Request {
            sender: CommId(self.requests),
            service: ServiceId(0x0106_0000).with_port(7471),
            qpn: Qpn::new(self.requests),
            mtu_code: PathMtu::Bytes256.code(),
            data: PrivateData::new(&header.to_bytes()).unwrap(),
            ..Request::for_transport(transport).unwrap()
        };
        let payload = &Mad::new(TransactionId(self.requests.into()), request).to_bytes();
        let mut packet = Packet { headers: Headers::management(), payload }.to_bytes();
        let (source, destination) = (Self::ADDRESS.into(), Self::SERVER.into());
        let flow = Flow { source, destination, source_port: ROCE_PORT };
        Icrc::new(&flow, packet.len() as u16).seal(&mut packet, 0);
        self.socket.send_to(&packet, (Self::SERVER, ROCE_PORT)).unwrap();
    }

    /// Makes a batch of requests, and says how many were not told to wait.
    fn admitted(&mut self) -> usize {
        (0..Self::BATCH).for_each(|_| self.request(Service::Rc));
        // The rejection of this one comes after all the other answers.
        self.request(Service::Uc);
        let answers = std::iter::repeat_with(|| {
            let mut packet = [0; 512];
            let length = self.socket.recv(&mut packet).unwrap();
            Mad::parse(Packet::parse(&packet[..length]).unwrap().payload).unwrap().message
        });
        let waits = answers.take_while(|answer| answer.recipient() != CommId(self.requests));
        Self::BATCH - waits.inspect(|answer| assert!(matches!(answer, Message::Receipt(_)))).count()
    }

    fn admitted_of(&mut self, requests: usize) -> usize {
        (0..requests / Self::BATCH).map(|_| self.admitted()).sum()
    }
}

fn connections() {
    const BACKLOG: usize = 1 << 10;
    const CONNECTIONS: usize = 1 << 16;
    let mut host = Host::loopback_only();
    // The cap would count Valgrind's own memory.
    host.uses_valgrind = false;
    let mut server = host.verbs(&c_program("hoard"));
    server.wait_for_output("listening");
    cap_memory(&host, &server, 256);
    let mut crowd = Crowd::new(&host);
    assert_eq!(crowd.admitted_of(4 * BACKLOG), BACKLOG);

    server.close_input();
    let mut admitted = BACKLOG;
    server.wait_until("is full", |server| {
        admitted += crowd.admitted_of(2 * BACKLOG);
        server.output().contains("full")
    });
    assert_eq!(admitted + crowd.admitted_of(BACKLOG), CONNECTIONS);
    assert!(!server.has_ended());
}

fn gids() {
    let host = Host::loopback_only();
    let addresses = "for n in $(seq 300); do echo address add 2001:db8::$n dev lo nodad; done";
    host.root(&format!("sh -ec '{addresses} | ip -batch -'")).finish();
    assert_eq!(host.verbs("ibv_devinfo -v").finish().matches("GID[").count(), 256);
}
