//! Places that refuse something.

use std::fs;
use std::net::UdpSocket;
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketType};

use crate::commands::assert_fails;
use crate::harness::{
    COMPILER, Host, HostPair, Listener, Network, Process, Setting, Suite, c_program, compile,
    configure, wait_until,
};
use crate::observing::doctor::assert_finds;
use crate::tools::{SIDE_CHANNEL, check_pingpong};

const CASES: &str = "rc_every_length rc_atomics ud_reply";
const RPING_PORT: Listener = Listener::Cm(7174);
const OWN_PROCESS_IDS: &str = "unshare --pid --fork --kill-child --mount-proc";

pub fn register(suite: &mut Suite) {
    let mut add = |name: &str, needs: &[&str], test: fn()| {
        suite.add(&format!("restricted::{name}"), &[COMPILER, &["rping"], needs].concat(), test);
    };
    add("process_vm_is_refused", &[], process_vm_is_refused);
    add("process_vm_is_fatal", &[], process_vm_is_fatal);
    add("userfaultfd_is_refused", &[], userfaultfd_is_refused);
    add("no_udp_offload", &[], no_udp_offload);
    add("ipv6_only", &[], ipv6_only);
    add("read_only_home", &[], read_only_home);
    add("port_is_taken", &[], port_is_taken);
    add("pid_namespaces", &[], pid_namespaces);
    add("another_build::rings", &["ibv_rc_pingpong"], another_builds_rings);
    add("another_build::helper", &[], another_builds_helper);
    add("another_build::control", &[], another_builds_control);
}

/// See `tests/c/refuse.c`.
fn refusing(what: &str) -> String {
    format!("{} {what}", compile("refuse", "cc refuse.c"))
}

/// Checks every byte between two programs, which `launch` starts.
#[track_caller]
fn verify(pair: &HostPair, launch: impl Fn(&Host, &str) -> Process) {
    let program = c_program("transfers");
    let mut server = launch(pair.server(), &format!("{program} {CASES}"));
    server.wait_until("listens", |_| pair.server().has(SIDE_CHANNEL));
    let client = launch(pair.client(), &format!("{program} -s {} {CASES}", pair.address()));
    for side in &Process::finish_both(server, client) {
        assert!(side.output().lines().all(|line| line.starts_with("ok ")));
    }
}

/// rping's client sleeps while the server reads and writes its memory, which invites direct copies.
fn rping(role: &str, address: impl std::fmt::Display) -> String {
    format!("rping -C 20 -S 3000 -v -V {role} -a {address}")
}

#[track_caller]
fn check_rping(server: Process, client: Process) -> [Process; 2] {
    let sides = Process::finish_both(server, client);
    for side in &sides {
        assert_eq!(side.output().matches("ping data: rdma-ping-").count(), 20);
    }
    sides
}

fn process_vm_is_refused() {
    let (pair, sandbox) = (HostPair::new(Setting::Local), refusing("process_vm"));
    let launch =
        |host: &Host, program: &str| host.user(&format!("{sandbox} softrdma run -- {program}"));
    verify(&pair, launch);
    let host = pair.server();
    let server = host.serve(&format!("{sandbox} {}", rping("-s", host.ipv4)), RPING_PORT);
    check_rping(server, launch(host, &rping("-c", host.ipv4)));
    let doctor = host.user(&format!("{sandbox} softrdma doctor"));
    assert_finds(doctor, &[("warn  single copy", "not permitted")]);
}

/// As systemd's `SystemCallFilter` has it. The doctor's cure must work.
fn process_vm_is_fatal() {
    let (host, sandbox) = (Host::loopback_only(), refusing("process_vm_fatally"));
    let doctor = |options| host.user(&format!("{sandbox} softrdma doctor {options}"));
    assert_finds(doctor(""), &[("FAIL  single copy", "SIGSYS"), (" ", "--no-single-copy")]);
    assert_finds(doctor("--no-single-copy"), &[("ok    single copy", "")]);
    let side = |role| format!("env SOFTRDMA_NO_SINGLE_COPY=1 {sandbox} {}", rping(role, host.ipv4));
    check_rping(host.serve(&side("-s"), RPING_PORT), host.verbs(&side("-c")));
}

