use softrdma_wire::{Immediate, Key, RemoteAddress};

use crate::formats::{ByteOrder, Message};
use crate::*;

const SMALLEST: Sizes =
    Sizes { send_queue: 0, receive_queue: 0, send_buffer: 0, receive_buffer: 0, mappings: 2 };

struct End {
    stream: Stream,
    memory: Vec<u8>,
}

fn pair() -> [End; 2] {
    let (layout, region) = (Layout::new(SMALLEST, 100), RemoteAddress::default());
    let peer = Greeting::parse(&layout.greeting(region).to_bytes()).unwrap();
    [(); 2].map(|()| End {
        stream: Stream::new(layout.clone(), region, peer),
        memory: vec![0; layout.length() as usize],
    })
}

fn carry(write: &Write, bytes: &[u8], from: &mut End, to: &mut End) {
    to.memory[write.to.address as usize..][..bytes.len()].copy_from_slice(bytes);
    if let Some(immediate) = write.immediate {
        let read = |at: u32, into: &mut [u8]| {
            into.copy_from_slice(&to.memory[at as usize..][..into.len()])
        };
        to.stream.handle_message(immediate, bytes.len() as u32, read).unwrap();
    }
    from.stream.handle_sent();
}

fn carry_controls(from: &mut End, to: &mut End) {
    while let Some((write, bytes)) = from.stream.poll_control() {
        carry(&write, &bytes, from, to);
    }
}

#[test]
fn a_greeting_has_rdma_cores_layout() {
    let region = RemoteAddress { address: 0x0102_0304_0506_0000, key: Key(0x0a0b_0c0d) };
    let bytes = Layout::new(Sizes { mappings: 600, ..SMALLEST }, 100).greeting(region).to_bytes();
    assert_eq!(bytes[..8], [1, 2, 0, 8, 0, 0, 0, 0x82]);
    assert_eq!(bytes[8..24], [1, 2, 3, 4, 5, 6, 0, 0, 10, 11, 12, 13, 0, 0, 0, 2]);
    assert_eq!(bytes[32..], [10, 11, 12, 13, 0, 0, 8, 0]);
    assert_eq!(Greeting::parse(&bytes).unwrap().mappings, 512);
    assert!(Greeting::parse(&bytes[..39]).is_err() && Greeting::parse(&[0; 56]).is_err());
}

#[test]
fn a_peer_of_the_other_byte_order_gets_entries_in_its_own() {
    let buffer = Buffer { start: RemoteAddress { address: 1, key: Key(2) }, length: 3 };
    assert_eq!(
        ByteOrder { is_big: true }.buffer_bytes(buffer),
        [0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 3]
    );
    assert_eq!(
        ByteOrder { is_big: false }.buffer_bytes(buffer),
        [1, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0]
    );
}

#[test]
fn bytes_keep_their_order_as_buffers_and_credits_wrap() {
    let [mut sender, mut receiver] = pair();
    let (mut sent, mut read) = (0usize, 0usize);
    let bytes = |from: usize, length: usize| {
        (from..from + length).map(|at| (at % 251) as u8).collect::<Vec<_>>()
    };
    for round in 0..200_000 {
        if let Some(write) = sender.stream.write(if round % 50 == 0 { 5000 } else { 1 + round % 7 })
        {
            carry(&write, &bytes(sent, write.from.len()), &mut sender, &mut receiver);
            sent += write.from.len();
        }
        let unread = receiver.stream.unread(0);
        let length = unread.len().min(round % 200);
        assert_eq!(receiver.memory[unread.start as usize..][..length], bytes(read, length));
        receiver.stream.consume(length as u32);
        read += length;
        carry_controls(&mut receiver, &mut sender);
    }
    assert!(read > 5_000_000, "{read}");
}

#[test]
fn data_waits_for_the_mappings_before_it() {
    let [mut owner, mut writer] = pair();
    let buffer = Buffer { start: RemoteAddress { address: 5000, key: Key(7) }, length: 100 };
    assert_eq!(
        [10, 200, 300].map(|offset| owner.stream.map(offset, buffer)),
        [Some(0), Some(1), None]
    );
    assert!(!owner.stream.has_room());
    carry_controls(&mut owner, &mut writer);
    assert!(owner.stream.has_room());
    assert_eq!(
        writer.stream.mapped_at(109),
        Some(Buffer { start: buffer.start.advance(99), length: 1 })
    );
    assert_eq!([9, 110].map(|offset| writer.stream.mapped_at(offset)), [None; 2]);
    owner.stream.unmap(0);
    carry_controls(&mut owner, &mut writer);
    assert_eq!(writer.stream.mapped_at(10), None);
}

#[test]
fn a_peer_cannot_overrun_a_buffer_or_a_table() {
    let [mut end, _] = pair();
    for immediate in [
        Message::Data(2049).to_immediate(),
        Message::Mapped(2).to_immediate(),
        Immediate([0x20, 0, 0, 0]),
    ] {
        assert!(end.stream.handle_message(immediate, 0, |_, _| {}).is_err());
    }
}
