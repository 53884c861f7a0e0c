//! `softrdma devices` and `softrdma bench`.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{Host, Listener, Network, Process, Suite, wait_until};

pub fn register(suite: &mut Suite) {
    suite.add("devices::lists_the_addresses", &[], lists_the_addresses);
    suite.add("devices::shows_who_uses_the_device", &["rping"], shows_who_uses_the_device);
    suite.add("bench::measures_both_links", &[], measures_both_links);
    suite.add("bench::survives_packet_faults", &[], survives_packet_faults);
    suite.add("bench::reports_a_dead_link", &[], reports_a_dead_link);
    suite.add("bench::reports_a_dead_partner", &[], reports_a_dead_partner);
    suite.add("bench::leaves_nothing_when_interrupted", &[], leaves_nothing_when_interrupted);
    suite.add("bench::shows_progress_on_a_terminal", &["script"], shows_progress_on_a_terminal);
}

#[track_caller]
fn assert_shows(output: &str, texts: &[&str]) {
    for text in texts {
        assert!(output.contains(text), "no {text:?} in:\n{output}");
    }
}

#[track_caller]
pub fn assert_fails(mut process: Process, message: &str) {
    assert_eq!(process.wait().code(), Some(1));
    assert_shows(&process.output(), &[message]);
}

fn lists_the_addresses() {
    let network = Network::new(1);
    let host = &network.hosts[0];
    let device = host.device();
    assert_eq!(
        device["gids"][0],
        json!({"index": 0, "address": "203.0.113.1", "interface": "eth0"})
    );
    assert_eq!(device["gids"][4]["address"], "2001:db8:1::1");
    let facts = ["name", "mtu", "processes", "drops"].map(|name| device[name].clone());
    assert_eq!(facts, [json!("soft0"), json!(1024), json!(0), Value::Null]);
    assert_eq!(host.processes(), [], "it starts no helper");

    let text = host.user("softrdma devices --address ::1").finish();
    assert_shows(&text, &["soft0", "MTU 4096", "::1 on lo"]);
    assert!(!text.contains("eth0"), "{text}");
    assert_fails(host.user("softrdma devices --address 203.0.113.9"), "choose one of");
    // Writing fails only once the pipe has lost its reader.
    let unread = "(trap '' PIPE; while echo 2>&-; do :; done; softrdma devices) | true";
    assert_eq!(host.user(&format!("sh -c \"{unread}\"")).finish(), "");
}

fn shows_who_uses_the_device() {
    let host = Host::loopback_only();
    let _server = host.serve("rping -s -a 127.0.0.1 -p 7174", Listener::Cm(7174));
    let text = host.user("softrdma devices").finish();
    assert_shows(&text, &["processes   1", "0 malformed", "listening   127.0.0.1:7174"]);
}

/// The names of the links that were measured.
fn bench(options: &str) -> Vec<String> {
    let host = Host::loopback_only();
    let report: Value =
        host.user(&format!("softrdma bench --json {options}")).finish().parse().unwrap();
    wait_until("nothing is left", || host.processes().is_empty());
    let checked = |link: &Value| {
        let number = |part: &str, name: &str| link[part][name].as_f64().unwrap();
        let latencies =
            ["p50_us", "p99_us", "p999_us", "max_us"].map(|name| number("latency", name));
        assert!(latencies[0] > 0.0 && latencies.is_sorted(), "{link}");
        for (part, bytes) in [("bandwidth", 65536.0), ("message_rate", 64.0)] {
            let bits = number(part, "gbit_per_second") * 1e9 * number(part, "seconds");
            assert!(
                bits > 0.0 && (bits / 8.0 / bytes).round() == number(part, "messages"),
                "{link}"
            );
        }
        link["link"].as_str().unwrap().to_owned()
    };
    report["links"].as_array().unwrap().iter().map(checked).collect()
}

fn measures_both_links() {
    assert_eq!(bench(""), ["local", "udp"]);
    assert_eq!(bench("--link udp --address ::1 --profile minimal"), ["udp"]);
}

fn survives_packet_faults() {
    assert_eq!(bench("--drop 1% --duplicate 1% --reorder 1% --corrupt 1% --seed 5"), ["udp"]);
}

fn reports_a_dead_link() {
    let host = Host::loopback_only();
    assert_fails(host.user("softrdma bench --drop 100%"), "RetryExceeded");
}

/// A run that is under way, and its second process. The first is stopped, so it cannot finish.
fn paused_bench(host: &Host) -> (Process, Pid) {
    let mut bench = host.user("softrdma bench --link udp");
    let child = |bench: &Process| {
        let list = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", bench.id()));
        Pid::from_raw(list.ok()?.trim().parse().ok()?)
    };
    bench.wait_until("has two processes", |_| host.device()["processes"] == 2);
    bench.signal(Signal::STOP);
    let child = child(&bench).expect("a second process");
    (bench, child)
}

fn reports_a_dead_partner() {
    let host = Host::loopback_only();
    let (bench, partner) = paused_bench(&host);
    kill_process(partner, Signal::KILL).unwrap();
    bench.signal(Signal::CONT);
    assert_fails(bench, "the other process ended early, with signal: 9");
}

/// Unlike Ctrl-C, this signal reaches only the first process.
fn leaves_nothing_when_interrupted() {
    let host = Host::loopback_only();
    let (mut bench, _) = paused_bench(&host);
    bench.signal(Signal::TERM);
    bench.signal(Signal::CONT);
    assert!(!bench.wait().success());
    wait_until("nothing is left", || host.processes().is_empty());
    assert_eq!(host.directory().read_dir().unwrap().count(), 0);
}

fn shows_progress_on_a_terminal() {
    let host = Host::loopback_only();
    let command = "stty columns 80 rows 24; softrdma bench --link udp";
    let screen =
        host.user(&format!("env TERM=xterm SHELL=sh script -qec '{command}' /dev/null")).finish();
    assert_shows(&screen, &["50%", "Gbit/s", "verified every byte"]);
}
