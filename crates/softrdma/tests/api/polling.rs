//! Programs that never wait, and mostly find one completion at a time.

use softrdma::*;

use crate::support::*;

in_every_setting! {
    polling_for_messages_alone_frees_what_was_sent,
    a_queue_pair_reports_the_same_singly_and_in_bursts,
}

fn polling_for_messages_alone_frees_what_was_sent(world: &World) {
    let (near, far) = world.channels(&small());
    for number in 0..3 * DEPTH {
        assert!(near.try_receive().unwrap().is_none());
        let idle = world.near.buffers_in_use();
        near.send(numbered(&world.near, number), PATIENCE).unwrap();
        let mut message = None;
        wait_until(|| {
            message = far.try_receive().unwrap();
            message.is_some()
        });
        assert_eq!(number_in(&message.unwrap().data), number);
        assert_eq!(far.usage().receives_posted, DEPTH);
        wait_until(|| {
            assert!((0..20).all(|_| near.try_receive().unwrap().is_none()));
            world.near.buffers_in_use() == idle
        });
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
