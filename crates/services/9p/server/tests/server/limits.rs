//! Who is admitted, and how much each may hold. The system tests count descriptors and threads.

use rustix::io::Errno;
use softrdma_ninep_protocol::*;
use softrdma_ninep_server::Options;

use crate::concurrency::start_waiting;
use crate::peer::{READ, ROOT, WRITE, range};
use crate::{Served, eventually};

#[test]
fn fids_are_capped() {
    let served = Served::new();
    let [other, greedy] = served.clients();
    let clone = |number| Request::Walk { fid: ROOT, new_fid: Fid(1000 + number), names: vec![] };
    assert_eq!(greedy.exhaust(clone), (65_535, Errno::MFILE));
    other.open("file", READ).unwrap();
    greedy.ask(Request::Clunk { fid: Fid(1000) }).unwrap();
    greedy.fid("file");
}

#[test]
fn locks_are_capped() {
    let served = Served::new();
    let [other, greedy] = served.clients();
    let (fid, kind, flags) =
        (greedy.open("file", WRITE).unwrap(), LockKind::Read, LockFlags::empty());
    let byte =
        |number| Request::Lock { fid, kind, flags, lock: range(1, 2 * u64::from(number), 1) };
    let (granted, error) = greedy.exhaust(byte);
    // The fid through which they were taken counts too.
    assert!((4064..4096).contains(&granted) && error == Errno::NOLCK, "{granted}, {error}");
    assert_eq!(other.lock(other.open("file", READ).unwrap(), kind, range(1, 0, 0)), Ok(true));
    assert_eq!(greedy.lock(fid, LockKind::Unlock, range(1, 0, 0)), Ok(true));
    assert!(greedy.ask(byte(5000)).is_ok());
}

#[test]
fn attribute_buffers_are_capped() {
    let served = Served::new();
    let [other, greedy] = served.clients();
    let flags = XattrFlags::empty();
    let begin = |fid, size| Request::XattrCreate { fid: Fid(fid), name: b"user.a", size, flags };
    (0..96).for_each(|_| _ = greedy.fid(""));
    assert_eq!(greedy.ask(begin(1, u64::MAX)), Err(Errno::TOOBIG));
    assert_eq!(greedy.exhaust(|number| begin(number + 1, 1 << 16)), (63, Errno::NOMEM));
    other.set_attribute("file", "user.a", b"value", flags).unwrap();
}

#[test]
fn past_the_cap_on_waits_a_client_is_still_served() {
    let served = Served::new();
    let peer = served.connect_tcp().attached();
    let fid = start_waiting(&peer, Tag(0), "fifo", READ);
    (1..=32).for_each(|tag| peer.send(Tag(tag), Request::Open { fid, flags: READ }));
    assert_eq!(peer.receive().1, Err(Errno::AGAIN));
    peer.attributes(ROOT);
}

#[test]
fn a_client_past_the_cap_is_refused_until_another_leaves() {
    let served = Served::with(Options { max_clients: 2.try_into().unwrap(), ..Options::default() });
    let [_staying, leaving] = served.clients();
    start_waiting(&leaving, Tag(1), "fifo", READ);
    assert!(served.connect_rdma().is_err());
    served.connect_tcp().assert_disconnected();
    drop(leaving);
    eventually(|| served.connect_rdma().is_ok());
}

#[test]
fn only_allowed_networks_are_served() {
    let allowing = |networks: [&str; 2]| {
        let allowed = softrdma_ninep_server::AllowList(
            networks.map(|network| network.parse().unwrap()).into(),
        );
        Served::with(Options { allowed, ..Options::default() })
    };
    allowing(["::1/128", "127.0.0.0/8"]).clients();
    let served = allowing(["::1/128", "127.0.0.2/32"]);
    assert!(served.connect_rdma().is_err());
    served.connect_tcp().assert_disconnected();
}
