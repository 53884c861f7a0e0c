//! What ordinary life does to a program's memory, its process and its host.

use std::time::Duration;

use softrdma::{DeviceEvent, DeviceOptions};

use crate::harness::{
    COMPILER, Host, HostPair, Linux, Listener, Process, ROOT, Setting, Suite, TIMEOUT, c_program,
    compile, configure, wait_until,
};
use crate::linux::{Server, run_both};
use crate::tools::SIDE_CHANNEL;
use crate::verifiers::verify;

const PROGRAM: &str = "steady";
const TCMALLOC: &str = "/usr/include/gperftools/tcmalloc.h";
const JEMALLOC: &str = "/usr/include/jemalloc/jemalloc.h";
pub const UNMAPPING: &str = "linux_memory_ memory_";

pub fn register(suite: &mut Suite) {
    let mut add = |name: &str, settings, needs: &[&str], cases: &'static str| {
        suite.add_each(
            &format!("steady::{name}"),
            settings,
            &[COMPILER, needs].concat(),
            move |setting| {
                verify(&HostPair::new(setting), PROGRAM, cases);
            },
        );
    };
    add("unmapping", &[Setting::Local, Setting::Pages, Setting::Veth], &[], UNMAPPING);
    add("stopped_peer", Setting::MAIN, &[], "linux_stopped_ stopped_");
    add("gdb", &[Setting::Local, Setting::Veth], &["gdb"], "gdb_");
    add("stopped_writer", &[Setting::Local], &[], "local_");
    let as_root = &[COMPILER, &[ROOT]].concat();
    suite.add_each("steady::daemons", &[Setting::Local, Setting::Udp], as_root, daemons);
    suite.add(
        "steady::other_allocators",
        &[COMPILER, &[TCMALLOC, JEMALLOC]].concat(),
        other_allocators,
    );
    suite.add("steady::real_time_spinner", &[ROOT, "ib_write_lat", "chrt"], real_time_spinner);
    suite.add("steady::host_changes", as_root, host_changes);
    suite.add("steady::services_follow_addresses", &["qemu-io"], services_follow_addresses);
    suite.add(
        "steady::a_local_run_opens_no_port",
        &["rping", "ib_write_bw"],
        a_local_run_opens_no_port,
    );
    suite.add("linux::steady", &[COMPILER, &[&Linux::image()]].concat(), on_linux);
}

/// Linked with the program, they come after our wrappers, and their blocks are not glibc's.
fn other_allocators() {
    for library in ["tcmalloc_minimal", "jemalloc"] {
        let sources = "steady/*.c support/*.c -pthread -lrdmacm -libverbs";
        let program = compile(library, &format!("cc {sources} -Wl,--no-as-needed -l{library}"));
        let (host, cases) = (
            Host::loopback_only(),
            "linux_memory_that_is_unmapped linux_memory_that_stays memory_",
        );
        let server = host.serve(&format!("{program} {cases}"), SIDE_CHANNEL);
        Process::finish_both(server, host.verbs(&format!("{program} -s 127.0.0.1 {cases}")));
    }
}

fn daemon() -> String {
    c_program("daemon")
}

fn daemons(setting: Setting) {
    for habit in ["closefrom", "setuid", "chroot", "daemon", "pthread_exit"] {
        let pair = HostPair::new(setting);
        let (host, program) = (pair.server(), daemon());
        // `cat` ends only when the last descendant has.
        let command = format!("softrdma run {} -- {program} {habit} {}", host.options, host.ipv4);
        assert_eq!(
            host.root(&format!("bash -o pipefail -c '{command} | cat'")).finish(),
            "works\n",
            "{habit}"
        );
    }
}

/// Each write needs the device's thread, which inherits the spinner's core and priority.
fn real_time_spinner() {
    let pair = HostPair::new(Setting::Veth);
    let (host, tool) = (pair.server(), "ib_write_lat -F -n 20");
    let core =
        (0..).find(|core| rustix::thread::sched_getaffinity(None).unwrap().is_set(*core)).unwrap();
    let mut server = host.root(&format!("softrdma run -- chrt --fifo 1 taskset -c {core} {tool}"));
    server.wait_until("listens", |_| host.has(SIDE_CHANNEL));
    Process::finish_both(server, pair.client().verbs(&format!("{tool} {}", host.ipv4)));
}

