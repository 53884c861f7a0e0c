//! librdmacm's behaviour, by the cases in `tests/c/connections`.

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Signal, kill_process};

use crate::harness::{
    COMPILER, Host, HostPair, Linux, Process, Setting, Suite, c_program, wait_until,
};
use crate::linux::{Server, add_both_roles, run_both};
use crate::tools::SIDE_CHANNEL;
use crate::verifiers::{start, verify};

const PROGRAM: &str = "connections";

pub fn register(suite: &mut Suite) {
    let mut add = |name: &str, settings, options: &'static str, cases: &'static str| {
        suite.add_each(&format!("connections::{name}"), settings, COMPILER, move |setting| {
            verify(&HostPair::new(setting).with_options(options), PROGRAM, cases);
        });
    };
    add("behaviour", Setting::MAIN, "", "linux_ own_");
    add("behaviour", &[Setting::Pages], "", "linux_ own_");
    add("rounds", &[Setting::Local, Setting::Veth], "", "rounds_");
    add("crowd", &[Setting::Local, Setting::Veth], "", "crowd_");
    let lossy = "--drop 10% --duplicate 10% --reorder 10% --seed 1";
    add("faults", &[Setting::Veth], lossy, "linux_a_lookup linux_disconnecting own_clients");
    suite.waiting(|suite| {
        suite.add_each("connections::silent_host", &[Setting::Veth], COMPILER, |setting| {
            verify(&HostPair::new(setting), PROGRAM, "silent_");
        });
    });
    suite.add_each("connections::helper_dies", Setting::MAIN, COMPILER, helper_dies);
    suite.light(|suite| suite.add("connections::silent_helper", &["rping"], silent_helper));
    suite.add("connections::narrow_server", COMPILER, || {
        let pair = HostPair::new(Setting::Veth);
        pair.server().root("ip link set eth0 mtu 1000").finish();
        verify(&pair, PROGRAM, "narrow_");
    });
    add_both_roles(suite, PROGRAM, COMPILER, against_linux);
}

fn helper_dies(setting: Setting) {
    let pair = HostPair::new(setting);
    let [mut server, mut client] = start(&pair, PROGRAM, "restart_");
    server.wait_for_output("connected");
    client.wait_for_output("connected");
    let second_host = (!setting.is_one_host()).then(|| pair.client());
    for host in [pair.server()].into_iter().chain(second_host) {
        let helper = host.helper().expect("no helper");
        kill_process(helper, Signal::KILL).unwrap();
        wait_until("the helper is gone", || !host.processes().contains(&helper));
    }
    server.close_input();
    client.close_input();
    Process::finish_both(server, client);
}

/// The helper's successor takes calls and says nothing, as a stopped one would.
fn silent_helper() {
    let host = Host::loopback_only();
    let rping = |role| host.root(&format!("softrdma run -- rping {role} -a 127.0.0.1 -C 1"));
    let listens = || host.root("softrdma devices --json").finish().contains("7174");
    let mut server = rping("-s");
    server.wait_until("listens", |_| listens());
    server.signal(Signal::STOP);
    let status = || std::fs::read_to_string(format!("/proc/{}/status", server.id())).unwrap();
    wait_until("the server has stopped", || status().contains("T (stopped)"));
    kill_process(host.helper().expect("no helper"), Signal::KILL).unwrap();

    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let open = || net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None);
    let (successor, name) =
        (host.enter(open).unwrap(), format!("softrdma/{}/helper", softrdma_host::outer_user()));
    let name = SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap();
    wait_until("the helper's name is free", || net::bind(&successor, &name).is_ok());
    net::listen(&successor, 8).unwrap();
    server.signal(Signal::CONT);
    let mut caller = None;
    server.wait_until("calls", |_| {
        caller = net::accept_with(&successor, flags).ok();
        caller.is_some()
    });
    // The device's thread answers this.
    host.root(&format!("softrdma fault {} port up", server.id())).finish();

    drop((successor, caller));
    server.wait_until("listens again", |_| listens());
    Process::finish_both(server, rping("-c"));
}

/// Linux's side of each case also shows that the case expects what Linux does.
fn against_linux(server: Server) {
    let (program, linux) = (c_program(PROGRAM), Linux::up());
    run_both(&linux, server, SIDE_CHANNEL, |gid, address| {
        let role = address.map(|address| format!("-s {address}")).unwrap_or_default();
        let root = if gid == linux.gid { "/host" } else { "" };
        format!("{root}{program} -g {gid} {role} linux_")
    });
}
