//! Atomic commands, task management and lost nexuses, against commands that run meanwhile.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use softrdma_scsi::{Cdb, Lun, Management, NoSuchUnit, Outcome, Sense, Status, Target, Transfer};

use crate::memory::{Call, Memory};
use crate::reservations::{PREEMPT_AND_ABORT, WRITE_EXCLUSIVE};
use crate::session::{BLOCK, LUN, Session, blocks, check, done};

pub fn shared_disk() -> (Memory, Target, [Session; 2]) {
    let memory = Memory::new(8);
    let target = memory.target();
    let sessions = ["a", "b"].map(|name| Session::new(&target, name));
    (memory, target, sessions)
}

/// While `stuck` hangs in `call`, `free` must finish and `waiting` must not.
fn overlap(
    memory: &Memory,
    call: Call,
    stuck: impl FnOnce() + Send,
    free: impl FnOnce(),
    waiting: impl FnOnce() + Send,
) {
    memory.state().hang = Some(call);
    thread::scope(|scope| {
        scope.spawn(stuck);
        memory.wait_until_hanging();
        free();
        let (finish, finished) = mpsc::channel();
        scope.spawn(move || {
            waiting();
            finish.send(()).ok();
        });
        // A slow machine can only make this miss a fault.
        let early = finished.recv_timeout(Duration::from_millis(100));
        memory.resume();
        assert!(early.is_err(), "it did not wait");
    });
}

#[test]
fn compare_and_write_holds_its_own_blocks_only() {
    let (memory, _, [a, b]) = shared_disk();
    let free = || {
        assert_eq!((b.write(2, &[5]), b.read(2, 1)), (Ok(()), Ok(vec![5])));
        let read = b.0.begin(LUN, &Cdb::read(1, 1), Transfer::In(BLOCK)).unwrap();
        assert_eq!(read.try_run(&[], &mut [0; BLOCK]), None);
    };
    overlap(
        &memory,
        Call::Write,
        || a.compare_and_write(1, 0, 1).unwrap(),
        free,
        || b.write(0, &[2, 2]).unwrap(),
    );
    assert_eq!(a.read(0, 3), Ok(vec![2, 2, 5]));
}

#[test]
fn compare_and_write_waits_for_a_write() {
    let (memory, _, [a, b]) = shared_disk();
    overlap(
        &memory,
        Call::Write,
        || a.write(1, &[1]).unwrap(),
        || {},
        || b.compare_and_write(1, 1, 2).unwrap(),
    );
}

#[test]
fn a_counter_loses_no_increment() {
    let target = Memory::new(8).target();
    thread::scope(|scope| {
        for name in ["a", "b", "c", "d"] {
            let session = Session::new(&target, name);
            scope.spawn(move || {
                let increment = || {
                    session
                        .read(0, 1)
                        .and_then(|old| session.compare_and_write(0, old[0], old[0] + 1))
                };
                std::iter::repeat_with(increment)
                    .take(10_000)
                    .filter(Result::is_ok)
                    .nth(49)
                    .unwrap()
            });
        }
    });
    assert_eq!(Session::new(&target, "e").read(0, 1), Ok(vec![200]));
}

#[test]
fn a_flush_that_began_earlier_does_not_count() {
    let (memory, _, [a, b]) = shared_disk();
    let sync = |session: &Session| session.send(Cdb::synchronize_cache(), &[]).unwrap();
    overlap(&memory, Call::Flush, || sync(&a), || b.write(0, &[1]).unwrap(), || sync(&b));
    assert_eq!(memory.take_calls(), [Call::Write, Call::Flush, Call::Flush]);
}

#[test]
fn each_function_aborts_the_tasks_that_it_names() {
    for (function, others_too, attention) in [
        (Management::AbortTaskSet(LUN), false, Ok(())),
        (Management::ClearTaskSet(LUN), true, Ok(())),
        (Management::ResetUnit(LUN), true, check(Sense::UNIT_RESET)),
        (Management::ResetTarget, true, check(Sense::RESET)),
    ] {
        let (_, _, [a, b]) = shared_disk();
        let (own, other) = (a.begin_write(0), b.begin_write(1));
        a.0.manage(function).unwrap();
        assert_eq!(own.run(&blocks(&[1]), &mut []), Outcome::Aborted);
        let status = done(other.run(&blocks(&[1]), &mut [])).status;
        assert_eq!(status, if others_too { Status::TASK_ABORTED } else { Status::GOOD });
        assert_eq!([&a.ready(), &b.ready()], [&attention; 2]);
        assert_eq!(a.read(0, 2), Ok(vec![0, u8::from(!others_too)]));
    }
}

#[test]
fn a_unit_reset_leaves_other_units_alone() {
    let target =
        Target::new("t", vec![Box::new(Memory::new(8)), Box::new(Memory::new(8))]).unwrap();
    let session = Session::new(&target, "a");
    let task = session.begin_write(0);
    let reset = |number| session.0.manage(Management::ResetUnit(Lun::new(number).unwrap()));
    assert_eq!((reset(1), reset(2)), (Ok(()), Err(NoSuchUnit)));
    let status = done(task.run(&blocks(&[1]), &mut [])).status;
    assert_eq!((status, session.ready()), (Status::GOOD, Ok(())));
}

#[test]
fn a_reset_waits_for_running_tasks() {
    let (memory, _, [a, b]) = shared_disk();
    let reset = || b.0.manage(Management::ResetUnit(LUN)).unwrap();
    overlap(&memory, Call::Write, || a.write(0, &[1]).unwrap(), || {}, reset);
}

#[test]
fn nothing_of_a_fenced_host_lands_after_preempt_and_abort() {
    let (memory, _, [a, b]) = shared_disk();
    a.register(0xa).and(b.register(0xb)).unwrap();
    let queued = a.begin_write(1);
    let fence = || b.reserve_out(PREEMPT_AND_ABORT, WRITE_EXCLUSIVE, 0xb, 0xa).unwrap();
    overlap(&memory, Call::Write, || a.write(0, &[1]).unwrap(), || {}, fence);
    assert_eq!(done(queued.run(&blocks(&[1]), &mut [])).status, Status::TASK_ABORTED);
    assert_eq!(a.ready(), check(Sense::REGISTRATIONS_PREEMPTED));
    assert_eq!(b.read(0, 2), Ok(vec![1, 0]));
}

#[test]
fn a_stuck_write_of_a_lost_session_does_not_land_after_a_newer_one() {
    let (memory, target, [old, _]) = shared_disk();
    let queued = old.begin_write(1);
    let new = std::sync::OnceLock::new();
    let log_in_again = || new.get_or_init(|| Session::new(&target, "A")).write(2, &[2]).unwrap();
    overlap(
        &memory,
        Call::Write,
        || old.write(0, &[1]).unwrap(),
        log_in_again,
        || new.wait().write(0, &[2]).unwrap(),
    );
    assert_eq!(queued.run(&blocks(&[1]), &mut []), Outcome::Aborted);
    drop(old);
    assert_eq!(new.wait().read(0, 3), Ok(vec![2, 0, 2]));
}
