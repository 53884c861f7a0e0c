//! What the invariant CRC catches, given that a receiver must solve for the identification.

use proptest::collection::vec;
use proptest::prelude::*;
use softrdma_wire::{Flow, Icrc, MAX_PACKET_LENGTH};

const BTH_BITS: usize = 12 * 8;
/// The identifications of a GSO batch of UDP segments, which are all that softrdma sends.
const OWN_IDENTIFICATIONS: u16 = 64;

fn icrc(source: &str, destination: &str, length: usize) -> Icrc {
    let gid = |text: &str| text.parse::<std::net::IpAddr>().unwrap().into();
    let flow = Flow { source: gid(source), destination: gid(destination), source_port: 49152 };
    Icrc::new(&flow, length.try_into().unwrap())
}

fn ipv4(length: usize) -> Icrc {
    icrc("192.0.2.1", "192.0.2.2", length)
}

fn ipv6(length: usize) -> Icrc {
    icrc("2001:db8::1", "2001:db8::2", length)
}

/// What each single-bit error after the base transport header makes of the identification.
fn after_each_error(icrc: &Icrc, length: usize, identification: u16) -> Vec<Option<u16>> {
    let mut packet: Vec<_> = (0..length).map(|index| (index % 251) as u8).collect();
    icrc.write_icrc(&mut packet, identification);
    assert!(icrc.identify(&mut packet, 0).is_some());
    let identify = |bit: usize| {
        packet[bit / 8] ^= 1 << (bit % 8);
        let found = icrc.identify(&mut packet, identification);
        packet[bit / 8] ^= 1 << (bit % 8);
        found
    };
    (BTH_BITS..8 * length).map(identify).collect()
}

#[test]
fn no_single_bit_error_passes_for_one_of_our_packets() {
    for length in [16, 20, 272, 1040, 1056, 2064, 4112, MAX_PACKET_LENGTH] {
        for sent in [0, 21, OWN_IDENTIFICATIONS - 1] {
            for found in after_each_error(&ipv4(length), length, sent).into_iter().flatten() {
                assert!(found >= OWN_IDENTIFICATIONS, "{length} bytes: {sent} passed as {found}");
            }
        }
        assert!(after_each_error(&ipv6(length), length, 0).iter().all(Option::is_none));
    }
}

fn any_packet() -> impl Strategy<Value = Vec<u8>> {
    (4..=MAX_PACKET_LENGTH / 4).prop_flat_map(|words| vec(any::<u8>(), 4 * words))
}

proptest! {
    #[test]
    fn any_identification_is_found_from_any_guess(mut packet in any_packet(), sent: u16, guess: u16) {
        for (icrc, expected) in [(ipv4(packet.len()), sent), (ipv6(packet.len()), 0)] {
            icrc.write_icrc(&mut packet, sent);
            prop_assert_eq!(icrc.identify(&mut packet, guess), Some(expected));
        }
    }

    #[test]
    fn switches_may_change_the_congestion_bits(mut packet in any_packet(), congestion: u8) {
        let icrc = ipv4(packet.len());
        icrc.write_icrc(&mut packet, 7);
        packet[4] = congestion;
        prop_assert_eq!(icrc.identify(&mut packet, 0), Some(7));
        prop_assert_eq!(packet[4], congestion);
    }

    #[test]
    fn checking_leaves_any_bytes_as_they_were(
        bytes in prop_oneof![vec(any::<u8>(), 0..20), vec(any::<u8>(), 0..9000)],
        guess: u16,
    ) {
        let mut checked = bytes.clone();
        ipv4(bytes.len()).identify(&mut checked, guess);
        prop_assert_eq!(checked, bytes);
    }
}
