//! The numbers that headers carry, each with a type of its own.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

const MASK_24: u32 = 0xff_ffff;

/// A packet sequence number. There is no `Ord`: the 24-bit numbers form a circle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Psn(u32);

impl Psn {
    /// Half the circle. A PSN up to this far behind the expected one is a duplicate (9.7.1).
    pub const HALF: u32 = 1 << 23;

    pub const fn new(raw: u32) -> Self {
        Self(raw & MASK_24)
    }

    pub const fn get(self) -> u32 {
        self.0
    }

    #[must_use]
    pub const fn advance(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }

    #[must_use]
    pub const fn previous(self) -> Self {
        self.advance(MASK_24)
    }

    /// Packets from `base` forwards to `self`.
    pub const fn since(self, base: Self) -> u32 {
        self.0.wrapping_sub(base.0) & MASK_24
    }

    /// Packets by which `self` leads `base`; negative when it trails, as a duplicate does.
    pub const fn lead_over(self, base: Self) -> i32 {
        (self.since(base) << 8).cast_signed() >> 8
    }
}

/// A message sequence number: how many requests a responder has finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Msn(u32);

impl Msn {
    pub const fn new(raw: u32) -> Self {
        Self(raw & MASK_24)
    }

    pub const fn get(self) -> u32 {
        self.0
    }

    #[must_use]
    pub const fn next(self) -> Self {
        Self::new(self.0 + 1)
    }
}

/// A queue pair number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Qpn(u32);

impl Qpn {
    /// The general services queue pair, which carries connection management.
    pub const MANAGEMENT: Self = Self(1);
    /// The destination of every multicast datagram.
    pub const MULTICAST: Self = Self(MASK_24);

    pub const fn new(raw: u32) -> Self {
        Self(raw & MASK_24)
    }

    pub const fn get(self) -> u32 {
        self.0
    }
}

impl fmt::Display for Qpn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#08x}", self.0)
    }
}

/// Names a shared receive queue, to its owner and to XRC peers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SrqNumber(u32);

impl SrqNumber {
    pub const fn new(raw: u32) -> Self {
        Self(raw & MASK_24)
    }

    pub const fn get(self) -> u32 {
        self.0
    }
}

/// A local or remote memory key: a 24-bit index, then an 8-bit tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Key(pub u32);

impl Key {
    /// Sent in place of a good key by a scripted fault. No region has it.
    pub const INJECTED: Self = Self(0xffff_ff00);

    pub const fn index(self) -> u32 {
        self.0 >> 8
    }
}

/// The key that admits a datagram to a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QKey(pub u32);

impl QKey {
    pub const MANAGEMENT: Self = Self(0x8001_0000);

    /// In a work request, such a key stands for the sending queue pair's own (10.2.5).
    pub const fn is_controlled(self) -> bool {
        self.0 >> 31 == 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartitionKey(pub u16);

impl PartitionKey {
    pub const DEFAULT: Self = Self(0xffff);

    /// True for full and limited members of the default partition.
    pub const fn is_default_partition(self) -> bool {
        self.0 & 0x7fff == 0x7fff
    }
}

/// Immediate data, in the order of the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Immediate(pub [u8; 4]);

/// The most payload in one packet. The discriminants are InfiniBand's encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathMtu {
    Bytes256 = 1,
    Bytes512,
    Bytes1024,
    Bytes2048,
    Bytes4096,
}

impl PathMtu {
    pub const ALL: [Self; 5] =
        [Self::Bytes256, Self::Bytes512, Self::Bytes1024, Self::Bytes2048, Self::Bytes4096];

    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code).checked_sub(1)?).copied()
    }

    /// The largest whose packets fit an interface, whichever headers they have.
    pub fn fitting(interface_mtu: u32) -> Self {
        let fits = |mtu: &Self| mtu.ip_length(Ipv6Addr::UNSPECIFIED.into()) <= interface_mtu;
        Self::ALL.into_iter().rfind(fits).unwrap_or(Self::Bytes256)
    }

    /// With the base header, the longest headers that can follow it in a full packet, and the ICRC.
    pub const fn udp_payload_length(self) -> u32 {
        self.bytes() + 12 + 24 + 4
    }

    /// That of the longest packet to or from `address`.
    pub const fn ip_length(self, address: IpAddr) -> u32 {
        self.udp_payload_length() + 8 + if address.is_ipv4() { 20 } else { 40 }
    }

    pub const fn code(self) -> u8 {
        self as u8
    }

    pub const fn bytes(self) -> u32 {
        128 << self as u32
    }

    /// Packets that carry `length` bytes. An empty message takes one.
    pub const fn packets(self, length: u32) -> u32 {
        (length.saturating_sub(1) >> (7 + self as u32)) + 1
    }
}