/// Alone, and with the kernel's copies refused too, as in a container.
fn userfaultfd_is_refused() {
    let (host, alone) = (Host::loopback_only(), refusing("userfaultfd"));
    for sandbox in [&alone, &format!("{alone} {}", refusing("process_vm"))] {
        // Long enough to cover whole pages.
        let side = |role| {
            let rping = format!("{} -S 20000", rping(role, host.ipv4));
            format!("env SOFTRDMA_SHARE_PAGES=1 SOFTRDMA_LOG=debug {sandbox} {rping}")
        };
        for side in check_rping(host.serve(&side("-s"), RPING_PORT), host.verbs(&side("-c"))) {
            assert!(side.output().contains("no pages will be shared"));
        }
    }
}

/// GSO batches are split before they leave, and no socket may ask for them to be joined.
fn no_udp_offload() {
    let (pair, sandbox) = (HostPair::new(Setting::Veth), refusing("udp_offload"));
    for host in [pair.server(), pair.client()] {
        host.root("ip link set eth0 gso_max_segs 1").finish();
    }
    verify(&pair, |host, program| host.user(&format!("{sandbox} softrdma run -- {program}")));
    let doctor = pair.server().user(&format!("{sandbox} softrdma doctor"));
    assert_finds(doctor, &[("ok    port 4791", ""), ("warn  offloads", "Protocol not available")]);
}

/// Not even loopback has an IPv4 address, and no option says so.
fn ipv6_only() {
    let network = Network::new(2);
    let [here, there] = &network.hosts[..] else { unreachable!() };
    for host in [here, there] {
        configure(host, "ip -4 address flush dev eth0; ip -4 address flush dev lo");
    }
    let server = there.serve(&rping("-s", there.ipv6), RPING_PORT);
    assert_finds(here.user(&format!("softrdma doctor {}", there.ipv6)), &[("ok    host", "")]);
    check_rping(server, here.verbs(&rping("-c", there.ipv6)));

    assert!(here.user("softrdma bench --link udp").finish().contains("verified every byte"));
    here.user("truncate -s 1M disk").finish();
    let mut target = here.user("softrdma iser serve disk");
    target.wait_for_output("listening at [::1]:3260");
    let mut server = here.user("softrdma 9p serve . --prometheus 9100");
    server.wait_for_output("listening on [::1]:5640");
    assert!(server.output().contains("http://[::1]:9100/"));
    assert!(here.user("softrdma 9p ls 9p://[::1]/").finish().contains("disk"));
}

fn read_only_home() {
    let host = Host::loopback_only();
    host.user("mkdir -p home/.cache").finish();
    host.root("mount --bind -o ro home home").finish();
    let side = |role| {
        let home = host.directory().join("home");
        host.user(&format!("env HOME={} softrdma run -- {}", home.display(), rping(role, "::1")))
    };
    let mut server = side("-s");
    server.wait_until("listens", |_| host.has(RPING_PORT));
    check_rping(server, side("-c"));
}

/// A C program must fail, with one line of ours, which has all of `words`.
#[track_caller]
fn assert_explains(mut program: Process, words: &[&str]) {
    assert!(!program.wait().success());
    let output = program.output();
    let ours: Vec<_> = output.lines().filter(|line| line.starts_with("softrdma:")).collect();
    assert!(matches!(ours[..], [line] if words.iter().all(|word| line.contains(word))), "{output}");
}

fn port_is_taken() {
    let host = Host::loopback_only();
    let _holder = host.enter(|| UdpSocket::bind("127.0.0.1:4791").unwrap());
    assert_explains(
        host.verbs_with("--link udp", &rping("-s", host.ipv4)),
        &["4791 of 127.0.0.1 is taken", "--address"],
    );
    check_rping(
        host.serve(&rping("-s", host.ipv4), RPING_PORT),
        host.verbs(&rping("-c", host.ipv4)),
    );
    let side = |role| format!("env SOFTRDMA_ADDRESS=127.0.0.2 {}", rping(role, "127.0.0.2"));
    check_rping(host.serve(&side("-s"), RPING_PORT), host.verbs(&side("-c")));
}

