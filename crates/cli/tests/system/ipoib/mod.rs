//! `softrdma ipoib` among three hosts.

mod command;
pub mod lan;
mod limits;
mod traffic;
mod wire;

use rustix::process::Signal;

use self::lan::{Lan, ipv4, ipv6};
use self::traffic::{Conditions, carry_everything, member, transfer};
use crate::harness::{Network, Suite, wait_until};

const NEEDS: &[&str] = &["ping", "/dev/net/tun"];
const ETHERNET: Conditions = Conditions { datagram_mtu: 1020, is_lossy: false };

pub fn register(suite: &mut Suite) {
    let mut add = |name: &str, more: &[&str], test: fn()| {
        suite.add(&format!("ipoib::{name}"), &[NEEDS, more].concat(), test);
    };
    add("mtu_1500", &[], || carry_everything(&mut Lan::new(), ETHERNET));
    add("mtu_9000", &[], at_mtu_9000);
    add("over_ipv6", &[], over_ipv6);
    add("loss", &[], with_loss);
    add("peers_without_multicast", &["nft"], with_peers);
    add("restart", &[], after_restarts);
    add("dead_neighbour", &[], with_a_dead_neighbour);
    add("path_mtu", &[], path_mtu_is_taught);
    add("addresses_and_routes", &[], addresses_and_routes_added_later);
    add("down_and_up", &[], an_interface_that_is_down_claims_nothing);
    add("the_network_beneath_changes", &[], the_network_beneath_changes);
    add("checksum_of_zero", &[], traffic::a_checksum_of_zero_arrives);
    add("partitions", &[], partitions_share_a_lan);
    add("memberships", &[], memberships_come_and_go);
    add("routing_loop", &[], own_packets_are_not_carried);
    add("tshark", &["tcpdump", "tshark", "ethtool"], wire::tshark_decodes_our_frames);
    add("malformed_frames", &[], wire::malformed_frames_are_counted);
    add("limits", &["prlimit"], limits::floods_are_refused_and_counted);
    add("limits_of_peers", &["prlimit"], limits::peers_and_announcements_are_limited);
    add("refusals", &[], command::refusals_name_their_cause);
    add("user_namespace", &[], command::the_root_of_a_user_namespace_has_enough_rights);
    add("second_interface", &[], command::one_interface_is_not_carried_by_another);
    add("over_a_tunnel", &[], command::another_tunnel_may_carry_the_link);
    add("termination", &[], command::termination_removes_the_interface);
    add("system_device", &[], command::a_system_device_has_only_datagram_mode);
}

fn at_mtu_9000() {
    let mut lan = Lan::on(Network::with_mtu(3, 9000), |_| String::new());
    assert!(lan.run(2, "ip link show ib0").contains("mtu 4092"));
    carry_everything(&mut lan, Conditions { datagram_mtu: 4092, ..ETHERNET });
}

fn over_ipv6() {
    let network = Network::new(3);
    // This host must choose its IPv6 address unaided.
    network.hosts[0].root("ip -4 address flush dev eth0").finish();
    let first = network.hosts[0].ipv6;
    let choice = |ip| if ip == first { String::new() } else { format!("--address {ip}") };
    carry_everything(&mut Lan::on(network, |host| choice(host.ipv6)), ETHERNET);
}

fn with_loss() {
    let mut lan = Lan::on(Network::new(3), |_| "--drop 0.01".into());
    for node in 0..3 {
        // Packets that lack a fragment would fill the kernel's usual allowance.
        let limits = "/proc/sys/net/ipv4/ipfrag_high_thresh /proc/sys/net/ipv6/ip6frag_high_thresh";
        lan.run(node, &format!("echo 268435456 | tee {limits}"));
    }
    carry_everything(&mut lan, Conditions { is_lossy: true, ..ETHERNET });
}

fn with_peers() {
    let network = Network::new(3);
    let rules = "add table ip t; add chain ip t c { type filter hook input priority 0; };
                 add rule ip t c iifname eth0 ip daddr 224.0.0.0/4 counter drop";
    network.hosts.iter().for_each(|host| drop(host.root(&format!("nft '{rules}'")).finish()));
    // The first host names nobody, and the others name themselves too.
    let peers: String = network.hosts.iter().map(|host| format!(" --peer {}", host.ipv4)).collect();
    let first = network.hosts[0].ipv4;
    let mut lan = Lan::on(network, |host| if host.ipv4 == first { "" } else { &peers }.into());
    lan::PAIRS.into_iter().for_each(|(from, to)| lan.reach(from, ipv4(to)));
    carry_everything(&mut lan, ETHERNET);
    assert!(!lan.run(1, "nft list ruleset").contains("packets 0"));
    restart(&mut lan, 0, "");
}

