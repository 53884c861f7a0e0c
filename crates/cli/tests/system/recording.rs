//! `--capture`, read by Wireshark's tools, and what it shows of the packet faults.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::Signal;

use crate::capture::TSHARK_OPTIONS;
use crate::harness::{Host, HostPair, Listener, Process, Setting, Suite, project_file};
use crate::tools::SIDE_CHANNEL;

const RPING: Listener = Listener::Cm(7174);
const SENT: &str = "frame.packet_flags_direction == 2";
const RECEIVED: &str = "frame.packet_flags_direction == 1";

pub fn register(suite: &mut Suite) {
    let needs = &["tshark", "editcap", "capinfos", "python3", "rping", "ib_write_bw"];
    suite.add_each("pcapng::is_the_wire", &[Setting::Local, Setting::Ipv6], needs, is_the_wire);
    suite.add("pcapng::rping_survives_faults", needs, rping_survives_faults);
    suite.add("pcapng::seed_decides", needs, seed_decides);
    suite.add("pcapng::is_whole_after_kills", needs, is_whole_after_kills);
    suite.add("pcapng::trouble_with_the_file_is_named", needs, trouble_with_the_file);
    suite.add("pcapng::relative_path_outlasts_cd", needs, relative_path_outlasts_cd);
}

fn wait_for_writers(host: &Host, file: &str) {
    host.root(&format!("flock {file} true")).finish();
}

/// Some fields of each packet that `filter` passes.
fn read(host: &Host, file: &str, filter: &str, fields: &str) -> Vec<Vec<String>> {
    wait_for_writers(host, file);
    let fields: String = fields.split(' ').map(|field| format!(" -e {field}")).collect();
    let output = format!("-Y '{filter}' -T fields -E occurrence=f -e frame.number {fields}");
    let output = host.root(&format!("tshark -r {file} {TSHARK_OPTIONS} {output}")).finish();
    let rows = output.lines().filter(|line| line.contains('\t'));
    rows.map(|row| row.split('\t').skip(1).map(String::from).collect()).collect()
}

fn rping(pair: &HostPair, size: u32, count: usize) {
    let rping = |role| format!("rping -C {count} -S {size} -v -V {role} -a {}", pair.gid_address());
    for side in pair.run(&rping("-s"), RPING, &rping("-c")) {
        // It exits with 0 after an early disconnect too.
        assert_eq!(side.output().matches("ping data: rdma-ping-").count(), count);
    }
}

fn is_the_wire(setting: Setting) {
    let pair = HostPair::new(setting).with_options("--capture all.pcapng");
    rping(&pair, 9000, 5);
    let host = pair.server();
    let fields = "frame.packet_flags_direction infiniband.bth.opcode infiniband.mad.attributeid \
                  _ws.expert.message";
    let rows = read(host, "all.pcapng", "frame", fields);
    assert!(rows.iter().all(|row| row[3].is_empty()), "tshark objects: {rows:?}");
    let seen = |direction: &str, column: usize| -> BTreeSet<_> {
        let rows = rows.iter().filter(|row| row[0].ends_with(direction));
        rows.map(|row| row[column].as_str()).collect()
    };
    // Sent: a send, a write's first and last, a read request. Received: a read's first response.
    assert!(seen("2", 1).is_superset(&["4", "6", "8", "12"].into()), "{rows:?}");
    assert!(seen("1", 1).is_superset(&["4", "13", "17"].into()), "{rows:?}");
    // The request and the reply.
    assert!(seen("1", 2).contains("0x0010") && seen("2", 2).contains("0x0013"), "{rows:?}");

    host.root("editcap -F pcap all.pcapng all.pcap").finish();
    let checker = project_file("tests/captures/tools/check");
    host.root(&format!("'{}' all.pcap", checker.display())).finish();
}

