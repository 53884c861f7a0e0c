//! The formats of RFC 4391 and RFC 4755. No input makes a parser panic.

mod address;
mod arp;
pub mod groups;
mod neighbour_discovery;
mod partition;

use std::net::IpAddr;

use etherparse::EtherType;

pub use address::{LinkAddress, PrivateData, precedes};
pub use partition::Partition;

use crate::Counter;
use crate::ip::Packet;

/// The encapsulation: an EtherType and two reserved bytes (RFC 4391, 6).
pub const HEADER_LENGTH: usize = 4;
/// The largest packet on a connection.
pub const CONNECTED_MTU: usize = 65_520;

/// The encapsulation for a packet to or from `ip`.
pub fn header_for(ip: IpAddr) -> [u8; HEADER_LENGTH] {
    header(if ip.is_ipv4() { EtherType::IPV4 } else { EtherType::IPV6 })
}

fn header(kind: EtherType) -> [u8; HEADER_LENGTH] {
    let [high, low] = kind.0.to_be_bytes();
    [high, low, 0, 0]
}

/// What a frame holds.
#[derive(Debug, PartialEq, Eq)]
pub enum Content<'a> {
    Packet(&'a [u8]),
    Discovery(Discovery),
}

impl<'a> Content<'a> {
    /// The error is the reason for dropping the frame.
    pub fn parse(frame: &'a [u8]) -> Result<Self, Counter> {
        // A receiver ignores the reserved bytes.
        let [high, low, _, _, payload @ ..] = frame else { return Err(Counter::Malformed) };
        match EtherType(u16::from_be_bytes([*high, *low])) {
            EtherType::ARP => arp::parse(payload).map(Self::Discovery),
            kind @ (EtherType::IPV4 | EtherType::IPV6) => Packet::parse(payload)
                .filter(|packet| header_for(packet.source) == header(kind))
                .and_then(|packet| match neighbour_discovery::is_in(&packet) {
                    true => neighbour_discovery::parse(&packet).map(Self::Discovery),
                    false => Some(Self::Packet(packet.bytes)),
                }),
            _ => return Err(Counter::UnknownType),
        }
        .ok_or(Counter::Malformed)
    }
}

/// An ARP or neighbour discovery message: `sender` is at `link`, and has this to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Discovery {
    /// Unspecified if the sender has no address yet.
    pub sender: IpAddr,
    /// IPv6 may leave it out.
    pub link: Option<LinkAddress>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Who has this address?
    Ask(IpAddr),
    /// ARP repeats the link address of the one who asked, and IPv6 does not.
    Answer(IpAddr, Option<LinkAddress>),
    Announce,
}

impl Discovery {
    /// The frame. Its IP addresses must be of one version. `is_direct` says that it goes to one node.
    pub fn to_frame(&self, is_direct: bool) -> Vec<u8> {
        match self.sender {
            IpAddr::V4(_) => arp::frame(self),
            IpAddr::V6(_) => neighbour_discovery::frame(self, is_direct),
        }
    }

    /// The IP group that hears it, when it does not go to one node.
    pub fn audience(&self) -> IpAddr {
        match (self.sender, self.purpose) {
            (IpAddr::V4(_), _) => groups::BROADCAST,
            (_, Purpose::Ask(IpAddr::V6(target))) => groups::solicited_node(target).into(),
            _ => groups::ALL_NODES.into(),
        }
    }
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}
