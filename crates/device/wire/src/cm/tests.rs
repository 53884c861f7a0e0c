use super::*;
use crate::{Psn, Qpn, Service};

/// The start of a request that Linux's rping sent. The rest is zeroes.
const LINUX_REQUEST: &str = "\
    0107020300000000000000025cc5088900100000000000008908c55c000000000000000001061c06\
    000000fffe00000300000000000000000000240100000001000000a09feee9a7ffff37f0ffffffff\
    00000000000000000000ffffc000020300000000000000000000ffffc0000202fe6fb00000400088\
    00000000000000000000000000000000000000000000000000000000000000000000000000000000\
    000000000040826b000000000000000000000000c0000203000000000000000000000000c0000202";

fn linux_request() -> [u8; MAD_LENGTH] {
    std::array::from_fn(|index| {
        let digits = LINUX_REQUEST.get(2 * index..2 * index + 2).unwrap_or("0");
        u8::from_str_radix(digits, 16).unwrap()
    })
}

#[test]
fn fields_of_a_linux_request_mean_what_linux_meant() {
    let mad = Mad::parse(&linux_request()).unwrap();
    let Message::Request(request) = mad.message else { panic!("{mad:?}") };
    assert_eq!((request.service, request.service.port()), (ServiceId(0x0106_1c06), 7174));
    assert_eq!((request.qpn, request.psn), (Qpn::new(0x24), Psn::new(0x9f_eee9)));
    assert_eq!((request.transport(), request.mtu_code), (Some(Service::Rc), 3));
    assert_eq!((request.retry_count, request.message_retries), (7, 15));
    assert_eq!((request.ack_timeout, request.sender_timeout), (Timeout(17), Timeout(20)));
    assert_eq!(request.recipient_gid.to_string(), "192.0.2.2");
    let (header, rest) = IpHeader::parse(&request.data.0).unwrap();
    assert_eq!((header.source.to_string().as_str(), rest.len()), ("192.0.2.3:33387", 56));
    assert_eq!(header.to_bytes(), request.data.0[..IP_HEADER_LENGTH]);
    assert_eq!(mad.to_bytes(), linux_request());
}

#[test]
fn every_bit_of_every_message_is_kept_or_ignored() {
    for attribute in 0x10..=0x18 {
        for bit in MESSAGE_AT * 8..MAD_LENGTH * 8 {
            let mut blank = [0; MAD_LENGTH];
            blank[..4].copy_from_slice(&PREAMBLE);
            blank[ATTRIBUTE_AT + 1] = attribute;
            let mut bytes = blank;
            bytes[bit / 8] = 0x80 >> (bit % 8);
            let again = Mad::parse(&bytes).unwrap().to_bytes();
            assert!(again == bytes || again == blank, "attribute {attribute:#x}, bit {bit}");
        }
    }
}

#[test]
fn other_datagrams_are_refused_with_the_cause() {
    let changed = |at: usize, value| {
        let mut bytes = linux_request();
        bytes[at] = value;
        Mad::parse(&bytes)
    };
    assert_eq!(Mad::parse(&linux_request()[..255]), Err(MadError::Length(255)));
    assert_eq!(changed(1, 3), Err(MadError::Class([1, 3, 2, 3])));
    assert_eq!(changed(ATTRIBUTE_AT + 1, 0x19), Err(MadError::Attribute(0x19)));
}

#[test]
fn ip_header_carries_ipv6_and_refuses_other_versions() {
    let source = "[2001:db8::1]:7".parse().unwrap();
    let header = IpHeader { source, destination: "2001:db8::2".parse().unwrap() };
    let mut bytes = header.to_bytes();
    assert_eq!(IpHeader::parse(&bytes), Some((header, &[][..])));
    assert_eq!(IpHeader::parse(&bytes[..35]), None);
    bytes[0] = 0x10;
    assert_eq!(IpHeader::parse(&bytes), None);
}
