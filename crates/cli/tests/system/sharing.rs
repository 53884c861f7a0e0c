//! Many programs share a host's port 4791, with each other and with garbage.

use std::net::{IpAddr, UdpSocket};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rustix::process::{Signal, kill_process};
use softrdma_wire::{Body, Flow, Headers, Icrc, Packet, Psn, Qpn, ROCE_PORT, Service, Trailer};

use crate::harness::{COMPILER, Host, HostPair, Listener, Process, Setting, Suite, wait_until};
use crate::tools::check_pingpong;
use crate::verifiers;

pub fn register(suite: &mut Suite) {
    let needs = [COMPILER, &["ibv_rc_pingpong"]].concat();
    suite.add("garbage_is_counted_and_dropped", COMPILER, garbage_is_counted_and_dropped);
    suite.add("faults::corrupt_packets_are_counted", COMPILER, corrupt_packets_are_counted);
    suite.add_each("many_programs", Setting::MAIN, &["ibv_rc_pingpong"], many_programs);
    suite.add_each("helper_dies", Setting::MAIN, &needs, connections_outlive_the_helper);
    suite.add("helper_ends_by_itself", &["ibv_rc_pingpong"], helper_ends_by_itself);
}

/// A transfer that checks every byte until it is told to finish.
struct Transfer([Process; 2]);

impl Transfer {
    fn start(pair: &HostPair) -> Self {
        let mut sides = verifiers::start(pair, "transfers", "until_input_ends");
        sides.iter_mut().for_each(|side| side.wait_for_output("running on queue pair"));
        Self(sides)
    }

    fn server_qpn(&self) -> Qpn {
        Qpn::new(self.0[0].output().split_whitespace().last().unwrap().parse().unwrap())
    }

    fn finish(self) {
        let [server, mut client] = self.0;
        client.close_input();
        Process::finish_both(server, client);
    }
}

/// A socket on one host, aimed at another's port 4791.
struct Sender<'a> {
    socket: UdpSocket,
    target: &'a Host,
}

impl<'a> Sender<'a> {
    fn new(host: &Host, target: &'a Host) -> Self {
        let socket = host.enter(|| UdpSocket::bind((host.ipv4, 0))).unwrap();
        Self { socket, target }
    }

    /// An RC send that is right in itself.
    fn packet(&self, destination: Qpn, psn: u32) -> Vec<u8> {
        let headers =
            Headers::new(Service::Rc, destination, Psn::new(psn), Body::Send(Trailer::None));
        let mut bytes = Packet { headers, payload: &[0xee; 64] }.to_bytes();
        let local = self.socket.local_addr().unwrap();
        let flow = Flow {
            source: local.ip().into(),
            destination: IpAddr::from(self.target.ipv4).into(),
            source_port: local.port(),
        };
        Icrc::new(&flow, bytes.len().try_into().unwrap()).write_icrc(&mut bytes, 0);
        bytes
    }

    /// Sends datagrams until the target has counted enough of them under `reasons`. Some may be
    /// lost uncounted, while the transfer fills the socket.
    #[track_caller]
    fn expect_counted(&self, reasons: &[&str], mut datagram: impl FnMut() -> Vec<u8>) {
        const BURST: u64 = 40;
        // More than half, so that late counts of one call cannot satisfy the next.
        const ENOUGH: u64 = 200;
        const TOTAL: u64 = 300;
        let count = || {
            let drops = &self.target.device()["drops"];
            reasons.iter().map(|&reason| drops[reason].as_u64().unwrap()).sum::<u64>()
        };
        let (before, mut sent) = (count(), 0);
        wait_until(&format!("{reasons:?} are counted"), || {
            // Counts may be reported late, so the number sent is bounded apart from the wait.
            for _ in 0..BURST.min(TOTAL - sent) {
                self.socket.send_to(&datagram(), (self.target.ipv4, ROCE_PORT)).unwrap();
                sent += 1;
            }
            count() - before >= ENOUGH && sent == TOTAL
        });
    }
}

