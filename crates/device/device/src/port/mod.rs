//! The device's one port: its addresses and its link, as the host stood when it was last read.

mod gid_table;
mod lids;

use std::net::IpAddr;

use softrdma_host::{HostAddress, HostError, Interface};
use softrdma_wire::{Gid, PathMtu, Route};

use self::gid_table::Row;
pub use self::gid_table::{GidEntry, GidKind};
use crate::{Config, Error, Place, Result};

/// With their copies, they fit the one byte by which verbs name a GID.
const MAX_ADDRESSES: usize = 120;

/// What the port seems to be attached to. Its packets are RoCEv2 in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fabric {
    Native,
    NvidiaRoce,
    InfiniBand,
}

#[derive(Clone, Debug)]
pub struct Port {
    pub fabric: Fabric,
    /// The device's, among those of `--nic`.
    nic: Option<usize>,
    /// Never empty. An address that the host has lost stays here, so that no other moves.
    known: Vec<HostAddress>,
    lost: Vec<IpAddr>,
    table: Vec<Row>,
    /// With `--address` or `--nic`, these are more than the port's.
    host: Vec<HostAddress>,
    /// The main address as it was at first, which names the device.
    identity: HostAddress,
    /// Some interfaces never report one.
    has_had_carrier: bool,
    pub is_link_down: bool,
}

/// The main one comes first.
fn addresses_for(config: &Config) -> Result<Vec<HostAddress>, HostError> {
    match config.place() {
        None => softrdma_host::addresses(None),
        Some(Place::Address(ip)) => softrdma_host::addresses(Some(ip)),
        Some(Place::Interface(name)) => {
            let mut own = softrdma_host::addresses_of(&name)?;
            // As on Linux, a connection to a loopback address takes the first device.
            if config.index == 0 && !own[0].ip.is_loopback() {
                let all = softrdma_host::addresses(None).unwrap_or_default();
                own.extend(all.into_iter().filter(|address| address.ip.is_loopback()));
            }
            Ok(own)
        }
    }
}

impl Port {
    /// Opens nothing.
    pub fn discover(config: &Config) -> Result<Self> {
        let own = addresses_for(config)?;
        let host =
            if config.place().is_some() { softrdma_host::every_address()? } else { own.clone() };
        let nic = (!config.nics.is_empty()).then_some(config.index);
        Ok(Self { nic, ..Self::new(config.profile.fabric(), own, host) }.with_link_state())
    }

    fn new(fabric: Fabric, mut known: Vec<HostAddress>, host: Vec<HostAddress>) -> Self {
        known.truncate(MAX_ADDRESSES);
        Self {
            fabric,
            nic: None,
            identity: known[0].clone(),
            table: fabric.first_rows(known.len()),
            known,
            lost: Vec::new(),
            host,
            has_had_carrier: false,
            is_link_down: false,
        }
    }

    pub(crate) fn updated(&self, config: &Config) -> Result<Self> {
        let usable = addresses_for(config).unwrap_or_default();
        Ok(self.clone().with_addresses(softrdma_host::every_address()?, usable).with_link_state())
    }

    /// A new address takes the place of a lost one that is like it, since programs keep their GID index.
    fn with_addresses(mut self, host: Vec<HostAddress>, usable: Vec<HostAddress>) -> Self {
        self.lost.clear();
        for entry in &mut self.known {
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
            match self.known.iter().position(is_vacant) {
                _ if self.known.iter().any(|entry| entry.ip == address.ip) => {}
                Some(index) => self.known[index] = address,
                None if self.known.len() == MAX_ADDRESSES => {}
                None => {
                    self.table.extend(self.fabric.rows_of(self.known.len()));
                    self.known.push(address);
                }
            }
        }
        Self { host, ..self }
    }

    fn with_link_state(self) -> Self {
        let Interface { is_up, has_carrier } = Interface::of(self.main().interface_index);
        let has_had_carrier = self.has_had_carrier || has_carrier;
        Self { has_had_carrier, is_link_down: !is_up || has_had_carrier && !has_carrier, ..self }
    }

    /// The first address, or if that is lost the next that is like it. Its interface is the port's link.
    pub fn main(&self) -> &HostAddress {
        self.addresses().find(|address| address.is_like(&self.known[0])).unwrap_or(&self.known[0])
    }

    /// Those that the host still has.
    pub fn addresses(&self) -> impl Iterator<Item = &HostAddress> + Clone {
        self.known.iter().filter(|address| !self.lost.contains(&address.ip))
    }

    pub fn address(&self, ip: IpAddr) -> Option<&HostAddress> {
        self.addresses().find(|address| address.ip == ip)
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

    /// The EUI-64 of the main interface, as adapters derive theirs. Devices may share an interface.
    pub fn guid(&self) -> [u8; 8] {
        let [a, b, c, d, e, f] = self.identity.mac;
        [a ^ 2, b, c, 0xff, 0xfe ^ self.nic.unwrap_or(0) as u8, d, e, f]
    }

    /// The route from one of the port's addresses.
    pub fn route(&self, wanted: Route) -> Result<Route> {
        let Route { source, destination, hop_limit, .. } = wanted;
        if destination.ip().is_unspecified() || source.is_ipv4() != destination.is_ipv4() {
            return Err(Error::Unreachable { source_gid: source, destination });
        }
        // As in Linux, the routing table gives a unicast packet its hop limit. Tools ask for 1.
        Ok(Route { hop_limit: if destination.is_multicast() { hop_limit } else { 0 }, ..wanted })
    }

    /// For a program that can name no source.
    fn source_for(&self, destination: Gid) -> Gid {
        let ip = destination.ip();
        let fits = |it: &&HostAddress| {
            it.ip.is_ipv4() == ip.is_ipv4() && it.ip.is_loopback() == ip.is_loopback()
        };
        self.addresses().find(fits).unwrap_or(self.main()).ip.into()
    }
}

#[cfg(test)]
mod tests;
