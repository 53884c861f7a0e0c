//! Threads, signals and descriptors.

use std::os::fd::AsFd;
use std::os::unix::thread::JoinHandleExt;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use softrdma::*;

use crate::old_bugs::assert_full_depth_comes_back;
use crate::support::*;

in_every_setting! {
    one_thread_receives_while_others_send_and_read,
    permits_go_to_waiters_in_order,
    waits_that_signals_interrupt_leak_no_slot,
    closing_ends_every_wait,
    a_notifier_tells_of_what_another_caller_polled,
}

/// Without spinning, a lost wake-up is a hang.
fn sleepy() -> QueueOptions {
    small().spin(Duration::ZERO)
}

fn one_thread_receives_while_others_send_and_read(world: &World) {
    const THREADS: usize = 4;
    const EACH: usize = 50;
    let (near, far) = world.channels(&sleepy().descriptors(2));
    let source = world.far.expose(numbered(&world.far, 77), Access::READ).unwrap();
    let work = |thread: usize| {
        for round in 0..EACH {
            near.send(numbered(&world.near, round * THREADS + thread), TIMEOUT).unwrap();
            let read = run(&near, Work::read(world.near.allocate(8).unwrap(), source.remote()));
            assert_eq!(number_in(&read.unwrap()[0]), 77);
        }
    };
    thread::scope(|scope| {
        (0..THREADS).for_each(|thread| _ = scope.spawn(move || work(thread)));
        scope.spawn(|| {
            let echo = |_| far.send(far.receive(TIMEOUT).unwrap().data, TIMEOUT).unwrap();
            (0..THREADS * EACH).for_each(echo);
        });
        let mut rounds = [0; THREADS];
        for _ in 0..THREADS * EACH {
            let number = number_in(&near.receive(TIMEOUT).unwrap().data);
            assert_eq!(number / THREADS, rounds[number % THREADS]);
            rounds[number % THREADS] += 1;
        }
    });
}

fn permits_go_to_waiters_in_order(world: &World) {
    let (near, far) = &world.stalled(&sleepy().descriptors(1));
    let permit = near.reserve(TIMEOUT).unwrap();
    thread::scope(|scope| {
        for number in 0..6 {
            scope.spawn(move || near.send(numbered(&world.near, number), TIMEOUT).unwrap());
            wait_until(|| near.usage().waiters == number + 1);
        }
        drop(permit);
        assert!(near.try_reserve().unwrap().is_none());
        assert_eq!(take_numbers(far, 6), [0, 1, 2, 3, 4, 5]);
    });
}

fn waits_that_signals_interrupt_leak_no_slot(world: &World) {
    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGUSR1, ignore as *const () as libc::sighandler_t) };
    let (near, far) = world.stalled(&sleepy());
    (0..DEPTH).for_each(|number| near.send(numbered(&world.near, number), TIMEOUT).unwrap());
    let near = Arc::new(near);
    let channel = Arc::clone(&near);
    let waiter = thread::spawn(move || {
        for _ in 0..20 {
            assert_fails(
                channel.reserve(Duration::from_millis(3)),
                ErrorKind::TimedOut,
                "timed out",
            );
        }
    });
    wait_until(|| {
        // SAFETY: the thread has not been joined.
        unsafe { libc::pthread_kill(waiter.as_pthread_t(), libc::SIGUSR1) };
        waiter.is_finished()
    });
    waiter.join().unwrap();
    assert_full_depth_comes_back(&near, &far);
}

fn closing_ends_every_wait(world: &World) {
    for (is_local, kind) in [(true, ErrorKind::Closed), (false, ErrorKind::Disconnected)] {
        let (near, far) = world.stalled(&sleepy().descriptors(1));
        let transfer = near.submit(Work::send(numbered(&world.near, 0)), TIMEOUT).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| assert_fails(near.receive(TIMEOUT), kind, ""));
            scope.spawn(|| assert_fails(near.flush(TIMEOUT), kind, ""));
            scope.spawn(|| assert_fails(transfer.wait(TIMEOUT), kind, ""));
            scope.spawn(|| assert_fails(near.reserve(TIMEOUT), kind, ""));
            wait_until(|| near.usage().waiters == 1);
            if is_local { near.close() } else { far.close() }
        });
    }
}

fn is_readable(descriptor: impl AsFd, timeout: Duration) -> bool {
    let watched = &mut [PollFd::new(&descriptor, PollFlags::IN)];
    poll(watched, Some(&timeout.try_into().unwrap())).unwrap() == 1
}

fn a_notifier_tells_of_what_another_caller_polled(world: &World) {
    let (near, far) = world.channels(&sleepy());
    let mut notifier = far.notifier().unwrap();
    assert!(is_readable(&notifier, Duration::ZERO));
    notifier.reset();
    assert!(!is_readable(&notifier, Duration::ZERO));

    run(&near, Work::send(numbered(&world.near, 1))).unwrap();
    assert!(is_readable(&notifier, TIMEOUT));
    far.notifier().unwrap().reset();
    assert!(is_readable(&notifier, Duration::ZERO));
    notifier.reset();
    assert_eq!(number_in(&far.try_receive().unwrap().unwrap().data), 1);

    drop(near);
    while far.try_receive().is_ok() {
        assert!(is_readable(&notifier, TIMEOUT));
        notifier.reset();
    }
    wait_until(|| {
        notifier.reset();
        !is_readable(&notifier, Duration::ZERO)
    });
}

#[test]
fn a_listener_is_readable_while_a_request_waits() {
    World::run(built_in(), |world| {
        let (listener, near) = (world.listen(), Channel::reliable(&world.near, &small()).unwrap());
        assert!(!is_readable(&listener, Duration::ZERO));
        assert_fails(listener.request(Duration::from_millis(1)), ErrorKind::TimedOut, "timed out");
        near.start_connect(listener.address(), &ConnectOptions::new()).unwrap();
        assert!(is_readable(&listener, TIMEOUT) && listener.try_request().unwrap().is_some());
        assert!(!is_readable(&listener, Duration::ZERO));
    });
}
