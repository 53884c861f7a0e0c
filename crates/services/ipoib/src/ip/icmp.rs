//! The errors that tell a sender why its packet went nowhere.

use std::net::IpAddr;

use etherparse::icmpv4::DestUnreachableHeader;
use etherparse::icmpv6::DestUnreachableCode;
use etherparse::{Icmpv4Type, Icmpv6Type, IpNumber, PacketBuilder};

use super::{MIN_IPV6_MTU, Packet};

const HOP_LIMIT: u8 = 64;
/// What is quoted of the packet fills 576 bytes (RFC 1812, 4.3.2.3) or 1,280 (RFC 4443, 2.4).
const IPV4_QUOTE: usize = 576 - 28;
const IPV6_QUOTE: usize = MIN_IPV6_MTU - 48;
const IPV4_ERRORS: [u8; 5] = [3, 4, 5, 11, 12];
const FIRST_IPV6_INFORMATION: u8 = 128;

#[derive(Clone, Copy, Debug)]
pub enum Problem {
    TooBig { mtu: usize },
    HostUnreachable,
}

/// The error for a unicast packet, unless the rules forbid one (RFC 1122, 3.2.2; RFC 4443, 2.4).
///
/// It comes from the packet's destination, since Linux discards what arrives from its own addresses.
pub fn error(packet: &Packet<'_>, problem: Problem) -> Option<Vec<u8>> {
    if packet.source.is_unspecified() || packet.source.is_multicast() || is_error(packet) {
        return None;
    }
    let quote = |most: usize| &packet.bytes[..packet.bytes.len().min(most)];
    let mut error = Vec::new();
    match (packet.destination, packet.source) {
        (IpAddr::V4(from), IpAddr::V4(to)) if packet.payload.is_some() => {
            let header = match problem {
                Problem::TooBig { mtu } => {
                    DestUnreachableHeader::FragmentationNeeded { next_hop_mtu: mtu as u16 }
                }
                Problem::HostUnreachable => DestUnreachableHeader::Host,
            };
            PacketBuilder::ipv4(from.octets(), to.octets(), HOP_LIMIT)
                .icmpv4(Icmpv4Type::DestinationUnreachable(header))
                .write(&mut error, quote(IPV4_QUOTE))
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            let kind = match problem {
                Problem::TooBig { mtu } => Icmpv6Type::PacketTooBig { mtu: mtu as u32 },
                Problem::HostUnreachable => {
                    Icmpv6Type::DestinationUnreachable(DestUnreachableCode::Address)
                }
            };
            PacketBuilder::ipv6(from.octets(), to.octets(), HOP_LIMIT)
                .icmpv6(kind)
                .write(&mut error, quote(IPV6_QUOTE))
        }
        _ => return None,
    }
    .expect("the quote is short");
    Some(error)
}

fn is_error(packet: &Packet<'_>) -> bool {
    let kind = |protocol| packet.payload_of(protocol).and_then(<[u8]>::first);
    kind(IpNumber::ICMP).is_some_and(|kind| IPV4_ERRORS.contains(kind))
        || kind(IpNumber::IPV6_ICMP).is_some_and(|kind| *kind < FIRST_IPV6_INFORMATION)
}
