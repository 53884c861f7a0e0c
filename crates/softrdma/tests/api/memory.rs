//! Buffers, regions, and dropping things in odd orders.

use std::any::Any;
use std::{mem, thread};

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use softrdma::*;

use crate::support::*;

in_every_setting! {
    a_buffer_is_open_for_one_command_only,
    a_region_opens_only_its_own_bytes,
    the_peer_can_invalidate_what_was_exposed_to_it,
    revoking_does_not_wait_for_a_stalled_queue,
    objects_drop_in_any_order,
}

fn a_buffer_is_open_for_one_command_only(world: &World) {
    for by_endpoint in [false, true] {
        let (near, far) = world.channels(&small());
        let mut stale = None;
        for command in 0..2 * DEPTH {
            let buffer = world.near.allocate(8).unwrap();
            let region = match by_endpoint {
                true => near.expose(buffer, Access::WRITE).unwrap(),
                false => world.near.expose(buffer, Access::WRITE).unwrap(),
            };
            let request = world.near.allocate_from(&region.remote().to_bytes()).unwrap();
            run(&near, Work::send(request)).unwrap();
            let remote = RemoteBuffer::from_bytes(&far.receive(TIMEOUT).unwrap().data).unwrap();
            run(&far, Work::write(numbered(&world.far, command), remote)).unwrap();
            stale = Some((remote, region.revoke().unwrap()));
            assert_eq!(number_in(&stale.as_ref().unwrap().1), command);
        }
        let (remote, buffer) = stale.unwrap();
        let late = run(&far, Work::write(numbered(&world.far, 99), remote));
        assert_eq!(late.unwrap_err().status(), Some(Status::RemoteAccess));
        assert_eq!(number_in(&buffer), 2 * DEPTH - 1);
    }
}

fn a_region_opens_only_its_own_bytes(world: &World) {
    let (near, _far) = world.channels(&small());
    let mut inner = world.far.allocate(16).unwrap();
    let neighbour = inner.split_off(8);
    let region = world.far.expose(inner, Access::WRITE).unwrap();
    let beyond = RemoteBuffer::new(region.remote().address() + 1, 8, region.remote().key());
    let write = run(&near, Work::write(numbered(&world.near, usize::MAX), beyond));
    assert_eq!(write.unwrap_err().status(), Some(Status::RemoteAccess));
    assert_eq!(neighbour[..], [0; 8]);
}

fn the_peer_can_invalidate_what_was_exposed_to_it(world: &World) {
    let (near, far) = world.channels(&small());
    let region = near.expose(numbered(&world.near, 5), Access::READ).unwrap();
    let (remote, read) = (region.remote(), || world.far.allocate(8).unwrap());
    run(&near, Work::send(BufferList::new())).unwrap();
    assert_eq!(number_in(&run(&far, Work::read(read(), remote)).unwrap()[0]), 5);
    let invalidation = run(&far, Work::send(numbered(&world.far, 0)).invalidating(remote.key()));
    if !world.far.limits().invalidation {
        return assert_eq!(invalidation.unwrap_err().kind(), ErrorKind::Unsupported);
    }
    invalidation.unwrap();
    assert_eq!(near.receive(TIMEOUT).unwrap().arrival.invalidated, Some(remote.key()));
    let late = run(&far, Work::read(read(), remote));
    assert_eq!(late.unwrap_err().status(), Some(Status::RemoteAccess));
    assert_eq!(number_in(&region.revoke().unwrap()), 5);
}

fn revoking_does_not_wait_for_a_stalled_queue(world: &World) {
    let (near, far) = world.stalled(&small());
    near.send(numbered(&world.near, 1), TIMEOUT).unwrap();
    let region = near.expose(numbered(&world.near, 5), Access::WRITE).unwrap();
    let address = region.remote().address();
    let copy = region.revoke().unwrap();
    let is_original = copy.as_ptr().addr() as u64 == address;
    assert_eq!((number_in(&copy), is_original), (5, !world.near.limits().invalidation));
    near.send(numbered(&world.near, 2), TIMEOUT).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| near.flush(TIMEOUT).unwrap());
        assert_eq!(take_numbers(&far, 2), [1, 2]);
    });
    assert_eq!(world.near.buffers_in_use(), DEPTH + 1);
}

fn objects_drop_in_any_order(world: &World) {
    for seed in 0..6 {
        let (near, far) = world.stalled(&small());
        let buffer = || numbered(&world.near, 0);
        let bound = near.expose(buffer(), Access::WRITE).unwrap();
        near.flush(TIMEOUT).unwrap();
        let mut objects: Vec<Box<dyn Any>> = vec![
            Box::new(bound),
            Box::new(near.submit(Work::send(buffer()), TIMEOUT).unwrap()),
            Box::new(near.expose(buffer(), Access::READ).unwrap()),
            Box::new(world.near.expose(buffer(), Access::WRITE).unwrap()),
            Box::new(near.notifier().unwrap()),
            Box::new(world.listen()),
            Box::new(near),
            Box::new(far),
        ];
        objects.shuffle(&mut StdRng::seed_from_u64(seed));
        drop(objects);
        assert_eq!(world.near.buffers_in_use(), 0, "seed {seed}");
    }
}

