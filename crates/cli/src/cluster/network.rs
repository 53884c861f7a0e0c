//! The cluster's networks: a bridge for each, with a veth pair to every host.

use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE};
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{
    InfoBridge, InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::route::{
    RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use softrdma_host::Interface;
use softrdma_service::Rtnetlink;

use super::hosts::Host;

const LOOPBACK: u32 = 1;
/// Above those of the tunnels that a new namespace may come with.
const FIRST_INDEX: u32 = 20;
const CARRIER_TIMEOUT: Duration = Duration::from_secs(10);
/// Addresses work at once, and an answer may come in on another network than its request left by.
const SETTINGS: [&str; 4] = [
    "ipv6/conf/default/accept_dad",
    "ipv6/conf/default/router_solicitations",
    "ipv4/conf/all/rp_filter",
    "ipv4/conf/default/rp_filter",
];

#[derive(Clone, Copy)]
pub struct Shape {
    pub hosts: u8,
    pub nics: u8,
    pub mtu: u16,
}

impl Shape {
    pub fn hosts(self) -> impl Iterator<Item = Host> {
        (1..=self.hosts).map(Host)
    }
}

/// The index of a network's bridge, and of its interface on each host.
fn interface(nic: u8) -> u32 {
    FIRST_INDEX + u32::from(nic)
}

/// The kernel reports a carrier at once only if a pair's two indexes differ.
fn switch_port(host: Host, nic: u8) -> u32 {
    interface(nic) + (u32::from(host.0) << 8)
}

pub struct Switch {
    shape: Shape,
    kernel: Rtnetlink,
}

impl Switch {
    /// In the calling process's network.
    pub fn new(shape: Shape) -> io::Result<Self> {
        let _ = fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
        let mut kernel = Rtnetlink::open()?;
        for nic in 0..shape.nics {
            let floods = InfoData::Bridge(vec![InfoBridge::MulticastSnooping(false)]);
            let mut bridge = link_up(interface(nic));
            bridge.attributes =
                vec![LinkAttribute::IfName(format!("net{nic}")), of_kind(InfoKind::Bridge, floods)];
            create(&mut kernel, Message::NewLink(bridge))?;
        }
        Ok(Self { shape, kernel })
    }

    /// Call it in the host's `network`.
    pub fn attach(&mut self, host: Host, network: &File) -> io::Result<()> {
        SETTINGS.iter().for_each(|name| _ = fs::write(format!("/proc/sys/net/{name}"), "0"));
        let mut kernel = Rtnetlink::open()?;
        kernel.ask(Message::SetLink(link_up(LOOPBACK)), NLM_F_ACK)?;
        for nic in 0..self.shape.nics {
            let pair = self.pair(host, nic, network);
            create(&mut self.kernel, Message::NewLink(pair))?;
            kernel.ask(Message::SetLink(link_up(interface(nic))), NLM_F_ACK)?;
            create(&mut kernel, address(host, nic))?;
            // ARP's entries count against one limit for the whole machine, of 1,024.
            for other in self.shape.hosts().filter(|other| *other != host) {
                create(&mut kernel, neighbour(other, nic))?;
            }
        }
        create(&mut kernel, default_route())
    }

    fn pair(&self, host: Host, nic: u8, network: &File) -> LinkMessage {
        let (mtu, mut far) = (LinkAttribute::Mtu(self.shape.mtu.into()), LinkMessage::default());
        far.header.index = interface(nic);
        far.attributes = vec![
            LinkAttribute::IfName(format!("eth{nic}")),
            LinkAttribute::Address(host.mac(nic)),
            LinkAttribute::NetNsFd(network.as_raw_fd()),
            mtu.clone(),
        ];
        let mut near = link_up(switch_port(host, nic));
        near.attributes = vec![
            LinkAttribute::IfName(format!("{host}-{nic}")),
            LinkAttribute::Controller(interface(nic)),
            of_kind(InfoKind::Veth, InfoData::Veth(InfoVeth::Peer(far))),
            mtu,
        ];
        near
    }

    /// Call it in the switch's network. It ends in a host's.
    pub fn await_carriers(&self) -> Result<()> {
        let (deadline, nics) = (Instant::now() + CARRIER_TIMEOUT, || 0..self.shape.nics);
        let await_carrier = |index| {
            while !Interface::of(index).has_carrier {
                ensure!(Instant::now() < deadline, "the cluster's links do not come up");
                std::thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        };
        for host in self.shape.hosts() {
            nics().try_for_each(|nic| await_carrier(switch_port(host, nic)))?;
        }
        for host in self.shape.hosts() {
            host.join("net")?;
            nics().try_for_each(|nic| await_carrier(interface(nic)))?;
        }
        Ok(())
    }
}

fn create(kernel: &mut Rtnetlink, message: Message) -> io::Result<()> {
    kernel.ask(message, NLM_F_ACK | NLM_F_CREATE).map(drop)
}

fn link_up(index: u32) -> LinkMessage {
    let mut link = LinkMessage::default();
    (link.header.index, link.header.flags, link.header.change_mask) =
        (index, LinkFlags::Up, LinkFlags::Up);
    link
}

fn of_kind(kind: InfoKind, data: InfoData) -> LinkAttribute {
    LinkAttribute::LinkInfo(vec![LinkInfo::Kind(kind), LinkInfo::Data(data)])
}

fn address(host: Host, nic: u8) -> Message {
    let (mut message, ip) = (AddressMessage::default(), host.address(nic));
    (message.header.family, message.header.index, message.header.prefix_len) =
        (AddressFamily::Inet, interface(nic), 24);
    message.attributes = vec![
        AddressAttribute::Local(ip.into()),
        AddressAttribute::Broadcast(ip | Ipv4Addr::new(0, 0, 0, 255)),
    ];
    Message::NewAddress(message)
}

fn neighbour(host: Host, nic: u8) -> Message {
    let mut message = NeighbourMessage::default();
    (message.header.family, message.header.ifindex) = (AddressFamily::Inet, interface(nic));
    message.header.state = NeighbourState::Permanent;
    message.attributes = vec![
        NeighbourAttribute::Destination(NeighbourAddress::Inet(host.address(nic))),
        NeighbourAttribute::LinkLayerAddress(host.mac(nic)),
    ];
    Message::NewNeighbour(message)
}

/// It leads nowhere, but multicast needs it, and so do programs that find their own address by it.
fn default_route() -> Message {
    let mut message = RouteMessage::default();
    message.header = RouteHeader {
        address_family: AddressFamily::Inet,
        table: RouteHeader::RT_TABLE_MAIN,
        protocol: RouteProtocol::Static,
        scope: RouteScope::Link,
        kind: RouteType::Unicast,
        ..RouteHeader::default()
    };
    message.attributes = vec![RouteAttribute::Oif(interface(0))];
    Message::NewRoute(message)
}