/// Kills the node with its host's helper, so that nobody is told.
fn restart(lan: &mut Lan, node: usize, options: &str) {
    for process in lan.host(node).processes() {
        rustix::process::kill_process(process, Signal::KILL).ok();
    }
    wait_until("the node has gone", || lan.host(node).processes().is_empty());
    lan.nodes[node].wait();
    lan.nodes[node] = lan::start(lan.host(node), node, options);
    for other in (0..3).filter(|other| *other != node) {
        [ipv4(node), ipv6(node)].into_iter().for_each(|ip| lan.reach(other, ip));
    }
}

fn after_restarts() {
    let mut lan = Lan::new();
    for (from, to) in lan::PAIRS {
        [ipv4(to), ipv6(to)].into_iter().for_each(|ip| lan.reach(from, ip));
    }
    restart(&mut lan, 1, "");
    restart(&mut lan, 2, "");
    carry_everything(&mut lan, ETHERNET);
    assert!(lan.counter(0, "connections_opened") >= 2);
}

fn with_a_dead_neighbour() {
    let mut lan = Lan::new();
    lan.reach(0, ipv4(1));
    let fault = |lan: &Lan, rule| {
        lan.host(1).root(&format!("softrdma fault {} {rule}", lan.nodes[1].id())).finish()
    };
    // A process that is only stopped is waited for.
    fault(&lan, "port down");
    let flood = lan.host(0).root(&format!("ping -q -s 60000 -i 0.002 -w 80 {}", ipv4(1)));
    wait_until("the neighbour is given up", || {
        transfer(&lan, 0, 2, ipv4(2));
        lan.counter(0, "dropped_unresolved_overflow") > 0
    });
    assert!(lan.counter(0, "dropped_unacknowledged") > 0);
    drop(flood);
    fault(&lan, "port up");
    lan.reach(0, format!("-s 60000 {}", ipv4(1)));
}

fn path_mtu_is_taught() {
    let lan = Lan::new();
    assert!(lan.run(0, "ip link show ib0").contains("mtu 65520"));
    assert!(lan.run(2, "ip link show ib0").contains("mtu 1280"));
    for (ip, mtu) in [(ipv4(2), "mtu 1020"), (ipv6(2), "mtu 1280")] {
        let script = format!("! ping -c 1 -W 80 -M do -s 2000 {ip}; ip route get {ip}");
        let output = lan.run(0, &script);
        assert!(output.contains(mtu), "{output}");
    }
    lan.run(0, &format!("ping -c 1 -W 80 -M do -s 65492 {}", ipv4(1)));
}

fn addresses_and_routes_added_later() {
    let lan = Lan::new();
    for node in [1, 2] {
        lan.run(node, "ip address add 10.5.0.1/32 dev lo; ip address add 2001:db8:5::1/128 dev lo");
    }
    // Only the gateway can answer, so the first node's neighbours show where a packet went.
    let by_way_of = |node: usize, routes: &str, target: &str| {
        let other = 3 - node;
        let silence = |node, value| {
            let files = "ipv4/icmp_echo_ignore_all ipv6/icmp/echo_ignore_all";
            lan.run(node, &format!("cd /proc/sys/net; echo {value} | tee {files}"));
        };
        silence(other, 1);
        lan.run(0, &format!("{routes}; ping -c 1 -W 80 {target}"));
        silence(other, 0);
    };
    let via = |target, gateway| format!("ip route replace {target} via {gateway} dev ib0");
    for node in [1, 2] {
        by_way_of(node, &via("10.5.0.0/24", ipv4(node).to_string()), "10.5.0.1");
        by_way_of(node, &via("2001:db8:5::/64", ipv6(node).to_string()), "2001:db8:5::1");
    }
    by_way_of(1, &via("10.5.0.0/24", format!("inet6 {}", ipv6(1))), "10.5.0.1");
    let rule = format!(
        "ip rule add from {} table 7; {} table 7",
        ipv4(0),
        via("default", ipv4(2).to_string())
    );
    by_way_of(2, &rule, &format!("-I {} 10.5.0.1", ipv4(0)));

    for node in [1, 2] {
        lan.run(node, &format!("ip address add 10.6.0.{node}/24 dev ib0"));
        lan.run(node, &format!("ip address add 2001:db8:6::{node}7/64 dev ib0"));
    }
    lan.reach(1, "10.6.0.2");
    lan.reach(2, "2001:db8:6::17");
}