#[test]
fn what_was_made_from_a_device_outlives_it() {
    let world = World { near: built_in().open().unwrap(), far: built_in().open().unwrap() };
    let ((near, far), buffer) = (world.channels(&small()), numbered(&world.near, 3));
    drop(world);
    near.send(buffer, TIMEOUT).unwrap();
    let message = far.receive(TIMEOUT).unwrap();
    drop((near, far));
    assert_eq!(number_in(&message.data), 3);
}

#[test]
fn memory_that_a_leaked_value_holds_is_never_reused() {
    let world = World { near: built_in().open().unwrap(), far: built_in().open().unwrap() };
    let (near, far) = world.channels(&small());
    let region = world.far.expose(world.far.allocate(8).unwrap(), Access::READ | Access::WRITE);
    let (remote, read) = (region.as_ref().unwrap().remote(), world.near.allocate(8).unwrap());
    mem::forget((region, far, near.submit(Work::read(read, remote).more(), TIMEOUT)));

    let fill = |device: &Device| Vec::from_iter((0..100).map(|_| numbered(device, 1)));
    let others = [fill(&world.near), fill(&world.far)];
    run(&near, Work::write(numbered(&world.near, 2), remote)).unwrap();
    assert!(others.iter().flatten().all(|buffer| number_in(buffer) == 1));
}

#[test]
fn live_buffers_never_overlap_and_new_ones_are_zero() {
    let (device, random) = (built_in().open().unwrap(), &mut StdRng::seed_from_u64(0));
    let mut live: Vec<(Buffer, u8)> = Vec::new();
    for mark in (1..=255).cycle().take(3000) {
        let length = random.random_range(0..2usize << (mark % 16));
        let mut front = device.allocate(length).unwrap();
        assert!(front.iter().all(|&byte| byte == 0) && front.as_ptr().addr() % 64 == 0);
        front.fill(mark);
        live.push((front.split_off(random.random_range(0..=length)), mark));
        live.push((front, mark));
        while live.len() > 100 {
            let (buffer, mark) = live.swap_remove(random.random_range(0..live.len()));
            assert!(buffer.iter().all(|&byte| byte == mark));
        }
    }
    live.push((device.allocate(5 << 20).unwrap(), 0));
    live.drain(..live.len() - 1);
    assert_eq!(device.buffers_in_use(), 1);
    live.clear();
    assert_eq!(device.buffers_in_use(), 0);
    assert_fails(device.allocate(usize::MAX), ErrorKind::LimitExceeded, "2147483648");
}

#[test]
fn iterating_over_a_list_takes_its_buffers_in_order() {
    let device = built_in().open().unwrap();
    let list = BufferList::from([0, 1, 2].map(|number| numbered(&device, number)));
    let taken: Vec<Buffer> = list.into_iter().take(2).collect();
    assert_eq!((number_in(&taken[0]), number_in(&taken[1]), device.buffers_in_use()), (0, 1, 2));
}

#[test]
fn only_neighbouring_pieces_of_one_buffer_are_joined() {
    let device = built_in().open().unwrap();
    let (mut first, second) = (device.allocate(64).unwrap(), device.allocate(64).unwrap());
    assert!(first.unsplit(second).is_err());
    let mut rest = first.split_off(8);
    let last = rest.split_off(8);
    assert!(first.unsplit(last).is_err() && first.unsplit(rest).is_ok());
    assert_eq!(first.len(), 16);
}

#[test]
fn a_region_copies_in_and_out_at_any_alignment() {
    let device = built_in().open().unwrap();
    let mut region = device.expose(device.allocate(64).unwrap(), Access::READ).unwrap();
    let mut model = [0; 64];
    for (offset, length) in (0..=24).flat_map(|offset| (0..=40).map(move |it| (offset, it))) {
        let (bytes, mut copy) = (&pattern(offset + 2 * length)[offset + length..], vec![0; length]);
        model[offset..][..length].copy_from_slice(bytes);
        region.write_at(offset, bytes);
        region.read_at(24 - offset, &mut copy);
        assert_eq!(copy, model[24 - offset..][..length]);
    }
    assert_eq!(region.revoke().unwrap()[..], model);
}

#[test]
#[should_panic = "run past a region of 8"]
fn a_region_is_not_read_past_its_end() {
    let device = built_in().open().unwrap();
    device.expose(numbered(&device, 0), Access::READ).unwrap().read_at(1, &mut [0; 8]);
}
