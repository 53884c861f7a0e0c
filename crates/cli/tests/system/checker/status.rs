//! How a checked program, and the command that stays as its parent, end.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use super::{FAILURE, program, reports};
use crate::harness::{COMPILER, Host, Suite, wait_until};

pub fn register(suite: &mut Suite) {
    let mut add = |name: &str, test: fn(&Host)| {
        suite.add(&format!("checker::{name}"), COMPILER, move || test(&Host::loopback_only()));
    };
    add("a_finding_of_any_descendant_fails_the_command", any_descendant);
    add("signals_reach_the_program", signals_reach_the_program);
    add("as_first_process_it_reaps_orphans", reaps_orphans);
    add("a_handler_may_exit_during_a_report", |host| {
        let script = format!("sh -c '{} threads; echo $?'", program("interrupted"));
        let mut shell = host.verbs_with("--check", &script);
        assert_eq!(shell.wait().code(), FAILURE);
        assert!(shell.output().starts_with("66\n"));
    });
    add("injected_faults_are_no_findings", injected_faults);
    add("off_it_says_nothing", |host| {
        assert_eq!(host.verbs(&program("buffer_changed")).finish(), "")
    });
}

fn any_descendant(host: &Host) {
    let faulty = program("too_many_sges");
    let run = |script: &str| {
        let mut shell = host.verbs_with("--check", &format!("sh -c '{script}'"));
        (shell.wait().code(), shell.output())
    };
    let (status, output) = run(&format!("{faulty} 2>/dev/null; echo own status $?"));
    assert_eq!(status, FAILURE);
    assert!(output.starts_with("own status 66\n"), "{output}");
    assert_eq!(run(&format!("softrdma run -- {faulty} || true")).0, FAILURE);
    assert_eq!(run(&format!("{faulty}; exit 3")).0, Some(3));
    assert_eq!(run(&format!("{faulty} fixed")), (Some(0), String::new()));
    let mut left = fs::read_dir(host.directory()).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(!left.any(|name| name.to_string_lossy().starts_with("softrdma-check-")));
}

fn signals_reach_the_program(host: &Host) {
    let start = |script: &str| {
        let mut shell =
            host.verbs_with("--check", &format!("sh -c '{script} echo ready; read line'"));
        shell.wait_for_output("ready");
        shell
    };
    let mut trapping = start("trap \"exit 7\" USR1;");
    trapping.signal(Signal::USR1);
    assert_eq!(trapping.wait().code(), Some(7));
    for signal in [Signal::TERM, Signal::PIPE, Signal::KILL] {
        let plain = start("");
        plain.signal(signal);
        wait_until("the program ends too", || host.processes().is_empty());
        assert_eq!({ plain }.wait().signal(), Some(signal.as_raw()));
    }
    assert_eq!(host.verbs_with("--check", "no-such-program").wait().code(), Some(127));
}

/// A process that has ended takes signals until it is reaped.
fn reaps_orphans(host: &Host) {
    let script = "orphan=$(sleep 0.1 >&- & echo $!); while kill -0 $orphan; do sleep 0.01; done";
    let container = "unshare --pid --fork --kill-child";
    let mut run = host.root(&format!("{container} softrdma run --check sh -c '{script}; exit 5'"));
    assert_eq!(run.wait().code(), Some(5));
}

fn injected_faults(host: &Host) {
    for (name, rule) in [
        ("local_key", "complete write REM_ACCESS_ERR"),
        ("local_key", "complete write LOC_LEN_ERR"),
        ("receive_missing", "complete send RNR_RETRY_EXC_ERR"),
        ("receive_missing", "complete recv LOC_LEN_ERR"),
        ("too_many_sges", "fail ibv_post_send EINVAL"),
        ("wrong_transition", "fail ibv_modify_qp EINVAL"),
    ] {
        let options = format!("--check --fault '{rule}'");
        let mut struck = host.verbs_with(&options, &format!("{} fixed", program(name)));
        assert_eq!(struck.wait().code(), Some(1));
        assert!(struck.output().contains("FAILED"));
        let is_harmless =
            |report: &String| report.starts_with("note") && !report.contains("[leak]");
        assert!(reports(&struck.output()).iter().all(is_harmless));
    }
}
