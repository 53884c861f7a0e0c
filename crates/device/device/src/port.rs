//! The device's one port: its GID table and its link, as the host stood when it was last read.

use std::net::IpAddr;

use softrdma_host::{HostAddress, Interface};
use softrdma_transport::VerbError;
use softrdma_wire::{Gid, PathMtu, Route};

use crate::{Config, Error, Result};

/// Verbs name a GID by one byte.
const MAX_GIDS: usize = 256;

#[derive(Clone, Debug)]
pub struct Port {
    /// Never empty. An address that the host has lost stays here, so that no other moves.
    pub gids: Vec<HostAddress>,
    lost: Vec<IpAddr>,
    /// With `--address`, these are more than the port's.
    host: Vec<HostAddress>,
    /// GID 0 as it was at first, which names the device.
    identity: HostAddress,
    /// Some interfaces never report one.
    has_had_carrier: bool,
    pub is_link_down: bool,
}

impl Port {
    /// Opens nothing.
    pub fn discover(config: &Config) -> Result<Self> {
        let gids = softrdma_host::addresses(config.address)?;
        let host =
            if config.address.is_some() { softrdma_host::addresses(None)? } else { gids.clone() };
        Ok(Self::new(gids, host).with_link_state())
    }

    fn new(mut gids: Vec<HostAddress>, host: Vec<HostAddress>) -> Self {
        gids.truncate(MAX_GIDS);
        Self {
            identity: gids[0].clone(),
            gids,
            lost: Vec::new(),
            host,
            has_had_carrier: false,
            is_link_down: false,
        }
    }

    pub(crate) fn updated(&self, config: &Config) -> Result<Self> {
        let usable = softrdma_host::addresses(config.address).unwrap_or_default();
        Ok(self.clone().with_addresses(softrdma_host::every_address()?, usable).with_link_state())
    }

    /// A new address takes the place of a lost one that is like it, since programs keep their GID index.
    fn with_addresses(mut self, host: Vec<HostAddress>, usable: Vec<HostAddress>) -> Self {
        self.lost.clear();
        for entry in &mut self.gids {
            let same_interface =
                host.iter().filter(|it| it.interface_index == entry.interface_index);
            match HostAddress::among(same_interface.chain(&host), entry.ip) {
                Some(address) => *entry = address,
                None => self.lost.push(entry.ip),
            }
        }
        for address in usable {
            let is_vacant =
                |entry: &HostAddress| self.lost.contains(&entry.ip) && entry.is_like(&address);
            match self.gids.iter().position(is_vacant) {
                _ if self.gids.iter().any(|entry| entry.ip == address.ip) => {}
                Some(index) => self.gids[index] = address,
                None => self.gids.push(address),
            }
        }
        self.gids.truncate(MAX_GIDS);
        Self { host, ..self }
    }

    fn with_link_state(self) -> Self {
        let Interface { is_up, has_carrier } = Interface::of(self.main().interface_index);
        let has_had_carrier = self.has_had_carrier || has_carrier;
        Self { has_had_carrier, is_link_down: !is_up || has_had_carrier && !has_carrier, ..self }
    }

    /// GID 0, or if that is lost the next that is like it. Its interface is the port's link.
    fn main(&self) -> &HostAddress {
        self.addresses().find(|address| address.is_like(&self.gids[0])).unwrap_or(&self.gids[0])
    }

    /// Those that the host still has.
    pub fn addresses(&self) -> impl Iterator<Item = &HostAddress> + Clone {
        self.gids.iter().filter(|address| !self.lost.contains(&address.ip))
    }

    pub fn entry(&self, index: usize) -> Option<&HostAddress> {
        self.gids.get(index).filter(|address| !self.lost.contains(&address.ip))
    }

    pub(crate) fn host_addresses(&self) -> &[HostAddress] {
        &self.host
    }

    pub(crate) fn on_host(&self, ip: IpAddr) -> Option<HostAddress> {
        HostAddress::among(&self.host, ip)
    }

    pub fn active_mtu(&self) -> PathMtu {
        PathMtu::fitting(self.main().mtu)
    }

    /// The EUI-64 of GID 0's interface, as adapters derive theirs.
    pub fn guid(&self) -> [u8; 8] {
        let [a, b, c, d, e, f] = self.identity.mac;
        [a ^ 2, b, c, 0xff, 0xfe, d, e, f]
    }

    /// Ethernet has no LIDs, but the stock tools send no GID unless they are told to. So the port
    /// has one, which reaches this host only. It comes from GID 0 so that another host's is refused.
    pub fn lid(&self) -> u16 {
        const BELOW_MULTICAST: u16 = 0x7fff;
        let [.., high, low] = Gid::from(self.identity.ip).0;
        (u16::from_be_bytes([high, low]) & BELOW_MULTICAST) + 1
    }

    pub fn gid(&self, index: usize) -> Option<Gid> {
        Some(self.entry(index)?.ip.into())
    }

    pub fn index_of(&self, gid: Gid) -> Option<usize> {
        self.gids
            .iter()
            .position(|address| address.ip == gid.ip())
            .filter(|index| self.entry(*index).is_some())
    }

    pub(crate) fn route(
        &self,
        gid_index: u8,
        destination: Gid,
        hop_limit: u8,
        traffic_class: u8,
    ) -> Result<Route> {
        let source = self.gid(gid_index.into()).ok_or(VerbError::NoSuch("GID index"))?;
        if destination.ip().is_unspecified() || source.is_ipv4() != destination.is_ipv4() {
            return Err(Error::Unreachable { source_gid: source, destination });
        }
        // As in Linux, the routing table gives a unicast packet its hop limit. Tools ask for 1.
        let hop_limit = if destination.is_multicast() { hop_limit } else { 0 };
        Ok(Route { source, destination, hop_limit, traffic_class })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(addresses: &str) -> Vec<HostAddress> {
        let address = |ip: &str| HostAddress {
            ip: ip.parse().unwrap(),
            interface_index: 1,
            interface_name: "eth0".into(),
            mtu: 1500,
            mac: [1; 6],
        };
        addresses.split(' ').map(address).collect()
    }

    #[test]
    fn entries_never_move_and_a_place_is_reused_only_for_a_like_address() {
        let first = host("10.0.0.1 fd00::1 127.0.0.1");
        let mut port = Port::new(first.clone(), first);
        let lid = port.lid();
        for (addresses, table) in [
            ("10.0.0.2 10.0.0.1 fd00::1 127.0.0.1", "10.0.0.1 fd00::1 127.0.0.1 10.0.0.2"),
            ("10.0.0.2 127.0.0.1 fe80::1", "- - 127.0.0.1 10.0.0.2 fe80::1"),
            ("fd00::1 10.0.0.3 10.0.0.2 127.0.0.1", "10.0.0.3 fd00::1 127.0.0.1 10.0.0.2 -"),
        ] {
            port = port.with_addresses(host(addresses), host(addresses));
            let entries = (0..port.gids.len())
                .map(|index| port.entry(index).map_or("-".into(), |it| it.ip.to_string()));
            assert_eq!(
                (entries.collect::<Vec<_>>().join(" "), port.lid()),
                (table.to_owned(), lid)
            );
        }
    }
}
