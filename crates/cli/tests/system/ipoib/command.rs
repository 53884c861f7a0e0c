//! Starting and ending.

use rustix::process::Signal;

use super::lan::{Lan, ipv4, start};
use crate::harness::{Host, Network, Process};

#[track_caller]
fn assert_refused(mut process: Process, cause: &str) {
    assert!(matches!(process.wait().code(), Some(1 | 2)));
    assert!(process.output().contains(cause), "expected {cause:?}");
}

pub fn refusals_name_their_cause() {
    let lan = Lan::on(Network::new(1), |_| String::new());
    let host = lan.host(0);
    for way_out in ["needs CAP_NET_ADMIN", "sudo", "--cap-add NET_ADMIN"] {
        assert_refused(host.user("softrdma ipoib ib1 --ip 10.1.0.1/24"), way_out);
    }
    for (arguments, cause) in [
        ("ib0 --ip 10.1.0.1/24", "already an interface called ib0"),
        ("ib%d --ip 10.1.0.1/24", "is not a name for an interface"),
        ("sixteen-letters- --ip 10.1.0.1/24", "is not a name for an interface"),
        ("ib1 --ip 10.1.0.1", "an address and a prefix length"),
        ("ib1 --ip 239.1.0.1/24", "not an address that an interface can have"),
        ("ib1 --ip 203.0.113.9/24", "covers 203.0.113.1"),
        ("ib1 --ip 10.1.0.1/24 --peer 10.1.0.2", "covers 10.1.0.2"),
        ("ib1 --ip 10.1.0.1/24 --peer 2001:db8:1::2", "same IP version"),
        ("ib1 --ip 10.1.0.1/24 --peer 203.0.113.2:7", "without a port"),
        ("ib1 --ip 10.1.0.1/24 --peer 203.0.113.2", "only the first interface"),
    ] {
        assert_refused(host.root(&format!("softrdma ipoib {arguments}")), cause);
    }
    assert!(!lan.run(0, "ip link").contains("ib1"));
}

pub fn termination_removes_the_interface() {
    let mut lan = Lan::new();
    lan.run(0, &format!("ping -c 1 -W 80 {}", ipv4(1)));
    for (node, signal) in [(0, Signal::TERM), (1, Signal::INT)] {
        lan.nodes[node].signal(signal);
        assert!(lan.nodes[node].finish().contains(" sent_connected=1 "));
        assert!(!lan.run(node, "ip link").contains("ib0"));
    }
    lan.run(2, "ip link delete ib0");
    assert_refused(lan.nodes.remove(2), "the interface was deleted");
}

pub fn a_system_device_has_only_datagram_mode() {
    let mut lan = Lan::new();
    lan.nodes[0].signal(Signal::TERM);
    lan.nodes[0].finish();
    let command =
        format!("softrdma run -- softrdma ipoib ib0 --ip {}/24 --device system:soft0", ipv4(0));
    assert_refused(lan.host(0).root(&command), "connected mode needs RFC 4755's service id");
    for peers in [String::new(), format!("--peer {}", lan.host(1).ipv4)] {
        let mut node = lan.host(0).root(&format!("{command} --mode datagram {peers}"));
        node.wait_for_output("ib0 is up in datagram mode");
        lan.reach(0, format!("-M dont -s 30000 {}", ipv4(1)));
        node.signal(Signal::TERM);
        node.finish();
    }
}

pub fn the_root_of_a_user_namespace_has_enough_rights() {
    let script = "ip link set lo up; exec softrdma ipoib ib0 --ip 10.1.0.1/24";
    let host = Host::loopback_only();
    let mut node = host.root(&format!("unshare --map-root-user --net sh -ec '{script}'"));
    node.wait_for_output("ib0 is up");
}

pub fn one_interface_is_not_carried_by_another() {
    let network = Network::new(1);
    for host in [&network.hosts[0], &Host::loopback_only()] {
        let _first = start(host, 0, "");
        host.root("ip route replace default dev ib0").finish();
        let mut second = host.root("softrdma ipoib ib1 --ip 10.1.0.1/24");
        second.wait_for_output("queue pair");
        assert!(second.output().contains(&format!(" at {},", host.ipv4)));
    }
}
