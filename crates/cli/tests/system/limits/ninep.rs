//! Greedy clients of a 9P server whose memory is capped.

use std::fs;
use std::iter;
use std::time::Duration;

use rustix::io::Errno;
use softrdma_ninep_protocol::*;

use super::cap_memory;
use crate::harness::{Host, Process, Suite, wait_until};
use crate::ninep_server::peer::{Peer, READ, ROOT, WRITE, range};
use crate::ninep_server::{SERVE, connect, ready};

pub fn register(suite: &mut Suite) {
    suite.add("limits::ninep_fids_locks_buffers_and_messages", &["prlimit"], holdings);
    suite.add("limits::ninep_depth", &["prlimit", "python3"], depth);
    suite.add("limits::ninep_waits", &["prlimit"], waits);
    suite.add("limits::ninep_totals", &["prlimit"], totals);
    // Each client leaves as many threads as it takes.
    suite.add("limits::ninep_threads::by_descriptors", &["prlimit", "python3"], || {
        threads(serve(256), &[63, 32]);
    });
    suite.add("limits::ninep_threads::at_most", &["prlimit", "python3"], || {
        threads(serve_with(17_000, 2560), &[&[63; 15][..], &[39, 20]].concat());
    });
}

/// With this many descriptors, all clients share 128 threads and 64 waits.
fn serve(mebibytes: usize) -> (Host, Process) {
    serve_with(2048, mebibytes)
}

fn serve_with(descriptors: usize, mebibytes: usize) -> (Host, Process) {
    let host = Host::loopback_only();
    host.user("sh -ec 'truncate -s 1M file; mkfifo fifo'").finish();
    let server = ready(host.user(&format!("prlimit --nofile={descriptors} {SERVE}")));
    cap_memory(&host, &server, mebibytes);
    (host, server)
}

fn hoard_locks(peer: &Peer, fid: Fid) -> usize {
    let (kind, flags) = (LockKind::Read, LockFlags::empty());
    // Each owner of 63 ranges counts as one more.
    let byte = |number| Request::Lock {
        fid,
        kind,
        flags,
        lock: range(number / 63, 2 * u64::from(number), 1),
    };
    let (granted, error) = peer.exhaust(byte);
    assert_eq!(error, Errno::NOLCK);
    granted
}

fn hoard_fids(peer: &Peer) -> usize {
    let clone = |number| Request::Walk { fid: ROOT, new_fid: Fid(1000 + number), names: vec![] };
    let (granted, error) = peer.exhaust(clone);
    assert_eq!(error, Errno::MFILE);
    granted
}

/// The first get all that one may have, and each of the last half of what is left.
fn totals() {
    let (host, _server) = serve_with(4096, 512);
    let crowd = [(); 17].map(|()| connect(&host));
    let hoard = |(number, peer): (usize, &Peer)| {
        let file = peer.create(&format!("file{number}"), WRITE, 0o600).unwrap();
        (hoard_locks(peer, file), hoard_fids(peer))
    };
    let (locks, fids): (Vec<_>, Vec<_>) = crowd.iter().enumerate().map(hoard).unzip();
    for (held, total) in [(locks, 1 << 16), (fids, 1 << 20)] {
        assert!(held[13] == held[0] && held[16] < held[0] / 3, "{held:?}");
        assert!(held.iter().sum::<usize>() <= total, "{held:?}");
    }
}

fn holdings() {
    let (host, _server) = serve(384);
    let greedy = connect(&host);
    let fid = greedy.open("file", WRITE).unwrap();
    let granted = hoard_locks(&greedy, fid);
    assert!((4000..=4032).contains(&granted), "{granted}");
    assert_eq!(hoard_fids(&greedy), 65_534);

    // Each asks for all the attribute buffers that it may have, and fills them.
    let hoard = |peer: &Peer| {
        let begin = |fid| Request::XattrCreate {
            fid,
            name: b"user.a",
            size: 1 << 16,
            flags: XattrFlags::empty(),
        };
        let fids = iter::repeat_with(|| peer.fid(""));
        let held: Vec<_> = fids.take(99).take_while(|fid| peer.ask(begin(*fid)).is_ok()).collect();
        assert_eq!(peer.ask(begin(peer.fid(""))), Err(Errno::NOMEM));
        held.iter().for_each(|fid| peer.write(*fid, 0, &[1; 1 << 16]).unwrap());
        held.len()
    };
    let crowd = [(); 20].map(|()| connect(&host));
    let held = crowd.each_ref().map(hoard);
    assert_eq!((&held[..15], &held[15..]), (&[63; 15][..], &[39, 19, 10, 5, 2][..]));
    drop(crowd);

    // The replies that it does not take would be twice the cap.
    let read = Request::Read { fid, offset: 0, count: u32::MAX };
    (0..768).for_each(|tag| greedy.send(Tag(tag), read.clone()));
    let other = connect(&host);
    assert_eq!(
        other.read(other.open("file", READ).unwrap(), 0, u32::MAX).unwrap().len(),
        MAX_MSIZE as usize - Reply::READ_DATA
    );
    for size in [MAX_MSIZE + 1, u32::MAX] {
        let peer = connect(&host);
        peer.send_bytes(&size.to_le_bytes());
        peer.assert_disconnected();
    }
    other.ask(Request::Version { msize: MIN_MSIZE, version: VERSION }).unwrap();
    assert_eq!(other.write(ROOT, 0, &[0; MIN_MSIZE as usize]), Err(Errno::MSGSIZE));
}

