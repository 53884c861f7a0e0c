//! Fault rules: by flag, by variable and by `softrdma fault`.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};
use rustix::process::{Signal, geteuid};

use crate::commands::assert_fails;
use crate::harness::{COMPILER, Host, HostPair, Listener, Process, Setting, Suite, compile};
use crate::limits::cap_memory;
use crate::tools::SIDE_CHANNEL;
use crate::verifiers::verify;

const PINGPONG: &[&str] = &["ibv_rc_pingpong"];
const WATCHER: &[&str] = &["ibv_asyncwatch"];

pub fn register(suite: &mut Suite) {
    let settings = [Setting::Local, Setting::Pages, Setting::Veth];
    suite.add_each("rules::effects", &settings, COMPILER, |setting| {
        compile("faults", "cc faults/*.c connections/id.c support/*.c -lrdmacm -libverbs");
        verify(&HostPair::new(setting), "faults", "");
    });
    suite.add("rules::flags_add_up", PINGPONG, flags_add_up);
    suite.add("rules::variable_reaches_a_child", PINGPONG, variable_reaches_a_child);
    suite.add("rules::disconnect_ends_rping", &["rping"], disconnect_ends_rping);
    suite.add("rules::command_raises_events", WATCHER, command_raises_events);
    suite.add("rules::command_names_its_obstacle", WATCHER, command_names_its_obstacle);
    suite.add("rules::stopped_process_takes_no_late_rule", WATCHER, stopped_process);
    suite.add("rules::bad_callers", WATCHER, control_socket_withstands_bad_callers);
}

fn flags_add_up() {
    let host = Host::loopback_only();
    let _server = host.serve("ibv_rc_pingpong -e", SIDE_CHANNEL);
    let rules =
        "--fault 'drop 2nd send' --fault 'complete 5th send with REM_OP_ERR' --fault 'drop 0'";
    let client = host.verbs_with(rules, "ibv_rc_pingpong -e 127.0.0.1");
    assert_fails(client, "Failed status remote operation error");
    assert_fails(host.verbs_with("--fault 'fail reg_mrr'", "true"), "--fault (SOFTRDMA_FAULT)");
}

fn variable_reaches_a_child() {
    let command = "env SOFTRDMA_FAULT=fail:reg_mr softrdma run -- sh -c 'ibv_rc_pingpong; exit $?'";
    assert_fails(Host::loopback_only().user(command), "Couldn't register MR");
}

fn disconnect_ends_rping() {
    let host = Host::loopback_only();
    let mut server = host.serve("rping -s -a 127.0.0.1 -C 100", Listener::Cm(7174));
    let rule = "--fault 'disconnect at 7th post_send'";
    let mut client = host.verbs_with(rule, "stdbuf -oL rping -c -v -a 127.0.0.1 -C 100");
    server.wait_for_output("DISCONNECT EVENT");
    client.wait_for_output("DISCONNECT EVENT");
    // Each ping takes two sends.
    assert_eq!(client.output().matches("ping data").count(), 3);
}

fn watching(mut watcher: Process) -> Process {
    watcher.wait_for_output("async event FD");
    watcher
}

fn events(watcher: &Process) -> Vec<String> {
    let output = watcher.output();
    let events = output.lines().filter_map(|line| line.trim().strip_prefix("event_type "));
    events.map(String::from).collect()
}

fn command_raises_events() {
    let (host, elsewhere) = (Host::loopback_only(), Host::loopback_only());
    let mut watcher = watching(host.root("softrdma run -- ibv_asyncwatch"));
    let bystander = watching(host.root("softrdma run -- ibv_asyncwatch"));
    let pid = watcher.id();
    assert_eq!(host.root(&format!("softrdma fault {pid} --drop 1% --delay 1ms")).finish(), "");
    host.root(&format!("softrdma fault {pid} port down, port down, port up")).finish();
    elsewhere.root(&format!("softrdma fault {pid} fatal")).finish();
    watcher.wait_for_output("FATAL");
    let expected = [
        "IBV_EVENT_PORT_ERR (10), port 1",
        "IBV_EVENT_PORT_ACTIVE (9), port 1",
        "IBV_EVENT_DEVICE_FATAL (8), port 0",
    ];
    assert_eq!(events(&watcher), expected);
    assert!(events(&bystander).is_empty());
}

