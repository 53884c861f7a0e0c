//! Programs that never wait, and mostly find a completion or two at a time.

use softrdma::*;

use crate::support::*;

in_every_setting! {
    polling_for_messages_alone_frees_what_was_sent,
    a_queue_pair_reports_the_same_singly_and_in_bursts,
    two_completions_at_once_are_both_seen,
    preparing_to_sleep_finds_what_a_poll_has_left,
    asking_for_the_usage_does_not_end_a_batch,
}

/// No message may come meanwhile.
fn poll_until_buffers_in_use(channel: &Channel, count: usize) {
    wait_until(|| {
        assert!((0..20).all(|_| channel.try_receive().unwrap().is_none()));
        channel.device().buffers_in_use() == count
    });
}

fn polling_for_messages_alone_frees_what_was_sent(world: &World) {
    let (near, far) = world.channels(&small());
    for number in 0..3 * DEPTH {
        assert!(near.try_receive().unwrap().is_none());
        let idle = world.near.buffers_in_use();
        near.send(numbered(&world.near, number), TIMEOUT).unwrap();
        let mut message = None;
        wait_until(|| {
            message = far.try_receive().unwrap();
            message.is_some()
        });
        assert_eq!(number_in(&message.unwrap().data), number);
        assert_eq!(far.usage().receives_posted, DEPTH);
        poll_until_buffers_in_use(&near, idle);
    }
}

fn a_queue_pair_reports_the_same_singly_and_in_bursts(world: &World) {
    let [near, far] =
        [&world.near, &world.far].map(|it| QueuePair::reliable(it, &small()).unwrap());
    world.connect(&near, &far, &ConnectOptions::new());
    let next = |pair: &QueuePair| {
        let mut found = None;
        wait_until(|| {
            found = pair.poll().unwrap();
            found.is_some()
        });
        let Completion { id, status, buffers, arrival, .. } = found.unwrap();
        assert_eq!((status, number_in(&buffers[0])), (Ok(()), id as usize));
        (id, arrival.map(|arrival| (arrival.length, arrival.immediate)))
    };
    let mut ids = 0..0;
    for burst in [1, DEPTH, 1, 1, 2, 1, 3, DEPTH, 1] {
        ids = ids.end..ids.end + burst as u64;
        for id in ids.clone() {
            far.post_receive(id, world.far.allocate(16).unwrap()).unwrap();
            let work = Work::send(numbered(&world.near, id as usize)).with_immediate(id as u32);
            // A batch gives the device's one completion for all its requests.
            near.post(id, if burst == 3 { work.more() } else { work }).unwrap();
        }
        ids.clone().for_each(|id| assert_eq!(next(&near), (id, None)));
        ids.clone().for_each(|id| assert_eq!(next(&far), (id, Some((8, Some(id as u32))))));
        assert!(near.poll().unwrap().is_none() && far.poll().unwrap().is_none());
        assert_eq!((near.usage().sends_posted, far.usage().receives_posted), (0, 0));
    }
}

fn two_completions_at_once_are_both_seen(world: &World) {
    let (near, far) = world.channels(&small());
    for sends in [[true, false], [false, true], [false, false], [true, true]].repeat(DEPTH) {
        assert!(near.try_receive().unwrap().is_none());
        let idle = world.near.buffers_in_use();
        // The near end does not poll meanwhile.
        for (number, near_sends) in sends.into_iter().enumerate() {
            if near_sends {
                near.send(numbered(&world.near, number), TIMEOUT).unwrap();
                assert_eq!(number_in(&far.receive(TIMEOUT).unwrap().data), number);
            } else {
                far.send(numbered(&world.far, number), TIMEOUT).unwrap();
                far.flush(TIMEOUT).unwrap();
            }
        }
        for number in (0..2).filter(|number| !sends[*number]) {
            assert_eq!(number_in(&near.receive(TIMEOUT).unwrap().data), number);
        }
        poll_until_buffers_in_use(&near, idle);
    }
}

fn preparing_to_sleep_finds_what_a_poll_has_left(world: &World) {
    let (near, far) = world.channels(&small());
    assert!(near.try_receive().unwrap().is_none());
    (0..2).for_each(|number| far.send(numbered(&world.far, number), TIMEOUT).unwrap());
    far.flush(TIMEOUT).unwrap();
    assert_eq!(number_in(&near.receive(TIMEOUT).unwrap().data), 0);
    let mut notifier = near.notifier().unwrap();
    notifier.reset();
    assert_eq!((near.usage().unread, near.usage().receives_posted), (1, DEPTH));
    assert_eq!(number_in(&near.try_receive().unwrap().unwrap().data), 1);
}

fn asking_for_the_usage_does_not_end_a_batch(world: &World) {
    let (near, _far) = world.channels(&small());
    for held in 1..=3 {
        near.submit(Work::send(numbered(&world.near, held)).more(), TIMEOUT).unwrap();
        let usage = near.usage();
        assert_eq!((usage.backlog, usage.sends_posted), (held, 0));
    }
}

/// The built-in device completes a binding as it is posted, so the next poll finds it alone.
fn with_a_polled_binding(test: impl FnOnce(&World, &Channel, Region)) {
    World::run(built_in(), |world| {
        let (near, _far) = world.channels(&small());
        let region = near.expose(numbered(&world.near, 0), Access::WRITE).unwrap();
        assert!(near.try_receive().unwrap().is_none());
        test(world, &near, region);
    });
}

#[test]
fn dropping_a_region_whose_binding_was_polled_revokes_it_at_once() {
    with_a_polled_binding(|world, _, region| {
        let before = world.near.buffers_in_use();
        drop(region);
        assert_eq!(world.near.buffers_in_use(), before - 1);
    });
}

#[test]
fn a_success_that_was_polled_stands_when_later_polls_fail() {
    with_a_polled_binding(|world, near, _region| {
        world.near.fault("fail 1st poll_cq; fail 2nd poll_cq; fail 3rd poll_cq").unwrap();
        near.close();
        near.flush(TIMEOUT).unwrap();
    });
}
