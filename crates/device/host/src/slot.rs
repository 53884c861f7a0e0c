//! A process's share of the queue pair numbers, and how it is claimed.

use std::fmt;

use rustix::io::Errno;
use rustix::net::{self, SocketAddrUnix};
use serde::{Deserialize, Serialize};
use softrdma_os::PrivateFd;
use softrdma_wire::Qpn;

use crate::HostError;
use crate::connection::{is_bound, name_holder, shared_name};
use crate::error::failed_to;

/// The top ten bits of a queue pair number. Slot 0 is the helper's, and the last is multicast's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot(pub(crate) u16);

impl Slot {
    /// Queue pairs in one slot.
    pub const QPS: u32 = 1 << Self::INDEX_BITS;
    pub(crate) const INDEX_BITS: u32 = 14;
    pub(crate) const HELPER: Self = Self(0);
    /// Slots from 1 to this are for processes.
    pub(crate) const PROCESSES: u16 = 1022;

    pub const fn of(qpn: Qpn) -> Self {
        Self((qpn.get() >> Self::INDEX_BITS) as u16)
    }

    pub const fn index_of(qpn: Qpn) -> u16 {
        (qpn.get() % Self::QPS) as u16
    }

    pub const fn qpn(self, index: u16) -> Qpn {
        Qpn::new((self.0 as u32) << Self::INDEX_BITS | (index as u32 % Self::QPS))
    }

    pub const fn get(self) -> u16 {
        self.0
    }

    /// Those that a process may have.
    pub fn all() -> impl Iterator<Item = Self> {
        (1..=Self::PROCESSES).map(Self)
    }

    pub(crate) fn is_for_processes(self) -> bool {
        (1..=Self::PROCESSES).contains(&self.0)
    }

    /// Takes the lowest free slot up to `last`, for as long as the descriptor is open.
    pub(crate) fn claim(last: u16) -> Result<(Self, PrivateFd), HostError> {
        let failed = failed_to("claim queue pair numbers");
        let claim = name_holder().map_err(&failed)?;
        for slot in (1..=last).map(Self) {
            match net::bind(&claim, &slot.name()) {
                Ok(()) => return Ok((slot, claim)),
                Err(Errno::ADDRINUSE) => {}
                Err(error) => return Err(failed(error)),
            }
        }
        Err(HostError::NoFreeSlot)
    }

    /// True only if it is certain that no process has this slot.
    pub(crate) fn is_free(self) -> bool {
        is_bound(&self.name()) == Ok(false)
    }

    fn name(self) -> SocketAddrUnix {
        shared_name(format_args!("slot/{self}"))
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
