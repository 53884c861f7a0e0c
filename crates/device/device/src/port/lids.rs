//! LIDs. Ethernet has none, but many programs send no GID unless they are told to. So a port's LID is
//! made from the end of its address, and a peer's LID stands for that address in the port's own subnet.

use std::net::{IpAddr, Ipv4Addr};

use softrdma_host::HostAddress;
use softrdma_wire::{Gid, Route};

use super::{Fabric, Port};
use crate::{Error, Result};

const BELOW_MULTICAST: u16 = 0x7fff;

impl Fabric {
    /// That of the port whose address ends with these bits.
    #[inline]
    pub fn lid(self, suffix: u16) -> u16 {
        if self == Self::NvidiaRoce { 0 } else { (suffix & BELOW_MULTICAST) + 1 }
    }
}

impl Port {
    pub fn lid(&self) -> u16 {
        self.fabric.lid(Gid::from(self.identity.ip).suffix())
    }

    /// There is none, but tools take 0 to mean that an InfiniBand port is not set up.
    pub fn subnet_manager_lid(&self) -> u16 {
        (self.fabric == Fabric::InfiniBand).into()
    }

    pub fn route_to_lid(&self, lid: u16) -> Result<Route> {
        let suffix = lid.checked_sub(1).filter(|suffix| self.fabric.lid(*suffix) == lid);
        let suffix = suffix.ok_or(Error::NoSuchLid(lid))?;
        let main = self.main();
        // The other devices' subnets are parts of the same fabric.
        let others = self.host.iter().filter(|it| self.nic.is_some() && !it.ip.is_loopback());
        let destination = match lid == self.lid() {
            true => Some(main.ip),
            false => [main].into_iter().chain(others).find_map(|it| neighbour(it, suffix)),
        };
        let destination = destination.ok_or(Error::NoSuchLid(lid))?;
        self.route(Route::new(main.ip.into(), destination.into()))
    }

    /// The LID that leads the same way as `route`, if there is one.
    pub fn lid_for(&self, route: &Route) -> Option<u16> {
        let lid = self.fabric.lid(route.destination.suffix());
        let found = self.route_to_lid(lid).ok()?;
        ((found.source, found.destination) == (route.source, route.destination)).then_some(lid)
    }
}

/// The address in `own`'s subnet that ends with `suffix`.
fn neighbour(own: &HostAddress, suffix: u16) -> Option<IpAddr> {
    let IpAddr::V4(ip) = own.ip else { return None };
    let other = ip.to_bits() & !u32::from(BELOW_MULTICAST) | u32::from(suffix);
    ((ip.to_bits() ^ other).leading_zeros() >= own.prefix_length.into())
        .then(|| Ipv4Addr::from_bits(other).into())
}
