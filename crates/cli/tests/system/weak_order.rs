//! `--weak-order` breaks programs that rely on an order which verbs do not promise, and no others.

use crate::checker::on_rig;
use crate::harness::{COMPILER, Host, HostPair, Setting, Suite};
use crate::verifiers::verify;

const ORDERINGS: [&str; 8] = [
    "late_read",
    "last_byte",
    "relaxed",
    "write_passes_read",
    "unfilled_buffer",
    "two_queue_pairs",
    "two_completion_queues",
    "established",
];

pub fn register(suite: &mut Suite) {
    for name in ORDERINGS {
        suite.add(&format!("weak_order::{name}"), COMPILER, move || both_twins(name));
    }
    suite.add_each(
        "weak_order::transfers",
        &[Setting::Local, Setting::Veth],
        COMPILER,
        |setting| {
            verify(
                &HostPair::new(setting).with_options("--weak-order"),
                "transfers",
                "rc_mix_both_ways rc_atomics uc_ ud_",
            );
        },
    );
}

fn both_twins(name: &str) {
    let (host, program) = (Host::loopback_only(), on_rig("orderings", name));
    for options in ["--weak-order", "--weak-order --link udp --check --seed 7"] {
        let corrected = host.verbs_with(options, &format!("{program} fixed")).finish();
        assert!(!corrected.contains("FAILED"));
        let mut faulty = host.verbs_with(options, &program);
        assert!(!faulty.wait().success());
        assert!(faulty.output().contains(&format!("FAILED at orderings/{name}.c")));
    }
}
