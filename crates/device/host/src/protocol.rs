//! What the helper and its clients say to each other.
//!
//! The helper speaks first, with [`VERSION`] alone. That greeting and the helper's name must never
//! change, so that any two versions can at least tell that they differ.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use softrdma_wire::ROCE_PORT;

use crate::{HostAddress, Slot, cm};

pub(crate) const VERSION: u32 = 3;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Makes this connection a member's. Carries the file for its parting ACK, and the inlet for sockets
    /// that it has not asked for. No reply.
    Join(Slot),
    /// A member asks for its socket.
    Socket(Endpoint),
    /// A member still has this socket from an earlier helper. Carries the fd store's two ends.
    Restore(Endpoint),
    /// No reply.
    Drops(Drops),
    Status,
    /// Makes this connection a CM client's. Carries the inlet of its inbox. No reply.
    Register {
        slot: Slot,
        pid: u32,
        /// The only address of its device, if it was given one.
        address: Option<IpAddr>,
    },
    Cm(cm::Request),
    /// The listener at this index.
    Listener(usize),
    /// This member is a further shard of the device that has this slot. No reply.
    ShardOf(Slot),
    /// A member is about to send to this slot of its own host, whose owner is to get its socket.
    Summon(Endpoint, Slot),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// Carries the socket, and the two ends of its group's fd store.
    Socket,
    Restored,
    Summoned,
    Status(HostStatus),
    Cm(cm::Reply),
    Listener(Option<cm::Listener>),
    /// With an `errno` value.
    Failed(i32),
}

/// Port 4791 of one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub ip: IpAddr,
    /// The interface of a link-local address, and otherwise 0.
    scope: u32,
}

impl From<&HostAddress> for Endpoint {
    fn from(address: &HostAddress) -> Self {
        let scoped = matches!(address.ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        Self { ip: address.ip, scope: if scoped { address.interface_index } else { 0 } }
    }
}

impl From<Endpoint> for SocketAddr {
    fn from(endpoint: Endpoint) -> Self {
        match endpoint.ip {
            IpAddr::V4(ip) => (ip, ROCE_PORT).into(),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, ROCE_PORT, 0, endpoint.scope).into(),
        }
    }
}

/// Packets that arrived and were dropped, by reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drops {
    pub malformed: u64,
    pub bad_crc: u64,
    pub no_such_qp: u64,
    pub not_admitted: u64,
}

impl AddAssign for Drops {
    fn add_assign(&mut self, more: Self) {
        self.malformed = self.malformed.saturating_add(more.malformed);
        self.bad_crc = self.bad_crc.saturating_add(more.bad_crc);
        self.no_such_qp = self.no_such_qp.saturating_add(more.no_such_qp);
        self.not_admitted = self.not_admitted.saturating_add(more.not_admitted);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostStatus {
    /// This user's processes that have the device open.
    pub processes: usize,
    /// Those of the helper and of every process, since the helper started.
    pub drops: Drops,
}
