//! Targets that lose what they have acknowledged.

use std::thread;
use std::time::{Duration, Instant};

use softrdma::Link;
use softrdma_iscsi::pdu::CommandResponse;
use softrdma_iser::{Disk, ErrorKind, Initiator, Request};
use softrdma_scsi::{Cdb, Status};

use crate::memory::Memory;
use crate::script::{Pdu, Portal};
use crate::served::Served;
use crate::{TARGET, TIMEOUT, device, random_bytes};

fn is_flush(pdu: &Pdu) -> bool {
    pdu.command().cdb == Cdb::synchronize_cache().0
}

/// Takes a new login, and serves until `work` has closed the disk.
fn after_restart(portal: &Portal, mut disk: Disk, work: impl FnOnce(&mut Disk)) {
    while portal.has_request() {}
    thread::scope(|scope| {
        scope.spawn(|| portal.accept(8).serve());
        work(&mut disk);
        disk.close().unwrap();
    });
}

#[test]
fn unflushed_changes_are_repeated_before_any_other_command() {
    let portal = Portal::new(None, Link::Auto);
    let (mut disk, mut script) = portal.open(8);
    let mut stable = portal.memory.contents().bytes.clone();
    let durable = random_bytes(1024);
    script.answer_during(|| {
        // More than the window and the queue's depth.
        (0..100).for_each(|at| disk.write(at * 20_000 + 3, &random_bytes(30_000)).unwrap());
        disk.execute(Request::zero(10_001, 50_000, false)).unwrap();
        let data = disk.device().allocate_from(&durable).unwrap();
        disk.execute(Request::write(1 << 20, data).durable()).unwrap();
    });
    stable[1 << 20..][..1024].copy_from_slice(&durable);
    let expected = std::mem::replace(&mut portal.memory.contents().bytes, stable);
    drop(script);
    after_restart(&portal, disk, |disk| {
        assert!(disk.read(0, expected.len()).unwrap()[..] == expected);
        disk.flush().unwrap();
    });
}

#[test]
fn flushed_changes_are_not_repeated() {
    let portal = Portal::new(None, Link::Auto);
    let (mut disk, mut script) = portal.open(8);
    script.answer_during(|| disk.write(0, &[1; 512]).and_then(|()| disk.flush())).unwrap();
    portal.memory.contents().bytes[..512].fill(2);
    drop(script);
    after_restart(&portal, disk, |disk| assert_eq!(disk.read(0, 512).unwrap()[..], [2; 512]));
}

#[test]
fn a_flush_does_not_cover_a_write_that_it_has_passed() {
    let portal = Portal::new(None, Link::Auto);
    let (mut disk, mut script) = portal.open(8);
    disk.submit(0, Request::flush());
    disk.submit(1, Request::write(0, disk.device().allocate_from(&[1; 512]).unwrap()));
    let [flush, write] = [script.next_command(), script.next_command()];
    [write, flush].iter().for_each(|pdu| script.answer(pdu));
    (0..2).for_each(|_| drop(disk.complete(TIMEOUT).unwrap().result.unwrap()));
    portal.memory.contents().bytes[..512].fill(0);
    drop(script);
    after_restart(&portal, disk, |disk| assert_eq!(disk.read(0, 512).unwrap()[..], [1; 512]));
}

/// While the program waits for the disk, and while it is busy elsewhere.
#[test]
fn without_a_login_in_time_changes_are_dropped_and_one_flush_fails() {
    let absences: [fn(&mut Disk); 2] = [
        |disk| assert_eq!(disk.read(0, 512).unwrap_err().kind(), ErrorKind::TimedOut),
        |_| thread::sleep(Duration::from_secs(5 + 4)),
    ];
    let run = |absence: fn(&mut Disk)| {
        let mut portal = Portal::new(None, Link::Auto);
        portal.initiator = portal.initiator.timeout(Duration::from_secs(4));
        let (mut disk, mut script) = portal.open(8);
        script.answer_during(|| disk.write(0, &[1; 512])).unwrap();
        drop(script);
        absence(&mut disk);
        portal.memory.contents().bytes[..512].fill(2);
        after_restart(&portal, disk, |disk| {
            assert_eq!(disk.read(0, 512).unwrap()[..], [2; 512]);
            let error = disk.flush().unwrap_err().to_string();
            assert!(error.starts_with("unflushed writes may be lost"), "{error}");
            disk.flush().unwrap();
        });
    };
    thread::scope(|scope| absences.into_iter().for_each(|it| drop(scope.spawn(move || run(it)))));
}

#[test]
fn an_old_change_is_flushed_unasked_and_the_next_flush_reports_a_failure() {
    let portal = Portal::new(None, Link::Auto);
    let (mut disk, mut script) = portal.open(8);
    let start = Instant::now();
    script.answer_during(|| disk.write(0, &[1; 512])).unwrap();
    thread::scope(|scope| {
        let target = scope.spawn(|| {
            let pdu = script.next_command();
            assert!(is_flush(&pdu) && start.elapsed() >= Duration::from_secs(5));
            let (response, Status(status)) = (script.response(&pdu), Status::RESERVATION_CONFLICT);
            script.send(CommandResponse { status, ..response }, &[]);
        });
        while !target.is_finished() {
            assert!(disk.complete(Duration::from_millis(10)).is_none());
        }
    });
    assert!(script.answer_during(|| disk.flush()).is_err());
}

#[test]
fn writes_wait_for_a_flush_at_the_bound() {
    const MEBIBYTE: usize = 1 << 20;
    let (device, memory) = (device(None, Link::Auto), Memory::random(200 * MEBIBYTE));
    let served = Served::start(&device, &[&memory], None);
    let mut disk = Initiator::new(&device).open(served.address, TARGET, 0).unwrap();
    let (bytes, gate) = (random_bytes(MEBIBYTE), memory.flush_gate.lock().unwrap());
    let mut write = |index: u64, timeout| {
        disk.submit(index, Request::write(index << 20, device.allocate_from(&bytes).unwrap()));
        disk.complete(timeout).map(|done| done.result.unwrap())
    };
    (0..64).for_each(|index| assert!(write(index, TIMEOUT).is_some()));
    assert!(write(64, Duration::from_millis(300)).is_none());
    drop(gate);
    (65..200).for_each(|index| assert!(write(index, TIMEOUT).is_some()));
}
