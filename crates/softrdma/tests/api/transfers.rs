//! Each kind of work, and what is refused.

use softrdma::ErrorKind::{InvalidInput, LimitExceeded, Unsupported};
use softrdma::*;

use crate::support::*;

in_every_setting! {
    messages_of_every_size_arrive_whole,
    a_split_write_has_its_immediate_data_once_and_last,
    many_reads_keep_to_the_read_depth,
    a_fenced_write_waits_for_the_read_before_it,
    atomics_return_the_old_value,
    a_batch_asks_for_few_completions_and_strands_nothing,
    unread_messages_hold_the_peer_back,
    closing_returns_every_buffer_once,
    bad_work_is_refused_whole_and_harms_nothing,
    a_message_too_long_for_its_receive_fails_at_both_ends,
    flushed_work_names_the_failure_before_it,
}

fn messages_of_every_size_arrive_whole(world: &World) {
    let (near, far) = world.channels(&small().receive_length(70_000));
    for length in [0, 1, 63, 64, 65, 1023, 1024, 1025, 4096, 4097, 70_000] {
        let mut front = world.near.allocate_from(&pattern(length)).unwrap();
        let back = front.split_off(length / 3);
        near.send([front, back], TIMEOUT).unwrap();
        far.send(far.receive(TIMEOUT).unwrap().data, TIMEOUT).unwrap();
        assert!(near.receive(TIMEOUT).unwrap().data[..] == pattern(length), "{length}");
    }
}

fn a_split_write_has_its_immediate_data_once_and_last(world: &World) {
    let (near, far) = world.channels(&small().sges(1));
    let (bytes, target) = (pattern(3000), world.far.allocate(3000).unwrap());
    let target = world.far.expose(target, Access::WRITE).unwrap();
    let pieces = bytes.chunks(100).flat_map(|chunk| [chunk, &[]]);
    let list: BufferList = pieces.map(|piece| world.near.allocate_from(piece).unwrap()).collect();
    run(&near, Work::write(list, target.remote()).with_immediate(0x0102_0304)).unwrap();
    near.send(numbered(&world.near, 7), TIMEOUT).unwrap();
    assert_eq!(far.receive(TIMEOUT).unwrap().arrival.immediate, Some(0x0102_0304));
    assert!(target.revoke().unwrap()[..] == bytes);
    assert_eq!(number_in(&far.receive(TIMEOUT).unwrap().data), 7);
}

fn many_reads_keep_to_the_read_depth(world: &World) {
    let terms = ConnectOptions::new().served_read_depth(1);
    let (near, _far) = world.channels_on(&small().descriptors(50), &terms);
    let bytes = pattern(50 * 100);
    let source = world.far.expose(world.far.allocate_from(&bytes).unwrap(), Access::READ).unwrap();
    let start = |number: u64| {
        let part = source.remote().slice(number * 100, 100).unwrap();
        near.submit(Work::read(world.near.allocate(100).unwrap(), part).more(), TIMEOUT).unwrap()
    };
    for (read, expected) in Vec::from_iter((0..50).map(start)).into_iter().zip(bytes.chunks(100)) {
        assert_eq!(joined(&read.finish(TIMEOUT).unwrap()), expected);
        assert!(near.usage().sends_posted <= 1);
    }
}

fn a_fenced_write_waits_for_the_read_before_it(world: &World) {
    const LENGTH: usize = 200_000;
    let (near, _far) = world.channels(&small());
    let region = world.far.allocate_from(&pattern(LENGTH)).unwrap();
    let region = world.far.expose(region, Access::READ | Access::WRITE).unwrap();
    let end = region.remote().slice(LENGTH as u64 - 8, 8).unwrap();
    let read = Work::read(world.near.allocate(LENGTH).unwrap(), region.remote()).more();
    let read = near.submit(read, TIMEOUT).unwrap();
    run(&near, Work::write(numbered(&world.near, 5), end).fenced()).unwrap();
    assert!(joined(&read.finish(TIMEOUT).unwrap()) == pattern(LENGTH));
    assert_eq!(number_in(&region.revoke().unwrap()[LENGTH - 8..]), 5);
}

fn atomics_return_the_old_value(world: &World) {
    let (near, _far) = world.channels(&small());
    let word = world.far.allocate_from(&40u64.to_ne_bytes()).unwrap();
    let word = world.far.expose(word, Access::ATOMIC).unwrap();
    let (old, at) = (|| world.near.allocate(8).unwrap(), word.remote());
    let steps = [
        (Work::fetch_add(old(), at, 2), 40u64),
        (Work::compare_swap(old(), at, 41, 7), 42),
        (Work::compare_swap(old(), at, 42, 9), 42),
    ];
    for (work, expected) in steps {
        assert_eq!(joined(&run(&near, work).unwrap()), expected.to_ne_bytes());
    }
    assert_eq!(word.revoke().unwrap()[..], 9u64.to_ne_bytes());
}

fn a_batch_asks_for_few_completions_and_strands_nothing(world: &World) {
    let (near, far) = world.channels(&small());
    for length in 1..=DEPTH {
        let before = near.usage().signalled;
        let hold = |n| near.submit(Work::send(numbered(&world.near, n)).more(), TIMEOUT).unwrap();
        let held = Vec::from_iter((0..length).map(hold));
        held[length - 1].wait(TIMEOUT).unwrap();
        assert_eq!(near.usage().signalled - before, length.div_ceil(DEPTH / 2) as u64);
        assert_eq!((near.usage().sends_posted, near.usage().descriptors), (0, 0));
        for (number, transfer) in held.into_iter().enumerate() {
            assert_eq!(number_in(&transfer.into_buffers().unwrap()[0]), number);
            assert_eq!(number_in(&far.receive(TIMEOUT).unwrap().data), number);
        }
    }
}