/// Both sides have the same process id, and neither can see the other. The helper ends with the
/// namespace of whichever started it.
fn pid_namespaces() {
    let pair = HostPair::new(Setting::Local);
    let apart = |host: &Host, program: &str| {
        host.root(&format!("{OWN_PROCESS_IDS} softrdma run -- {program}"))
    };
    verify(&pair, apart);

    // One sees the other, which must not take an id of its own namespace for that one's.
    let host = pair.server();
    let outside = |program: &str| host.root(&format!("softrdma run -- {program}"));
    let listens = |port: &str| host.root("softrdma devices").finish().contains(port);
    let mut server = apart(host, &rping("-s", host.ipv4));
    server.wait_until("listens", |_| listens(":7174"));
    let mut survivor = outside(&rping("-p 7175 -s", host.ipv4));
    survivor.wait_until("listens", |_| listens(":7175"));
    check_rping(server, outside(&rping("-c", host.ipv4)));
    survivor.wait_until("listens again", |_| listens(":7175"));
    check_rping(survivor, apart(host, &rping("-p 7175 -c", host.ipv4)));
}

/// The version of the shared memory's layout is in the name of a socket, so a library in which
/// that name is changed behaves as one of another version does.
fn another_builds_rings() {
    let host = Host::loopback_only();
    host.user("mkdir other").finish();
    let other = format!("env XDG_CACHE_HOME={}/other softrdma run --", host.directory().display());
    let preload = host.user(&format!("{other} printenv LD_PRELOAD")).finish();
    let library = preload.split(':').next().unwrap();
    let mut bytes = fs::read(library).unwrap();
    let places: Vec<_> =
        (0..bytes.len()).filter(|at| bytes[*at..].starts_with(b"rings/")).collect();
    places.into_iter().for_each(|at| bytes[at] = b'L');
    fs::write(library, bytes).unwrap();

    let server = host.serve(&rping("-s", host.ipv4), RPING_PORT);
    let client = host.user(&format!("env SOFTRDMA_LOG=debug {other} {}", rping("-c", host.ipv4)));
    let [_, client] = check_rping(server, client);
    assert!(client.output().contains("over UDP"));
    let tool = "ibv_ud_pingpong -g 0 -c -e -n 50";
    let server = host.serve(tool, SIDE_CHANNEL);
    let client = host.user(&format!("{other} {tool} 127.0.0.1"));
    check_pingpong(&Process::finish_both(server, client), 50);
}

/// Holds one of softrdma's names for the tests' own user, as a later version would.
struct LaterVersion(OwnedFd);

impl LaterVersion {
    const VERSION: u8 = 99;

    fn listen(host: &Host, leaf: &str) -> Self {
        let name = format!("softrdma/{}/{leaf}", softrdma_host::outer_user());
        let socket = host.enter(|| net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None));
        let socket = socket.unwrap();
        net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap()).unwrap();
        net::listen(&socket, 16).unwrap();
        rustix::io::ioctl_fionbio(&socket, true).unwrap();
        Self(socket)
    }

    /// Tells each caller its version until `caller` has ended. Only a helper speaks first.
    fn answer(&self, mut caller: Process, speaks_first: bool) -> Process {
        let mut kept = Vec::new();
        wait_until("the caller ends", || {
            if let Ok(connection) = net::accept(&self.0) {
                if !speaks_first {
                    let _ = net::recv(&connection, &mut [0; 64], RecvFlags::empty());
                }
                let _ = net::send(&connection, &[Self::VERSION], SendFlags::NOSIGNAL);
                kept.push(connection);
            }
            caller.has_ended()
        });
        caller
    }
}

fn another_builds_helper() {
    let host = Host::loopback_only();
    let helper = LaterVersion::listen(&host, "helper");
    let run = |command: &str| helper.answer(host.root(&format!("softrdma {command}")), true);
    let words = ["another version of softrdma", "protocol 99", "end the programs that use it"];
    for command in [&format!("run -- {}", rping("-s", host.ipv4)), "9p serve .", "devices"] {
        assert_explains(run(command), &words);
    }
    assert_finds(run("doctor"), &[("FAIL  port 4791", words[0]), (" ", "End the programs")]);
}

fn another_builds_control() {
    let host = Host::loopback_only();
    let device = LaterVersion::listen(&host, "control/1");
    let run = |command: &str| device.answer(host.root(&format!("softrdma {command}")), false);
    assert!(run("top --json --interval 50ms").finish().contains(r#""status": "other_version""#));
    let complaint = "runs another version of softrdma (protocol 99";
    assert_fails(run(&format!("fault {} fatal", std::process::id())), complaint);
}
