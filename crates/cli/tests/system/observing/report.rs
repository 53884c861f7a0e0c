//! `softrdma top --once`, and through it the counters.

use std::net::UdpSocket;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{RPING, RPING_PORT, crowd, pinging};
use crate::harness::{COMPILER, Host, HostPair, Process, Setting, Suite, wait_until};

pub fn register(suite: &mut Suite) {
    suite.add("top::json_keeps_its_form", COMPILER, json_keeps_its_form);
    suite.add_each("top::totals", &[Setting::Local, Setting::Veth], RPING, totals);
    suite.add("top::both_ends_count_direct_copies", RPING, both_ends_count_direct_copies);
    suite.add("top::trouble_has_its_reasons", RPING, trouble_has_its_reasons);
    suite.add("top::stopped_process", COMPILER, stopped_process);
}

fn processes(host: &Host) -> Vec<Value> {
    let report = host.user("softrdma top --once --json --interval 50ms").finish();
    serde_json::from_value(report.parse::<Value>().unwrap()["processes"].take()).unwrap()
}

/// The process's entry, as soon as `condition` holds for it.
#[track_caller]
fn entry(host: &Host, process: &Process, condition: impl Fn(&Value) -> bool) -> Value {
    entry_of(host, process.id(), condition)
}

#[track_caller]
pub fn entry_of(host: &Host, pid: u32, condition: impl Fn(&Value) -> bool) -> Value {
    let mut found = None;
    wait_until("top reports what is expected", || {
        found = processes(host).into_iter().find(|it| it["pid"] == pid && condition(it));
        found.is_some()
    });
    found.unwrap()
}

pub fn count(entry: &Value, path: &str) -> u64 {
    entry.pointer(&format!("/counters/{path}")).and_then(Value::as_u64).unwrap_or(0)
}

fn json_keeps_its_form() {
    let host = Host::loopback_only();
    assert!(processes(&host).is_empty());
    assert!(host.user("softrdma top").finish().starts_with("No process"));
    let crowd = crowd(&host, "a\x1b[2J\n\u{9b}", 2);
    let is_settled = |it: &Value| {
        count(it, "drops/no_receive") == 3 && count(it, "received/bytes_per_second") == 0
    };
    let found = entry(&host, &crowd, is_settled);

    let counters = |packets: u64, drops: Value| {
        let traffic = json!({
            "bytes": packets * 100, "packets": packets, "bytes_per_second": 0, "packets_per_second": 0,
        });
        let naks = json!({
            "sequence": 0, "receiver_not_ready": 0, "invalid_request": 0, "remote_access": 0,
            "remote_operation": 0,
        });
        json!({
            "sent": traffic, "received": traffic, "naks_sent": naks, "naks_received": naks,
            "cnps_sent": 0, "cnps_received": 0,
            "retries": { "timeout": 0, "sequence": 0, "receiver_not_ready": 0 }, "drops": drops,
        })
    };
    let pair = |qpn: &Value, kind: &str, state: &str, sends: u64, receives: u64| {
        json!({
            "qpn": qpn, "type": kind, "state": state, "peer": null, "link": null,
            "send_queue": { "posted": sends, "capacity": 8 },
            "receive_queue": { "posted": receives, "capacity": 8, "shared": false },
            "counters": counters(sends, json!({ "no_receive": sends, "refused": 0 })),
        })
    };
    let drops = json!({
        "malformed": 0, "bad_crc": 0, "no_such_qp": 0, "not_admitted": 0, "socket_overflow": 0,
        "fault": 0, "port_down": 0, "send_failed": 0, "peer_gone": 0, "peer_stalled": 0,
        "no_receive": 3, "refused": 0,
    });
    let expected = json!({
        "pid": crowd.id(), "name": r"a\u{1b}[2J\n\u{9b}", "status": "ok", "port_down": false,
        "host": null, "device": "soft0", "regions": found["regions"], "completion_queues": found["completion_queues"],
        "packet_faults": false, "counters": counters(3, drops),
        "queue_pairs": [
            pair(&found["queue_pairs"][0]["qpn"], "UD", "RTS", 3, 0),
            pair(&found["queue_pairs"][1]["qpn"], "RC", "INIT", 0, 2),
        ],
    });
    assert_eq!(found, expected);
    let text = host.user("softrdma top --once").finish();
    assert!(text.contains("Drops: 3 no_receive") && !text.contains('\x1b'), "{text}");
}

