//! The addresses that carry the link, which must lie outside it.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use softrdma::{Device, DeviceOptions, ErrorKind};

use crate::Error;
use crate::error::failed_to;
use crate::node::MOST_PEERS;
use crate::wire::groups;

/// A connection must come from the GID in our link address, whatever the routes would choose.
pub fn open_on_one_address(options: &DeviceOptions) -> Result<(Device, IpAddr), Error> {
    let device = options.open()?;
    let addresses = device.addresses();
    if let [only] = *addresses {
        return Ok((device, only));
    }
    let wired = wired_addresses().map_err(failed_to("list the host's addresses"))?;
    let gid = addresses.iter().find(|ip| wired.contains(ip));
    let gid = gid.or(addresses.iter().find(|ip| ip.is_loopback()));
    let gid = *gid.ok_or_else(|| Error::NoAddress(device.name().into()))?;
    match options.clone().address(gid).open() {
        // A system device takes no options, and makes no connections here.
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok((device, gid)),
        narrowed => Ok((narrowed?, gid)),
    }
}

/// Those of interfaces with a hardware address. Any other may be an earlier IPoIB interface.
fn wired_addresses() -> io::Result<Vec<IpAddr>> {
    let interfaces = getifs::interfaces()?;
    let is_wired = |index| {
        let hardware =
            interfaces.iter().find(|it| it.index() == index).and_then(|it| it.mac_addr());
        hardware.is_some_and(|mac| mac.octets() != [0; 6])
    };
    let addresses = getifs::interface_addrs()?;
    let wired = addresses.iter().filter(|it| is_wired(it.index())).map(|it| it.addr());
    Ok(wired.filter(|ip| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())).collect())
}

pub fn choose_peers(peers: &[(String, Vec<IpAddr>)], own: IpAddr) -> Result<Vec<IpAddr>, Error> {
    if peers.len() > MOST_PEERS {
        return Err(Error::TooManyPeers(MOST_PEERS));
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
