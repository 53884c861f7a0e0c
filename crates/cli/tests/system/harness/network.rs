//! Hosts joined by a switch, with no way out to the machine's own network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{Host, Listener, Process, wait_until};

const ETHERNET_MTU: u32 = 1500;
/// Allows every path MTU.
const JUMBO_MTU: u32 = 9000;

pub struct Network {
    /// Each has `eth0`, with its two addresses and the default route.
    pub hosts: Vec<Host>,
    _switch: Host,
}

impl Network {
    pub fn new(hosts: u8) -> Self {
        Self::with_mtu(hosts, ETHERNET_MTU)
    }

    pub fn with_mtu(hosts: u8, mtu: u32) -> Self {
        let switch = Host::loopback_only();
        configure(&switch, "ip link add switch up type bridge mcast_snooping 0");
        let hosts = (1..=hosts).map(|number| attach_host(&switch, number, mtu)).collect();
        Self { hosts, _switch: switch }
    }
}

impl Host {
    pub fn loopback_only() -> Self {
        Self::new("unshare --net", "alone", Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST)
    }
}

fn attach_host(switch: &Host, number: u8, mtu: u32) -> Host {
    let name = format!("host{number}");
    let ipv4 = Ipv4Addr::new(203, 0, 113, number);
    let ipv6 = Ipv6Addr::new(0x2001, 0xdb8, 1, 0, 0, 0, 0, number.into());
    let host = Host::new("unshare --net", &name, ipv4, ipv6);
    let link = format!(
        "ip link add {name} mtu {mtu} master switch up type veth peer eth0 mtu {mtu} netns {}",
        host.id()
    );
    configure(switch, &link);
    let addresses = format!(
        "echo 0 > /proc/sys/net/ipv6/conf/eth0/accept_dad
         ip address add {ipv4}/24 broadcast + dev eth0
         ip address add {ipv6}/64 dev eth0 nodad
         ip link set eth0 up
         ip route add default dev eth0"
    );
    configure(&host, &addresses);
    let shows = |host: &Host, command: &str, text| host.root(command).finish().contains(text);
    wait_until("the link is up", || {
        shows(&host, "ip link show eth0", "state UP")
            && shows(switch, &format!("bridge link show dev {name}"), "state forwarding")
    });
    host
}

/// Runs a shell script, which has no single quotes, as the host's root.
#[track_caller]
pub fn configure(host: &Host, script: &str) {
    host.root(&format!("sh -ec '{script}'")).finish();
}

/// Where a server and its client run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    /// One host, over the local link.
    Local,
    /// The same, with `--share-pages`.
    Pages,
    /// One host, with `--link udp`.
    Udp,
    /// Two hosts, at MTU 1500.
    Veth,
    /// The same, with IPv6 addresses as GID 0.
    Ipv6,
}

impl Setting {
    pub const MAIN: &[Self] = &[Self::Local, Self::Udp, Self::Veth];
    pub const ALL: &[Self] = &[Self::Local, Self::Udp, Self::Veth, Self::Ipv6];

    pub fn is_one_host(self) -> bool {
        matches!(self, Self::Local | Self::Pages | Self::Udp)
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// A server's host and a client's host, which may be the same.
pub struct HostPair {
    network: Network,
    setting: Setting,
}

impl HostPair {
    pub fn new(setting: Setting) -> Self {
        let mut network =
            if setting.is_one_host() { Network::with_mtu(1, JUMBO_MTU) } else { Network::new(2) };
        for host in &mut network.hosts {
            host.options = match setting {
                Setting::Local | Setting::Veth => String::new(),
                Setting::Pages => "--share-pages".into(),
                Setting::Udp => "--link udp".into(),
                Setting::Ipv6 => format!("--address {}", host.ipv6),
            };
        }
        Self { network, setting }
    }

    /// Gives more device options to both sides.
    pub fn with_options(mut self, options: &str) -> Self {
        for host in &mut self.network.hosts {
            host.options = format!("{} {options}", host.options);
        }
        self
    }

    pub fn under_valgrind(mut self) -> Self {
        self.network.hosts.iter_mut().for_each(|host| host.uses_valgrind = true);
        self
    }

    pub fn server(&self) -> &Host {
        &self.network.hosts[0]
    }

    pub fn client(&self) -> &Host {
        self.network.hosts.last().unwrap()
    }

    /// The server's.
    pub fn address(&self) -> Ipv4Addr {
        self.server().ipv4
    }

    /// The server's GID 0.
    pub fn gid_address(&self) -> IpAddr {
        let server = self.server();
        if self.setting == Setting::Ipv6 { server.ipv6.into() } else { server.ipv4.into() }
    }

    /// Runs a server and then its client under `softrdma run`. Both must succeed.
    #[track_caller]
    pub fn run(&self, server: &str, listener: Listener, client: &str) -> [Process; 2] {
        let server = self.server().serve(server, listener);
        Process::finish_both(server, self.client().verbs(client))
    }
}
