//! Three hosts with `ib0`. The last is in datagram mode.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use rustix::process::Signal;
use softrdma::DatagramAddress;

use crate::harness::{Host, Network, Process};

/// For the tests' choices among the nodes: two that connect, and each direction without a connection.
pub const PAIRS: [(usize, usize); 3] = [(0, 1), (1, 2), (2, 0)];

pub fn ipv4(node: usize) -> IpAddr {
    Ipv4Addr::new(198, 51, 100, node as u8 + 1).into()
}

pub fn ipv6(node: usize) -> IpAddr {
    Ipv6Addr::new(0x2001, 0xdb8, 2, 0, 0, 0, 0, node as u16 + 1).into()
}

pub struct Lan {
    pub nodes: Vec<Process>,
    pub network: Network,
}

impl Lan {
    pub fn new() -> Self {
        Self::on(Network::new(3), |_| String::new())
    }

    pub fn on(network: Network, options: impl Fn(&Host) -> String) -> Self {
        let start = |(node, host)| start(host, node, &options(host));
        Self { nodes: network.hosts.iter().enumerate().map(start).collect(), network }
    }

    pub fn host(&self, node: usize) -> &Host {
        &self.network.hosts[node]
    }

    /// The node's datagram queue pair, on a link that IPv4 carries.
    pub fn place(&self, node: usize) -> DatagramAddress {
        let output = self.nodes[node].output();
        let number = &output.split_once("queue pair 0x").unwrap().1[..6];
        DatagramAddress::new(self.host(node).ipv4, u32::from_str_radix(number, 16).unwrap())
    }

    #[track_caller]
    pub fn run(&self, node: usize, script: &str) -> String {
        self.host(node).root(&format!("sh -ec '{script}'")).finish()
    }

    /// Pings until there is an answer, whatever errors come first.
    #[track_caller]
    pub fn reach(&self, from: usize, target: impl std::fmt::Display) {
        let ping = format!("ping -n -c 1 -w 5 -i 0.02 {target}");
        self.run(
            from,
            &format!("for try in $(seq 1000); do {ping} && exit; sleep 0.02; done; false"),
        );
    }

    pub fn counter(&mut self, node: usize, name: &str) -> u64 {
        let process = &mut self.nodes[node];
        let reports = |process: &Process| process.output().matches("dropped_no_memory").count();
        let before = reports(process);
        process.signal(Signal::USR1);
        process.wait_until("prints its counters", |process| reports(process) > before);
        let output = process.output();
        let (_, rest) = output.rsplit_once(&format!(" {name}=")).unwrap();
        rest.split_whitespace().next().unwrap().parse().unwrap()
    }
}

pub fn start(host: &Host, node: usize, options: &str) -> Process {
    let mode = if node == 2 { "--mode datagram" } else { "" };
    let addresses = format!("--ip {}/24 --ip {}/64", ipv4(node), ipv6(node));
    let mut process = host.root(&format!("softrdma ipoib ib0 {addresses} {mode} {options}"));
    process.wait_for_output("ib0 is up");
    process
}
