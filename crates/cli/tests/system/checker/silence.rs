//! Correct programs draw no finding, which would make them fail.

use rustix::process::Signal;

use super::program;
use crate::harness::{COMPILER, Host, HostPair, Listener, Setting, Suite};
use crate::iser_target::TARGET;
use crate::tools::run_both;

const TOOLS: [&str; 6] = [
    "ibv_rc_pingpong -g 0 -c -e -n 200",
    "ibv_ud_pingpong -g 0 -c -s 1024 -n 200",
    "ibv_srq_pingpong -g 0 -n 200",
    "ib_send_bw -F -x 0 -n 200",
    "ib_read_bw -F -x 0 -n 200",
    "ib_write_lat -F -x 0 -n 200 -s 2000",
];

pub fn register(suite: &mut Suite) {
    suite.add("checker::unusual_habits", COMPILER, unusual_habits);
    suite.add("checker::under_seccomp", COMPILER, under_seccomp);
    suite.add("checker::services", &[], || services("--check"));
    suite.add("checker::services_under_weak_order", &[], || services("--check --weak-order"));
    let needs = ["ibv_rc_pingpong", "ib_send_bw", "rping", "ucx_perftest"];
    suite.add_each(
        "checker::stock_programs",
        &[Setting::Local, Setting::Veth],
        &needs,
        |setting| {
            let options = if setting.is_one_host() { "--check --weak-order" } else { "--check" };
            let pair = HostPair::new(setting).with_options(options);
            TOOLS.iter().for_each(|tool| _ = run_both(&pair, tool));
            rping(&pair);
            let server = "env UCX_TLS=rc_v,ud_v ucx_perftest";
            let client = format!("{server} {} -n 200 -w 10 -t tag_bw -s 30000", pair.address());
            pair.run(server, Listener::Tcp(13337), &client);
        },
    );
}

fn unusual_habits() {
    let (host, program) = (Host::loopback_only(), program("habits"));
    for (options, way) in [
        ("", "processes"),
        ("--link udp", "processes"),
        ("", "threads"),
        ("", "unchecked-receiver"),
    ] {
        let mut run = host.verbs_with(&format!("--check {options}"), &format!("{program} {way}"));
        assert_eq!(run.finish(), "");
    }
}

/// The checker does without `process_vm_readv`, and without the checker nothing needs it.
fn under_seccomp() {
    let (host, program) = (Host::loopback_only(), program("sandboxed"));
    assert_eq!(host.verbs_with("--link udp --check", &program).finish(), "");
    assert_eq!(host.verbs_with("--link udp", &program).finish(), "");
}

/// A finding at either end would make its status 66.
fn services(options: &str) {
    let host = Host::loopback_only();
    host.user("sh -ec 'mkdir export; truncate -s 4M disk; head -c 3M /dev/urandom > file'")
        .finish();
    let checked = |arguments: &str| host.user(&format!("softrdma {arguments} {options}"));
    let disk = format!("iser://127.0.0.1/{TARGET}/0");
    for (serve, copy, url) in [
        (format!("iser serve disk --target {TARGET}"), "iser copy", disk.as_str()),
        ("9p serve export".into(), "9p cp", "9p://127.0.0.1/file"),
    ] {
        let mut server = checked(&serve);
        server.wait_for_output("listening");
        checked(&format!("{copy} file {url}")).finish();
        checked(&format!("{copy} {url} back")).finish();
        host.user("cmp -n 3M file back").finish();
        server.signal(Signal::TERM);
        server.finish();
    }
}

fn rping(pair: &HostPair) {
    let side = |role| format!("rping -C 20 -V {role} -a {}", pair.address());
    pair.run(&side("-s"), Listener::Cm(7174), &side("-c"));
}
