//! Parsing, encoding, and cutting a message into packets.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use softrdma_wire::{
    Body, Headers, MAX_HEADERS_LENGTH, MAX_PACKET_LENGTH, Packet, ParseError, PathMtu, Position,
    Psn, Qpn, Service, Trailer,
};

/// Random bytes, with the transport version that lets parsing go on.
fn plausible(length: impl Into<prop::collection::SizeRange>) -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), length).prop_map(|mut bytes| {
        if let Some(flags) = bytes.get_mut(1) {
            *flags &= 0xf0;
        }
        bytes
    })
}

fn any_headers() -> impl Strategy<Value = Headers> {
    plausible(MAX_HEADERS_LENGTH)
        .prop_filter_map("reserved", |bytes| Some(Headers::parse(&bytes).ok()?.headers))
}

fn send(psn: u32) -> Headers {
    Headers::new(Service::Rc, Qpn::new(2), Psn::new(psn), Body::Send(Trailer::None))
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn a_packet_parses_to_what_was_encoded(
        headers in any_headers(),
        payload in vec(any::<u8>(), 0..=4096),
    ) {
        let packet = Packet { headers, payload: &payload };
        let bytes = packet.to_bytes();
        prop_assert!(bytes.len().is_multiple_of(4) && bytes.len() <= MAX_PACKET_LENGTH);
        prop_assert_eq!(Packet::parse(&bytes), Ok(packet));
    }

    #[test]
    fn any_bytes_are_refused_or_understood(
        bytes in prop_oneof![vec(any::<u8>(), 0..64), plausible(0..64), plausible(4000..4400)],
    ) {
        if let Ok(packet) = Packet::parse(&bytes) {
            let encoded = packet.to_bytes();
            prop_assert_eq!(encoded.len(), bytes.len());
            prop_assert_eq!(Packet::parse(&encoded), Ok(packet));
        }
    }

    #[test]
    fn packets_cover_their_message_exactly(
        psn in prop_oneof![any::<u32>(), 0xff_fff0..=0xff_ffffu32],
        length in prop_oneof![0..20_000u32, (0..20u32).prop_map(|count| count * 256)],
        mtu in select(&PathMtu::ALL[..]),
        (starts, ends, solicited, ack_request) in any::<(bool, bool, bool, bool)>(),
    ) {
        let position = Position::new(starts, ends);
        let whole = Headers { position, solicited, ack_request, ..send(psn) };
        let packets: Vec<_> = whole.packets(length, mtu).collect();
        prop_assert_eq!(packets.len() as u32, length.div_ceil(mtu.bytes()).max(1));
        prop_assert_eq!(packets.iter().map(|(_, bytes)| bytes).sum::<u32>(), length);
        for (index, &(headers, bytes)) in packets.iter().enumerate() {
            let last = index + 1 == packets.len();
            prop_assert!(bytes == mtu.bytes() || last && bytes < mtu.bytes());
            prop_assert_eq!(headers, Headers {
                position: Position::new(starts && index == 0, ends && last),
                solicited: solicited && last,
                ack_request: ack_request && last,
                ..send(psn.wrapping_add(index as u32))
            });
        }
    }
}

#[test]
fn the_longest_message_takes_half_the_sequence_numbers() {
    let (last, bytes) = send(0).packets(1 << 31, PathMtu::Bytes256).last().unwrap();
    assert_eq!((last.psn.get(), last.position, bytes), (Psn::HALF - 1, Position::Last, 256));
}

#[test]
fn impossible_lengths_are_refused() {
    let bytes = |length| Packet { headers: send(0), payload: &vec![0; length] }.to_bytes();
    assert_eq!(Packet::parse(&bytes(4097)), Err(ParseError::Length(4116)));
    assert_eq!(Packet::parse(&bytes(8)[..23]), Err(ParseError::Length(23)));
    assert!(matches!(Packet::parse(&bytes(1)[..16]), Err(ParseError::Truncated(_))));
}