fn an_interface_that_is_down_claims_nothing() {
    let mut lan = Lan::new();
    lan.run(1, "ip link set ib0 down");
    // It leaves the group of its IPv6 address when it has noticed.
    wait_until("the node notices", || {
        !lan.run(1, "ip maddress show dev eth0").contains("239.192.96.2\n")
    });
    let output = lan.run(0, &format!("! ping -c 1 -W 80 {}", ipv4(1)));
    assert!(output.contains("Host Unreachable"), "{output}");
    lan.run(2, &format!("ip address add {}/24 dev ib0", ipv4(1)));
    lan.reach(0, ipv4(1));
    lan.run(1, "ip link set ib0 up");
    lan.nodes[2].wait_for_output("ib0: another node claims one of the interface's addresses");
    lan.run(2, &format!("ip address delete {}/24 dev ib0", ipv4(1)));
    lan.reach(1, ipv4(2));
}

fn the_network_beneath_changes() {
    let mut lan = Lan::on(Network::with_mtu(3, 9000), |_| String::new());
    let reach_all = |lan: &Lan| {
        for (from, to) in lan::PAIRS {
            lan.reach(from, format!("-M dont -s 8000 {}", ipv4(to)));
        }
    };
    reach_all(&lan);
    for node in 0..3 {
        lan.run(node, "ip link set eth0 mtu 1500");
    }
    lan.nodes.iter_mut().for_each(|node| node.wait_for_output("the network beneath has changed"));
    assert!(lan.run(2, "ip link show ib0").contains("mtu 1280"));
    reach_all(&lan);
    let moved = "ip -4 address flush dev eth0; ip address add 203.0.113.77/24 dev eth0";
    lan.run(1, moved);
    lan.nodes[1].wait_for_output("203.0.113.77");
    reach_all(&lan);
}

/// The second and the third node have one address, and neither hears of the other.
fn partitions_share_a_lan() {
    let network = Network::new(3);
    let start = |host: usize, node, key| lan::start(&network.hosts[host], node, key);
    let nodes = vec![start(0, 0, "--pkey 0x8001"), start(1, 1, "--pkey 1"), start(2, 1, "")];
    let lan = Lan { nodes, network };
    lan.reach(0, ipv4(1));
    transfer(&lan, 0, 1, ipv4(1));
    let output = lan.run(2, &format!("! ping -c 1 -W 80 {}", ipv4(0)));
    assert!(output.contains("Host Unreachable"), "{output}");
    assert!(lan.nodes.iter().all(|node| !node.output().contains("another node claims")));
}

fn memberships_come_and_go() {
    let lan = Lan::on(Network::new(1), |_| String::new());
    let has_joined = |carrier: &str| lan.run(0, "ip maddress show dev eth0").contains(carrier);
    for (group, carrier) in
        [("239.1.2.19:5000", "239.192.64.19"), ("[ff05::13]:5000", "239.192.96.19")]
    {
        // The kernel picks the link-local address, whose own group might be this one.
        lan.run(0, "ip -6 address flush dev ib0 scope link");
        wait_until("the group is unused", || !has_joined(carrier));
        let socket = member(&lan, 0, group.parse().unwrap());
        wait_until("the device joins", || has_joined(carrier));
        drop(socket);
        wait_until("the device leaves", || !has_joined(carrier));
    }
}

fn own_packets_are_not_carried() {
    let mut lan = Lan::new();
    lan.reach(0, ipv4(2));
    let route = format!("{} via {}", lan.host(2).ipv4, ipv4(1));
    lan.run(0, &format!("ip route add {route}; ! ping -c 1 -W 0.01 {}", ipv4(2)));
    lan.nodes[0].wait_for_output("a route sends the device's own packets into the interface");
    assert!(lan.counter(0, "dropped_routing_loop") > 0);
    lan.run(0, &format!("ip route delete {route}"));
    lan.reach(0, ipv4(2));
}
