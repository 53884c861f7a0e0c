//! How nodes name each other.

use std::net::{IpAddr, Ipv6Addr};
use std::ops::Range;

use softrdma::{Address, DatagramAddress};

/// The others are for management and multicast.
const ORDINARY_QPNS: Range<u32> = 2..0xff_ffff;
/// RFC 4755, 3.1.
const RC_FLAG: u8 = 0x80;
/// The IETF's block, type 0 (RFC 4755, 3.5).
const SERVICE_PREFIX: u64 = 0x01 << 56;
/// The smallest datagram that a device may have.
const MIN_RECEIVE_MTU: usize = 256;

/// Flags, the number of a datagram queue pair, and a GID (RFC 4391, 9.1.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkAddress {
    pub node: DatagramAddress,
    pub takes_connections: bool,
}

impl LinkAddress {
    pub const LENGTH: usize = 20;

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (word, gid) = bytes.split_first_chunk()?;
        let node = node_at(<[u8; 16]>::try_from(gid).ok()?.into(), *word)?;
        Some(Self { node, takes_connections: word[0] & RC_FLAG != 0 })
    }

    pub fn to_bytes(self) -> [u8; Self::LENGTH] {
        let mut bytes = [0; Self::LENGTH];
        bytes[..4].copy_from_slice(&self.node.number().to_be_bytes());
        bytes[4..].copy_from_slice(&gid(self.node).octets());
        bytes[0] = if self.takes_connections { RC_FLAG } else { 0 };
        bytes
    }

    /// Where `node` listens for connections.
    pub fn service(node: DatagramAddress) -> Address {
        Address::Service(node.ip(), SERVICE_PREFIX | u64::from(node.number()))
    }
}

/// Whether the link address of `one` is the smaller number, without its flags (RFC 4755, 3.3).
pub fn precedes(one: DatagramAddress, other: DatagramAddress) -> bool {
    (one.number(), gid(one)) < (other.number(), gid(other))
}

fn gid(node: DatagramAddress) -> Ipv6Addr {
    match node.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}

fn node_at(host: IpAddr, [_, high, middle, low]: [u8; 4]) -> Option<DatagramAddress> {
    let node = DatagramAddress::new(host, u32::from_be_bytes([0, high, middle, low]));
    let is_unicast = !node.ip().is_multicast() && !node.ip().is_unspecified();
    (is_unicast && ORDINARY_QPNS.contains(&node.number())).then_some(node)
}

/// What each end says while connecting (RFC 4755, 6).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrivateData {
    pub node: DatagramAddress,
    /// The longest frame that the node takes, with its encapsulation.
    pub receive_mtu: usize,
}

impl PrivateData {
    /// `host` is the one that sent `bytes`.
    pub fn parse(host: IpAddr, bytes: &[u8]) -> Option<Self> {
        let (word, rest) = bytes.split_first_chunk()?;
        let receive_mtu = u32::from_be_bytes(*rest.first_chunk()?) as usize;
        (receive_mtu >= MIN_RECEIVE_MTU)
            .then_some(Self { node: node_at(host, *word)?, receive_mtu })
    }

    pub fn to_bytes(self) -> [u8; 8] {
        (u64::from(self.node.number()) << 32 | self.receive_mtu as u64).to_be_bytes()
    }
}