/// The totals outlast the queue pair.
fn totals(setting: Setting) {
    let pair = HostPair::new(setting);
    let rest = format!("-a {} -S 5000", pair.address());
    let server = pair.server().serve(&format!("rping -s -P {rest}"), RPING_PORT);
    pair.client().verbs(&format!("rping -c -C 20 {rest}")).finish();
    let found = entry(pair.server(), &server, |it| it["queue_pairs"] == json!([]));
    // Each way, a ping has two messages of 16 bytes and the data. A slow machine adds retries.
    let expected = 20 * (5000 + 2 * 16);
    for direction in ["sent/bytes", "received/bytes"] {
        assert!((expected..expected * 3 / 2).contains(&count(&found, direction)), "{found:#}");
    }
}

fn both_ends_count_direct_copies() {
    let host = Host::loopback_only();
    let [server, client] = pinging(&host, "", 60_000);
    let first = entry(&host, &server, |it| count(it, "sent/bytes") > 6_000_000);
    let second = entry(&host, &client, |it| count(it, "sent/bytes_per_second") > 0);
    let (ours, theirs) = (&first["queue_pairs"][0], &second["queue_pairs"][0]);
    assert_eq!(ours["peer"], json!({ "address": "127.0.0.1", "qpn": theirs["qpn"] }));
    assert_eq!((&ours["link"], &theirs["state"]), (&json!("local"), &json!("RTS")));
    assert!(count(theirs, "received/bytes") + 61_000 >= count(ours, "sent/bytes"));
    assert!(count(theirs, "sent/bytes") >= count(ours, "received/bytes"));
}

fn trouble_has_its_reasons() {
    let host = Host::loopback_only();
    let [server, client] = pinging(&host, "", 60_000);
    let shows = |process, paths: &[&str]| {
        entry(&host, process, |it| paths.iter().all(|path| count(it, path) > 0))
    };
    let fault = |process: &Process, rule| {
        host.user(&format!("softrdma fault {} {rule}", process.id())).finish()
    };
    shows(&client, &["sent/bytes"]);
    fault(&server, "drop 3%, corrupt 3%");
    let found = shows(&server, &["drops/fault", "naks_received/sequence", "retries/sequence"]);
    assert_eq!(
        (&found["packet_faults"], &found["queue_pairs"][0]["link"]),
        (&json!(true), &json!("udp"))
    );
    shows(&client, &["drops/bad_crc", "naks_sent/sequence"]);

    fault(&client, "port down");
    assert_eq!(shows(&client, &["drops/port_down"])["port_down"], true);
}

/// What it lost meanwhile shows when it runs again.
fn stopped_process() {
    let host = Host::loopback_only();
    let [stopped, other] = ["stopped", "other"].map(|name| crowd(&host, name, 2));
    let qpn = entry(&host, &stopped, |it| it["status"] == "ok")["queue_pairs"][0]["qpn"].as_u64();
    stopped.signal(Signal::STOP);
    let found = entry(&host, &stopped, |it| it["counters"].is_null());
    assert_eq!((&found["name"], &found["status"]), (&json!("stopped"), &json!("no_answer")));

    // The base transport header's second word names the queue pair, and so the socket.
    let mut junk = vec![0xff; 60_000];
    junk[4..8].copy_from_slice(&(qpn.unwrap() as u32).to_be_bytes());
    let socket = host.enter(|| UdpSocket::bind("127.0.0.1:0").unwrap());
    (0..500).for_each(|_| _ = socket.send_to(&junk, "127.0.0.1:4791").unwrap());
    stopped.signal(Signal::CONT);
    let lost = |it: &Value| count(it, "drops/malformed") + count(it, "drops/socket_overflow");
    assert!(count(&entry(&host, &stopped, |it| lost(it) == 500), "drops/socket_overflow") > 0);

    assert_eq!(lost(&entry(&host, &other, |it| it["status"] == "ok")), 0);
}
