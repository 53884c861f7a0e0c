//! Multicast groups by IP address. On Ethernet there is nobody to ask, so this only names them:
//! attaching a queue pair is what joins.

use std::net::IpAddr;

use crate::Verb;
use softrdma_transport::QpKind;
use softrdma_wire::{Gid, Qpn, Route};

use crate::cm::address::HOP_LIMIT;
use crate::cm::id::Phase;
use crate::cm::{DATAGRAM_QKEY, Destination, Error, EventKind, Id, Result};

impl Id {
    /// Queues [`EventKind::Joined`] with `cookie`. The id needs a local address first.
    pub fn join(&self, group: IpAddr, cookie: u64) -> Result<()> {
        self.device().called(Verb::JoinMulticast)?;
        let group = Gid::from(group);
        self.with_entry(|entry| {
            let local =
                entry.addresses.local.map(|local| local.ip()).filter(|ip| !ip.is_unspecified());
            let (QpKind::Ud, Phase::Bound | Phase::AddressResolved, Some(local)) =
                (entry.kind, entry.phase, local)
            else {
                return Err(Error::Invalid("only a datagram id with a local address can join"));
            };
            if !group.is_multicast() || group.is_ipv4() != local.is_ipv4() {
                return Err(Error::Invalid("that is no multicast group of the id's family"));
            }
            let traffic_class = entry.options.traffic_class;
            let route = Route {
                source: local.into(),
                destination: group,
                hop_limit: HOP_LIMIT,
                traffic_class,
            };
            let group = Destination { route, qpn: Qpn::MULTICAST, qkey: DATAGRAM_QKEY };
            entry.report(EventKind::Joined { group, cookie });
            Ok(())
        })
    }

    /// Withdraws the event of the join with `cookie`, if it still waits.
    pub fn leave(&self, cookie: u64) -> Result<()> {
        self.with_entry(|entry| {
            entry.channel.withdraw(|event| {
                event.id == self.key
                    && matches!(event.kind, EventKind::Joined { cookie: its, .. } if its == cookie)
            });
            Ok(())
        })
    }
}
