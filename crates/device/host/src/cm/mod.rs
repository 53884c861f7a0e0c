//! The host's part in connection management: who has which port, and who gets which message.
//!
//! All messages come to queue pair 1, which the helper reads. A process talks to it through a
//! [`CmClient`]. It claims ports there, and leaves a will for each connection, which the helper
//! sends if the process dies. Processes run the protocol, and send their own messages to other hosts.

mod backlog;
mod client;
mod ports;
mod router;

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use softrdma_transport::cm::RoutedMad;
use softrdma_wire::cm::{Mad, ServiceId};
use softrdma_wire::{Gid, Route};

pub use client::{CmClient, listeners};
pub use router::CmRouter;

/// A process's own name for one of its claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClaimId(pub u64);

/// A hold on a service at an address, as `bind` gives on a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    #[serde(with = "ServiceIdFields")]
    pub service: ServiceId,
    /// May be a wildcard.
    pub address: IpAddr,
    /// False for an IPv6 address that also stands in IPv4's way and, as a wildcard, takes it.
    pub one_family: bool,
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Usage {
    /// Other shared claims may overlap it.
    Shared,
    Exclusive,
    Listening,
}

/// Why a claim was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Conflict {
    #[error("the port is in use at that address")]
    SameAddress,
    #[error("the port is in use, and one of the two addresses is a wildcard")]
    Wildcard,
    #[error("every ephemeral port is in use")]
    NoFreePort,
}

/// A message for this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub routed: RoutedMad,
    /// The claim that listens for it, if it is a request and one does.
    pub listener: Option<ClaimId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    pub claim: Claim,
    /// As the process sees it.
    pub pid: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Makes or changes a claim. With `any_port`, the search for a free port starts at the claim's.
    Claim {
        id: ClaimId,
        claim: Claim,
        any_port: bool,
    },
    /// A claim that an earlier helper granted. No reply.
    Restore(ClaimId, Claim),
    Release(ClaimId),
    /// Leaves or revokes the will for a communication id. No reply.
    Will(u32, Option<ForwardedMad>),
    /// A MAD for a process of this host. No reply.
    Send(ForwardedMad),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// With the port.
    Claimed(Result<u16, Conflict>),
    Released,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ServiceId")]
struct ServiceIdFields(u64);

/// A [`RoutedMad`] between a process and the helper.
#[derive(Debug, Serialize, Deserialize)]
pub struct ForwardedMad {
    source: [u8; 16],
    destination: [u8; 16],
    mad: Vec<u8>,
}

impl ForwardedMad {
    pub fn new(RoutedMad { route, mad }: &RoutedMad) -> Self {
        Self {
            source: route.source.0,
            destination: route.destination.0,
            mad: mad.to_bytes().into(),
        }
    }

    pub(crate) fn open(&self) -> Option<RoutedMad> {
        let route = Route::new(Gid(self.source), Gid(self.destination));
        Some(RoutedMad { route, mad: Mad::parse(&self.mad).ok()? })
    }
}
