//! `softrdma 9p serve`, against Linux's client, diod's tools and single messages.

#[allow(dead_code, reason = "the server's own tests use the rest")]
#[path = "../../../services/9p/server/tests/server/peer.rs"]
pub mod peer;

use std::fs::{self, Permissions};
use std::net::{IpAddr, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rustix::io::Errno;
use rustix::process::Signal;
use softrdma_ninep_protocol::*;

use self::peer::{Peer, READ, ROOT, WRITE, range};
use crate::commands::assert_fails;
use crate::harness::{self, Host, Linux, Network, Process, Suite, project_file, wait_until};
use crate::ninep_client::site;

pub const SERVE: &str = "softrdma 9p serve . --tcp 127.0.0.1:5641";

pub fn register(suite: &mut Suite) {
    let mut add = |name: &str, needs: &[&str], test: fn()| {
        suite.add(&format!("ninep_server::{name}"), needs, test);
    };
    let (root, image) = (harness::ROOT, Linux::image());
    add("mistakes_are_named", &[], mistakes_are_named);
    add("diodls_and_diodcat", &["diodls", "diodcat"], diodls_and_diodcat);
    add("allow_admits_one_host_of_two", &[], allow_admits_one_host_of_two);
    add("acts_as_its_user", &[root], acts_as_its_user);
    add("root_lends_none_of_its_powers", &[root], root_lends_none_of_its_powers);
    add("root_lends_them_when_told", &[root], root_lends_them_when_told);
    add("a_vanished_client_leaves_nothing", &["prlimit"], a_vanished_client_leaves_nothing);
    add("a_returned_fsync_survives_sigkill", &["strace"], a_returned_fsync_survives_sigkill);
    add("linux::msize_fits_the_socket", &[&image], linux_mounts);
    suite.waiting(|suite| {
        let name = "ninep_server::a_silent_host_loses_its_locks";
        suite.add(name, &site::needs(&["flock", "prlimit"]), a_silent_host_loses_its_locks);
    });
}

pub fn ready(mut server: Process) -> Process {
    server.wait_for_output("listening on");
    server
}

pub fn connect(host: &Host) -> Peer {
    Peer::over_tcp(host.enter(|| TcpStream::connect("127.0.0.1:5641")).unwrap()).attached()
}

fn mode_of(host: &Host, name: &str) -> u32 {
    fs::symlink_metadata(host.directory().join(name)).unwrap().mode() & 0o7777
}

fn with_mode(mode: u32) -> Changes {
    Changes { mode, ..Changes::default() }
}

fn mistakes_are_named() {
    let host = Host::loopback_only();
    assert_fails(
        host.user("softrdma 9p serve missing"),
        r#"cannot export "missing": No such file"#,
    );
    assert_fails(host.user("softrdma 9p serve /dev/null"), "Not a directory");
    assert_fails(host.user("softrdma 9p serve . --tcp 5641"), "as in 127.0.0.1:5641");
    let mut server = ready(host.user(SERVE));
    assert_fails(host.user("softrdma 9p serve ."), "cannot listen at 127.0.0.1:5640");
    assert_fails(
        host.user(&format!("{SERVE} --listen LOCALHOST:1")),
        "cannot listen for TCP at 127.0.0.1:5641",
    );
    let peer = connect(&host);
    server.signal(Signal::TERM);
    server.finish();
    peer.assert_disconnected();
}

fn diodls_and_diodcat() {
    let host = Host::loopback_only();
    let text = "a line\n".repeat(100_000);
    fs::create_dir(host.directory().join("sub")).unwrap();
    fs::write(host.directory().join("sub/text"), &text).unwrap();
    let _server = ready(host.user(&format!("{SERVE} --read-only")));
    let run = |tool, rest| host.user(&format!("{tool} -s 127.0.0.1:5641 {rest}")).finish();
    assert!(run("diodcat", "-a / sub/text") == text);
    assert_eq!(run("diodls", "-a /sub"), "text\n");
    let listing = run("diodls", "-l -a /") + &run("diodls", "-l -a / sub");
    assert!(listing.contains(" 700000 ") && !listing.contains("diodls:"), "{listing}");
    assert_eq!(connect(&host).create("new", WRITE, 0o600), Err(Errno::ROFS));
}

fn allow_admits_one_host_of_two() {
    let network = Network::new(3);
    let [host, allowed, other] = &network.hosts[..] else { unreachable!() };
    let networks =
        format!("--allow ::ffff:{}/128 --allow {}/128,10.0.0.0/8", allowed.ipv4, allowed.ipv6);
    let mut server = ready(host.user(&format!("softrdma 9p serve . --tcp [::]:5641 {networks}")));
    for address in [IpAddr::from(host.ipv4), host.ipv6.into()] {
        let connect = |client: &Host| {
            Peer::over_tcp(client.enter(|| TcpStream::connect((address, 5641))).unwrap())
        };
        connect(allowed).attached();
        connect(other).assert_disconnected();
    }
    server.wait_for_output("the address is not on the allow list");
}

fn acts_as_its_user() {
    let host = Host::loopback_only();
    for (name, mode) in [("private", 0o600), ("shared", 0o666)] {
        fs::write(host.directory().join(name), "root's").unwrap();
        fs::set_permissions(host.directory().join(name), Permissions::from_mode(mode)).unwrap();
    }
    let _server = ready(host.user(&format!("prlimit --fsize=1000000000 {SERVE}")));
    let peer = connect(&host);
    assert_eq!(peer.open("private", READ), Err(Errno::ACCESS));
    // As Linux truncates.
    let truncation = ChangeMask::SIZE | ChangeMask::MODIFIED | ChangeMask::CHANGED;
    peer.change(peer.fid("shared"), truncation, Changes::default()).unwrap();

    // What is open stays usable, whatever its mode.
    let fid = peer.create("mine", WRITE, 0o4000).unwrap();
    assert_eq!(fs::metadata(host.directory().join("mine")).unwrap().uid(), 65534);
    assert_eq!(mode_of(&host, "mine"), 0o4000);
    peer.write(fid, 0, b"data").unwrap();
    peer.change(fid, truncation, Changes { size: 2, ..Changes::default() }).unwrap();
    assert_eq!(peer.lock(fid, LockKind::Write, range(1, 0, 0)), Ok(true));
    assert_eq!(peer.write(fid, 1 << 30, b"far"), Err(Errno::FBIG));
    assert_eq!(peer.read(fid, 0, 9).unwrap(), b"da");

    peer.ask(Request::Mkdir { directory: ROOT, name: b"blind", mode: 0o400, gid: 0 }).unwrap();
    let fid = peer.open("blind", READ).unwrap();
    peer.ask(Request::ReadDir { fid, offset: 0, count: 999 }).unwrap();
}

fn root_lends_none_of_its_powers() {
    let host = Host::loopback_only();
    let setup = "mknod null c 1 3; for name in a b c; do echo > $name; chmod 6755 $name; done";
    host.root(&format!("sh -ec '{setup}'")).finish();
    let _server = ready(host.root(SERVE));
    let peer = connect(&host);
    let refused = |outcome: Result<(), Errno>| assert_eq!(outcome, Err(Errno::PERM));
    for mode in [0o20600, 0o60600, 0o104755, 0o2755] {
        refused(peer.make_node("new", mode));
    }
    refused(peer.open("null", READ).map(drop));
    refused(peer.create("null", WRITE, 0o600).map(drop));
    refused(peer.change(peer.fid("null"), ChangeMask::MODE, with_mode(0o666)));
    refused(peer.change(peer.fid("null"), ChangeMask::UID, Changes { uid: 1, ..with_mode(0) }));
    let plain = peer.create("plain", WRITE, 0o755).unwrap();
    for mode in [0o4755, 0o2755] {
        refused(peer.create("new", WRITE, mode).map(drop));
        refused(peer.change(plain, ChangeMask::MODE, with_mode(mode)));
    }
    for name in ["security.capability", "trusted.a"] {
        refused(peer.set_attribute("plain", name, b"value", XattrFlags::empty()));
    }
    for name in ["null", "a"] {
        refused(
            peer.ask(Request::Link { directory: ROOT, fid: peer.fid(name), name: b"new" })
                .map(drop),
        );
    }
    assert!(!host.directory().join("new").exists());

    peer.write(peer.open("a", WRITE).unwrap(), 0, b"mine").unwrap();
    peer.open("b", WRITE | OpenFlags::TRUNCATE).unwrap();
    peer.change(peer.fid("c"), ChangeMask::SIZE, Changes::default()).unwrap();
    assert_eq!(["a", "b", "c", "plain"].map(|name| mode_of(&host, name)), [0o755; 4]);
    peer.change(ROOT, ChangeMask::MODE, with_mode(0o3777)).unwrap();
}

fn root_lends_them_when_told() {
    let host = Host::loopback_only();
    let _server = ready(host.root(&format!("{SERVE} --allow-devices --allow-set-id")));
    let peer = connect(&host);
    peer.make_node("null", 0o20600).unwrap();
    assert_eq!(
        fs::metadata(host.directory().join("null")).unwrap().rdev(),
        rustix::fs::makedev(1, 3)
    );
    // The file system may be mounted with `nodev`.
    let locally = fs::File::open(host.directory().join("null"));
    assert_eq!(peer.open("null", WRITE).is_ok(), locally.is_ok());
    peer.write(peer.create("program", WRITE, 0o4755).unwrap(), 0, b"code").unwrap();
    assert_eq!(mode_of(&host, "program"), 0o4755);
}

fn a_vanished_client_leaves_nothing() {
    let host = Host::loopback_only();
    let server = ready(host.user(&format!("prlimit --nofile=1024 {SERVE}")));
    crate::limits::cap_memory(&host, &server, 128);
    let other = connect(&host);
    let shared = other.create("file", WRITE, 0o600).unwrap();
    other.make_node("fifo", 0o10600).unwrap();
    let count = |what| fs::read_dir(format!("/proc/{}/{what}", server.id())).unwrap().count();
    let before = [count("fd"), count("task")];
    let rounds = [(); 2].map(|()| {
        let greedy = connect(&host);
        let (fid, fifo) = (greedy.open("file", WRITE).unwrap(), greedy.fid("fifo"));
        assert_eq!(greedy.lock(fid, LockKind::Write, range(1, 0, 0)), Ok(true));
        let held = (0..1024).take_while(|_| greedy.walk(ROOT, "file").is_ok()).count();
        assert_eq!(greedy.walk(ROOT, "file"), Err(Errno::MFILE));
        (10..14).for_each(|fid| greedy.ask(Request::Clunk { fid: Fid(fid) }).map(drop).unwrap());
        (0..4).for_each(|tag| greedy.send(Tag(tag), Request::Open { fid: fifo, flags: READ }));
        greedy.ask(Request::StatFs { fid }).unwrap();
        connect(&host).open("file", READ).unwrap();

        drop(greedy);
        wait_until("all is freed", || count("fd") <= before[0] && count("task") <= before[1]);
        held
    });
    assert!(rounds[0] > 300 && rounds[1] == rounds[0], "{rounds:?}");
    assert_eq!(other.lock(shared, LockKind::Write, range(1, 0, 0)), Ok(true));
}

/// Over RDMA, over an idle TCP connection, and over one with a reply on its way. Meanwhile a client
/// that agrees on no version runs out of time.
fn a_silent_host_loses_its_locks() {
    let network = Network::new(2);
    let [host, client] = &network.hosts[..] else { unreachable!() };
    let address = host.ipv4;
    site::shell(host, "touch rdma idle busy; mkfifo fifo").finish();
    let serve = format!("softrdma 9p serve . --listen {address} --tcp 0.0.0.0:5641");
    let server = ready(site::start(host, &serve));
    crate::limits::cap_memory(host, &server, 128);
    let mute = Peer::over_tcp(host.enter(|| TcpStream::connect("127.0.0.1:5641")).unwrap());
    let _mount = site::mount(client, &address.to_string(), "mnt");
    let mut holder = site::start(client, "flock mnt/rdma sh -c 'echo held; sleep 999'");
    holder.wait_for_output("held");
    let [_idle, busy] = ["idle", "busy"].map(|name| {
        let peer = Peer::over_tcp(client.enter(|| TcpStream::connect((address, 5641))).unwrap());
        let peer = peer.attached();
        let fid = peer.open(name, WRITE).unwrap();
        assert_eq!(peer.lock(fid, LockKind::Write, range(1, 0, 0)), Ok(true));
        peer
    });
    busy.send(Tag(1), Request::Open { fid: busy.fid("fifo"), flags: READ });
    busy.ask(Request::StatFs { fid: ROOT }).unwrap();
    let other = connect(host);
    let files = ["rdma", "idle", "busy"].map(|name| (name, other.open(name, WRITE).unwrap()));
    let is_free = |fid| other.lock(fid, LockKind::Write, range(1, 0, 0)).unwrap();
    assert!(!files.iter().any(|&(_, fid)| is_free(fid)));

    client.root("ip link set eth0 down").finish();
    other.open("fifo", OpenFlags::WRITE_ONLY).unwrap();
    for (name, fid) in files {
        wait_until(&format!("the lock on {name} ends"), || is_free(fid));
    }
    mute.assert_disconnected();
}

/// The page cache outlives the process, so the order of its system calls is the real proof.
fn a_returned_fsync_survives_sigkill() {
    let host = Host::loopback_only();
    let calls =
        "-e trace=pwrite64,fsync,fdatasync,sendto -e inject=fsync,fdatasync:delay_enter=200ms";
    let mut server = ready(host.user(&format!("strace -D -f -xx -o trace {calls} {SERVE}")));
    let peer = connect(&host);
    let fid = peer.create("file", WRITE, 0o644).unwrap();
    for (offset, durability) in [(0, Durability::All), (4, Durability::Data)] {
        peer.write(fid, offset, b"data").unwrap();
        peer.ask(Request::Fsync { fid, durability }).unwrap();
    }
    server.signal(Signal::KILL);
    server.wait();
    assert_eq!(fs::read(host.directory().join("file")).unwrap(), b"datadata");

    let trace = || fs::read_to_string(host.directory().join("trace")).unwrap();
    wait_until("the trace is whole", || trace().contains("killed by SIGKILL"));
    let event = |line: &str| match line {
        _ if line.contains("pwrite64(") => Some("write"),
        _ if line.contains("fsync") && line.contains("= 0") => Some("fsync"),
        _ if line.contains("fdatasync") && line.contains("= 0") => Some("fdatasync"),
        _ => line.contains(r#""\x07\x00\x00\x00\x33"#).then_some("Rfsync"),
    };
    let events: Vec<_> = trace().lines().filter_map(event).collect();
    assert_eq!(events, ["write", "fsync", "Rfsync", "write", "fdatasync", "Rfsync"]);
}

fn linux_mounts() {
    const STOCK_BUFFER: u32 = 212_992;
    let linux = Linux::up();
    let (host, script) = (&linux.host, project_file("tests/9p/linux-client"));
    let export = host.directory().join("export");
    host.user("mkdir export").finish();
    let options = format!("--listen {} --socket-buffer {STOCK_BUFFER}", host.ipv4);
    let _server = ready(host.user(&format!("softrdma 9p serve export {options}")));
    let (script, export) = (script.display(), export.display());
    let mut client = linux.start(&format!("/host{script} {} /host{export}", host.ipv4));
    // Each stage has its own share of patience.
    for stage in ["copied", "compared", "changed", "removed", "outwaited"] {
        client.wait_for_output(stage);
    }
    let output = client.finish();
    let mounts: Vec<_> = output.lines().filter(|line| line.contains("trans=rdma")).collect();
    let is_capped = |line: &&str| line.contains(&format!("msize={}", STOCK_BUFFER / 2));
    assert_eq!(mounts.iter().map(is_capped).collect::<Vec<_>>(), [true, true], "{output}");
    assert_eq!(host.user("ls -A export").finish(), "");
}
