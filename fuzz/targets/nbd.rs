//! An NBD client's handshake and requests.

#![no_main]

use softrdma_fuzz::Dice;
use softrdma_nbd::handshake::{Handshake, Next};
use softrdma_nbd::transmission::{Command, Header};
use softrdma_nbd::{Export, MAX_PAYLOAD};

const REQUEST_MAGIC: [u8; 4] = [0x25, 0x60, 0x95, 0x13];
const LONGEST_OPTION: usize = 64 << 10;
const LONGEST_REPLY: usize = 256;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let dice = &mut Dice::new(input);
    let (size, block_size) = (dice.number(), dice.pick(&[512, 1, 520, 1 << 16]));
    let export = Export { size, block_size, is_read_only: dice.flag(), can_trim: dice.flag() };
    let (options, requests) = (options(dice), requests(dice));
    let stream = dice.rarely_damage([options, requests].concat());
    let (mut rest, mut handshake) = (&stream[..], Handshake::default());
    loop {
        assert!(handshake.wanted() <= LONGEST_OPTION);
        let (Some(bytes), mut reply) = (rest.split_off(..handshake.wanted()), Vec::new()) else {
            return;
        };
        let next = handshake.handle(bytes, &export, &mut reply);
        assert!(reply.len() <= LONGEST_REPLY);
        match next {
            Next::Continue => {}
            Next::Transmit => break,
            Next::Close => return,
        }
    }
    for bytes in rest.as_chunks().0 {
        let Some(header) = Header::parse(bytes) else { return };
        assert!(header.cost() <= MAX_PAYLOAD as usize);
        assert!(header.command != Command::Write || header.payload == header.length);
        assert_eq!(header.reply(None)[8..], bytes[8..16]);
    }
});

fn options(dice: &mut Dice) -> Vec<u8> {
    let mut stream = dice.mostly(3).to_be_bytes().to_vec();
    for _ in 0..=dice.below(4) {
        let (option, length) = (dice.number() as u32, dice.below(16));
        let data = dice.sparse(length);
        stream.extend(b"IHAVEOPT");
        stream.extend([option, dice.mostly(length as u32)].map(u32::to_be_bytes).as_flattened());
        stream.extend(data);
    }
    stream
}

/// Without their payloads, which no parser reads.
fn requests(dice: &mut Dice) -> Vec<u8> {
    let mut stream = Vec::new();
    for _ in 0..dice.below(4) {
        stream.extend(REQUEST_MAGIC);
        // The flags, the type, the cookie, the offset and the length.
        for width in [2, 2, 8, 8, 4] {
            stream.extend(&dice.number().to_be_bytes()[8 - width..]);
        }
    }
    stream
}
