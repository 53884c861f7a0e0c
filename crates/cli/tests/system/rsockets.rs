//! rsockets: the cases in `tests/c/rsockets`, rdma-core's programs, and its preload library.

use std::fs;

use crate::harness::{
    COMPILER, HostPair, Linux, Listener, Process, Setting, Suite, c_program, publish,
};
use crate::linux::{Server, add_both_roles, run_both};
use crate::tools::SIDE_CHANNEL;
use crate::verifiers::verify;

const PRELOAD: &str = "/usr/lib/x86_64-linux-gnu/rsocket/librspreload.so";
const STREAM_PORT: Listener = Listener::Cm(7471);
const COPY_PORT: Listener = Listener::Cm(7427);
const FILE: &str = "/usr/bin/bash";

pub fn register(suite: &mut Suite) {
    suite.add_each("rsockets::behaviour", Setting::MAIN, COMPILER, |setting| {
        verify(&HostPair::new(setting), "rsockets", "");
    });
    add_both_roles(suite, "rsockets", COMPILER, cases_against_linux);
    for tool in ["rstream", "riostream"] {
        suite.add_each(tool, Setting::MAIN, &[tool], move |setting| stream(tool, setting));
        add_both_roles(suite, tool, &[tool], move |server| stream_against_linux(tool, server));
    }
    suite.add_each("rcopy", Setting::MAIN, &["rcopy"], copy);
    add_both_roles(suite, "rcopy", &["rcopy"], copy_against_linux);
    suite.add_each("rsockets::preloaded", Setting::MAIN, &[PRELOAD, "python3"], preloaded);
}

fn cases_against_linux(server: Server) {
    let (program, linux) = (c_program("rsockets"), Linux::up());
    run_both(&linux, server, SIDE_CHANNEL, |gid, address| {
        let role = address.map(|address| format!("-s {address}")).unwrap_or_default();
        let root = if gid == linux.gid { "/host" } else { "" };
        format!("{root}{program} -g {gid} {role} linux_")
    });
}

/// They end with 0 after a wrong byte too, but then print no row.
fn check_rows(sides: &[Process; 2]) {
    for output in sides.iter().map(Process::output) {
        assert!(output.contains("\ncustom ") && !output.contains("fail"), "{output}");
    }
}

fn stream(tool: &str, setting: Setting) {
    let pair = HostPair::new(setting);
    for options in
        ["-S 70 -C 1 -I 500 -T b", "-S 300000 -C 8 -I 3 -T n", "-S 9000 -C 100 -I 3 -T a"]
    {
        let server = format!("{tool} -T v {options}");
        check_rows(&pair.run(&server, STREAM_PORT, &format!("{server} -s {}", pair.address())));
    }
}

fn stream_against_linux(tool: &str, server: Server) {
    check_rows(&run_both(&Linux::up(), server, STREAM_PORT, |_, address| {
        let role = address.map(|address| format!("-s {address}")).unwrap_or_default();
        format!("{tool} -T v -T b -S 30000 -C 20 -I 2 {role}")
    }));
}

fn copy(setting: Setting) {
    let pair = HostPair::new(setting);
    let copy = pair.server().directory().join("copy");
    let _server = pair.server().serve("rcopy", COPY_PORT);
    pair.client().verbs(&format!("rcopy {FILE} {}:{}", pair.address(), copy.display())).finish();
    assert!(fs::read(copy).unwrap() == fs::read(FILE).unwrap());
}

fn copy_against_linux(server: Server) {
    let linux = Linux::up();
    match server {
        Server::Linux => {
            let _server = linux.serve("timeout 60 rcopy", COPY_PORT);
            linux.host.verbs(&format!("rcopy {FILE} {}:/tmp/rcopy", Linux::ADDRESS)).finish();
            linux.start(&format!("cmp /host{FILE} /tmp/rcopy && rm /tmp/rcopy")).finish();
        }
        Server::Softrdma => {
            let copy = linux.host.directory().join("copy");
            let _server = linux.host.serve("rcopy", COPY_PORT);
            linux
                .start(&format!("rcopy /host{FILE} {}:{}", linux.host.ipv4, copy.display()))
                .finish();
            assert!(fs::read(copy).unwrap() == fs::read(FILE).unwrap());
        }
    }
}

/// Python's sockets know nothing of RDMA.
fn preloaded(setting: Setting) {
    let pair = HostPair::new(setting);
    let (script, report) = (publish("tests/echo.py"), pair.client().directory().join("report"));
    let command =
        format!(r#"sh -c 'LD_PRELOAD="{PRELOAD} $LD_PRELOAD" exec python3 {script} "$@"' sh"#);
    let server = pair.server().serve(&command, Listener::Cm(7000));
    let client = pair.client().verbs_with(
        &format!("--report {}", report.display()),
        &format!("{command} {}", pair.address()),
    );
    Process::finish_both(server, client);
    let report: serde_json::Value = serde_json::from_slice(&fs::read(report).unwrap()).unwrap();
    let traffic = &report["processes"][0];
    assert!(
        ["bytes_sent", "bytes_received"].iter().all(|name| traffic[name].as_u64() >= Some(4 << 20)),
        "{report}"
    );
}
