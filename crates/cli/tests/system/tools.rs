//! rdma-core's example programs and test suite, and perftest, as Debian ships them.

use crate::harness::{Host, HostPair, Listener, Process, Setting, Suite, publish};

/// Where all these tools, and the C verifiers, exchange their addresses.
pub const SIDE_CHANNEL: Listener = Listener::Tcp(18515);
pub const PINGPONGS: [&str; 4] =
    ["ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_ud_pingpong", "ibv_srq_pingpong"];
pub const PERFTESTS: [&str; 8] = [
    "ib_send_bw",
    "ib_write_bw",
    "ib_read_bw",
    "ib_atomic_bw",
    "ib_send_lat",
    "ib_write_lat",
    "ib_read_lat",
    "ib_atomic_lat",
];

pub fn register(suite: &mut Suite) {
    suite.add("devinfo", &["ibv_devinfo"], devinfo_describes_the_device);
    for tool in PINGPONGS {
        suite.add_each(tool, Setting::ALL, &[tool], move |setting| pingpong(tool, setting));
    }
    suite.add_each("ibv_xsrq_pingpong", Setting::MAIN, &["ibv_xsrq_pingpong"], xrc_pingpong);
    for tool in PERFTESTS {
        suite.add_each(tool, Setting::MAIN, &[tool], move |setting| perftest(tool, setting));
    }
    suite.add("ib_write_bw::defaults_on_loopback", &["ib_write_bw"], defaults_on_loopback);
    suite.add("ib_send_bw::unreliable_streams_lose_nothing", &["ib_send_bw"], unreliable_streams);
    let suite_needs =
        ["/usr/share/doc/rdma-core/tests/run_tests.py", "/usr/lib/python3/dist-packages/pyverbs"];
    suite.light(|suite| {
        suite.add_each(
            "rdma_core_suite",
            &[Setting::Local, Setting::Pages],
            &suite_needs,
            rdma_core_suite,
        )
    });
}

fn devinfo_describes_the_device() {
    let pair = HostPair::new(Setting::Veth);
    let host = pair.server();
    let mut devinfo = host.verbs("ibv_devinfo -v");
    let words = devinfo.finish().split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "hca_id: soft0",
        "state: PORT_ACTIVE",
        "active_mtu: 1024",
        "link_layer: Ethernet",
        "max_msg_sz: 0x80000000",
        &format!("GID[ 0]: ::ffff:{}, RoCE v2", host.ipv4),
        &format!("]: {}, RoCE v2", host.ipv6),
    ] {
        assert!(words.contains(expected), "no {expected:?}");
    }
}

/// Runs `command` as a server, and with the server's address as its client.
#[track_caller]
pub fn run_both(pair: &HostPair, command: &str) -> [Process; 2] {
    pair.run(command, SIDE_CHANNEL, &format!("{command} {}", pair.address()))
}

fn pingpong(tool: &str, setting: Setting) {
    let pair = HostPair::new(setting);
    // Without a GID, these tools can name no other host.
    let least = if setting.is_one_host() { "" } else { "-g 0" };
    // Their check looks at one byte in each page.
    let long = if tool == "ibv_ud_pingpong" { "-s 1024" } else { "-s 20000" };
    for options in [least, &format!("-g 0 -e {long}")] {
        check_pingpong(&run_both(&pair, &format!("{tool} -c -n 1000 {options}")), 1000);
    }
}

fn xrc_pingpong(setting: Setting) {
    for side in &run_both(&HostPair::new(setting), "ibv_xsrq_pingpong -g 0 -n 100") {
        assert!(side.output().contains("success"));
    }
}

#[track_caller]
pub fn check_pingpong(sides: &[Process; 2], exchanges: u32) {
    for output in sides.iter().map(Process::output) {
        assert!(output.contains(&format!("\n{exchanges} iters in ")), "no result");
        assert!(!output.contains("invalid data"), "wrong data");
    }
}

/// perftest spends 0.2 s on each size in timing its clock, so one run covers all sizes, both
/// directions and several queue pairs, and another the defaults. Latency takes it twice as long
/// unless it is given in cycles, with `-C`.
fn perftest(tool: &str, setting: Setting) {
    let pair = HostPair::new(setting);
    let gid = if setting.is_one_host() { "" } else { "-x 0" };
    let (every_size, sizes): (_, Vec<_>) = match tool.contains("atomic") {
        true => ("-A CMP_AND_SWAP", vec![8]),
        false => ("-a", (1..=23).map(|power| 1 << power).collect()),
    };
    let more = if tool.ends_with("_bw") { "-b -q 3" } else { "-C" };
    let sides = run_both(&pair, &format!("{tool} -F -n 5 {gid} {every_size} {more}"));
    assert_eq!(reported_sizes(&sides[1]), sizes);
    let sides = run_both(&pair, &format!("{tool} -F -n 200 {gid}"));
    assert_eq!(reported_sizes(&sides[1]).len(), 1);
}

/// The sizes for which perftest printed a row of results.
pub fn reported_sizes(perftest: &Process) -> Vec<u32> {
    let size = |line: &str| line.split_whitespace().next()?.parse().ok();
    perftest.output().lines().filter_map(size).collect()
}

/// The server ends only when it has every message.
fn unreliable_streams() {
    let pair = HostPair::new(Setting::Veth).with_options("--socket-buffer 212992");
    for stream in ["-c UC -n 300", "-c UD -s 1024 -n 8000"] {
        run_both(&pair, &format!("ib_send_bw -F -x 0 --rx-depth 8192 {stream}"));
    }
}

fn defaults_on_loopback() {
    let host = Host::loopback_only();
    let server = host.serve("ib_write_bw", SIDE_CHANNEL);
    let [_, client] = Process::finish_both(server, host.verbs("ib_write_bw 127.0.0.1"));
    assert_eq!(reported_sizes(&client), [65536]);
}

fn rdma_core_suite(setting: Setting) {
    let pair = HostPair::new(setting);
    let mut runner = pair.server().verbs(&format!("{} soft0", publish("tests/rdma-core-tests")));
    let passes = runner.finish().lines().filter(|line| line.starts_with("ok ")).count();
    assert!(passes >= 138, "only {passes} passed");
}
