//! What a target serves, to whom, and within which limits.

use std::time::Duration;

use ipnet::IpNet;
use softrdma_iscsi::Name;
use softrdma_iscsi::secrets::Secrets;
use softrdma_scsi::{Storage, Target, TargetError};
use softrdma_service::AllowList;

pub struct Config {
    pub(crate) name: Name,
    pub(crate) disks: Target,
    /// With these, every login needs CHAP.
    pub secrets: Option<Secrets>,
    /// An initiator must match one of the names, if there are any, and likewise the networks.
    pub allowed: Vec<Allowed>,
    /// Whether a write's first bytes may come before they are asked for.
    pub unsolicited_data: bool,
    pub max_sessions: usize,
    pub timeouts: Timeouts,
}

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// From connecting until the login is complete, and again for a whole discovery session.
    pub login: Duration,
    /// The silence after which the initiator is pinged.
    pub idle: Duration,
    /// The further silence after which it is given up.
    pub ping: Duration,
    /// For the initiator to log out when asked, and to take the last PDUs of a connection.
    pub logout: Duration,
}

impl Config {
    pub const DEFAULT_MAX_SESSIONS: usize = 256;

    /// The disks become LUNs, counted from 0.
    pub fn new(name: Name, disks: Vec<Box<dyn Storage>>) -> Result<Self, TargetError> {
        let [login, idle, ping, logout] = [30, 15, 45, 5].map(Duration::from_secs);
        Ok(Self {
            disks: Target::new(name.as_str(), disks)?,
            name,
            secrets: None,
            allowed: Vec::new(),
            unsolicited_data: true,
            max_sessions: Self::DEFAULT_MAX_SESSIONS,
            timeouts: Timeouts { login, idle, ping, logout },
        })
    }

    pub(crate) fn allows_name(&self, initiator: &Name) -> bool {
        let verdicts = self.allowed.iter().filter_map(|entry| match entry {
            Allowed::Name(name) => Some(name == initiator),
            Allowed::Network(_) => None,
        });
        verdicts.max().unwrap_or(true)
    }

    pub(crate) fn allowed_networks(&self) -> AllowList {
        let networks = self.allowed.iter().filter_map(|entry| match entry {
            Allowed::Name(_) => None,
            Allowed::Network(network) => Some(*network),
        });
        AllowList(networks.collect())
    }
}

/// An entry of the allow list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Allowed {
    Name(Name),
    Network(IpNet),
}
