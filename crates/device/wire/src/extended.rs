//! The values of the extended transport headers (9.3).

use std::time::Duration;

use crate::{Key, Msn, QKey, Qpn};

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteAddress {
    pub address: u64,
    pub key: Key,
}

impl RemoteAddress {
    #[must_use]
    pub const fn advance(self, bytes: u32) -> Self {
        Self { address: self.address.wrapping_add(bytes as u64), key: self.key }
    }
}

/// The RDMA header: the whole range that a read or write names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reth {
    pub start: RemoteAddress,
    pub length: u32,
}

/// The datagram header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deth {
    pub qkey: QKey,
    pub source: Qpn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOperation {
    FetchAdd { add: u64 },
    CompareSwap { compare: u64, swap: u64 },
}

/// The acknowledgement header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aeth {
    pub syndrome: Syndrome,
    pub msn: Msn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    Ack { credits: u8 },
    ReceiverNotReady(RnrTimer),
    Nak(Nak),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nak {
    Sequence = 0,
    InvalidRequest = 1,
    RemoteAccess = 2,
    RemoteOperation = 3,
}

impl Syndrome {
    /// An ACK that gives no credit count (9.7.7.2).
    pub const ACK: Self = Self::Ack { credits: 0x1f };

    pub(crate) fn decode(byte: u8) -> Option<Self> {
        let value = byte & 0x1f;
        Some(match (byte >> 5 & 3, value) {
            (0, credits) => Self::Ack { credits },
            (1, timer) => Self::ReceiverNotReady(RnrTimer(timer)),
            (3, 0) => Self::Nak(Nak::Sequence),
            (3, 1) => Self::Nak(Nak::InvalidRequest),
            (3, 2) => Self::Nak(Nak::RemoteAccess),
            (3, 3) => Self::Nak(Nak::RemoteOperation),
            _ => return None,
        })
    }

    pub(crate) fn encode(self) -> u8 {
        match self {
            Self::Ack { credits } => credits & 0x1f,
            Self::ReceiverNotReady(timer) => 0x20 | timer.0,
            Self::Nak(nak) => 0x60 | nak as u8,
        }
    }
}

impl Default for Syndrome {
    fn default() -> Self {
        Self::ACK
    }
}

/// The least time that a requester waits after a receiver-not-ready NAK (9.7.5.2.8).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RnrTimer(u8);

impl RnrTimer {
    pub const fn from_code(code: u8) -> Option<Self> {
        if code < 32 { Some(Self(code)) } else { None }
    }

    pub const fn code(self) -> u8 {
        self.0
    }

    /// Codes count 10, 20, 30, 40, 60, 80, 120 µs and so on; 0 stands for 32, the longest.
    pub const fn duration(self) -> Duration {
        let code = if self.0 == 0 { 32 } else { self.0 };
        Duration::from_micros(match code {
            1 => 10,
            _ if code % 2 == 0 => 10 << (code / 2),
            _ => 15 << (code / 2),
        })
    }
}

/// The flush extended transport header (annex A19).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Feth {
    /// Where earlier writes must be when it is answered: bit 0 for visible to all, and bit 1 for persistent.
    pub placement: u8,
    /// 0 for the request's range, and 1 for the whole region.
    pub selectivity: u8,
}

impl Feth {
    pub(crate) const fn decode(word: u32) -> Self {
        Self { placement: word as u8 & 0x0f, selectivity: (word >> 4) as u8 & 3 }
    }

    pub(crate) const fn encode(self) -> u32 {
        (self.placement & 0x0f | (self.selectivity & 3) << 4) as u32
    }
}
