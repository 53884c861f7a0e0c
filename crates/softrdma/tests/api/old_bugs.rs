//! Bugs from the history of Linux's and Windows' RDMA drivers, which a channel must not have.

use std::thread;
use std::time::Duration;

use softrdma::*;

use crate::support::*;

in_every_setting! {
    unasked_messages_of_any_kind_never_run_the_receive_queue_dry,
    transfers_are_split_by_the_send_and_the_read_limit_apart,
    a_response_always_gets_two_sges,
    a_burst_through_few_descriptors_is_neither_lost_nor_reordered,
    work_beyond_the_send_queue_waits_in_order,
    waits_that_time_out_leak_no_slot,
    failed_completions_are_known_by_their_id_alone,
}

/// The iSER initiator's. With no RNR retry, a single missing receive would end the connection.
fn unasked_messages_of_any_kind_never_run_the_receive_queue_dry(world: &World) {
    let (near, far) = world.channels_on(&small(), &ConnectOptions::new().receiver_retries(0));
    let landing = world.near.expose(world.near.allocate(8).unwrap(), Access::WRITE).unwrap();
    for burst in 0..25 {
        for kind in (0..DEPTH).map(|n| (burst + n) % 4) {
            let data = numbered(&world.far, kind);
            let work = match kind {
                0 => Work::send(data),
                1 => Work::send(data).with_immediate(1),
                2 => Work::send(BufferList::new()),
                _ => Work::write(data, landing.remote()).with_immediate(3),
            };
            far.submit(work, TIMEOUT).unwrap();
        }
        far.flush(TIMEOUT).unwrap();
        for kind in (0..DEPTH).map(|n| (burst + n) % 4) {
            let Message { data, arrival, .. } = near.receive(TIMEOUT).unwrap();
            let expected =
                [(8, None, None), (8, Some(1), None), (0, None, None), (0, Some(3), Some(8))];
            assert_eq!((data.len(), arrival.immediate, arrival.written), expected[kind]);
            assert_eq!(near.usage().receives_posted, DEPTH);
        }
    }
}

/// The iSER target's, on ConnectX-2: a list as long as `max_sge` is too long for a read.
fn transfers_are_split_by_the_send_and_the_read_limit_apart(world: &World) {
    const LENGTH: usize = 1 << 20;
    let (near, _far) = world.channels(&small().sges(world.near.limits().sges));
    let bytes = pattern(LENGTH);
    let cut = |piece: usize, bytes: &[u8]| -> BufferList {
        bytes.chunks(piece).map(|chunk| world.near.allocate_from(chunk).unwrap()).collect()
    };
    for piece in [3001, LENGTH.div_ceil(31), LENGTH] {
        let target = world.far.allocate(LENGTH).unwrap();
        let target = world.far.expose(target, Access::READ | Access::WRITE).unwrap();
        run(&near, Work::write(cut(piece, &bytes), target.remote())).unwrap();
        let read = run(&near, Work::read(cut(piece, &vec![0; LENGTH]), target.remote())).unwrap();
        assert!(joined(&read) == bytes, "read in pieces of {piece}");
        assert!(target.revoke().unwrap()[..] == bytes, "written in pieces of {piece}");
    }
}

/// The iSER target's, on a 3-SGE adapter.
fn a_response_always_gets_two_sges(world: &World) {
    let (near, far) = world.channels(&QueueOptions::new());
    let parts = [&b"header, "[..], b"sense"].map(|it| world.near.allocate_from(it).unwrap());
    near.send(parts, TIMEOUT).unwrap();
    assert_eq!(&far.receive(TIMEOUT).unwrap().data[..], b"header, sense");
}

/// IPoIB's.
fn a_burst_through_few_descriptors_is_neither_lost_nor_reordered(world: &World) {
    const PACKETS: usize = 40;
    let (near, far) = world.channels(&small().descriptors(3).receive_length(1 << 16));
    let payload = pattern((1 << 16) - 8);
    thread::scope(|scope| {
        scope.spawn(|| {
            for number in 0..PACKETS {
                let body = world.near.allocate_from(&payload).unwrap();
                near.send([numbered(&world.near, number), body], TIMEOUT).unwrap();
                assert!(near.usage().descriptors <= 3);
            }
            near.flush(TIMEOUT).unwrap();
        });
        for number in 0..PACKETS {
            let packet = far.receive(TIMEOUT).unwrap().data;
            assert!(number_in(&packet) == number && packet[8..] == payload, "packet {number}");
        }
    });
    assert_eq!(near.usage().descriptors, 0);
}

