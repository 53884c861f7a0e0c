//! The GID table.

use std::collections::HashSet;
use std::io;
use std::net::IpAddr;

use getifs::Flags;
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, RecvFlags, SocketType};
use softrdma_os::PrivateFd;

use crate::error::failed_to;
use crate::{HostError, SOCKET_FLAGS};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostAddress {
    pub ip: IpAddr,
    /// Of its subnet.
    pub prefix_length: u8,
    pub interface_index: u32,
    pub interface_name: String,
    pub mtu: u32,
    /// All zeroes for the loopback and for tunnels.
    pub mac: [u8; 6],
}

impl HostAddress {
    /// `ip` on the interface among `all` that has it. The loopback answers for all of 127.0.0.0/8.
    pub fn among<'a>(all: impl IntoIterator<Item = &'a Self>, ip: IpAddr) -> Option<Self> {
        let covers = |own: &&Self| own.ip == ip || is_ipv4_loopback(own.ip) && is_ipv4_loopback(ip);
        all.into_iter().find(covers).map(|address| Self { ip, ..address.clone() })
    }

    /// Whether both are of one IP version, and reach equally far.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.ip.is_ipv4(), Reach::of(self.ip)) == (other.ip.is_ipv4(), Reach::of(other.ip))
    }
}

/// The state of a network interface. One that is gone is down.
#[derive(Clone, Copy, Debug, Default)]
pub struct Interface {
    pub is_up: bool,
    pub has_carrier: bool,
}

impl Interface {
    pub fn of(index: u32) -> Self {
        let flags = getifs::interface_by_index(index).ok().flatten().map(|it| it.flags());
        let has = |flag| flags.is_some_and(|flags| flags.contains(flag));
        Self { is_up: has(Flags::UP), has_carrier: has(Flags::RUNNING) }
    }
}

/// Its descriptor is readable when the host's interfaces or addresses have changed.
pub struct HostWatch(pub PrivateFd);

impl HostWatch {
    pub fn new() -> io::Result<Self> {
        let groups = libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
        let socket = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SOCKET_FLAGS, None)?;
        net::bind(&socket, &SocketAddrNetlink::new(0, groups.cast_unsigned()))?;
        Ok(Self(socket.into()))
    }

    /// Says whether there was any news. An overflow counts as some.
    pub fn clear(&self) -> bool {
        const MAX_MESSAGES: usize = 256;
        let has_more =
            |_: &usize| net::recv(&self.0, &mut [0], RecvFlags::empty()) != Err(Errno::AGAIN);
        (0..MAX_MESSAGES).take_while(has_more).count() > 0
    }
}

/// Those of the interfaces that are down too, in no particular order.
pub fn every_address() -> Result<Vec<HostAddress>, HostError> {
    discover(Flags::empty()).map_err(failed_to("list the host's addresses"))
}

/// The addresses of the interfaces that are up, GID 0 first; or just `only`.
pub fn addresses(only: Option<IpAddr>) -> Result<Vec<HostAddress>, HostError> {
    let all = discover(Flags::UP).map_err(failed_to("list the host's addresses"))?;
    if all.is_empty() {
        return Err(HostError::NoAddress);
    }
    if let Some(wanted) = only {
        return Ok(vec![select(&all, wanted.to_canonical())?]);
    }
    let routed = getifs::default_interfaces().map_err(failed_to("read the routing table"))?;
    Ok(in_gid_order(all, routed.ipv4().first().map(getifs::Interface::index), is_ipoib))
}

/// The addresses of one interface, GID 0 first, even while it is down.
pub fn addresses_of(interface: &str) -> Result<Vec<HostAddress>, HostError> {
    let (own, others): (Vec<_>, Vec<_>) =
        every_address()?.into_iter().partition(|address| address.interface_name == interface);
    let Some(index) = own.first().map(|address| address.interface_index) else {
        let mut available: Vec<_> = others.into_iter().map(|it| it.interface_name).collect();
        available.dedup();
        return Err(HostError::NoInterface { wanted: interface.into(), available });
    };
    Ok(in_gid_order(own, Some(index), |_| false))
}

/// The second name of an interface of `softrdma ipoib`, which tells it from other tunnels.
pub fn ipoib_mark(interface_index: u32) -> String {
    format!("softib-{interface_index:x}")
}

pub fn is_ipoib(interface_index: u32) -> bool {
    getifs::ifname_to_index(&ipoib_mark(interface_index)).is_ok_and(|it| it == interface_index)
}

/// In the order of the interfaces' numbers.
fn discover(wanted: Flags) -> io::Result<Vec<HostAddress>> {
    let mut interfaces = getifs::interfaces()?;
    interfaces.sort_by_key(getifs::Interface::index);
    let networks = getifs::interface_addrs()?;
    let mut all = Vec::new();
    for interface in interfaces.iter().filter(|interface| interface.flags().contains(wanted)) {
        let own = networks.iter().filter(|network| network.index() == interface.index());
        all.extend(own.map(|network| HostAddress {
            ip: network.addr(),
            prefix_length: network.prefix_len(),
            interface_index: interface.index(),
            interface_name: interface.name().to_string(),
            mtu: interface.mtu(),
            mac: interface.mac_addr().map_or([0; 6], |mac| mac.octets()),
        }));
    }
    Ok(all)
}

