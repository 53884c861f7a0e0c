//! The checker as a gate for CI: the summary, `--report`, `--suppress`, `--expect-traffic`, and other tools.

use std::fs;

use serde_json::{Value, json};

use super::{FAILURE, program};
use crate::harness::{COMPILER, Host, Suite, compile};

pub fn register(suite: &mut Suite) {
    let mut add = |name: &str, needs: &[&str], test: fn(&Host)| {
        let needs = [COMPILER, needs].concat();
        suite.add(&format!("checker::gate::{name}"), &needs, move || test(&Host::loopback_only()));
    };
    add("findings_survive_a_runner", &[], findings_survive_a_runner);
    add("suppressions", &[], suppressions);
    add("traffic_is_expected", &["ibv_devices"], traffic_is_expected);
    add("rules_are_counted", &[], rules_are_counted);
    add("a_silent_peer_on_another_host", &["ibv_rc_pingpong"], on_another_host);
    add("failed_calls_are_logged", &[], failed_calls_are_logged);
    add("thread_sanitizer", &[], thread_sanitizer);
    add("gdb_stops_at_a_finding", &["gdb"], gdb_stops_at_a_finding);
}

fn run(host: &Host, arguments: &str) -> (Option<i32>, String) {
    let mut run = host.user(&format!("softrdma {arguments}"));
    (run.wait().code(), run.output())
}

fn report(host: &Host) -> Value {
    serde_json::from_slice(&fs::read(host.directory().join("report.json")).unwrap()).unwrap()
}

fn findings_survive_a_runner(host: &Host) {
    let faulty = program("buffer_changed");
    for (launcher, place) in [("run", ""), ("cluster", " on host1")] {
        let runner = format!("sh -c '({faulty}; {faulty}) >/dev/null 2>&1; true'");
        let (status, output) =
            run(host, &format!("{launcher} --check --report report.json -- {runner}"));
        assert_eq!(status, FAILURE);
        assert!(output.starts_with(
            "softrdma: the run made 1 finding:\n  [send-buffer-changed] in buffer_changed (pid "
        ));
        assert!(output.contains(&format!("){place} and 1 more, at post (")), "{output}");

        let report = report(host);
        let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report}") };
        assert_eq!(
            (&finding["kind"], &finding["count"]),
            (&json!("send-buffer-changed"), &json!(2))
        );
        assert!(finding["text"].as_str().unwrap().starts_with("SGE 0 of send wr_id 7"));
        assert_eq!(finding["frames"][1]["function"], "sender");
        let processes = report["processes"].as_array().unwrap();
        let total =
            |count: &str| processes.iter().map(|it| it[count].as_u64().unwrap()).sum::<u64>();
        assert_eq!((processes.len(), total("queue_pairs_connected")), (4, 4));
        assert!(total("bytes_received") > 0 && total("bytes_received") <= total("bytes_sent"));
    }
}

