//! The routing header in a datagram's receive buffer.

use std::net::IpAddr;

use etherparse::{IpNumber, Ipv4Header, Ipv6Header};
use proptest::prelude::*;
use softrdma_wire::{GRH_LENGTH, Gid, Route};

const UDP_HEADER: u16 = 8;

proptest! {
    #[test]
    fn ipv4_takes_the_last_20_bytes(ends: [[u8; 4]; 2], hop_limit: u8, class: u8, length in 0..5000u16) {
        let [source, destination] = ends.map(|ip| IpAddr::from(ip).into());
        let route = Route { source, destination, hop_limit, traffic_class: class };
        let grh = route.grh(length);
        prop_assert_eq!(Route::from_grh(&grh), Some(route));

        let mut ip =
            Ipv4Header::new(length + UDP_HEADER, hop_limit, IpNumber::UDP, ends[0], ends[1])?;
        (ip.dscp, ip.ecn) = ((class >> 2).try_into()?, (class & 3).try_into()?);
        ip.header_checksum = ip.calc_header_checksum();
        prop_assert_eq!(grh.to_vec(), [&[0; 20][..], &ip.to_bytes()].concat());
    }

    #[test]
    fn ipv6_takes_all_40(ends: [[u8; 16]; 2], hop_limit: u8, traffic_class: u8, length in 0..5000u16) {
        let [source, destination] = ends;
        let route =
            Route { source: Gid(source), destination: Gid(destination), hop_limit, traffic_class };
        let grh = route.grh(length);
        prop_assert_eq!(Route::from_grh(&grh), Some(route));

        let ip = Ipv6Header {
            payload_length: length + UDP_HEADER,
            next_header: IpNumber::UDP,
            traffic_class,
            hop_limit,
            source,
            destination,
            ..Ipv6Header::default()
        };
        prop_assert_eq!(grh, ip.to_bytes());
    }
}

#[test]
fn an_empty_or_damaged_header_describes_no_route() {
    assert_eq!(Route::from_grh(&[0; GRH_LENGTH]), None);
    let gid = IpAddr::from([192, 0, 2, 1]).into();
    let mut grh = Route::new(gid, gid).grh(100);
    grh[GRH_LENGTH - 1] ^= 1;
    assert_eq!(Route::from_grh(&grh), None);
}
