//! End-to-end tests: real programs under the `softrdma` command. See `docs/testing.md`.

mod applications;
mod capture;
mod checker;
mod cm_tools;
mod commands;
mod connections;
mod harness;
mod ipoib;
mod iser_initiator;
mod iser_target;
mod launcher;
mod library;
mod linux;
mod mpi;
mod ninep_client;
mod ninep_server;
mod observing;
mod recording;
mod rules;
mod rust_api;
mod scsi;
mod sharing;
mod tools;
mod users;
mod verifiers;
mod view;

use std::process::ExitCode;

fn main() -> ExitCode {
    let mut suite = harness::Suite::new();
    launcher::register(&mut suite);
    library::register(&mut suite);
    tools::register(&mut suite);
    verifiers::register(&mut suite);
    sharing::register(&mut suite);
    commands::register(&mut suite);
    view::register(&mut suite);
    users::register(&mut suite);
    connections::register(&mut suite);
    capture::register(&mut suite);
    recording::register(&mut suite);
    rules::register(&mut suite);
    checker::register(&mut suite);
    observing::register(&mut suite);
    rust_api::register(&mut suite);
    scsi::register(&mut suite);
    ipoib::register(&mut suite);
    linux::register(&mut suite);
    ninep_client::register(&mut suite);
    cm_tools::register(&mut suite);
    mpi::register(&mut suite);
    applications::register(&mut suite);
    iser_target::register(&mut suite);
    iser_initiator::register(&mut suite);
    ninep_server::register(&mut suite);
    suite.run()
}
