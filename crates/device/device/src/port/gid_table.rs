//! The GID table, which shows the port's addresses at the indexes where programs look for them.

use softrdma_host::HostAddress;
use softrdma_transport::VerbError;
use softrdma_wire::{Gid, Route};

use super::{Fabric, Port};
use crate::{Error, Result};

/// Scripts give index 1 for Soft-RoCE, and 3 for NVIDIA's adapters.
const USUAL_INDEXES: usize = 4;
const NVIDIA_TABLE_LENGTH: usize = 255;
const LINK_LOCAL_PREFIX: u128 = 0xfe80 << 112;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidKind {
    InfiniBand,
    RoceV1,
    RoceV2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GidEntry<'a> {
    pub gid: Gid,
    pub kind: GidKind,
    /// The one that it shows, or else the main one.
    pub address: &'a HostAddress,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    /// Its place among the port's addresses. `None` for the default GID, which is made from the GUID.
    address: Option<usize>,
    kind: GidKind,
}

impl Fabric {
    /// The main address also comes last, since some programs take the last entry.
    pub(super) fn first_rows(self, addresses: usize) -> Vec<Row> {
        let default = |kind| Row { address: None, kind };
        let head = match self {
            Self::Native => self.rows_of(0).repeat(USUAL_INDEXES - 1),
            Self::NvidiaRoce => vec![default(GidKind::RoceV1), default(GidKind::RoceV2)],
            Self::InfiniBand => vec![default(GidKind::InfiniBand)],
        };
        let places = (0..addresses).chain((addresses > 1).then_some(0));
        head.into_iter().chain(places.flat_map(|place| self.rows_of(place))).collect()
    }

    pub(super) fn rows_of(self, address: usize) -> Vec<Row> {
        let kinds: &[_] = match self {
            Self::Native => &[GidKind::RoceV2],
            Self::NvidiaRoce => &[GidKind::RoceV1, GidKind::RoceV2],
            Self::InfiniBand => &[],
        };
        kinds.iter().map(|&kind| Row { address: Some(address), kind }).collect()
    }
}

impl Port {
    /// With its empty entries.
    pub fn gid_table_length(&self) -> usize {
        if self.fabric == Fabric::NvidiaRoce { NVIDIA_TABLE_LENGTH } else { self.table.len() }
    }

    pub fn gid_entry(&self, index: usize) -> Option<GidEntry<'_>> {
        let Row { address, kind } = *self.table.get(index)?;
        let Some(place) = address else {
            return Some(GidEntry { gid: self.default_gid(), kind, address: self.main() });
        };
        let address = Some(&self.known[place]).filter(|it| !self.lost.contains(&it.ip))?;
        Some(GidEntry { gid: address.ip.into(), kind, address })
    }

    /// Those that are not empty, with their indexes.
    pub fn gid_entries(&self) -> impl Iterator<Item = (usize, GidEntry<'_>)> {
        (0..self.table.len()).filter_map(|index| Some((index, self.gid_entry(index)?)))
    }

    /// The first that sends from `source`.
    pub fn gid_index(&self, source: Gid) -> Option<u8> {
        let mut entries = self.gid_entries();
        let (index, _) = entries.find(|(_, it)| it.gid == source && it.kind == GidKind::RoceV2)?;
        index.try_into().ok()
    }

    /// The source of the route that a GRH asks for.
    pub fn route_from_index(&self, index: u8, wanted: Route) -> Result<Route> {
        let entry = self.gid_entry(index.into()).ok_or(VerbError::NoSuch("GID index"))?;
        let (main, destination) = (self.main().ip.into(), wanted.destination);
        let (source, destination) = match entry.kind {
            GidKind::RoceV2 if self.address(entry.gid.ip()).is_some() => (entry.gid, destination),
            _ if destination == self.default_gid() => (main, main),
            GidKind::InfiniBand => (self.source_for(destination), destination),
            GidKind::RoceV1 if self.on_host(destination.ip()).is_some() => (entry.gid, destination),
            _ => return Err(Error::NotRoutable(index)),
        };
        self.route(Route { source, destination, ..wanted })
    }

    fn default_gid(&self) -> Gid {
        Gid((LINK_LOCAL_PREFIX | u128::from(u64::from_be_bytes(self.guid()))).to_be_bytes())
    }
}
