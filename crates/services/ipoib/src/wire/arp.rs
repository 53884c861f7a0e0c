//! ARP with 20-byte hardware addresses (RFC 4391, 9.2).

use std::net::IpAddr;

use etherparse::{ArpHardwareId, ArpOperation, ArpPacket, ArpPacketSlice, EtherType};

use super::{Discovery, LinkAddress, Purpose, header, octets};

pub(super) fn parse(bytes: &[u8]) -> Option<Discovery> {
    let arp = ArpPacketSlice::from_slice(bytes).ok()?;
    if (arp.hw_addr_type(), arp.proto_addr_type()) != (ArpHardwareId::INFINIBAND, EtherType::IPV4) {
        return None;
    }
    let ip = |bytes: &[u8]| <[u8; 4]>::try_from(bytes).ok().map(IpAddr::from);
    let (sender, target) = (ip(arp.sender_protocol_addr())?, ip(arp.target_protocol_addr())?);
    let purpose = match arp.operation() {
        // RFC 5227, 2.3.
        ArpOperation::REQUEST if sender == target => Purpose::Announce,
        ArpOperation::REQUEST => Purpose::Ask(target),
        ArpOperation::REPLY => Purpose::Answer(target, LinkAddress::parse(arp.target_hw_addr())),
        _ => return None,
    };
    Some(Discovery { sender, link: Some(LinkAddress::parse(arp.sender_hw_addr())?), purpose })
}

pub(super) fn frame(message: &Discovery) -> Vec<u8> {
    let (operation, target, target_link) = match message.purpose {
        Purpose::Ask(target) => (ArpOperation::REQUEST, target, None),
        Purpose::Answer(target, link) => (ArpOperation::REPLY, target, link),
        Purpose::Announce => (ArpOperation::REQUEST, message.sender, None),
    };
    let hardware = |link: Option<LinkAddress>| link.map(LinkAddress::to_bytes).unwrap_or_default();
    let arp = ArpPacket::new(
        ArpHardwareId::INFINIBAND,
        EtherType::IPV4,
        operation,
        &hardware(message.link),
        &octets(message.sender),
        &hardware(target_link),
        &octets(target),
    );
    [&header(EtherType::ARP)[..], &arp.expect("the addresses are of one version").to_bytes()]
        .concat()
}
