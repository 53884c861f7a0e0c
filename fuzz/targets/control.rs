//! The control socket's messages, and the language of the fault rules that they carry.

#![no_main]

use std::sync::LazyLock;

use softrdma_device::Rules;
use softrdma_device::control::{Reply, Request};
use softrdma_fuzz::Dice;

const MANUAL: &str = include_str!("../../docs/reference/faults.md");

/// What the manual puts in code spans or quotes: whole rules, and their words.
static PHRASES: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let spans = MANUAL.lines().flat_map(|line| line.split(['`', '\'', '"']).skip(1).step_by(2));
    spans.flat_map(|span| span.split(' ').chain([span])).collect()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(Reply::Statistics(statistics)) = postcard::from_bytes(input) {
        statistics.drops();
    }
    if let Ok((_, Request::Fault(text))) = postcard::from_bytes::<(u32, _)>(input) {
        check(&text);
    }
    let (mut dice, mut text) = (Dice::new(input), String::new());
    while !dice.is_spent() && text.len() < 1024 {
        text += &match dice.below(8) {
            0..5 => dice.pick(&PHRASES).into(),
            5 => dice.number().to_string(),
            6 => dice
                .pick(&["th", "th+", "%", "s", "ms", "y", "ns", "bit", "EB", ".", "e", "-"])
                .into(),
            _ => String::from_utf8_lossy(&dice.bytes(16)).into_owned(),
        };
        text += dice.pick(&[" ", " ", "", ";"]);
    }
    check(&text);
});

fn check(text: &str) {
    match text.parse::<Rules>() {
        // It would differ from itself if a share were not a number.
        Ok(rules) => assert!(!rules.is_empty() && text.parse() == Ok(rules)),
        Err(reason) => {
            assert!(!reason.contains(char::is_control), "{reason:?} is not safe to print")
        }
    }
}