fn suppressions(host: &Host) {
    let faulty = program("buffer_changed");
    let with = |bytes: &[u8]| {
        fs::write(host.directory().join("accepted"), bytes).unwrap();
        run(host, &format!("run --check --suppress accepted -- {faulty}"))
    };
    let (status, output) = with(b"send-buffer-changed other\nbad-key\n");
    assert_eq!(status, FAILURE);
    let offered = output.lines().find_map(|line| line.strip_prefix("  Suppress with: ")).unwrap();
    let in_utf16: Vec<_> =
        format!("\u{feff}{offered}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in
        [offered.as_bytes(), &in_utf16, b"# By design.\nsend-buffer-changed buffer_changed.c"]
    {
        assert_eq!(with(file), (Some(0), String::new()));
    }
    let (status, output) = with(b"leak\nsend-bufer-changed\n");
    assert!(status == Some(1) && output.contains("line 2: no finding is called"), "{output}");
    let piped =
        format!("sh -c 'echo {offered} | softrdma run --check --suppress /dev/stdin -- {faulty}'");
    assert_eq!(host.user(&piped).finish(), "");
}

fn traffic_is_expected(host: &Host) {
    let writes = format!("{} fixed", program("psn_ahead"));
    for (command, reason) in [
        ("-- true".into(), "the device was never opened"),
        (
            format!("--fault 'fail ibv_create_qp' -- sh -c '{writes}; true'"),
            "no queue pair was created",
        ),
        (
            format!("--fault 'fail 2nd ibv_modify_qp' -- sh -c '{writes}; true'"),
            "no queue pair connected",
        ),
        (format!("--fault 'fail ibv_post_send' -- sh -c '{writes}; true'"), "nothing was sent"),
        (format!("--drop 100% -- sh -c '{}; true'", program("peer_gone")), "none arrived"),
    ] {
        let (status, output) = run(host, &format!("run --expect-traffic {command}"));
        assert!(status == FAILURE && output.contains(reason), "{output}");
    }
    for launcher in [
        "run --expect-traffic",
        "cluster --expect-traffic",
        "run --expect-traffic -- softrdma run --check",
    ] {
        assert_eq!(run(host, &format!("{launcher} -- {writes}")), (Some(0), String::new()));
    }
    assert_eq!(run(host, "run --expect-traffic -- sh -c 'exit 3'").0, Some(3));
}

fn rules_are_counted(host: &Host) {
    let writes = format!("{} fixed", program("write_changed"));
    let rules = "--delay 1ms --fault 'fail 9th ibv_reg_mr; drop 1st write'";
    let (status, output) =
        run(host, &format!("run --check --report report.json {rules} -- {writes}"));
    assert_eq!(status, Some(0));
    assert!(
        output.contains("[unused-rule]") && output.contains("nothing of `fail 9th ibv_reg_mr`."),
        "{output}"
    );
    let report = report(host);
    assert!(
        report["rules"][0]["rule"] == "delay 1ms"
            && report["rules"][0]["struck"].as_u64() > Some(1)
    );
    assert_eq!(report["rules"][1], json!({ "rule": "fail 9th ibv_reg_mr", "struck": 0 }));
    assert_eq!(report["rules"][2], json!({ "rule": "drop 1st write", "struck": 1 }));
    assert_eq!(report["notes"][0]["kind"], "unused-rule");
    // Without a launcher that stays, each process speaks for itself.
    let alone =
        run(host, &format!("run --fault 'fail 9th ibv_reg_mr' -- env SOFTRDMA_CHECK=1 {writes}"));
    assert_eq!(alone.1.matches("[unused-rule]").count(), 2);
}

/// The client takes its loopback GID, and then a path MTU that the link cannot carry.
fn on_another_host(host: &Host) {
    let loopback = r#"-g $(ibv_devinfo -v | sed -n "s/.*GID. *\([0-9]*\).*127.0.0.1.*/\1/p")"#;
    for (options, words) in [(loopback, "[retry-exceeded]"), ("-g 0 -m 4096", "[mtu-too-large]")] {
        let script = format!(
            "ibv_rc_pingpong -g 0 -e -m 4096 & until ss -Hltn | grep -q 18515; do sleep 0.02; done
             softrdma on host2 ibv_rc_pingpong -e {options} host1; true"
        );
        let (status, output) = run(host, &format!("cluster --check -- sh -c '{script}'"));
        assert!(
            status == FAILURE && output.contains(&format!("  {words} in ibv_rc_pingpong")),
            "{output}"
        );
    }
}

fn failed_calls_are_logged(host: &Host) {
    let log = |name| {
        host.user(&format!("env SOFTRDMA_LOG=debug softrdma run -- {}", program(name))).finish()
    };
    for (name, call, reason) in [
        ("too_many_sges", "ibv_post_send", "the number of SGEs is 3"),
        ("bad_attribute", "ibv_modify_qp", "path_mtu is none of"),
    ] {
        let line = format!("{call} fails with Invalid argument (os error 22): {reason}");
        assert!(log(name).contains(&line), "no {line:?}");
    }
}

fn thread_sanitizer(host: &Host) {
    let racing = compile(
        "racing_sanitized",
        "cc -fsanitize=thread mistakes/racing.c mistakes/rig.c -libverbs",
    );
    // Its older releases need the kernel's older layout of addresses.
    for options in ["", "--link udp --check"] {
        assert_eq!(
            host.verbs_with(options, &format!("setarch -R {racing} fixed threads")).finish(),
            ""
        );
    }
    let mut faulty = host.verbs(&format!("setarch -R {racing} threads"));
    assert!(!faulty.wait().success() && faulty.output().contains("Location is global 'shared'"));
    assert!(!faulty.output().contains("handed_over"));
}

fn gdb_stops_at_a_finding(host: &Host) {
    let commands =
        "-ex 'set breakpoint pending on' -ex 'break softrdma_finding' -ex run -ex backtrace";
    let gdb = format!("gdb -nx -batch {commands} --args {} threads", program("too_many_sges"));
    let mut gdb = host.verbs_with("--check", &gdb);
    assert_eq!(gdb.wait().code(), FAILURE);
    let output = gdb.output();
    assert!(
        output
            .split_once("in softrdma_finding")
            .is_some_and(|(_, stack)| stack.contains("sender (side=")),
        "{output}"
    );
}
