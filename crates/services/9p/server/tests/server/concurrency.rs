//! Slow requests, and flushing them.

use std::fs::{self, File, OpenOptions};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::thread;

use nix::libc;
use rustix::io::Errno;
use softrdma_ninep_protocol::*;

use crate::Served;
use crate::peer::{Peer, READ, ROOT, WRITE};

/// Leaves a Topen of a new FIFO waiting for the other end.
pub fn start_waiting(peer: &Peer, tag: Tag, name: &str, flags: OpenFlags) -> Fid {
    peer.make_node(name, 0o10600).unwrap();
    let fid = peer.fid(name);
    peer.send(tag, Request::Open { fid, flags });
    fid
}

#[test]
fn a_fifo_holds_up_nothing_while_it_opens_or_is_read() {
    let served = Served::new();
    for (peer, name) in served.clients().iter().zip(["one", "two"]) {
        let fid = start_waiting(peer, Tag(1), name, READ);
        peer.attributes(ROOT);
        let mut writer = OpenOptions::new().write(true).open(served.path(name)).unwrap();
        assert!(matches!(peer.receive(), (Tag(1), Ok(Reply::Open { .. }))));
        peer.send(Tag(1), Request::Read { fid, offset: 0, count: 99 });
        peer.attributes(ROOT);
        writer.write_all(b"late").unwrap();
        assert_eq!(peer.receive(), (Tag(1), Ok(Reply::Read { data: Data(b"late") })));
        drop(writer);
        assert_eq!(peer.read(fid, 0, 99), Ok(&[][..]));
    }
}

#[test]
fn a_fifo_opened_for_writing_waits_for_its_reader() {
    let served = Served::new();
    let peer = served.client();
    let fid = start_waiting(&peer, Tag(1), "fifo", OpenFlags::WRITE_ONLY);
    assert_eq!(peer.open("fifo", OpenFlags::WRITE_ONLY | OpenFlags::NONBLOCK), Err(Errno::NXIO));
    let mut reader = File::open(served.path("fifo")).unwrap();
    assert!(matches!(peer.receive(), (Tag(1), Ok(Reply::Open { .. }))));
    peer.write(fid, 0, b"x").unwrap();
    assert_eq!(reader.read(&mut [0; 9]).unwrap(), 1);
    drop(reader);
    assert_eq!(peer.write(fid, 0, b"x"), Err(Errno::PIPE));
}

/// Until the file is closed, opening it again blocks in the kernel, as on a slow file system.
fn lease(served: &Served) -> File {
    const F_SETSIG: libc::c_int = 10;
    let file = File::open(served.path("file")).unwrap();
    // The holder is told by a signal, so choose one that does nothing.
    for (command, argument) in [(F_SETSIG, libc::SIGURG), (libc::F_SETLEASE, libc::F_WRLCK)] {
        // SAFETY: both commands take an integer, and touch no memory.
        assert_eq!(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) }, 0);
    }
    file
}

#[test]
fn a_request_stuck_in_the_kernel_holds_up_only_its_flushes() {
    for transport in 0..2 {
        let served = Served::new();
        let peer = &served.clients()[transport];
        let (fid, lease) = (peer.fid("file"), lease(&served));
        peer.send(Tag(1), Request::Open { fid, flags: READ });
        for (tag, old_tag) in [(2, 1), (3, 1), (4, 2)] {
            peer.send(Tag(tag), Request::Flush { old_tag: Tag(old_tag) });
        }
        peer.attributes(ROOT);
        drop(lease);
        assert!(matches!(peer.receive(), (Tag(1), Ok(Reply::Open { .. }))), "it took effect");
        (2..=4).for_each(|tag| assert_eq!(peer.receive(), (Tag(tag), Ok(Reply::Flush))));
    }
}

#[test]
fn a_flushed_wait_ends_and_frees_its_tag_and_its_place() {
    let served = Served::new();
    let peer = served.client();
    let fid = start_waiting(&peer, Tag(1), "fifo", READ);
    for _ in 0..100 {
        peer.send(Tag(2), Request::Flush { old_tag: Tag(1) });
        assert_eq!(peer.receive(), (Tag(1), Err(Errno::INTR)));
        assert_eq!(peer.receive(), (Tag(2), Ok(Reply::Flush)));
        peer.send(Tag(1), Request::Open { fid, flags: READ });
    }
    for old_tag in [Tag(2), Tag(3), Tag::NONE] {
        peer.send(Tag(2), Request::Flush { old_tag });
        assert_eq!(peer.receive(), (Tag(2), Ok(Reply::Flush)));
    }
    peer.send(Tag(1), Request::Clunk { fid: ROOT });
    assert_eq!(peer.receive(), (Tag(1), Err(Errno::PROTO)), "the tag is in use");
}

#[test]
fn no_flush_overtakes_a_reply_that_is_on_its_way() {
    let served = Served::new();
    for peer in served.clients() {
        let fid = peer.open("file", WRITE).unwrap();
        for _ in 0..300 {
            peer.send(Tag(1), Request::Fsync { fid, durability: Durability::Data });
            peer.send(Tag(2), Request::Flush { old_tag: Tag(1) });
            assert_eq!(peer.receive(), (Tag(1), Ok(Reply::Fsync)));
            assert_eq!(peer.receive(), (Tag(2), Ok(Reply::Flush)));
        }
    }
}

#[test]
fn a_new_version_ends_all_requests_and_fids() {
    let served = Served::new();
    let peer = served.client();
    start_waiting(&peer, Tag(1), "fifo", READ);
    peer.send(Tag::NONE, Request::Version { msize: 8192, version: VERSION });
    assert_eq!(peer.receive(), (Tag(1), Err(Errno::INTR)));
    assert_eq!(peer.receive(), (Tag::NONE, Ok(Reply::Version { msize: 8192, version: VERSION })));
    assert_eq!(peer.walk(ROOT, ""), Err(Errno::BADF));
}

#[test]
fn many_clients_work_at_once() {
    let served = Served::new();
    thread::scope(|scope| {
        for (number, peer) in (0..12).flat_map(|_| served.clients()).enumerate() {
            scope.spawn(move || {
                let fid = peer.create(&number.to_string(), WRITE, 0o600).unwrap();
                let data = Data(&[number as u8; 1000]);
                (0..32).for_each(|it| {
                    peer.send(Tag(it), Request::Write { fid, offset: 1000 * u64::from(it), data })
                });
                (0..32)
                    .for_each(|_| assert_eq!(peer.receive().1, Ok(Reply::Write { count: 1000 })));
            });
        }
    });
    for number in 0..24 {
        assert!(fs::read(served.path(&number.to_string())).unwrap() == [number; 32_000]);
    }
}

#[test]
fn a_client_that_reads_no_replies_holds_up_no_other() {
    let served = Served::new();
    File::create(served.path("large")).unwrap().set_len(1 << 20).unwrap();
    let deaf = served.connect_tcp().attached();
    let fid = deaf.open("large", READ).unwrap();
    (0..100).for_each(|tag| deaf.send(Tag(tag), Request::Read { fid, offset: 0, count: u32::MAX }));
    for peer in served.clients() {
        assert_eq!(peer.read(peer.open("file", READ).unwrap(), 0, 99).unwrap(), b"contents");
    }
    drop(served);
}