fn command_names_its_obstacle() {
    let host = Host::loopback_only();
    let (watcher, idle) = (watching(host.verbs("ibv_asyncwatch")), host.verbs("cat"));
    cap_memory(&host, &watcher, 64);
    let wrapper = watching(host.verbs("sh -c 'ibv_asyncwatch; true'"));
    let many = "fail every reg_mr,".repeat(50);
    let fault = |pid: u32, rule: &str| host.user(&format!("softrdma fault {pid} {rule}"));
    (0..5).for_each(|_| _ = fault(watcher.id(), &many).finish());
    fault(watcher.id(), &"drop every nak,".repeat(256 - 5 * 50)).finish();
    for (pid, rule, words) in [
        (watcher.id(), "drop 200%", "drop cannot be \"200%\""),
        (watcher.id(), "disconnect", "no such connection"),
        (watcher.id(), "fail reg_mr", "256 rules are waiting"),
        (watcher.id(), "complete send", "256 rules are waiting"),
        (watcher.id(), "drop ack", "256 rules are waiting"),
        (watcher.id(), "fatal after 1s", "256 rules are waiting"),
        (watcher.id(), &many.repeat(2), "1,000 bytes"),
        (idle.id(), "fatal", "does not have softrdma's device open"),
        (wrapper.id(), "fatal", "below it has"),
        (i32::MAX as u32, "fatal", "there is no process"),
    ] {
        assert_fails(fault(pid, rule), words);
    }
    if geteuid().is_root() {
        let command = format!("softrdma fault {} fatal", watcher.id());
        assert_fails(host.root(&command), "belongs to user 65534");
    }
    fault(watcher.id(), &format!("clear, {many}")).finish();
    assert!(events(&watcher).is_empty());
}

fn stopped_process() {
    let host = Host::loopback_only();
    let mut watcher = watching(host.verbs("ibv_asyncwatch"));
    let pid = watcher.id();
    watcher.signal(Signal::STOP);
    assert_fails(host.user(&format!("softrdma fault {pid} fatal")), "if it is stopped");
    watcher.signal(Signal::CONT);
    host.user(&format!("softrdma fault {pid} port down")).finish();
    watcher.wait_for_output("PORT_ERR");
    assert_eq!(events(&watcher).len(), 1);
}

/// Connects to the control socket of `user`'s first process.
pub fn call(host: &Host, user: u32) -> UnixStream {
    let name = format!("softrdma/{user}/control/1");
    let socket = host.enter(|| net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None));
    let socket = socket.unwrap();
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap()).unwrap();
    socket.into()
}

/// Empty if the device hangs up.
fn answer_to(mut caller: UnixStream, request: &[u8]) -> Vec<u8> {
    let mut answer = Vec::new();
    let _ = caller.write_all(request).and_then(|()| caller.read_to_end(&mut answer));
    answer
}

fn control_socket_withstands_bad_callers() {
    const PORT_DOWN: &[u8] = b"\x02\x00\x09port down";
    let (host, user) = (Host::loopback_only(), geteuid().as_raw());
    let mut watcher = watching(host.root("softrdma run -- ibv_asyncwatch"));
    let silent: Vec<_> = (0..40).map(|_| call(&host, user)).collect();
    assert_eq!(answer_to(call(&host, user), b"\x02\xff\xff"), b"");
    assert_eq!(answer_to(call(&host, user), b"\x63\x00\x05fatal"), b"\x02");
    assert_eq!(answer_to(call(&host, user), PORT_DOWN), b"\x02");
    watcher.wait_for_output("PORT_ERR");
    assert_eq!(events(&watcher).len(), 1);
    assert_eq!((&silent[0]).read(&mut [0]).unwrap(), 0, "the oldest silent caller is let go");

    if geteuid().is_root() {
        let host = Host::loopback_only();
        let _nobodys = watching(host.verbs("ibv_asyncwatch"));
        assert_eq!(answer_to(call(&host, 65534), PORT_DOWN), b"");
    }
}
