//! RoCE packets into a live queue pair of each kind, between its program's posts and changes. Only
//! memory that a key opens may be read or changed.

#![no_main]

#[path = "../../crates/device/transport/tests/transport/arbitrary/inputs.rs"]
mod inputs;
#[path = "../../crates/device/transport/tests/transport/arbitrary/subject.rs"]
mod subject;
#[allow(dead_code, unused_imports, reason = "the transport's other tests use the rest")]
#[path = "../../crates/device/transport/tests/transport/support/mod.rs"]
mod support;

use std::sync::LazyLock;

use softrdma_fuzz::{Dice, captures};
use softrdma_wire::{Flow, Headers, Icrc, Packet};

use self::subject::{KINDS, Subject};
use self::support::Frame;

static CAPTURED: LazyLock<Vec<Vec<u8>>> =
    LazyLock::new(|| [captures::packets("rc-"), captures::packets("u")].concat());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut dice = Dice::new(input);
    let mut subject = Subject::new(dice.pick(&KINDS), dice.flag(), dice.below(2), dice);
    while !subject.random.is_spent() {
        if subject.random.rarely() { damaged_packet(&mut subject) } else { subject.step() }
    }
});

/// Goes from bytes, as the UDP link does.
fn damaged_packet(subject: &mut Subject<Dice>) {
    let mut bytes = if subject.random.flag() {
        subject.random.pick(&CAPTURED)
    } else {
        let Frame { headers, payload } = &subject.frame().0;
        Packet { headers: *headers, payload }.to_bytes()
    };
    let (dice, plan) = (&mut subject.random, subject.node.plan);
    dice.damage(&mut bytes);

    let (route, identification) = (plan.route(), dice.number() as u16);
    let flow = Flow { source: route.destination, destination: route.source, source_port: 1 };
    let icrc = Icrc::new(&flow, bytes.len() as u16);
    icrc.identify(&mut bytes, 0);
    icrc.write_icrc(&mut bytes, identification);
    let found = icrc.identify(&mut bytes, 0);

    let Ok(packet @ Packet { headers, payload }) = Packet::parse(&bytes) else { return };
    assert_eq!(found, Some(identification));
    assert_eq!(Packet::parse(&packet.to_bytes()), Ok(packet));
    let psn = if dice.flag() { subject.node.qp.attributes().receive_psn } else { headers.psn };
    let headers = Headers { destination: plan.qpn(), psn, ..headers };
    subject.packet(&Frame { headers, payload: payload.to_vec() }, None);
}
