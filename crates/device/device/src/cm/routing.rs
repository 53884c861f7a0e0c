//! What the kernel knows of addresses and routes. Nothing here sends a packet.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use crate::{Device, Port};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with, sockopt};
use softrdma_host::HostAddress;

use crate::cm::{Error, Result};

pub(super) fn on_device(port: &Port, ip: IpAddr) -> Option<&HostAddress> {
    port.addresses().find(|address| address.ip == ip)
}

/// The device's address `ip`, or why it has none such.
pub(super) fn local_address(device: &Device, ip: IpAddr) -> Result<HostAddress> {
    let port = device.port_with(ip);
    on_device(&port, ip).cloned().ok_or_else(|| match softrdma_host::addresses(Some(ip)) {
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
pub(super) fn canonical(port: &Port, mut address: SocketAddr) -> SocketAddr {
    let ip = address.ip().to_canonical();
    let spare =
        is_other_loopback(ip) && on_device(port, ip).is_none() && !softrdma_host::is_in_use(ip);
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
/// device lacks that one, then the first of its own that has a route.
pub(super) fn source_for(
    device: &Device,
    wanted: IpAddr,
    destination: SocketAddr,
) -> Result<Option<HostAddress>> {
    let no_route = |source| Error::NoRoute { destination: destination.ip(), source };
    let from = |address: &HostAddress| route(socket_address(address.ip, 0, address), destination);
    if !wanted.is_unspecified() {
        let address = local_address(device, wanted)?;
        return from(&address).map(|_| Some(address)).map_err(no_route);
    }
    let chosen = route(SocketAddr::new(wanted, 0), destination).map_err(no_route)?;
    let port = device.port_with(chosen);
    let mut others =
        port.addresses().filter(|address| address.ip.is_ipv4() == destination.is_ipv4());
    Ok(on_device(&port, chosen).or_else(|| others.find(|address| from(address).is_ok())).cloned())
}

/// Whether the host's IPv6 wildcards leave IPv4 alone unless told otherwise.
pub(super) fn ipv6_only_by_default() -> bool {
    let socket = socket_with(AddressFamily::INET6, SocketType::DGRAM, SocketFlags::CLOEXEC, None);
    socket.and_then(sockopt::ipv6_v6only) == Ok(true)
}

/// Connecting a datagram socket only looks the route up.
fn route(source: SocketAddr, destination: SocketAddr) -> io::Result<IpAddr> {
    let socket = UdpSocket::bind(source)?;
    socket.connect(destination)?;
    Ok(socket.local_addr()?.ip())
}
