//! The C programs in `tests/c`, which check every byte and every completion.

use crate::harness::{COMPILER, HostPair, Process, Setting, Suite, c_program};
use crate::tools::SIDE_CHANNEL;

const RINGS_ONLY: &str = "--no-single-copy";
const ALL_FAULTS: &str = "--drop 1% --duplicate 2% --reorder 2% --corrupt 0.5% --delay 200us";

pub fn register(suite: &mut Suite) {
    let mut add = |name: &str, settings, options: &'static str, program, cases: &'static str| {
        suite.add_each(name, settings, COMPILER, move |setting| {
            verify(&HostPair::new(setting).with_options(options), program, cases);
        });
    };
    add("transfers", Setting::ALL, "", "transfers", "rc_ uc_ ud_ memory_");
    add("transfers::rings_only", &[Setting::Local], RINGS_ONLY, "transfers", "rc_ uc_ memory_");
    add("longest_message", &[Setting::Local, Setting::Udp], "", "transfers", "longest_");
    add("errors", Setting::MAIN, "", "errors", "");
    add("errors::rings_only", &[Setting::Local], RINGS_ONLY, "errors", "");
    add("modern", Setting::ALL, "", "modern", "");
    add("guest", &[Setting::Local, Setting::Udp], "", "guest", "");
    add("costs", &[Setting::Local, Setting::Udp], "", "costs", "");
    for program in ["errors", "modern", "guest", "library"] {
        add(program, &[Setting::Pages], "", program, "");
    }
    add("transfers", &[Setting::Pages], "", "transfers", "rc_ uc_ ud_ memory_");

    // A loss at the end of a burst costs a timeout, so these use one of 67 ms.
    let mix = "-t 14 rc_mix_both_ways rc_atomics";
    add("faults::drop", &[Setting::Veth], "--drop 3% --seed 1", "transfers", mix);
    add("faults::duplicate", &[Setting::Veth], "--duplicate 0.2 --seed 2", "transfers", mix);
    add("faults::reorder", &[Setting::Veth], "--reorder 5% --seed 3", "transfers", mix);
    add("faults::corrupt", &[Setting::Veth], "--corrupt 3% --seed 4", "transfers", mix);
    add("faults::delay", &[Setting::Veth], "--delay 2ms", "transfers", mix);
    add("faults::all", &[Setting::Udp, Setting::Veth], ALL_FAULTS, "transfers", "-t 14 rc_");
    suite.add("faults::total_loss_is_a_retry_error", &["ibv_rc_pingpong"], total_loss);
    suite.light(|suite| {
        suite.add("valgrind::sample", &[COMPILER, &["valgrind"]].concat(), valgrind_sample)
    });
}

/// `VALGRIND=1` runs all the rest.
fn valgrind_sample() {
    let [local, udp] = [Setting::Local, Setting::Udp].map(|it| HostPair::new(it).under_valgrind());
    verify(&local, "transfers", "memory_that_was_never");
    verify(&local, "guest", "forked_child");
    verify(&udp, "connections", "linux_terms");
}

fn total_loss() {
    let pair = HostPair::new(Setting::Local);
    let _server = pair.server().serve("ibv_rc_pingpong -e", SIDE_CHANNEL);
    let mut client = pair.client().verbs_with("--drop 100%", "ibv_rc_pingpong -e 127.0.0.1");
    assert!(!client.wait().success());
    assert!(client.output().contains("transport retry counter exceeded"));
}

/// Starts the server and then the client of a program that uses `tests/c/support`.
pub fn start(pair: &HostPair, program: &str, arguments: &str) -> [Process; 2] {
    let program = c_program(program);
    let server = pair.server().serve(&format!("{program} {arguments}"), SIDE_CHANNEL);
    [server, pair.client().verbs(&format!("{program} -s {} {arguments}", pair.address()))]
}

pub fn verify(pair: &HostPair, program: &str, arguments: &str) {
    let [server, client] = start(pair, program, arguments);
    for side in &Process::finish_both(server, client) {
        let output = side.output();
        output
            .lines()
            .filter(|line| line.starts_with("skipped "))
            .for_each(|line| eprintln!("{line}"));
        assert!(
            output.lines().all(|line| line.starts_with("ok ") || line.starts_with("skipped ")),
            "the library printed something"
        );
    }
}