fn depth() {
    let (host, _server) = serve(64);
    host.user("python3 -c 'import os\nfor _ in range(2049): os.mkdir(\"d\"); os.chdir(\"d\")'")
        .finish();
    let peer = connect(&host);
    let near = peer.new_fid();
    peer.attach(near, &"d/".repeat(2040)).unwrap();
    let deepest = peer.walk(near, &"d/".repeat(8)).unwrap();
    let outcome = peer.walk(peer.walk(deepest, "d").unwrap(), "..");
    // Removing it in this process would take a descriptor for each level.
    host.user("rm -r d").finish();
    assert_eq!(outcome, Err(Errno::NAMETOOLONG));
}

fn waits() {
    let (host, _server) = serve(160);
    let clients = [32, 16].map(|most| {
        let peer = connect(&host);
        let (fids, file) = ([(); 33].map(|()| peer.fid("fifo")), peer.open("file", WRITE).unwrap());
        for (tag, fid) in (0..=most).zip(fids) {
            peer.send(Tag(tag), Request::Open { fid, flags: READ });
        }
        assert_eq!(peer.receive().1, Err(Errno::AGAIN));
        peer.lock(file, LockKind::Write, range(1, 0, 0)).unwrap();
        let wait = Request::Lock {
            fid: file,
            kind: LockKind::Write,
            flags: LockFlags::BLOCK,
            lock: range(2, 0, 0),
        };
        assert_eq!(peer.ask(wait), Ok(Reply::Lock { status: LockStatus::Blocked }));
        (peer, most)
    });
    let _writer = fs::File::options().write(true).open(host.directory().join("fifo")).unwrap();
    for (peer, most) in clients {
        (0..most).for_each(|_| assert!(matches!(peer.receive().1, Ok(Reply::Open { .. }))));
    }
}

/// `shares` are the threads that each client gets beside its first.
fn threads((host, server): (Host, Process), shares: &[usize]) {
    /// Until it ends, whoever opens one of the files waits in the kernel. Each client has its own,
    /// since Linux spins when hundreds wait for one lease.
    const LEASE: &str = "import fcntl, signal, sys
signal.signal(signal.SIGIO, signal.SIG_IGN)
files = [open(str(number), \"w\") for number in range(int(sys.argv[1]))]
for file in files: fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
print(\"leased\", flush=True)
sys.stdin.read()";
    /// A stack for each would be twice the cap.
    const REQUESTS: u16 = 128;
    let mut lease = host.user(&format!("python3 -c '{LEASE}' {}", shares.len()));
    lease.wait_for_output("leased");
    let count = || {
        let tasks = fs::read_dir(format!("/proc/{}/task", server.id())).unwrap().flatten();
        let names = tasks.filter_map(|task| fs::read(task.path().join("comm")).ok());
        names.filter(|name| name == b"9p-client\n").count()
    };
    let mut in_all = 0;
    let stall = |(number, share): (usize, &usize)| {
        in_all += 1 + share;
        let peer = connect(&host);
        let fids: Vec<_> = (0..REQUESTS).map(|_| peer.fid(&number.to_string())).collect();
        for (tag, fid) in (0..).zip(fids) {
            peer.send(Tag(tag), Request::Open { fid, flags: READ });
        }
        wait_until("the client has its threads", || count() >= in_all);
        assert!(peer.connection.receive(Some(Duration::from_millis(100))).unwrap().is_none());
        assert_eq!(count(), in_all);
        peer
    };
    let clients: Vec<_> = shares.iter().enumerate().map(stall).collect();
    lease.close_input();
    for peer in clients {
        (0..REQUESTS).for_each(|_| assert!(matches!(peer.receive().1, Ok(Reply::Open { .. }))));
    }
}
