//! What the kernel knows of addresses and routes. Nothing here sends a packet.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::net::{
    AddressFamily, SocketFlags, SocketType, bind, connect, getsockname, socket_with, sockopt,
};
use softrdma_host::HostAddress;
use softrdma_wire::ROCE_PORT;

use crate::cm::devices::Devices;
use crate::cm::{Error, Result};

fn on_devices(devices: &Devices, ip: IpAddr) -> Option<HostAddress> {
    devices.with_address(ip)?.port().address(ip).cloned()
}

/// The address `ip` of one of the devices, or why they have none such.
pub(super) fn local_address(devices: &Devices, ip: IpAddr) -> Result<HostAddress> {
    on_devices(devices, ip).ok_or_else(|| match softrdma_host::addresses(Some(ip)) {
        Ok(_) => Error::NotOnDevice(ip),
        Err(_) => Error::NotLocal(ip),
    })
}

/// With the interface, if the address is link-local.
pub(super) fn socket_address(ip: IpAddr, port: u16, interface: &HostAddress) -> SocketAddr {
    let mut address = SocketAddr::new(ip, port);
    if let SocketAddr::V6(address) = &mut address
        && address.ip().is_unicast_link_local()
    {
        address.set_scope_id(interface.interface_index);
    }
    address
}

/// Turns an IPv4 address that is mapped into IPv6 back, and a loopback address that no device has
/// into 127.0.0.1. Debian gives the host's own name such an address.
pub(super) fn canonical(devices: &Devices, mut address: SocketAddr) -> SocketAddr {
    let ip = address.ip().to_canonical();
    let spare =
        is_other_loopback(ip) && on_devices(devices, ip).is_none() && !softrdma_host::is_in_use(ip);
    address.set_ip(if spare { Ipv4Addr::LOCALHOST.into() } else { ip });
    address
}

pub(super) fn is_other_loopback(ip: IpAddr) -> bool {
    ip.is_loopback() && ip != loopback_like(ip)
}

pub(super) fn wildcard_like(ip: IpAddr) -> IpAddr {
    if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

pub(super) fn loopback_like(ip: IpAddr) -> IpAddr {
    if ip.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

/// The address to reach `destination` from: `wanted`, or for a wildcard the kernel's choice. If the
/// devices lack that one, then the first of their own that has a route.
pub(super) fn source_for(
    devices: &Devices,
    wanted: IpAddr,
    destination: SocketAddr,
) -> Result<Option<HostAddress>> {
    let no_route = |source| Error::NoRoute { destination: destination.ip(), source };
    let from = |address: &HostAddress| route(socket_address(address.ip, 0, address), destination);
    if !wanted.is_unspecified() {
        let address = local_address(devices, wanted)?;
        return from(&address).map(|_| Some(address)).map_err(no_route);
    }
    let chosen = route(SocketAddr::new(wanted, 0), destination).map_err(no_route)?;
    let has_route =
        |it: &&HostAddress| it.ip.is_ipv4() == destination.is_ipv4() && from(it).is_ok();
    let other =
        || devices.all().iter().find_map(|it| it.port().addresses().find(has_route).cloned());
    Ok(on_devices(devices, chosen).or_else(other))
}

pub(crate) fn check_route(source: &HostAddress, destination: IpAddr) -> io::Result<()> {
    route(socket_address(source.ip, 0, source), socket_address(destination, ROCE_PORT, source))
        .map(drop)
}

/// Whether the host's IPv6 wildcards leave IPv4 alone unless told otherwise.
pub(super) fn ipv6_only_by_default() -> bool {
    let socket = socket_with(AddressFamily::INET6, SocketType::DGRAM, SocketFlags::CLOEXEC, None);
    socket.and_then(sockopt::ipv6_v6only) == Ok(true)
}

/// Connecting a datagram socket only looks the route up. The C library's calls may lead to rsockets.
fn route(source: SocketAddr, destination: SocketAddr) -> io::Result<IpAddr> {
    let family = if source.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    bind(&socket, &source)?;
    connect(&socket, &destination)?;
    Ok(SocketAddr::try_from(getsockname(&socket)?)?.ip())
}