fn host_changes() {
    let pair = HostPair::new(Setting::Veth);
    let (host, program) = (pair.server(), c_program("host_changes"));
    host.root(&format!("softrdma run -- {program} eth0")).finish();

    let device = pair.client().enter(|| DeviceOptions::new().open()).unwrap();
    let (events, added) = (device.events().unwrap(), [198, 51, 100, 9].into());
    let await_event = |wanted| while events.next(TIMEOUT).unwrap() != wanted {};
    configure(pair.client(), &format!("ip address add {added}/32 dev eth0"));
    while !device.current_addresses().contains(&added) {
        await_event(DeviceEvent::AddressesChanged);
    }
    for (state, event) in [("down", DeviceEvent::PortDown), ("up", DeviceEvent::PortUp)] {
        configure(pair.client(), &format!("ip link set eth0 {state}"));
        await_event(event);
    }
    assert_ne!(events.next(Duration::ZERO), Some(DeviceEvent::PortDown));
}

fn open_ports(host: &Host) -> String {
    host.root("ss -Hanu").finish()
}

fn services_follow_addresses() {
    let pair = HostPair::new(Setting::Veth);
    let (host, client) = (pair.server(), pair.client());
    let (name, late) = ("iqn.2000-01.com.example:disk", "203.0.113.101");
    host.user("truncate -s 1M disk").finish();
    let mut target =
        host.user(&format!("softrdma iser serve disk --listen 0.0.0.0 --target {name}"));
    target.wait_for_output("listening");
    configure(host, &format!("ip address add {late}/24 dev eth0"));
    target.wait_until("hears the address", |_| open_ports(host).contains(&format!("{late}:4791")));

    let mut bridge = client.user(&format!("softrdma iser nbd iser://{late}/{name}/0 --socket nbd"));
    bridge.wait_for_output("listening");
    let run = |command| {
        client
            .user(&format!("qemu-io -f raw -c '{command} -P 7 0 4k' nbd+unix:///?socket=nbd"))
            .finish()
    };
    run("write");
    configure(client, "ip -4 address flush dev eth0; ip address add 203.0.113.102/24 dev eth0");
    assert!(run("read").starts_with("read 4096/4096"));
}

fn a_local_run_opens_no_port() {
    let pair = HostPair::new(Setting::Local);
    let host = pair.server();
    let runs = [
        ("ib_write_bw -F -D 60", SIDE_CHANNEL, "ib_write_bw -F -D 60 127.0.0.1"),
        ("rping -s -a 127.0.0.1", Listener::Cm(7174), "rping -c -a 127.0.0.1"),
    ];
    for (server, listener, client) in runs {
        let _server = host.serve(server, listener);
        host.verbs(&format!("env SOFTRDMA_LOG=debug {client}"))
            .wait_for_output("over shared memory");
        assert!(open_ports(host).lines().all(|socket| socket.contains(" 127.0.0.1:")));
    }
    let _server = host.serve("rping -s -p 7175", Listener::Cm(7175));
    wait_until("the port is open", || open_ports(host).contains(&format!("{}:4791", host.ipv4)));
}

/// Linux's own stack must pass what the cases expect of ours.
fn on_linux() {
    let (program, linux) = (c_program(PROGRAM), Linux::up());
    run_both(&linux, Server::Linux, SIDE_CHANNEL, |gid, address| {
        let role = address.map(|address| format!("-s {address}")).unwrap_or_default();
        let root = if gid == linux.gid { "/host" } else { "" };
        format!("{root}{program} -t 18 -g {gid} {role} linux_")
    });
    // Unlike an adapter, rxe posts through a system call, which it refuses after `daemon`.
    let command = format!("/host{} pthread_exit {} {}", daemon(), Linux::ADDRESS, linux.gid);
    assert_eq!(linux.start(&command).finish(), "works\n");
}
