//! IPv6 neighbour solicitations and advertisements (RFC 4861, 4.3 and 4.4; RFC 4391, 9.3).

use std::net::IpAddr;

use etherparse::icmpv6::{TYPE_NEIGHBOR_ADVERTISEMENT, TYPE_NEIGHBOR_SOLICITATION};
use etherparse::{Icmpv6Slice, IpNumber, PacketBuilder};

use super::{Discovery, LinkAddress, Purpose, header_for, octets};
use crate::ip::Packet;

/// Shows that no router has forwarded the message.
const HOP_LIMIT: u8 = 255;
const HOP_LIMIT_AT: usize = 7;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;
const SOURCE_OPTION: u8 = 1;
const TARGET_OPTION: u8 = 2;
const OPTION_UNIT: usize = 8;
/// The option's type, its length of three units, and padding come before the link address.
const OPTION_PREFIX: usize = 4;

pub(super) fn is_in(packet: &Packet<'_>) -> bool {
    let kind = packet.payload_of(IpNumber::IPV6_ICMP).and_then(<[u8]>::first);
    packet.source.is_ipv6()
        && matches!(kind, Some(&(TYPE_NEIGHBOR_SOLICITATION | TYPE_NEIGHBOR_ADVERTISEMENT)))
}

/// With the checks of RFC 4861, 7.1.
pub(super) fn parse(packet: &Packet<'_>) -> Option<Discovery> {
    let icmp = Icmpv6Slice::from_slice(packet.payload_of(IpNumber::IPV6_ICMP)?).ok()?;
    let (target, options) = icmp.payload().split_first_chunk::<16>()?;
    let target = IpAddr::from(*target);
    let is_valid = packet.bytes[HOP_LIMIT_AT] == HOP_LIMIT
        && icmp.code_u8() == 0
        && icmp.is_checksum_valid(address(packet.source), address(packet.destination))
        && !target.is_multicast();
    let (sender, option, purpose) = match (icmp.type_u8(), icmp.bytes5to8()[0] & SOLICITED) {
        (TYPE_NEIGHBOR_SOLICITATION, _) => (packet.source, SOURCE_OPTION, Purpose::Ask(target)),
        (_, SOLICITED) => (target, TARGET_OPTION, Purpose::Answer(packet.destination, None)),
        _ => (target, TARGET_OPTION, Purpose::Announce),
    };
    is_valid.then_some(Discovery { sender, link: find_link(options, option)?, purpose })
}

/// The outer `None` means that the options are malformed.
fn find_link(mut options: &[u8], wanted: u8) -> Option<Option<LinkAddress>> {
    let mut link = None;
    while let Some(&kind) = options.first() {
        let units = options.get(1).filter(|units| **units > 0)?;
        let (option, rest) = options.split_at_checked(usize::from(*units) * OPTION_UNIT)?;
        if kind == wanted {
            link = Some(LinkAddress::parse(&option[OPTION_PREFIX..])?);
        }
        options = rest;
    }
    Some(link)
}

pub(super) fn frame(message: &Discovery, is_direct: bool) -> Vec<u8> {
    let (sender, audience) = (message.sender, message.audience());
    let (kind, option, target) = match message.purpose {
        Purpose::Ask(target) => (TYPE_NEIGHBOR_SOLICITATION, SOURCE_OPTION, target),
        _ => (TYPE_NEIGHBOR_ADVERTISEMENT, TARGET_OPTION, sender),
    };
    let (destination, flags) = match message.purpose {
        Purpose::Ask(_) => (if is_direct { target } else { audience }, 0),
        Purpose::Answer(to, _) if !to.is_unspecified() => (to, SOLICITED | OVERRIDE),
        _ => (audience, OVERRIDE),
    };
    let mut body = octets(target);
    if let Some(link) = message.link.filter(|_| !sender.is_unspecified()) {
        body.extend([option, ((OPTION_PREFIX + LinkAddress::LENGTH) / OPTION_UNIT) as u8, 0, 0]);
        body.extend(link.to_bytes());
    }
    let mut frame = header_for(sender).to_vec();
    PacketBuilder::ipv6(address(sender), address(destination), HOP_LIMIT)
        .icmpv6_raw(kind, 0, [flags, 0, 0, 0])
        .write(&mut frame, &body)
        .expect("the message is short");
    frame
}

fn address(ip: IpAddr) -> [u8; 16] {
    octets(ip).try_into().expect("the addresses are of one version")
}
