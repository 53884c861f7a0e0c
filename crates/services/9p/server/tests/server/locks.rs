//! Locks among processes, clients and local programs.

use std::fs::OpenOptions;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use softrdma_ninep_protocol::LockKind::{Read, Unlock, Write};
use softrdma_ninep_protocol::*;

use crate::peer::{READ, ROOT, WRITE, range};
use crate::{Served, eventually};

#[test]
fn a_lock_belongs_to_one_process_of_one_client() {
    let served = Served::new();
    let [one, two] = served.clients();
    let (reading, writing) = (one.open("file", READ).unwrap(), one.open("file", WRITE).unwrap());
    let other = two.open("file", WRITE).unwrap();
    assert_eq!(one.lock(reading, Read, range(1, 10, 10)), Ok(true));
    assert_eq!(two.lock(other, Read, range(1, 0, 11)), Ok(true));
    assert_eq!(one.lock(writing, Write, range(1, 10, 0)), Ok(false));
    assert_eq!(one.lock(writing, Write, range(1, 11, 0)), Ok(true), "through any of its fids");
    assert_eq!(one.lock(writing, Read, range(2, 99, 1)), Ok(false), "not another process");
    assert_eq!(two.lock(other, Read, range(1, 99, 1)), Ok(false), "nor another client");

    let test = |kind, lock| two.ask(Request::GetLock { fid: other, kind, lock });
    let holder = Ok(Reply::GetLock { kind: Write, lock: range(1, 11, 0) });
    assert_eq!(test(Read, range(7, 50, 1)), holder);
    assert_eq!(test(Unlock, range(7, 50, 1)), holder, "as Linux asks");
    assert_eq!(
        test(Write, range(1, 0, 5)),
        Ok(Reply::GetLock { kind: Unlock, lock: range(1, 0, 5) })
    );

    assert_eq!(one.lock(reading, Unlock, range(2, 0, 0)), Ok(true));
    assert_eq!(one.lock(reading, Unlock, range(1, 50, 10)), Ok(true));
    assert_eq!(two.lock(other, Write, range(1, 50, 11)), Ok(false));
    assert_eq!(two.lock(other, Write, range(1, 50, 10)), Ok(true));
    assert_eq!(two.lock(other, Write, range(1, u64::MAX, 1)), Err(Errno::INVAL));
    assert_eq!(two.lock(other, Write, range(1, 1, u64::MAX)), Err(Errno::OVERFLOW));
    assert_eq!(two.lock(ROOT, Write, range(1, 0, 0)), Err(Errno::BADF));
}

#[test]
fn local_programs_and_clients_exclude_each_other() {
    let served = Served::new();
    let peer = served.client();
    let fid = peer.open("file", WRITE).unwrap();
    let local = OpenOptions::new().read(true).write(true).open(served.path("file")).unwrap();
    assert_eq!(peer.lock(fid, Write, range(1, 3, 1)), Ok(true));
    assert_eq!(fcntl_lock(&local, FlockOperation::NonBlockingLockShared), Err(Errno::AGAIN));
    peer.ask(Request::Clunk { fid }).unwrap();
    fcntl_lock(&local, FlockOperation::NonBlockingLockExclusive).unwrap();
    assert_eq!(peer.lock(peer.open("file", READ).unwrap(), Read, range(1, 0, 1)), Ok(false));
}

#[test]
fn a_blocked_lock_holds_up_nothing_and_is_granted_when_its_holder_vanishes() {
    let served = Served::new();
    for holder in served.clients() {
        let waiter = served.client();
        let (fid, lock) = (waiter.open("file", WRITE).unwrap(), range(1, 0, 0));
        assert_eq!(holder.lock(holder.open("file", WRITE).unwrap(), Write, lock), Ok(true));
        let request = Request::Lock { fid, kind: Write, flags: LockFlags::BLOCK, lock };
        waiter.send(Tag(1), request.clone());
        waiter.send(Tag(2), Request::StatFs { fid });
        assert_eq!(waiter.receive().0, Tag(2));
        assert_eq!(waiter.receive(), (Tag(1), Ok(Reply::Lock { status: LockStatus::Blocked })));
        drop(holder);
        eventually(|| {
            waiter.ask(request.clone()) == Ok(Reply::Lock { status: LockStatus::Granted })
        });
        waiter.ask(Request::Clunk { fid }).unwrap();
    }
}

#[test]
fn a_lock_lasts_although_its_owner_unlocked_all_else_while_it_waited() {
    let served = Served::new();
    let [waiter, holder] = served.clients();
    let (fid, held) = (waiter.open("file", WRITE).unwrap(), holder.open("file", WRITE).unwrap());
    let (first, second, flags) = (range(1, 0, 1), range(1, 9, 1), LockFlags::BLOCK);
    assert_eq!(waiter.lock(fid, Write, first), Ok(true));
    assert_eq!(holder.lock(held, Write, second), Ok(true));
    waiter.send(Tag(1), Request::Lock { fid, kind: Write, flags, lock: second });
    waiter.send(Tag(2), Request::Lock { fid, kind: Unlock, flags, lock: first });
    let earlier = waiter.receive();
    assert_eq!(holder.lock(held, Unlock, second), Ok(true));
    // On a slow machine the wait may have run out.
    if [earlier, waiter.receive()]
        .contains(&(Tag(1), Ok(Reply::Lock { status: LockStatus::Blocked })))
    {
        assert_eq!(waiter.lock(fid, Write, second), Ok(true));
    }
    assert_eq!(holder.lock(held, Write, second), Ok(false));
}
