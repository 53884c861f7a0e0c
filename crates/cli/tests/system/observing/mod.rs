//! `softrdma top`, `--prometheus`, `SOFTRDMA_LOG` and `softrdma doctor`.

pub mod doctor;
mod log;
mod losses;
pub mod metrics;
mod report;
mod screen;

use crate::harness::{Host, Listener, Process, Suite, c_program};

const RPING: &[&str] = &["rping"];
const RPING_PORT: Listener = Listener::Cm(7174);

pub fn register(suite: &mut Suite) {
    report::register(suite);
    losses::register(suite);
    screen::register(suite);
    metrics::register(suite);
    log::register(suite);
    suite.waiting(doctor::register);
}

/// A server and a client that go on until they are ended.
fn pinging(host: &Host, client_options: &str, size: u32) -> [Process; 2] {
    let rest = format!("-a {} -S {size}", host.ipv4);
    let server = host.serve(&format!("rping -s {rest}"), RPING_PORT);
    [server, host.verbs_with(client_options, &format!("rping -c {rest}"))]
}

/// See `tests/c/crowd.c`.
fn crowd(host: &Host, name: &str, pairs: u32) -> Process {
    let mut crowd = host.verbs(&format!("{} '{name}' {pairs}", c_program("crowd")));
    crowd.wait_for_output("ready");
    crowd
}
