//! The messages, against Linux's recorded traffic and their own laws.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;

use etherparse::{SlicedPacket, TransportSlice};
use pcap_file::pcap::PcapReader;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softrdma_ninep_protocol::*;
use softrdma_wire::{Body, Packet};

/// What Linux's client and diod said to each other, in order.
fn recorded() -> Vec<Vec<u8>> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../../tests/captures/9p.pcap");
    let mut frames = PcapReader::new(File::open(path).unwrap()).unwrap();
    let (mut messages, mut partial) = (Vec::new(), HashMap::<_, Vec<u8>>::new());
    while let Some(frame) = frames.next_packet() {
        let frame = frame.unwrap();
        let sliced = SlicedPacket::from_ethernet(frame.data()).unwrap();
        let Some(TransportSlice::Udp(udp)) = sliced.transport else { panic!("not UDP") };
        let packet = Packet::parse(udp.payload()).unwrap();
        if udp.payload()[0] < 0x20 && matches!(packet.headers.body, Body::Send(_)) {
            // The Ethernet addresses tell the two directions apart.
            let message = partial.entry(frame.data()[..12].to_vec()).or_default();
            message.extend(packet.payload);
            if Header::peek(message).unwrap().size as usize == message.len() {
                messages.push(std::mem::take(message));
            }
        }
    }
    messages
}

/// Parses a message of either direction, and writes it again.
fn rewritten(message: &[u8]) -> Result<Vec<u8>, ParseError> {
    let mut out = vec![0xaa; message.len() + 4];
    let (size, written) = match Header::peek(message)?.kind % 2 {
        0 => Request::parse(message).map(|(tag, it)| (it.size(), it.emit(tag, &mut out)))?,
        _ => Reply::parse(message).map(|(tag, it)| (it.size(), it.emit(tag, &mut out)))?,
    };
    assert_eq!(written, Ok(size));
    out.truncate(size);
    Ok(out)
}

#[test]
fn recorded_messages_are_written_again_byte_for_byte() {
    let messages = recorded();
    messages.iter().for_each(|message| assert_eq!(rewritten(message).as_ref(), Ok(message)));
    let kinds: BTreeSet<_> = messages.iter().map(|it| Header::peek(it).unwrap().kind).collect();
    assert!(kinds.len() >= 20, "{kinds:?}");
}

#[test]
fn recorded_fields_mean_what_was_done() {
    let messages = recorded();
    let requests: Vec<_> =
        messages.iter().filter_map(|it| Some(Request::parse(it).ok()?.1)).collect();
    assert_eq!(requests[0], Request::Version { msize: 131_096, version: VERSION });
    assert!(matches!(requests[1], Request::Attach { user: b"root", aname: b"/run/export", .. }));
    assert!(
        requests.iter().any(|it| matches!(it, Request::Create { name: b"file", mode: 0o644, .. }))
    );
    let replies: Vec<_> = messages.iter().filter_map(|it| Some(Reply::parse(it).ok()?.1)).collect();
    assert!(
        replies
            .iter()
            .any(|it| matches!(it, Reply::GetAttr { attributes } if attributes.size == 5120))
    );
    assert!(replies.iter().any(|it| {
        matches!(it, Reply::ReadDir { data } if Entries(data.0).any(|it| it.unwrap().name == b"file"))
    }));
}

#[test]
fn data_in_place_makes_the_same_message() {
    let (tag, mut out) = (Tag(7), [b'x'; 13]);
    assert_eq!(Reply::emit_read_in_place(tag, 2, &mut out), Ok(13));
    assert_eq!(Reply::parse(&out), Ok((tag, Reply::Read { data: Data(b"xx") })));
    assert_eq!(
        Reply::emit_read_in_place(tag, 3, &mut out),
        Err(EmitError::NoRoom { needed: 14, room: 13 })
    );
}

#[test]
fn what_a_count_cannot_say_is_not_written() {
    let (fid, long, mut out) = (Fid(0), vec![0; 1 << 16], vec![0; 1 << 17]);
    for names in [vec![&long[..]], vec![&b"a"[..]; MAX_WALK + 1]] {
        let walk = Request::Walk { fid, new_fid: fid, names };
        assert_eq!(walk.emit(Tag(0), &mut out), Err(EmitError::TooLong));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), ..ProptestConfig::with_cases(64) })]

    /// Mostly zeroes, so that counts often fit.
    #[test]
    fn whatever_parses_is_written_again_unchanged(
        body in prop::collection::vec(prop_oneof![6 => Just(0), 2 => 0..4u8, 1 => any::<u8>()], 160)
    ) {
        const TFSYNC: u8 = 50;
        prop_assert!(Entries(&body).count() <= body.len());
        for (kind, length) in (0..=125).flat_map(|kind| (0..=body.len()).map(move |it| (kind, it))) {
            let size = (Header::SIZE + length) as u32;
            let message = [&size.to_le_bytes()[..], &[kind, 1, 0], &body[..length]].concat();
            if let Ok(again) = rewritten(&message) {
                // Its last field is optional, and any number but 0 means the same.
                prop_assert!(again == message || kind == TFSYNC);
            }
        }
    }
}
