//! Runs the local link's own code under loom, which tries each order of two threads' steps and each
//! stale value that the orderings allow.
//!
//! `cargo test --test model -- --ignored --nocapture` weakens each ordering in turn, to show that the
//! models notice.

#![allow(dead_code, unused_imports, reason = "the models use only part of what they include")]

#[path = "../../src/bytes.rs"]
mod bytes;
mod execution;
mod local;
mod memory;
mod weakening;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use self::bytes::SharedBytes;
use self::local::MODELS;

type Arrival<'a> = softrdma_transport::Incoming<'a, SharedBytes<'a>>;

fn main() -> ExitCode {
    if weakening::is_trial() {
        MODELS.iter().for_each(|(_, model)| model());
        return ExitCode::SUCCESS;
    }
    let trial = |name: &str, test: fn()| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    };
    let mut trials: Vec<_> = MODELS.iter().map(|(name, model)| trial(name, *model)).collect();
    trials.push(trial("weaker_orderings_are_noticed", weakening::try_each).with_ignored_flag(true));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