/// IPoIB's too.
fn work_beyond_the_send_queue_waits_in_order(world: &World) {
    const CAP: usize = 100;
    let (near, far) = world.stalled(&small().descriptors(CAP));
    (0..CAP).for_each(|number| near.send(numbered(&world.near, number), Duration::ZERO).unwrap());
    let Usage { sends_posted, backlog, descriptors, .. } = near.usage();
    assert_eq!((sends_posted, backlog, descriptors), (DEPTH, CAP - DEPTH, CAP));
    assert!(near.try_reserve().unwrap().is_none());
    thread::scope(|scope| {
        scope.spawn(|| near.flush(TIMEOUT).unwrap());
        assert_eq!(take_numbers(&far, CAP), Vec::from_iter(0..CAP));
    });
    assert_eq!(near.usage().descriptors, 0);
}

/// 9P's. Cancelled and interrupted waits have tests of their own.
fn waits_that_time_out_leak_no_slot(world: &World) {
    let (near, far) = world.stalled(&small());
    (0..DEPTH).for_each(|number| near.send(numbered(&world.near, number), TIMEOUT).unwrap());
    let give_up = || {
        for micros in (0..500).map(|round| Duration::from_micros(round % 100)) {
            let refused = near.send(numbered(&world.near, 99), micros).unwrap_err();
            assert_eq!(refused.error().kind(), ErrorKind::TimedOut);
            assert_eq!(number_in(&refused.into_inner().into_buffers()[0]), 99);
        }
    };
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(give_up)));
    assert_full_depth_comes_back(&near, &far);
}

/// For a stalled channel that is full.
pub fn assert_full_depth_comes_back(near: &Channel, far: &QueuePair) {
    let Usage { sends_posted, backlog, descriptors, waiters, .. } = near.usage();
    assert_eq!((sends_posted, backlog, descriptors, waiters), (DEPTH, 0, DEPTH, 0));
    assert_eq!(take_numbers(far, DEPTH), Vec::from_iter(0..DEPTH));
    near.flush(TIMEOUT).unwrap();
    let permits: Vec<_> = (0..2 * DEPTH).map_while(|_| near.try_reserve().unwrap()).collect();
    assert_eq!(permits.len(), DEPTH);
}

/// 9P's too. Under a profile, failed sends claim to be receives, and flushed receives to be sends.
fn failed_completions_are_known_by_their_id_alone(world: &World) {
    let (near, far) = world.channels(&small());
    let closed = world.far.expose(world.far.allocate(8).unwrap(), Access::READ).unwrap();
    let good = near.submit(Work::send(numbered(&world.near, 0)), TIMEOUT).unwrap();
    good.wait(TIMEOUT).unwrap();
    let submit = |work| near.submit(work, TIMEOUT).unwrap();
    let bad = submit(Work::write(numbered(&world.near, 1), closed.remote()).more());
    let late = submit(Work::send(numbered(&world.near, 2)).more());
    let last = submit(Work::send(numbered(&world.near, 3)));

    let statuses = [None, Some(Status::RemoteAccess), Some(Status::Flushed), Some(Status::Flushed)];
    for (number, transfer) in [good, bad, late, last].into_iter().enumerate() {
        assert_eq!(transfer.wait(TIMEOUT).err().map(|it| it.status().unwrap()), statuses[number]);
        assert_eq!(number_in(&transfer.into_buffers().unwrap()[0]), number);
    }
    assert_eq!(near.receive(TIMEOUT).unwrap_err().status(), Some(Status::RemoteAccess));
    assert_eq!((near.usage().descriptors, world.near.buffers_in_use()), (0, 0));
    assert_eq!(number_in(&far.receive(TIMEOUT).unwrap().data), 0);
    assert_ne!(far.receive(TIMEOUT).unwrap_err().kind(), ErrorKind::TimedOut);
}