fn select(all: &[HostAddress], wanted: IpAddr) -> Result<HostAddress, HostError> {
    let refusal = || HostError::NotLocal { wanted, available: all.iter().map(|a| a.ip).collect() };
    HostAddress::among(all, wanted).ok_or_else(refusal)
}

fn in_gid_order(
    mut all: Vec<HostAddress>,
    default_interface: Option<u32>,
    is_ipoib: impl Fn(u32) -> bool,
) -> Vec<HostAddress> {
    // What this device carries comes last, whatever the routes say.
    all.sort_by_cached_key(|it| (is_ipoib(it.interface_index), Reach::of(it.ip), it.ip.is_ipv6()));
    let default_interface = default_interface.filter(|index| !is_ipoib(*index));
    let ipv4 = |wanted: &dyn Fn(&HostAddress) -> bool| {
        all.iter().position(|address| address.ip.is_ipv4() && wanted(address))
    };
    // A tunnel has no hardware address.
    let first = ipv4(&|address| Some(address.interface_index) == default_interface)
        .or_else(|| ipv4(&|address| address.mac != [0; 6]))
        .or_else(|| ipv4(&|address| address.ip.is_loopback()));
    if let Some(first) = first {
        all[..=first].rotate_right(1);
    }
    let mut seen = HashSet::new();
    all.retain(|address| seen.insert(address.ip));
    all
}

fn is_ipv4_loopback(ip: IpAddr) -> bool {
    ip.is_ipv4() && ip.is_loopback()
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Global,
    Loopback,
    LinkLocal,
}

impl Reach {
    fn of(ip: IpAddr) -> Self {
        match ip {
            _ if ip.is_loopback() => Self::Loopback,
            IpAddr::V6(ip) if ip.is_unicast_link_local() => Self::LinkLocal,
            _ => Self::Global,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOOPBACK: u32 = 1;
    const TUNNEL: u32 = 2;
    const IPOIB: u32 = 9;

    fn host(addresses: &[(u32, &str)]) -> Vec<HostAddress> {
        let address = |&(index, ip): &(u32, &str)| HostAddress {
            ip: ip.parse().unwrap(),
            prefix_length: 24,
            interface_index: index,
            interface_name: format!("net{index}"),
            mtu: 1500,
            mac: [u8::from(index > TUNNEL && index != IPOIB); 6],
        };
        addresses.iter().map(address).collect()
    }

    fn order(addresses: &[(u32, &str)], default_interface: Option<u32>) -> String {
        let table = in_gid_order(host(addresses), default_interface, |index| index == IPOIB);
        table.iter().map(|address| address.ip.to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn gid_0_is_on_the_default_route_or_else_the_first_real_interface() {
        let all = [
            (LOOPBACK, "127.0.0.1"),
            (LOOPBACK, "::1"),
            (TUNNEL, "10.2.0.1"),
            (3, "fe80::1"),
            (3, "fd00::3"),
            (3, "10.3.0.1"),
            (4, "10.4.0.1"),
            (4, "fe80::1"),
        ];
        let rest = "fd00::3 127.0.0.1 ::1 fe80::1";
        assert_eq!(order(&all, Some(4)), format!("10.4.0.1 10.2.0.1 10.3.0.1 {rest}"));
        assert_eq!(order(&all, None), format!("10.3.0.1 10.2.0.1 10.4.0.1 {rest}"));
        assert_eq!(order(&all[..5], None), "127.0.0.1 10.2.0.1 fd00::3 ::1 fe80::1");
    }

    #[test]
    fn gid_0_may_be_on_a_tunnel_but_not_on_our_own() {
        let all = [(IPOIB, "10.9.0.1"), (3, "fd00::3"), (TUNNEL, "10.2.0.1"), (3, "10.3.0.1")];
        assert_eq!(order(&all, Some(TUNNEL)), "10.2.0.1 10.3.0.1 fd00::3 10.9.0.1");
        assert_eq!(order(&all, Some(IPOIB)), "10.3.0.1 10.2.0.1 fd00::3 10.9.0.1");
        assert_eq!(order(&all[..2], Some(IPOIB)), "fd00::3 10.9.0.1");
    }

    #[test]
    fn a_chosen_address_must_be_the_hosts() {
        let all = host(&[(LOOPBACK, "127.0.0.1"), (3, "10.3.0.1")]);
        let chosen = select(&all, "127.9.8.7".parse().unwrap()).unwrap();
        assert_eq!((chosen.ip.to_string(), chosen.interface_index), ("127.9.8.7".into(), LOOPBACK));
        assert_eq!(
            select(&all, "10.3.0.2".parse().unwrap()).unwrap_err().to_string(),
            "10.3.0.2 is not an address of this host; choose one of 127.0.0.1, 10.3.0.1"
        );
    }
}
