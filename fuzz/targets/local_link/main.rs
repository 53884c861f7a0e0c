//! A ring's shared memory, as a peer that writes anything leaves it, into a live queue pair. No
//! payload may reach past the ring, and only memory that a key opens may change. One input in four
//! is a peer's [`mr_table`] instead.

#![no_main]

#[path = "../../../crates/device/transport/tests/transport/arbitrary/inputs.rs"]
mod inputs;
mod mr_table;
#[path = "../../../crates/device/transport/tests/transport/arbitrary/subject.rs"]
mod subject;
#[allow(dead_code, unused_imports, reason = "the transport's other tests use the rest")]
#[path = "../../../crates/device/transport/tests/transport/support/mod.rs"]
mod support;

use std::os::unix::fs::FileExt;

use softrdma_fuzz::Dice;
use softrdma_link::fuzzing::BareRing;
use softrdma_link::{Delivery, SharedBytes};
use softrdma_wire::MAX_HEADERS_LENGTH;

use self::subject::{KINDS, Subject};
use self::support::Frame;

// The layout is stated again here, as a peer would have it.
const FRAMES_START: u64 = 4096;
const CAPACITY: u64 = 512 << 10;
const LINE: usize = 64;
const MAX_PAYLOAD: u32 = 32 << 10;
const ROUTE: u8 = 0;
const DIRECT_COPY: u8 = 0x80;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut dice = Dice::new(input);
    if dice.below(4) == 3 {
        return mr_table::run(dice);
    }
    let mut subject = Subject::new(dice.pick(&KINDS), dice.flag(), 0, dice);
    let mut ring = BareRing::new(subject.node.plan.route().reversed()).unwrap();
    while !subject.random.is_spent() {
        match subject.random.below(8) {
            0..4 => {
                write_frame(&mut subject, &ring);
                if ring.has_frame() && !read_frame(&mut subject, &mut ring) {
                    return;
                }
            }
            _ => subject.step(),
        }
    }
});

fn write_frame(subject: &mut Subject<Dice>, ring: &BareRing) {
    let (Frame { headers, payload }, burst_mtu) = subject.frame();
    let (dice, plan) = (&mut subject.random, subject.node.plan);
    let (mtu, qpn, psn) =
        (burst_mtu.unwrap_or(plan.mtu).code(), plan.qpn().get(), headers.psn.get());
    let words =
        |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let frame_header = match dice.below(8) {
        0..6 => {
            let mut bytes = [0; MAX_HEADERS_LENGTH];
            let length = headers.encode(payload.len(), &mut bytes);
            [&[mtu], &bytes[..length]].concat()
        }
        6 => words(&[DIRECT_COPY.into(), qpn, psn, 0]),
        _ => [&[ROUTE], &plan.route().reversed().grh(0)[..]].concat(),
    };
    // Long frames soon bring the ring to its end.
    let length = dice.pick(&[payload.len() as u32, payload.len() as u32, MAX_PAYLOAD]);
    let lengths = dice.mostly(length) << 8 | frame_header.len() as u32;

    let mut position = [0; 8];
    ring.file.read_exact_at(&mut position, 0).unwrap();
    let position = u64::from_ne_bytes(position);
    let line =
        [&(ring.salt ^ position).to_ne_bytes()[..], &lengths.to_ne_bytes(), &frame_header].concat();
    let mut line = dice.rarely_damage(line);
    // The line ends with the tally of a direct copy.
    line.resize(line.len().max(LINE - size_of::<u64>()), 0);
    line.extend(dice.number().to_ne_bytes());
    line.truncate(LINE);
    ring.file.write_all_at(&line, FRAMES_START + position % CAPACITY).unwrap();
}

/// False if the ring is given up.
fn read_frame(subject: &mut Subject<Dice>, ring: &mut BareRing) -> bool {
    let (start, length) = (ring.address(), ring.file.metadata().unwrap().len() as usize);
    let copy = |payload: SharedBytes<'_>| {
        let offset = payload.as_ptr().addr() - start;
        assert!(offset >= FRAMES_START as usize && offset + payload.len() <= length);
        let mut bytes = vec![0; payload.len()];
        payload.copy_to(&mut bytes);
        bytes
    };
    ring.receive(|delivery| match delivery {
        Delivery::Burst(burst) => {
            subject.packet(
                &Frame { headers: burst.headers, payload: copy(burst.payload) },
                burst.burst_mtu,
            );
        }
        Delivery::DirectCopy(psn_update) => {
            subject.node.qp.pass_over(psn_update.psn, psn_update.packets, psn_update.requests)
        }
    })
}
