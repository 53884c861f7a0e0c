//! Each of `softrdma doctor`'s checks, on a host where it passes and on one where it cannot.

use std::net::UdpSocket;

use super::{RPING, RPING_PORT};
use crate::commands::assert_fails;
use crate::harness::{Host, Network, Process, Suite, configure};

pub fn register(suite: &mut Suite) {
    suite.add("doctor::healthy_host", &["/dev/fuse", "/dev/net/tun"], healthy_host);
    suite.add("doctor::hindered_host", &["/dev/fuse"], hindered_host);
    suite.add("doctor::port", &["nft"], port);
    suite.add("doctor::blames_the_right_thing", &[], blames_the_right_thing);
    suite.add("doctor::link_local", &[], link_local);
    suite.add("doctor::mtu", &[], mtu);
    suite.add("doctor::other_host", &[RPING, &["nft"]].concat(), other_host);
}

/// Each finding is a line's start, and some words of that line.
#[track_caller]
pub fn assert_finds(mut doctor: Process, findings: &[(&str, &str)]) {
    let (status, report) = (doctor.wait(), doctor.output());
    for (start, words) in findings {
        let is_it = |line: &str| line.starts_with(start) && line.contains(words);
        assert!(report.lines().any(is_it), "no {start:?} with {words:?}");
    }
    let should_fail = findings.iter().any(|(start, _)| start.starts_with("FAIL"));
    assert_eq!(status.code(), Some(should_fail.into()));
}

fn block_port(host: &Host) {
    let chain = "chain input { type filter hook input priority 0; udp dport 4791 drop; }";
    host.root(&format!("nft 'table inet wall {{ {chain}; }}'")).finish();
}

fn healthy_host() {
    let host = Host::loopback_only();
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    // Root is above Yama's first level, but not in a user namespace.
    let copy = if yama.is_ok_and(|scope| scope.trim() != "0") { "" } else { "ok    single copy" };
    let subjects = [
        "ok    port 4791",
        "ok    offloads",
        "ok    socket buffers",
        "ok    MTU",
        copy,
        "ok    FUSE",
        "ok    TUN",
    ];
    assert_finds(host.root("softrdma doctor --socket-buffer 128KiB"), &subjects.map(|it| (it, "")));
    assert!(!host.root("cat /proc/mounts").finish().contains(host.directory().to_str().unwrap()));
    assert_eq!(host.root("ip -o link").finish().matches("srdma").count(), 0);
}

fn hindered_host() {
    let host = Host::loopback_only();
    // A program that may not be read may not be traced either. `env` runs it with no privileges left.
    configure(
        &host,
        "ip link set lo gso_max_segs 1; mount --bind /dev/null /dev/fuse
         mount -t tmpfs tmpfs /sys/class/net; mkdir -p /sys/class/net/lo/device/infiniband/mlx5_0
         install -m 111 $(command -v softrdma) unreadable",
    );
    assert_finds(
        host.user("env ./unreadable doctor --socket-buffer 1GiB"),
        &[
            ("ok    port 4791", ""),
            ("warn  adapter", "mlx5_0"),
            ("warn  offloads", "singly"),
            ("warn  socket buffers", "of the 1.00 GiB"),
            (" ", "net.core.rmem_max=1073741824"),
            ("warn  single copy", "not permitted"),
            ("warn  FUSE", "cannot mount"),
            ("warn  TUN", ""),
            (" ", "CAP_NET_ADMIN"),
        ],
    );
}

fn port() {
    let host = Host::loopback_only();
    let fails = |words| assert_finds(host.user("softrdma doctor"), &[("FAIL  port 4791", words)]);
    let holder = host.enter(|| UdpSocket::bind("127.0.0.1:4791").unwrap());
    fails("is taken");
    drop(holder);
    block_port(&host);
    fails("was not answered");
    configure(&host, "ip link set lo down");
    fails("no network interface");
}

fn blames_the_right_thing() {
    let host = Host::loopback_only();
    assert_finds(
        host.user("env TMPDIR=/nonexistent SOFTRDMA_DROP=100% softrdma doctor"),
        &[("FAIL  port 4791", ""), (" ", "Faults are on"), ("warn  FUSE", ""), (" ", "Set TMPDIR")],
    );
    // The length is that of an IPv4 packet.
    assert_finds(host.user("softrdma doctor ::ffff:127.0.0.1"), &[("ok    path MTU", "4164")]);
    for (name, complaint) in [
        ("0.0.0.0", "not the address of one host"),
        ("::", "not the address of one host"),
        ("127.0.0.1:0", "without a port"),
    ] {
        assert_fails(host.user(&format!("softrdma doctor {name}")), complaint);
    }
}

fn link_local() {
    let network = Network::new(1);
    let host = &network.hosts[0];
    configure(host, "ip address add fe80::5/64 dev eth0 nodad");
    let subjects = ["ok    port 4791", "ok    offloads", "ok    host", "ok    path MTU"];
    let doctor = host.user("softrdma doctor --address fe80::5 fe80::5%eth0");
    assert_finds(doctor, &subjects.map(|it| (it, "")));
}

fn mtu() {
    let network = Network::new(1);
    let host = &network.hosts[0];
    configure(
        host,
        "ip link add thin mtu 600 up type veth; ip address add 198.51.100.1/24 dev thin",
    );
    assert_finds(host.user("softrdma doctor"), &[("warn  MTU", "thin has 600")]);
    configure(host, "ip link set thin mtu 300");
    let doctor = host.user("softrdma doctor --address 198.51.100.1");
    assert_finds(doctor, &[("FAIL  MTU", "thin has 300")]);
}

fn other_host() {
    let network = Network::new(2);
    let [here, there] = &network.hosts[..] else { unreachable!() };
    let ask = || here.user(&format!("softrdma doctor {}", there.ipv4));
    assert_finds(ask(), &[("FAIL  host", "nothing has its UDP port"), ("ok    MTU", "1024")]);
    let server = there.serve(&format!("rping -s -a {}", there.ipv4), RPING_PORT);
    assert_finds(ask(), &[("ok    host", "answers"), ("ok    path MTU", "")]);
    assert_eq!(server.output(), "");

    configure(here, &format!("ip route add {} dev eth0 mtu 600", there.ipv4));
    block_port(there);
    assert_finds(ask(), &[("FAIL  host", "does not answer"), ("FAIL  path MTU", "takes 600")]);
    configure(here, "ip route del default");
    assert_finds(here.user("softrdma doctor 198.51.100.9"), &[("FAIL  host", "cannot be reached")]);
}