fn garbage_is_counted_and_dropped() {
    let pair = HostPair::new(Setting::Veth);
    let transfer = Transfer::start(&pair);
    let qpn = transfer.server_qpn();
    let peer = Sender::new(pair.client(), pair.server());
    let stranger = Sender::new(pair.server(), pair.server());
    let mut random = StdRng::seed_from_u64(1);
    let drops = &pair.server().device()["drops"];
    assert!(drops["malformed"] == 0 && drops["bad_crc"] == 0, "before any garbage: {drops}");

    peer.expect_counted(&["no_such_qp"], || peer.packet(Qpn::new(qpn.get() ^ 0x1000), 0));
    stranger.expect_counted(&["not_admitted"], || stranger.packet(qpn, random.random()));
    peer.expect_counted(&["bad_crc"], || {
        let mut packet = peer.packet(qpn, random.random());
        packet[random.random_range(12..76)] ^= 1;
        packet
    });
    peer.expect_counted(&["malformed"], || {
        let mut packet = peer.packet(qpn, 0);
        packet.truncate(random.random_range(8..16));
        packet
    });
    let all = ["malformed", "bad_crc", "no_such_qp", "not_admitted"];
    let mut noise = |steered: bool| {
        let mut bytes = vec![0; random.random_range(0..1400)];
        random.fill(&mut bytes[..]);
        if let Some(destination) = bytes.get_mut(4..8).filter(|_| steered) {
            destination.copy_from_slice(&qpn.get().to_be_bytes());
        }
        bytes
    };
    peer.expect_counted(&all, || noise(true));
    peer.expect_counted(&all, || noise(false));
    transfer.finish();
}

fn corrupt_packets_are_counted() {
    let pair = HostPair::new(Setting::Veth).with_options("--corrupt 1%");
    let transfer = Transfer::start(&pair);
    wait_until("some are counted", || pair.server().device()["drops"]["bad_crc"] != 0);
    transfer.finish();
}

fn pingpong(port: u16) -> String {
    format!("ibv_rc_pingpong -g 0 -c -e -n 200 -s 9000 -p {port}")
}

fn finish_pingpong(pair: &HostPair, mut server: Process, port: u16) -> impl FnOnce() + use<> {
    server.wait_until("listens", |_| pair.server().has(Listener::Tcp(port)));
    let client = pair.client().verbs(&format!("{} {}", pingpong(port), pair.address()));
    || check_pingpong(&Process::finish_both(server, client), 200)
}

fn run_pingpong(pair: &HostPair, port: u16) {
    finish_pingpong(pair, pair.server().verbs(&pingpong(port)), port)();
}

/// All servers race to start the helper. Then the first leave, and new ones take their places
/// while the rest wait. Those meet their clients in the opposite order, all at once.
fn many_programs(setting: Setting) {
    let pair = HostPair::new(setting);
    let start = |port| (pair.server().verbs(&pingpong(port)), port);
    let mut servers: Vec<_> = (20000..20016).map(start).collect();
    for (server, port) in servers.drain(..4) {
        finish_pingpong(&pair, server, port)();
    }
    servers.extend((20016..20020).map(start));
    let meet = |(server, port)| finish_pingpong(&pair, server, port);
    let running: Vec<_> = servers.into_iter().rev().map(meet).collect();
    running.into_iter().for_each(|finish| finish());
}

fn connections_outlive_the_helper(setting: Setting) {
    let pair = HostPair::new(setting);
    let transfer = Transfer::start(&pair);
    for host in [pair.server(), pair.client()] {
        let helper = host.helper().expect("no helper");
        kill_process(helper, Signal::KILL).unwrap();
        wait_until("the helper is gone", || !host.processes().contains(&helper));
        run_pingpong(&pair, 20000);
    }
    transfer.finish();
    run_pingpong(&pair, 20000);
}

fn helper_ends_by_itself() {
    let pair = HostPair::new(Setting::Udp);
    let server = pair.server().serve(&pingpong(20000), Listener::Tcp(20000));
    assert!(pair.server().helper().is_some(), "no helper");
    drop(server);
    wait_until("nothing is left", || pair.server().processes().is_empty());
    pair.server().enter(|| UdpSocket::bind((pair.address(), ROCE_PORT))).unwrap();
}
