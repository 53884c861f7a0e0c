//! Makes and sets up the UDP link's sockets.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::ops::Range;
use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketType, sockopt};
use softrdma_host::{HostAddress, SOCKET_FLAGS, accept_zero_ipv6_checksums, set_option};
use softrdma_os::PrivateFd;
use softrdma_wire::ROCE_PORT;

/// The source ports that tell our packets from those of Linux and adapters, which use higher ones.
pub(super) const OWN_PORTS: Range<u16> = 0xb000..0xc000;

/// Receive offload joins packets of one flow and gives them all to the first one's owner, so each
/// receiving process needs a flow of its own. Slots this far apart share one.
pub(super) const FLOWS: u16 = 64;

pub(super) fn socket_address(ip: IpAddr, port: u16, interface_index: u32) -> SocketAddr {
    match ip {
        // The kernel ignores the scope of an address that needs none.
        IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, interface_index).into(),
        IpAddr::V4(_) => SocketAddr::new(ip, port),
    }
}

/// A socket that other processes may bind to the same address and port.
fn shareable_socket(ip: IpAddr) -> io::Result<PrivateFd> {
    let family = if ip.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = PrivateFd::from(net::socket_with(family, SocketType::DGRAM, SOCKET_FLAGS, None)?);
    sockopt::set_socket_reuseaddr(&socket, true)?;
    Ok(socket)
}

/// An unconnected socket that only sends, and its port.
pub(super) fn sender(
    source: &HostAddress,
    flow: u16,
    buffer: usize,
) -> io::Result<(PrivateFd, u16)> {
    let socket = shareable_socket(source.ip)?;
    sockopt::set_socket_send_buffer_size(&socket, buffer)?;
    sockopt::set_socket_recv_buffer_size(&socket, 0)?;
    // With this, Linux sets DF and numbers an unconnected socket's packets from 0 in each GSO batch,
    // which is what the invariant CRC must predict.
    match source.ip {
        IpAddr::V4(ip) => {
            set_option(socket.as_fd(), libc::SOL_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DO)?;
            sockopt::set_ip_multicast_if(&socket, &ip)?;
        }
        IpAddr::V6(_) => {
            set_option(socket.as_fd(), libc::SOL_IPV6, libc::IPV6_DONTFRAG, 1)?;
            sockopt::set_ipv6_multicast_if(&socket, source.interface_index)?;
        }
    }
    for port in OWN_PORTS.skip(flow.into()).step_by(FLOWS.into()) {
        match net::bind(&socket, &socket_address(source.ip, port, source.interface_index)) {
            Err(Errno::ADDRINUSE) => {}
            bound => return Ok(bound.map(|()| (socket, port))?),
        }
    }
    Err(Errno::ADDRINUSE.into())
}

/// A socket that receives `group`'s packets, from whichever of the interfaces allow it.
pub(super) fn group_member(group: IpAddr, interfaces: &[HostAddress]) -> io::Result<PrivateFd> {
    let socket = shareable_socket(group)?;
    let mut interfaces =
        interfaces.iter().filter(|address| address.ip.is_ipv4() == group.is_ipv4());
    let first = interfaces.next().ok_or(Errno::ADDRNOTAVAIL)?;
    if group.is_ipv6() {
        accept_zero_ipv6_checksums(socket.as_fd())?;
    }
    net::bind(&socket, &socket_address(group, ROCE_PORT, first.interface_index))?;
    let join = |address: &HostAddress| match group {
        IpAddr::V4(group) => {
            let (any, index) = (Ipv4Addr::UNSPECIFIED, address.interface_index);
            sockopt::set_ip_add_membership_with_ifindex(&socket, &group, &any, index)
        }
        IpAddr::V6(group) => {
            sockopt::set_ipv6_add_membership(&socket, &group, address.interface_index)
        }
    };
    interfaces.map(join).fold(join(first), Result::or)?;
    Ok(socket)
}

/// Returns the size that the kernel gave the receive buffer.
pub(super) fn prepare_receiver(socket: &PrivateFd, ip: IpAddr, buffer: usize) -> io::Result<usize> {
    let socket = socket.as_fd();
    sockopt::set_socket_recv_buffer_size(socket, buffer)?;
    // Without receive offload the kernel splits GSO batches itself, which is only slower.
    let _ = set_option(socket, libc::SOL_UDP, libc::UDP_GRO, 1);
    let (level, options) = match ip {
        IpAddr::V4(_) => (libc::SOL_IP, [libc::IP_RECVTTL, libc::IP_RECVTOS]),
        IpAddr::V6(_) => (libc::SOL_IPV6, [libc::IPV6_RECVHOPLIMIT, libc::IPV6_RECVTCLASS]),
    };
    options.into_iter().try_for_each(|option| set_option(socket, level, option, 1))?;
    Ok(sockopt::socket_recv_buffer_size(socket)?)
}
