//! The addresses that carry the link, which must lie outside it.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use softrdma::{Device, DeviceOptions, ErrorKind};
use softrdma_host::is_ipoib;

use crate::Error;
use crate::error::failed_to;
use crate::node::MAX_PEERS;
use crate::wire::groups;

/// The device then leaves port 4791 of the host's other addresses to other users.
pub fn open_on_one_address(options: &DeviceOptions) -> Result<(Device, IpAddr), Error> {
    let device = options.open()?;
    let addresses = device.addresses();
    if let [only] = *addresses {
        return Ok((device, only));
    }
    let carried = carried_addresses().map_err(failed_to("list the host's addresses"))?;
    let is_link_local = |ip: &IpAddr| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    let gid = addresses
        .iter()
        .find(|ip| !(ip.is_loopback() || is_link_local(ip) || carried.contains(ip)));
    let gid = gid.or(addresses.iter().find(|ip| ip.is_loopback()));
    let gid = *gid.ok_or_else(|| Error::NoAddress(device.name().into()))?;
    match options.clone().address(gid).open() {
        // A system device takes no options.
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok((device, gid)),
        narrowed => Ok((narrowed?, gid)),
    }
}

/// Those of earlier IPoIB interfaces.
fn carried_addresses() -> io::Result<Vec<IpAddr>> {
    let addresses = getifs::interface_addrs()?;
    Ok(addresses.iter().filter(|it| is_ipoib(it.index())).map(|it| it.addr()).collect())
}

pub fn choose_peers(peers: &[(String, Vec<IpAddr>)], own: IpAddr) -> Result<Vec<IpAddr>, Error> {
    if peers.len() > MAX_PEERS {
        return Err(Error::TooManyPeers(MAX_PEERS));
    }
    let choose = |(name, addresses): &(String, Vec<IpAddr>)| {
        let mut addresses = addresses.iter().map(IpAddr::to_canonical);
        let usable = addresses.find(|ip| ip.is_ipv4() == own.is_ipv4() && is_unicast(*ip));
        usable.ok_or_else(|| Error::UnreachablePeer { peer: name.clone(), own })
    };
    // Every host may be given the same list.
    peers.iter().map(choose).filter(|peer| peer.as_ref().ok() != Some(&own)).collect()
}

pub fn check_network(network: IpNet, gid: IpAddr, peers: &[IpAddr]) -> Result<(), Error> {
    if !is_unicast(network.addr()) || network.addr().is_loopback() {
        return Err(Error::NotUnicast(network));
    }
    match peers.iter().chain([&gid]).find(|carrier| network.contains(*carrier)) {
        Some(&carrier) => Err(Error::Overlap { network, carrier }),
        None => Ok(()),
    }
}

fn is_unicast(ip: IpAddr) -> bool {
    !ip.is_unspecified() && !ip.is_multicast() && ip != groups::BROADCAST
}
