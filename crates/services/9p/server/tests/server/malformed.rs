//! Messages that are wrong, or come at the wrong time.

use std::fs;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rustix::io::Errno;
use softrdma_ninep_protocol::*;

use crate::peer::{READ, ROOT, WRITE, bytes_of, range};
use crate::{Served, requests_with_name};

#[test]
fn nothing_is_served_before_a_version_is_agreed() {
    let served = Served::new();
    let peer = served.connect_rdma().unwrap();
    let propose = |msize, version| peer.ask(Request::Version { msize, version });
    assert_eq!(propose(8192, b"9P2000.u"), Ok(Reply::Version { msize: 8192, version: b"unknown" }));
    assert_eq!(propose(23, VERSION), Err(Errno::MSGSIZE));
    assert_eq!(peer.attach(ROOT, ""), Err(Errno::PROTO));
    assert_eq!(
        propose(u32::MAX, VERSION),
        Ok(Reply::Version { msize: MAX_MSIZE, version: VERSION })
    );
}

#[test]
fn no_message_is_longer_than_msize() {
    let served = Served::new();
    fs::write(served.path("file"), [7; 9000]).unwrap();
    std::os::unix::fs::symlink("x".repeat(4095), served.path("link")).unwrap();
    let peer = served.connect_rdma().unwrap();
    peer.ask(Request::Version { msize: 4096, version: VERSION }).unwrap();
    peer.attach(ROOT, "").unwrap();
    let fid = peer.open("file", WRITE).unwrap();
    assert_eq!(peer.read(fid, 0, 9000).unwrap().len(), 4096 - Reply::READ_DATA);
    assert_eq!(peer.write(fid, 0, &[0; 4096]), Err(Errno::MSGSIZE));
    assert_eq!(peer.ask(Request::ReadLink { fid: peer.fid("link") }), Err(Errno::MSGSIZE));
}

#[test]
fn a_malformed_message_gets_an_error_and_the_connection_goes_on() {
    let served = Served::new();
    let peers = served.clients();
    let refused = |peer: usize, bytes: &[u8], tag, error| {
        peers[peer].send_bytes(bytes);
        assert_eq!(peers[peer].receive(), (tag, Err(error)), "{bytes:x?}");
        peers[peer].attributes(ROOT);
    };
    for peer in 0..2 {
        refused(peer, b"\x07\0\0\0\xfa\x01\0", Tag(1), Errno::OPNOTSUPP);
        refused(peer, b"\x07\0\0\0\x79\x01\0", Tag(1), Errno::OPNOTSUPP); // An Rclunk.
        refused(peer, b"\x09\0\0\0\x78\x01\0\0\0", Tag(1), Errno::INVAL); // Half a fid.
        refused(peer, b"\x0c\0\0\0\x78\x01\0\0\0\0\0!", Tag(1), Errno::INVAL);
        refused(peer, b"\x11\0\0\0\x6e\x01\0\0\0\0\0\x01\0\0\0\xff\xff", Tag(1), Errno::INVAL);
    }
    // Only RDMA says how long a message is apart from its size field.
    refused(0, b"\xff\xff\xff\xff\x78\x01\0\0\0\0\0", Tag(1), Errno::INVAL);
    refused(0, b"\x03\0\0", Tag::NONE, Errno::INVAL);
    refused(0, b"", Tag::NONE, Errno::INVAL);
}

#[test]
fn a_message_that_cannot_be_received_ends_only_its_own_connection() {
    let served = Served::new();
    let bystander = served.client();
    for size in [0, 6, MAX_MSIZE + 1, u32::MAX] {
        let peer = served.connect_tcp();
        peer.send_bytes(&size.to_le_bytes());
        peer.assert_disconnected();
    }
    let peer = served.client();
    peer.send_bytes(&vec![0; MAX_MSIZE as usize + 1]);
    peer.assert_disconnected();
    bystander.attributes(ROOT);
}

#[test]
fn every_mangled_request_is_answered() {
    let served = Served::new();
    let (bystander, mut random) = (served.client(), StdRng::seed_from_u64(9));
    let kept = bystander.create("kept", WRITE, 0o600).unwrap();
    for _ in 0..40 {
        let peer = served.connect_tcp().attached();
        let name = random.random::<u32>().to_string();
        let (fid, directory) = (peer.create(&name, WRITE, 0o600).unwrap(), peer.fid(""));
        let (new_fid, lock, offset) = (Fid(3), range(1, 0, 9), 0);
        let valid = ChangeMask::SIZE | ChangeMask::MODIFIED | ChangeMask::MODIFIED_GIVEN;
        let mut requests = requests_with_name(directory, b"name", fid);
        // A FIFO could make a later request wait.
        requests.retain(|request| !matches!(request, Request::Mknod { .. }));
        requests.extend([
            Request::Walk { fid: ROOT, new_fid, names: vec![b"..", b"name"] },
            Request::Open { fid: new_fid, flags: READ },
            Request::Read { fid, offset, count: 9 },
            Request::Write { fid, offset, data: Data(b"data") },
            Request::ReadDir { fid: directory, offset, count: 999 },
            Request::SetAttr { fid, changes: Changes { valid, ..Changes::default() } },
            Request::Lock { fid, kind: LockKind::Write, flags: LockFlags::empty(), lock },
            Request::GetLock { fid, kind: LockKind::Write, lock },
            Request::XattrWalk { fid, new_fid, name: b"" },
            Request::XattrCreate {
                fid: new_fid,
                name: b"user.a",
                size: 4,
                flags: XattrFlags::empty(),
            },
            Request::Clunk { fid: new_fid },
        ]);
        for _ in 0..100 {
            let mut bytes = bytes_of(Tag(1), requests.choose(&mut random).unwrap());
            // The first fid stays, so that the export's own mode does too.
            let body = &mut bytes[Header::SIZE + 4..];
            let start = random.random_range(0..=body.len());
            let value = *[0, 1, 0x7f, 0x80, 0xff].choose(&mut random).unwrap();
            body.iter_mut().skip(start).take(random.random_range(0..=8)).for_each(|it| *it = value);
            peer.send_bytes(&bytes);
            assert_eq!(peer.receive().0, Tag(1), "{bytes:x?}");
        }
    }
    bystander.write(kept, 0, b"still here").unwrap();
    assert_eq!(fs::read(served.path("../secret")).unwrap(), b"secret");
}
