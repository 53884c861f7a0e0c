//! The fragmenter, judged from the bytes alone.

use proptest::collection::vec;
use proptest::prelude::*;
use softrdma_ipoib::ip::{Fragmenter, Packet};

use crate::support::seeded;

const MTUS: [usize; 6] = [252, 508, 1020, 2044, 4092, 9001];

/// Each fragment's headers and data.
fn split(packet: &[u8], mtu: usize) -> Option<Vec<(Vec<u8>, &[u8])>> {
    let mut fragmenter = Fragmenter::new(&Packet::parse(packet).unwrap(), mtu, 0x0102_0304)?;
    let (mut data, mut fragments) = (&packet[packet.len() - fragmenter.remaining()..], Vec::new());
    while !data.is_empty() {
        let mut headers = Vec::new();
        let length = fragmenter.next(&mut headers);
        fragments.push((headers, data.split_off(..length).unwrap()));
    }
    Some(fragments)
}

fn word(bytes: &[u8], at: usize) -> usize {
    u16::from_be_bytes([bytes[at], bytes[at + 1]]).into()
}

fn be(value: usize) -> [u8; 2] {
    u16::try_from(value).unwrap().to_be_bytes()
}

/// `length` bytes in which no stretch repeats soon.
fn data(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

fn padded(mut options: Vec<u8>) -> Vec<u8> {
    options.resize(options.len().next_multiple_of(4), 0);
    options
}

fn ipv4(options: &[u8], offset: usize, has_more: bool, data: &[u8]) -> Vec<u8> {
    let header = 20 + options.len();
    let flags = be(usize::from(has_more) << 13 | (offset / 8));
    let start = [0x40 | (header / 4) as u8, 0x2e];
    let rest = [9, 17, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2];
    [&start[..], &be(header + data.len()), &[0xab, 0xcd], &flags, &rest, options, data].concat()
}

fn check_ipv4(options: &[Vec<u8>], offset: usize, has_more: bool, data: &[u8], mtu: usize) {
    let copied = options.iter().filter(|option| option[0] & 0x80 != 0).flatten().copied();
    let (first, later) = (padded(options.concat()), padded(copied.collect()));
    let packet = ipv4(&first, offset, has_more, data);
    let (fragments, mut done) = (split(&packet, mtu).unwrap(), 0);
    for (headers, piece) in &fragments {
        let options = if done == 0 { &first } else { &later };
        let end = data.len().min(done + ((mtu - 20 - options.len()) & !7));
        let expected = ipv4(options, offset + done, has_more || end < data.len(), &data[done..end]);
        let sum: usize = (0..headers.len()).step_by(2).map(|at| word(headers, at)).sum();
        assert_eq!(sum % 0xffff, 0, "the checksum");
        assert!([&headers[..10], &[0, 0], &headers[12..], piece].concat() == expected);
        done = end;
    }
    assert_eq!(done, data.len());
}

/// `kinds` are those of the extension headers, of 8 bytes each.
fn ipv6(kinds: &[u8], next: u8, rest: &[u8]) -> Vec<u8> {
    let chain = [kinds, &[next]].concat();
    let extensions: Vec<u8> =
        chain[1..].iter().flat_map(|next| [*next, 0, 1, 4, 0, 0, 0, 0]).collect();
    let length = be(extensions.len() + rest.len());
    [&[0x62, 0xe1, 2, 3][..], &length, &[chain[0], 9], &[0xfd; 32], &extensions, rest].concat()
}

fn ipv6_fragment(kinds: &[u8], next: u8, offset: usize, has_more: bool, data: &[u8]) -> Vec<u8> {
    let header = [&[next, 0][..], &be(offset | usize::from(has_more)), &[1, 2, 3, 4]].concat();
    ipv6(kinds, 44, &[&header, data].concat())
}

fn option() -> impl Strategy<Value = Vec<u8>> {
    let long = (2..=255u8, vec(any::<u8>(), 0..8));
    let long = long.prop_map(|(kind, value)| [vec![kind, value.len() as u8 + 2], value].concat());
    prop_oneof![1 => Just(vec![1]), 4 => long]
}

/// An offset and a length that end within 65,460 bytes, and whether more fragments follow.
fn place() -> impl Strategy<Value = (usize, usize, bool)> {
    let offset = prop_oneof![Just(0), (0..8000usize).prop_map(|units| units * 8)];
    offset.prop_flat_map(|offset| (Just(offset), 8..=65_460 - offset, any::<bool>())).prop_map(
        |(offset, length, has_more)| {
            (offset, if has_more { length & !7 } else { length }, has_more)
        },
    )
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn ipv4_fragments_are_full_and_keep_the_copied_options(
        options in vec(option(), 0..5),
        (offset, length, has_more) in place(),
        mtu in prop::sample::select(&MTUS[..]),
    ) {
        check_ipv4(&options, offset, has_more, &data(length), mtu);
    }

    #[test]
    fn ipv6_fragments_repeat_the_headers_that_routers_read(
        kinds in prop::sample::select(vec![&[][..], &[0], &[43], &[0, 60, 43]]),
        next in prop::sample::select(&[17u8, 60][..]),
        (offset, length, has_more) in place(),
        mtu in prop::sample::select(&MTUS[..]),
    ) {
        // The data starts like destination options, which belong to it.
        let data = [&[17, 0], &data(length)[2..]].concat();
        let packet = match offset > 0 || has_more {
            true => ipv6_fragment(kinds, next, offset, has_more, &data),
            false => ipv6(kinds, next, &data),
        };
        let room = (mtu - 48 - 8 * kinds.len()) & !7;
        let expected = data.chunks(room).enumerate().map(|(index, piece)| {
            let has_more = has_more || (index + 1) * room < length;
            ipv6_fragment(kinds, next, offset + index * room, has_more, piece)
        });
        let fragments = split(&packet, mtu).unwrap();
        prop_assert!(fragments.iter().map(|(headers, piece)| [headers, *piece].concat()).eq(expected));
    }
}

#[test]
fn every_ipv4_size_takes_the_fragments_that_its_payload_implies() {
    let mut packet = ipv4(&[], 0, false, &data(65_500));
    let mut headers = Vec::new();
    for length in 1021..=65_520usize {
        packet[2..4].copy_from_slice(&be(length));
        let mut fragmenter = Fragmenter::new(&Packet::parse(&packet).unwrap(), 1020, 0).unwrap();
        for offset in (0..length - 20).step_by(1000) {
            headers.clear();
            let (data, has_more) = (fragmenter.next(&mut headers), offset + 1000 < length - 20);
            assert_eq!(data, (length - 20 - offset).min(1000));
            assert_eq!(word(&headers, 6), usize::from(has_more) << 13 | (offset / 8));
        }
        assert_eq!(fragmenter.remaining(), 0);
    }
}

#[test]
fn what_cannot_be_split_is_refused() {
    assert_eq!(split(&ipv4(&[7, 0, 0, 0], 0, false, &data(2000)), 1020), None);
    assert_eq!(split(&ipv4(&[7, 5, 0, 0], 0, false, &data(2000)), 1020), None);
    assert_eq!(split(&ipv4(&[], 65_000, false, &data(2000)), 1020), None);
    assert_eq!(split(&ipv6(&[43; 121], 17, &data(200)), 1020), None);
}
