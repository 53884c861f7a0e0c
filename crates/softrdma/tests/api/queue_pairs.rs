//! Bare queue pairs.

use softrdma::*;

use crate::support::*;

in_every_setting! {
    completions_return_their_ids_and_buffers,
    full_queues_refuse_and_closing_completes_everything,
    exposing_does_not_fill_the_send_queue,
    receives_take_messages_in_order_with_no_further_call,
}

fn pairs(world: &World) -> [QueuePair; 2] {
    let pairs =
        [&world.near, &world.far].map(|it| QueuePair::reliable(it, &small().sges(2)).unwrap());
    world.connect(&pairs[0], &pairs[1], &ConnectOptions::new());
    pairs
}

fn completions_return_their_ids_and_buffers(world: &World) {
    let [near, far] = pairs(world);
    far.post_receive(u64::MAX, [3, 9].map(|length| world.far.allocate(length).unwrap())).unwrap();
    near.post(7, Work::send(world.near.allocate_from(b"scatter").unwrap()).with_immediate(5))
        .unwrap();

    let Completion { id, status, buffers, arrival, .. } = near.wait(TIMEOUT).unwrap();
    assert_eq!((id, status, &joined(&buffers)[..], arrival), (7, Ok(()), &b"scatter"[..], None));
    let Completion { id, status, buffers, arrival, .. } = far.wait(TIMEOUT).unwrap();
    assert_eq!((id, status, &joined(&buffers)[..]), (u64::MAX, Ok(()), &b"scatter\0\0\0\0\0"[..]));
    assert_eq!(arrival.map(|it| (it.length, it.immediate)), Some((7, Some(5))));
    assert!(near.poll().unwrap().is_none());

    let list = [0; 3].map(|_| numbered(&world.near, 0));
    let read = near.post(8, Work::read(list, RemoteBuffer::new(0, 24, 0)));
    assert_fails(read, ErrorKind::LimitExceeded, "buffers in a read is 3");
}

fn full_queues_refuse_and_closing_completes_everything(world: &World) {
    let [near, _far] = pairs(world);
    let send = |number| near.post(number as u64, Work::send(numbered(&world.near, number)));
    let receive = |number| near.post_receive(number as u64, numbered(&world.near, number));
    (0..DEPTH).for_each(|number| send(number).unwrap());
    (DEPTH..2 * DEPTH).for_each(|number| receive(number).unwrap());
    assert_fails(send(99), ErrorKind::QueueFull, "send queue");
    assert_eq!(number_in(&receive(99).unwrap_err().into_inner()[0]), 99);

    near.close();
    let mut flushed = Vec::from_iter((0..2 * DEPTH).map(|_| near.wait(TIMEOUT).unwrap()));
    flushed.sort_by_key(|completion| completion.id);
    for (number, Completion { id, status, buffers, arrival, .. }) in flushed.iter().enumerate() {
        assert_eq!((*id as usize, number_in(&buffers[0])), (number, number));
        assert_eq!((*status, *arrival), (Err(Status::Flushed), None));
    }
    assert_fails(near.poll(), ErrorKind::Closed, "closed");
}

fn receives_take_messages_in_order_with_no_further_call(world: &World) {
    let [near, far] = pairs(world);
    for count in 1..=DEPTH {
        for id in 0..count {
            far.post_receive(id as u64, numbered(&world.far, 99)).unwrap();
        }
        for number in 0..count {
            near.post(0, Work::send(numbered(&world.near, number))).unwrap();
            assert_eq!(near.wait(TIMEOUT).unwrap().status, Ok(()));
        }
        for number in 0..count {
            let Completion { id, buffers, .. } = far.wait(TIMEOUT).unwrap();
            assert_eq!((id as usize, number_in(&buffers[0])), (number, number));
        }
    }
}

/// A binding gives no completion, so a program that was refused would have nothing to wait for.
fn exposing_does_not_fill_the_send_queue(world: &World) {
    let [near, far] = pairs(world);
    let expose = |number| near.expose(numbered(&world.near, number), Access::READ).unwrap();
    let _regions = Vec::from_iter((0..DEPTH).map(expose));
    let send = |number| near.post(number as u64, Work::send(numbered(&world.near, number)));
    (0..DEPTH).for_each(|number| send(number).unwrap());
    assert_fails(send(99), ErrorKind::QueueFull, "send queue");
    std::thread::scope(|scope| {
        scope.spawn(|| near.flush(TIMEOUT).unwrap());
        assert_eq!(take_numbers(&far, DEPTH), Vec::from_iter(0..DEPTH));
    });
}
