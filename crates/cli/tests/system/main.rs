//! End-to-end tests: real programs under the `softrdma` command. See `docs/internals/testing.md`.

mod applications;
mod capture;
mod checker;
mod cluster;
mod cm_tools;
mod commands;
mod connections;
mod harness;
mod ipoib;
mod iser_initiator;
mod iser_target;
mod launcher;
mod library;
mod limits;
mod linux;
mod ninep_client;
mod ninep_server;
mod observing;
mod package;
mod pages;
mod recording;
mod restricted;
mod rsockets;
mod rules;
mod rust_api;
mod scsi;
mod sharing;
mod soak;
mod steady;
mod tools;
mod ucx;
mod users;
mod verifiers;
mod view;
mod weak_order;

use std::process::ExitCode;

fn main() -> ExitCode {
    if let Some(status) = soak::worker::run_if_asked() {
        return status;
    }
    let mut suite = harness::Suite::new();
    suite.waiting(soak::register);
    // Those that wait most come first, while the guest is sure to be busy.
    suite.light(ninep_server::register);
    suite.light(scsi::register);
    suite.light(observing::register);
    suite.light(iser_target::register);
    suite.light(restricted::register);
    suite.light(launcher::register);
    suite.light(view::register);
    suite.light(checker::register);
    suite.light(rules::register);
    suite.light(iser_initiator::register);
    suite.light(ninep_client::register);
    suite.light(limits::register);
    package::register(&mut suite);
    library::register(&mut suite);
    tools::register(&mut suite);
    verifiers::register(&mut suite);
    weak_order::register(&mut suite);
    steady::register(&mut suite);
    pages::register(&mut suite);
    sharing::register(&mut suite);
    commands::register(&mut suite);
    users::register(&mut suite);
    connections::register(&mut suite);
    capture::register(&mut suite);
    recording::register(&mut suite);
    rust_api::register(&mut suite);
    ipoib::register(&mut suite);
    linux::register(&mut suite);
    cm_tools::register(&mut suite);
    rsockets::register(&mut suite);
    cluster::register(&mut suite);
    ucx::register(&mut suite);
    applications::register(&mut suite);
    suite.run()
}
