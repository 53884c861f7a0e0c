//! Whose an address's port 4791 is. A helper binds an abstract name for each address that it holds.

use std::net::{IpAddr, SocketAddr};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType, sockopt};
use softrdma_os::PrivateFd;
use softrdma_wire::ROCE_PORT;

use crate::connection::{SOCKET_FLAGS, is_bound, name_holder, shared_name};

fn name(ip: IpAddr) -> SocketAddrUnix {
    shared_name(format_args!("address/{ip}"))
}

/// Says that `ip` is in use, while the descriptor is open. A link-local address can have a group for
/// each interface, and then the first says it for all.
pub(crate) fn mark(ip: IpAddr) -> Option<PrivateFd> {
    name_holder().ok().filter(|holder| net::bind(holder, &name(ip)).is_ok())
}

/// Whether any user's softrdma receives on this address of the host.
pub fn is_in_use(ip: IpAddr) -> bool {
    is_bound(&name(ip)) == Ok(true)
}

/// Whether something other than softrdma does.
pub fn is_foreign(ip: IpAddr) -> bool {
    let family = if ip.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let probe = || {
        let socket =
            PrivateFd::from(net::socket_with(family, SocketType::DGRAM, SOCKET_FLAGS, None)?);
        // So that two probes do not find each other.
        sockopt::set_socket_reuseaddr(&socket, true)?;
        net::bind(&socket, &SocketAddr::new(ip, ROCE_PORT))
    };
    !is_in_use(ip) && probe() == Err(Errno::ADDRINUSE)
}
