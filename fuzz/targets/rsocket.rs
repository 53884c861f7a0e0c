//! A peer's greeting, messages and table entries into one end of an rsocket, between the program's calls.

#![no_main]

use softrdma_fuzz::Dice;
use softrdma_rsocket::{Buffer, Greeting, Layout, Sizes, Stream, Write};
use softrdma_wire::{Immediate, RemoteAddress};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let dice = &mut Dice::new(input);
    let [send_queue, receive_queue, send_buffer, receive_buffer, mappings] =
        [(); 5].map(|()| dice.number() as u32);
    let sizes = Sizes { send_queue, receive_queue, send_buffer, receive_buffer, mappings };
    let (layout, region) = (Layout::new(sizes, 1024), RemoteAddress::default());
    let mut greeting = layout.greeting(region).to_bytes();
    if dice.flag() {
        dice.damage(&mut greeting);
    }
    let Ok(peer) = Greeting::parse(&greeting) else { return };
    let mut stream = Stream::new(layout.clone(), region, peer);
    let mut posted = 0;
    while !dice.is_spent() {
        let mut writes: Vec<Write> = Vec::new();
        match dice.below(9) {
            0..3 => {
                let word = u32::from(dice.byte()) << 29 | dice.number() as u32;
                let length = dice.pick(&[0, 16, 24]);
                let read = |at: u32, entry: &mut [u8]| {
                    assert!(at as usize + entry.len() <= layout.length() as usize);
                    entry.copy_from_slice(&dice.sparse(entry.len()));
                };
                if stream.handle_message(Immediate(word.to_be_bytes()), length, read).is_err() {
                    return;
                }
            }
            3 => writes.extend(stream.write(dice.number() as usize)),
            4 => writes.extend(
                stream
                    .mapped_at(dice.number())
                    .and_then(|buffer| stream.write_to(buffer, dice.number() as usize)),
            ),
            5 => stream.consume(dice.number() as u32),
            6 if posted > 0 => {
                stream.handle_sent();
                posted -= 1;
            }
            7 if dice.flag() => stream.unmap(dice.number() as u32),
            7 => {
                _ = stream
                    .map(dice.number(), Buffer { start: region, length: dice.number() as u32 })
            }
            _ if dice.rarely() => stream.shut_down(),
            _ => {}
        }
        writes.extend(std::iter::from_fn(|| stream.poll_control()).map(|(write, _)| write));
        posted += writes.len();
        assert!(posted <= layout.sizes.send_queue as usize);
        let unread = stream.unread(dice.number() as u32);
        assert!(
            writes
                .iter()
                .map(|write| &write.from)
                .chain([&unread])
                .all(|range| range.end <= layout.length())
        );
    }
});
