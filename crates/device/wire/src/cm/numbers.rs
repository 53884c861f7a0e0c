//! The values that connection management messages carry.

use std::fmt;
use std::time::Duration;

/// One end's name for a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CommId(pub u32);

impl CommId {
    pub const UNKNOWN: Self = Self(0);
    /// The bits below the prefix.
    const OWN_BITS: u32 = 22;

    /// The ids of one process share a ten-bit prefix, by which its host finds it.
    pub const fn new(prefix: u16, rest: u32) -> Self {
        Self((prefix as u32) << Self::OWN_BITS | rest & ((1 << Self::OWN_BITS) - 1))
    }

    pub const fn prefix(self) -> u16 {
        (self.0 >> Self::OWN_BITS) as u16
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TransactionId(pub u64);

/// What a listener offers. With IP addressing, the low 16 bits are the port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ServiceId(pub u64);

impl ServiceId {
    pub const fn port(self) -> u16 {
        self.0 as u16
    }

    #[must_use]
    pub const fn with_port(self, port: u16) -> Self {
        Self(self.0 & !0xffff | port as u64)
    }
}

/// 4.096 µs times two to this five-bit power.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timeout(pub u8);

impl Timeout {
    pub const LONGEST: Self = Self(31);

    pub fn duration(self) -> Duration {
        Duration::from_nanos(4096 << self.min(Self::LONGEST).0)
    }
}

/// Why a connection was rejected (12.6.7.2). Peers may send any value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reason(pub u16);

impl Reason {
    pub const TIMEOUT: Self = Self(4);
    pub const UNSUPPORTED_REQUEST: Self = Self(5);
    pub const INVALID_COMM_ID: Self = Self(6);
    pub const NO_LISTENER: Self = Self(8);
    pub const INVALID_TRANSPORT: Self = Self(9);
    pub const STALE_CONNECTION: Self = Self(10);
    pub const INVALID_MTU: Self = Self(26);
    pub const CONSUMER: Self = Self(28);
    pub const VENDOR_OPTION: Self = Self(35);
}

/// The message that a receipt or a rejection answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Subject(pub u8);

impl Subject {
    pub const REQUEST: Self = Self(0);
    pub const REPLY: Self = Self(1);
    pub const OTHER: Self = Self(2);
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LookupStatus(pub u8);

impl LookupStatus {
    pub const FOUND: Self = Self(0);
    pub const NO_LISTENER: Self = Self(1);
    pub const REJECTED: Self = Self(2);
}

/// Bytes for the program at the other end. No length travels: the rest is zeroes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PrivateData<const N: usize>(pub [u8; N]);

impl<const N: usize> PrivateData<N> {
    /// `None` if `bytes` do not fit.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let mut data = Self::default();
        data.0.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(data)
    }
}

impl<const N: usize> Default for PrivateData<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> fmt::Debug for PrivateData<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let used = self.0.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        write!(f, "\"{}\"", self.0[..used].escape_ascii())
    }
}
