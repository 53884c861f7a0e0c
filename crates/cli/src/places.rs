//! Hosts, ports and networks, as users write them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result, ensure};
use ipnet::{IpNet, Ipv4Net};
use softrdma_host::HostError;

/// The addresses of `HOST`, `HOST:PORT`, `IPV6` or `[IPV6]:PORT`. There is at least one.
pub fn resolve(place: &str, default_port: u16) -> Result<Vec<SocketAddr>> {
    let place = place.trim();
    let found = match has_port(place) {
        true => place.to_socket_addrs().map(Iterator::collect),
        false => softrdma_os::look_up(place, default_port),
    };
    let addresses = found.with_context(|| format!("cannot resolve {place:?}"))?;
    ensure!(!addresses.is_empty(), "{place:?} has no address");
    Ok(addresses)
}

pub fn has_port(place: &str) -> bool {
    place.rsplit_once(':').is_some_and(|(host, _)| host.ends_with(']') || !host.contains(':'))
}

/// Where a server listens: on loopback, unless it is given a host. Of a name's addresses IPv4
/// comes first, since Linux's 9P client has nothing else.
pub fn to_listen_at(place: Option<&str>, default_port: u16) -> Result<SocketAddr> {
    let Some(place) = place else { return Ok((loopback(), default_port).into()) };
    if let Some(Ok(port)) = place.strip_prefix(':').map(str::parse) {
        return to_listen_at(None, port);
    }
    let found = resolve(place, default_port)?;
    Ok(*found.iter().find(|address| address.is_ipv4()).unwrap_or(&found[0]))
}

/// 127.0.0.1, or ::1 on a host that has only that.
pub fn loopback() -> IpAddr {
    let (old, new) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
    match softrdma_host::addresses(Some(old)) {
        Err(HostError::NotLocal { available, .. }) if available.contains(&new) => new,
        _ => old,
    }
}

/// A network, or one address. Servers know an IPv4 client by its IPv4 address, even on an IPv6 socket.
pub fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let network = (text.parse::<IpAddr>().map(IpNet::from).or(text.parse()))
        .or(Err("expected a network such as 10.0.0.0/24, or an address"))?;
    let unmapped = || {
        let IpNet::V6(network) = network else { return None };
        Ipv4Net::new(network.addr().to_ipv4_mapped()?, network.prefix_len().checked_sub(96)?).ok()
    };
    Ok(unmapped().map_or(network, IpNet::V4))
}

#[cfg(test)]
mod tests {
    use super::{network, resolve};

    #[test]
    fn a_place_may_leave_out_its_port() {
        for (place, expected) in [
            ("127.0.0.1", "127.0.0.1:9"),
            ("127.0.0.1:7", "127.0.0.1:7"),
            ("::1", "[::1]:9"),
            ("[::1]", "[::1]:9"),
            ("[::1]:7", "[::1]:7"),
            ("fe80::1%lo", "[fe80::1%1]:9"),
            ("LocalHost:7", "127.0.0.1:7"),
        ] {
            assert!(resolve(place, 9).unwrap().contains(&expected.parse().unwrap()), "{place}");
        }
        for place in ["127.0.0.1:70000", "564", "0", "[0]", "0x0", "010"] {
            assert!(resolve(place, 9).is_err(), "{place}");
        }
    }

    #[test]
    fn a_mapped_network_is_its_ipv4_one() {
        for (text, expected) in [
            ("::ffff:10.1.0.0/112", "10.1.0.0/16"),
            ("::ffff:0:0/96", "0.0.0.0/0"),
            (" ::ffff:10.1.2.3", "10.1.2.3/32"),
            ("::ffff:0:0/95", "::ffff:0.0.0.0/95"),
            ("::/0", "::/0"),
            ("10.1.0.0/16", "10.1.0.0/16"),
        ] {
            assert_eq!(network(text).unwrap().to_string(), expected);
        }
    }
}