fn rping_survives_faults() {
    let faults =
        "--drop 3% --duplicate 3% --reorder 3% --corrupt 1% --seed 1 --capture lossy.pcapng";
    let pair = HostPair::new(Setting::Veth).with_options(faults);
    rping(&pair, 16000, 30);
    let fields = "frame.packet_flags_direction infiniband.bth.opcode infiniband.bth.psn \
                  infiniband.aeth.syndrome.opcode";
    let rows = read(pair.server(), "lossy.pcapng", &format!("{SENT} || {RECEIVED}"), fields);
    let is_sent = |row: &Vec<String>| row[0].ends_with('2');
    // After a NAK, the server goes back from later packets to the one that the NAK names.
    let naks = (0..rows.len()).filter(|at| !is_sent(&rows[*at]) && rows[*at][3] == "3");
    let retried = naks.filter(|&at| {
        let is_named = |row: &Vec<String>| is_sent(row) && row[1] != "17" && row[2] == rows[at][2];
        rows[..at].iter().any(is_named) && rows[at..].iter().any(is_named)
    });
    assert!(retried.count() > 0);
}

/// UC sends nothing twice, so the capture shows each decision.
fn seed_decides() {
    let host = Host::loopback_only();
    let decisions = |seed: u32, file: &str| {
        let command = "ib_write_bw -c UC -m 1024 -s 1024 -n 500";
        let server = host.serve(command, SIDE_CHANNEL);
        let faults = format!("--drop 10% --burst 2 --duplicate 10% --seed {seed} --capture {file}");
        Process::finish_both(server, host.verbs_with(&faults, &format!("{command} 127.0.0.1")));
        let rows = read(&host, file, SENT, "infiniband.bth.psn");
        let psns: Vec<u32> = rows.iter().map(|row| row[0].parse().unwrap()).collect();
        psns.windows(2).map(|two| two[1].wrapping_sub(two[0]) & 0xff_ffff).collect::<Vec<_>>()
    };
    let steps = decisions(7, "first");
    assert!(steps.contains(&0) && steps.contains(&3) && !steps.contains(&2), "{steps:?}");
    assert_eq!(steps, decisions(7, "second"));
    assert_ne!(steps, decisions(8, "third"));
}

/// Each packet is longer than a page, and so could be torn by a write that a signal cuts short.
fn is_whole_after_kills() {
    const ROUNDS: u64 = 6;
    let mut host = Host::loopback_only();
    host.options = "--capture shared.pcapng".into();
    let length = || fs::metadata(host.directory().join("shared.pcapng")).unwrap().len();
    for _ in 0..ROUNDS {
        let server = host.serve("ib_write_bw -n 500", SIDE_CHANNEL);
        let (before, mut client) = (length(), host.verbs("ib_write_bw -n 500 127.0.0.1"));
        client.wait_until("has sent a megabyte", |_| length() > before + (1 << 20));
        server.signal(Signal::KILL);
        client.signal(Signal::KILL);
        wait_for_writers(&host, "shared.pcapng");
    }
    // It fails if a block is cut short, or its two lengths differ.
    let summary = host.root("capinfos -c -M -T -r shared.pcapng").finish();
    let packets: u64 = summary.split_whitespace().last().unwrap().parse().unwrap();
    assert!(packets > ROUNDS * 240, "{summary}");
}

fn trouble_with_the_file() {
    let host = Host::loopback_only();
    host.user("sh -c 'echo precious >notes'").finish();
    host.verbs_with("--capture torn", "ibv_devinfo").finish();
    host.user("truncate --size -4 torn").finish();
    let causes =
        [("notes", "holds something else"), ("none/file", "No such file"), ("torn", "cut off")];
    for (file, cause) in causes {
        let mut program = host.verbs_with(&format!("--capture {file}"), "ibv_devinfo");
        assert!(!program.wait().success());
        assert!(program.output().contains("cannot capture to") && program.output().contains(cause));
    }
    assert_eq!(fs::read(host.directory().join("notes")).unwrap(), b"precious\n");

    host.root("sh -ec 'mkdir small; mount -t tmpfs -o size=300k tmpfs small'").finish();
    let server = host.serve("ib_write_bw -n 50", SIDE_CHANNEL);
    let client = host.verbs_with("--capture small/file", "ib_write_bw -n 50 127.0.0.1");
    let [_, client] = Process::finish_both(server, client);
    assert_eq!(client.output().matches("has stopped: No space left").count(), 1);
    host.root("capinfos -c small/file").finish();
}

fn relative_path_outlasts_cd() {
    let host = Host::loopback_only();
    host.verbs_with("--capture here", "sh -ec 'mkdir below; cd below; ibv_devinfo'").finish();
    assert!(host.directory().join("here").exists());
    assert!(!host.directory().join("below/here").exists());
}
