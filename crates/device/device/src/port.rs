//! The device's one port: its GID table, as the host's addresses stood when it was read.

use softrdma_host::HostAddress;
use softrdma_transport::VerbError;
use softrdma_wire::{Gid, PathMtu, Route};

use crate::{Config, Error, Result};

/// Verbs name a GID by one byte.
const MAX_GIDS: usize = 256;

#[derive(Clone, Debug)]
pub struct Port {
    /// Never empty.
    pub gids: Vec<HostAddress>,
}

impl Port {
    /// Opens nothing.
    pub fn discover(config: &Config) -> Result<Self> {
        let mut gids = softrdma_host::addresses(config.address)?;
        gids.truncate(MAX_GIDS);
        Ok(Self { gids })
    }

    /// What fits the interface of GID 0.
    pub fn active_mtu(&self) -> PathMtu {
        PathMtu::fitting(self.gids[0].mtu)
    }

    /// The EUI-64 of GID 0's interface, as adapters derive theirs.
    pub fn guid(&self) -> [u8; 8] {
        let [a, b, c, d, e, f] = self.gids[0].mac;
        [a ^ 2, b, c, 0xff, 0xfe, d, e, f]
    }

    /// Ethernet has no LIDs, but the stock tools send no GID unless they are told to. So the port
    /// has one, which reaches this host only. It comes from GID 0 so that another host's is refused.
    pub fn lid(&self) -> u16 {
        const BELOW_MULTICAST: u16 = 0x7fff;
        let [.., high, low] = Gid::from(self.gids[0].ip).0;
        (u16::from_be_bytes([high, low]) & BELOW_MULTICAST) + 1
    }

    pub fn gid(&self, index: usize) -> Option<Gid> {
        Some(self.gids.get(index)?.ip.into())
    }

    pub fn index_of(&self, gid: Gid) -> Option<usize> {
        self.gids.iter().position(|address| address.ip == gid.ip())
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
