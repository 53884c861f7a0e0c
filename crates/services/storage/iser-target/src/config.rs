//! What a server serves, to whom, and within which limits.

use std::collections::BTreeMap;
use std::time::Duration;

use softrdma_iscsi::Name;
use softrdma_scsi::{Disk, Storage, TargetError};

use crate::Access;

pub struct TargetConfig {
    pub name: Name,
    pub access: Access,
    /// By LUN.
    pub disks: BTreeMap<u8, Disk>,
}

/// What holds for all targets, and for as long as the server runs.
#[derive(Clone, Copy, Debug)]
pub struct Config {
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
}

impl Default for Config {
    fn default() -> Self {
        let [login, idle, ping, logout] = [30, 15, 45, 5].map(Duration::from_secs);
        Self {
            unsolicited_data: true,
            max_sessions: Self::DEFAULT_MAX_SESSIONS,
            timeouts: Timeouts { login, idle, ping, logout },
        }
    }
}

impl TargetConfig {
    /// Open to all. The disks become LUNs, counted from 0.
    pub fn new(name: Name, disks: Vec<Box<dyn Storage>>) -> Result<Self, TargetError> {
        Ok(Self { name, access: Access::default(), disks: Disk::number(disks)? })
    }
}
