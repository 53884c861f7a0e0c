//! Partitions, which keep the links of one LAN apart.
//!
//! RoCE has only the default P_Key. So each partition has a Q_Key, groups and a port of its own.

use std::fmt;
use std::str::FromStr;

const MEMBERSHIP: u16 = 0x8000;
/// The customary Q_Key of IPoIB's broadcast group.
const QKEY: u32 = 0x0b1b;
/// Of the connection manager.
const GREETING_PORT: u16 = 4391;

/// A P_Key, with full membership.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition(u16);

impl Partition {
    pub const DEFAULT: Self = Self(0xffff);

    pub fn key(self) -> u16 {
        self.0
    }

    /// 0 for the default, and below 0x7fff.
    pub fn distance(self) -> u16 {
        !self.0
    }

    /// A queue pair admits only one. Its top bit, which needs privileges, is never set.
    pub fn qkey(self) -> u32 {
        u32::from(self.distance()) << 16 | QKEY
    }

    pub fn greeting_port(self) -> u16 {
        GREETING_PORT + self.distance()
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#06x}", self.0)
    }
}

impl FromStr for Partition {
    type Err = &'static str;

    /// As for `ip link`, the membership bit may be left out.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let key =
            text.strip_prefix("0x").map_or(text.parse(), |digits| u16::from_str_radix(digits, 16));
        let key = key.ok().filter(|key| key & !MEMBERSHIP != 0);
        key.map(|key| Self(key | MEMBERSHIP))
            .ok_or("expected a P_Key from 0x0001 to 0x7fff, or 0x8001 to 0xffff")
    }
}
