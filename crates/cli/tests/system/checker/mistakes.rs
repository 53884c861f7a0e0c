//! Each program of `tests/c/mistakes` draws its report, and its corrected twin draws none.

use std::fs;

use super::{FAILURE, program, reports};
use crate::harness::{COMPILER, Host, Suite, compile, project_file};

/// Device options, and the rig's way of running its two sides.
const WAYS: [(&str, &str); 3] = [("", "processes"), ("--link udp", "processes"), ("", "threads")];

/// The program, the kind of its report, and words of that.
type Mistake = (&'static str, &'static str, &'static str);

const FINDINGS: &[Mistake] = &[
    ("receive_missing", "receive-queue-dry", "for send wr_id 7 on QP"),
    ("receive_not_replaced", "receive-queue-dry", "the 1 receive posted so far had been used"),
    ("datagram_dropped", "receive-queue-dry", "none had ever been posted. The message was dropped"),
    ("unsignalled", "send-queue-full", "full of 8 unsignalled requests"),
    ("cq_overrun", "cq-overrun", "at least 16 entries"),
    ("buffer_changed", "send-buffer-changed", "SGE 0 of send wr_id 7"),
    ("write_changed", "send-buffer-changed", "SGE 0 of RDMA write wr_id 7"),
    ("reused_too_soon", "send-buffer-changed", "SGE 0 of send wr_id 7"),
    ("changed_after_modify", "send-buffer-changed", "SGE 0 of RDMA write wr_id 7"),
    ("deregistered_read", "region-deregistered", "RDMA read wr_id 7"),
    ("deregistered_write", "region-deregistered", "RDMA write wr_id 7"),
    ("deregistered_receive", "region-deregistered", "SGE 0 of receive wr_id 9"),
    ("deregistered_target", "region-deregistered", "An RDMA write from the peer"),
    ("unmapped_source", "region-unmapped", "SGE 0 of RDMA write wr_id 7"),
    ("unmapped_target", "region-unmapped", "An RDMA write from the peer"),
    ("stale_region", "region-unmapped", "mistakes/stale_region.c:9) run"),
    ("local_key", "bad-key", "use the lkey of the region with key 0x"),
    ("remote_key", "peer-refused", "IBV_WC_REM_ACCESS_ERR"),
    ("other_domain", "bad-key", "another protection domain"),
    ("local_bounds", "out-of-bounds", "starts 8 bytes before the region with key 0x"),
    ("remote_bounds", "out-of-bounds", "ends 24 bytes past the end of the region with key 0x"),
    ("receive_too_short", "out-of-bounds", "40 more than the 64 of receive wr_id 9"),
    ("local_access", "access-denied", "needs IBV_ACCESS_LOCAL_WRITE, but the region"),
    ("remote_access", "access-denied", "needs IBV_ACCESS_REMOTE_READ, but the region"),
    ("qp_access", "access-denied", "needs IBV_ACCESS_REMOTE_WRITE, but the QP has no access"),
    ("too_many_sges", "too-many-sges", "it has 3 SGEs, and may have 2"),
    ("inline_too_long", "invalid-request", "the inline length is 512"),
    ("missing_attribute", "invalid-transition", "missing IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX"),
    ("bad_attribute", "invalid-transition", "its path_mtu is not valid"),
    ("wrong_transition", "invalid-transition", "from RTS to INIT"),
    ("psn_ahead", "psn-mismatch", "sq_psn 1000 (0x3e8), but the peer expects PSN 0 "),
    (
        "psn_behind",
        "psn-mismatch",
        "rq_psn 1001 (0x3e9), but the peer's first request has PSN 1000",
    ),
    ("mtu", "mtu-mismatch", "path MTU of 512 bytes, and the peer's is 1024"),
    ("mtu_too_large", "mtu-too-large", "path MTU of 2048, but lo carries at most 1024"),
    ("unknown_qp", "retry-exceeded", "No QP with that number has existed there"),
    ("unknown_process", "retry-exceeded", "No QP with that number has existed there"),
    ("peer_not_ready", "retry-exceeded", "has never reached RTR"),
    ("peer_crossed", "retry-exceeded", "The peer's QP is connected to QP"),
    ("peer_expects_other_gid", "retry-exceeded", "takes only packets from 127.0.0.2"),
    ("no_route", "retry-exceeded", "Its GID 127.0.0.1 cannot reach that address"),
    ("read_depth", "read-depth-mismatch", "max_dest_rd_atomic 2"),
    ("cq_event", "unacknowledged-events", "1 event of the completion queue"),
    ("async_event", "unacknowledged-events", "1 event of the queue pair"),
    ("cm_event", "unacknowledged-events", "1 event of the rdma_cm id"),
];

const NOTES: &[Mistake] = &[
    ("receive_late", "receive-queue-dry", "One was posted"),
    ("peer_gone", "retry-exceeded", "The peer has destroyed its QP"),
    ("leak", "leak", "never destroyed 3 completion queues"),
];

/// These take the checker two seconds.
const SLOW: [&str; 3] = ["receive_not_replaced", "cq_event", "cm_event"];

pub fn register(suite: &mut Suite) {
    for (severity, mistakes) in [("finding", FINDINGS), ("note", NOTES)] {
        for &mistake @ (name, ..) in mistakes {
            let ways = if SLOW.contains(&name) { &WAYS[..1] } else { &WAYS };
            suite.add(&format!("checker::mistakes::{name}"), COMPILER, move || {
                let mut host = Host::loopback_only();
                // Their mistake is a leak as well.
                host.uses_valgrind &= !name.ends_with("_event");
                if name == "mtu_too_large" {
                    host.root("ip link set lo mtu 1500").finish();
                }
                ways.iter().for_each(|way| both_twins(&host, severity, mistake, *way));
            });
        }
    }
    suite.add("checker::mistakes::on_the_direct_path", COMPILER, on_the_direct_path);
    suite.add("checker::mistakes::without_debug_information", COMPILER, without_debug_information);
    suite.add("checker::mistakes::of_the_walk_through", COMPILER, walk_through);
}

/// The file and line that the program marks.
fn marked_place(name: &str) -> String {
    let source = fs::read_to_string(project_file(&format!("tests/c/mistakes/{name}.c"))).unwrap();
    let line = source.lines().position(|line| line.ends_with("/* here */")).unwrap() + 1;
    format!("mistakes/{name}.c:{line})")
}

fn both_twins(
    host: &Host,
    severity: &str,
    (name, kind, words): Mistake,
    (options, way): (&str, &str),
) {
    let (program, place) = (program(name), marked_place(name));
    let start =
        |twin| host.verbs_with(&format!("--check {options}"), &format!("{program} {twin} {way}"));
    let mut fixed = start("fixed");
    assert_eq!(fixed.finish(), "");

    let mut faulty = start("");
    let count = |output: &str| {
        let is_it = |report: &&String| {
            report.starts_with(severity)
                && [&format!("[{kind}]"), words, " Fix: ", &place]
                    .iter()
                    .all(|it| report.contains(it))
        };
        reports(output).iter().filter(is_it).count()
    };
    faulty.wait_until("reports", |process| count(&process.output()) > 0);
    faulty.close_input();
    assert_eq!(faulty.wait().code(), if severity == "note" { Some(0) } else { FAILURE });
    assert_eq!(count(&faulty.output()), 1);
    assert!(!faulty.output().contains("FAILED"), "the checker changed an outcome");
}

/// Only a process without the checker lets its peer copy directly.
fn on_the_direct_path() {
    let host = Host::loopback_only();
    let is_one_sided = |(name, ..): &&Mistake| {
        ["write_changed", "deregistered_write", "unmapped_source", "remote_key"].contains(name)
    };
    for mistake in FINDINGS.iter().filter(is_one_sided) {
        both_twins(&host, "finding", *mistake, ("", "unchecked-receiver"));
    }
}

fn without_debug_information() {
    let (host, program) = (Host::loopback_only(), program("too_many_sges"));
    for (strip, frame) in
        [("--strip-debug", "sender (bare+0x"), ("--strip-all", "Posted at: bare+0x")]
    {
        host.user(&format!("strip {strip} -o bare {program}")).finish();
        let mut bare = host.verbs_with("--check", "./bare");
        assert_eq!(bare.wait().code(), FAILURE);
        assert!(reports(&bare.output())[0].contains(frame));
    }
}

/// As in `docs/testing-your-code.md`.
fn walk_through() {
    let host = Host::loopback_only();
    let mut faulty = host.verbs_with("--check", &program("upload"));
    assert_eq!(faulty.wait().code(), FAILURE);
    assert!(reports(&faulty.output()).iter().any(|it| it.contains("ends 16 bytes past the end")));
    let repair =
        "sed 's/buffer_bytes = BUFFER_BYTES/buffer_bytes = sizeof file/' mistakes/upload.c";
    let build = format!("{repair} | cc -Imistakes -xc - mistakes/rig.c -pthread -libverbs");
    let output = host.verbs_with("--check", &compile("repaired", &build)).finish();
    assert_eq!(output.lines().filter(|line| line.ends_with(": success")).count(), 4);
    assert_eq!(output.lines().count(), 4);
}