fn unread_messages_hold_the_peer_back(world: &World) {
    const SENT: usize = 5 * DEPTH;
    let (near, far) = world.channels(&small().descriptors(SENT).unread(3));
    (0..SENT).for_each(|number| near.send(numbered(&world.near, number), TIMEOUT).unwrap());
    let mut notifiers = [&near, &far].map(|channel| channel.notifier().unwrap());
    wait_until(|| {
        notifiers.iter_mut().for_each(Notifier::reset);
        far.usage().receives_posted == 0
    });
    assert_eq!((far.usage().unread, world.far.buffers_in_use()), (DEPTH + 3, DEPTH + 3));
    std::thread::scope(|scope| {
        scope.spawn(|| near.flush(TIMEOUT).unwrap());
        (0..SENT).for_each(|n| assert_eq!(number_in(&far.receive(TIMEOUT).unwrap().data), n));
    });
    assert_eq!(far.usage().receives_posted, DEPTH);
}

fn closing_returns_every_buffer_once(world: &World) {
    let (near, _far) = world.stalled(&small().descriptors(4 * DEPTH));
    let submit = |number| near.submit(Work::send(numbered(&world.near, number)), TIMEOUT).unwrap();
    let kept: Vec<_> = (0..3 * DEPTH).map(submit).step_by(2).collect();
    let kept: Vec<_> = kept.into_iter().map(|it| it.into_buffers().unwrap_err()).collect();
    let permit = near.reserve(TIMEOUT).unwrap();
    assert_eq!(world.near.buffers_in_use(), 4 * DEPTH);

    near.close();
    assert_eq!(world.near.buffers_in_use(), kept.len());
    assert_fails(permit.submit(Work::send(numbered(&world.near, 0))), ErrorKind::Closed, "closed");
    assert_fails(near.flush(TIMEOUT), ErrorKind::Closed, "closed");
    assert_eq!(near.usage().descriptors, 0);
    drop(near);
    for (index, transfer) in kept.into_iter().enumerate() {
        assert_fails(transfer.wait(TIMEOUT), ErrorKind::Closed, "closed");
        assert_eq!(number_in(&transfer.into_buffers().unwrap()[0]), 2 * index);
    }
}

fn bad_work_is_refused_whole_and_harms_nothing(world: &World) {
    let (near, far) = world.channels_on(&small().sges(2), &ConnectOptions::new().read_depth(0));
    let (word, remote) = (|| numbered(&world.near, 1), RemoteBuffer::new(0x1000, 8, 1));
    let cases = [
        (Work::send([word(), word(), word()]), LimitExceeded, "buffers is 3, above the limit of 2"),
        (Work::send(numbered(&world.far, 1)), InvalidInput, "another device"),
        (
            Work::write([word(), word()], remote),
            InvalidInput,
            "16 bytes exceed a remote buffer of 8",
        ),
        (Work::read(word(), remote), Unsupported, "read depth is 0"),
        (Work::read(word(), remote).with_immediate(1), InvalidInput, "immediate data"),
        (Work::write(word(), remote).invalidating(1), InvalidInput, "invalidate"),
        (Work::send(word()).with_immediate(1).invalidating(1), InvalidInput, "invalidate"),
        (Work::fetch_add(word(), RemoteBuffer::new(4, 8, 1), 1), InvalidInput, "8 divides"),
    ];
    for (work, kind, words) in cases {
        let refused = near.submit(work, TIMEOUT).unwrap_err();
        assert_fails(Err::<(), _>(refused.error().clone()), kind, words);
        assert_eq!(number_in(&refused.into_inner().into_buffers()[0]), 1);
    }
    assert_eq!(near.usage().descriptors, 0);
    near.send(numbered(&world.near, 2), TIMEOUT).unwrap();
    assert_eq!(number_in(&far.receive(TIMEOUT).unwrap().data), 2);
}

fn a_message_too_long_for_its_receive_fails_at_both_ends(world: &World) {
    let (near, far) = world.channels(&small().receive_length(100));
    let transfer = near.submit(Work::send(world.near.allocate(101).unwrap()), TIMEOUT).unwrap();
    assert_eq!(transfer.wait(TIMEOUT).unwrap_err().kind(), ErrorKind::Failed);
    assert_ne!(far.receive(TIMEOUT).unwrap_err().kind(), ErrorKind::TimedOut);
}

fn flushed_work_names_the_failure_before_it(world: &World) {
    let (near, _far) = world.channels(&small());
    let closed = world.far.expose(numbered(&world.far, 0), Access::READ).unwrap();
    let bad = Work::write(numbered(&world.near, 1), closed.remote()).more();
    drop(near.submit(bad, TIMEOUT).unwrap());
    let late = run(&near, Work::send(numbered(&world.near, 2)));
    assert_eq!(late.as_ref().unwrap_err().status(), Some(Status::Flushed));
    assert_fails(late, ErrorKind::Failed, "key does not allow");
}

#[test]
fn an_endpoint_that_its_peer_has_stopped_says_so() {
    World::run(built_in(), |world| {
        // Until it is polled, the near end does not disconnect.
        let (near, far) = world.channels(&small());
        let closed = world.far.expose(numbered(&world.far, 0), Access::READ).unwrap();
        let _bad = near.submit(Work::write(numbered(&world.near, 1), closed.remote()), TIMEOUT);
        assert_fails(far.receive(TIMEOUT), ErrorKind::Failed, "the peer misuses a key");
    });
}
