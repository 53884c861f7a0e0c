//! Datagram channels and multicast.

use softrdma::*;

use crate::support::*;

in_every_setting! {
    a_datagram_says_where_to_reply,
    a_datagram_with_another_key_is_not_admitted,
    what_a_datagram_cannot_do_is_refused,
}

fn channels(world: &World) -> [Channel; 2] {
    [&world.near, &world.far].map(|it| Channel::datagram(it, world.ip(), &small()).unwrap())
}

fn send(from: &Channel, to: DatagramAddress, data: Buffer) {
    run(from, Work::send(data).to(&from.destination(to).unwrap())).unwrap();
}

fn a_datagram_says_where_to_reply(world: &World) {
    let [near, far] = channels(world);
    let longest = world.near.limits().datagram_length;
    for length in [0, 1, 100, longest].repeat(DEPTH) {
        let data = world.near.allocate_from(&pattern(length)).unwrap();
        send(&near, far.datagram_address().unwrap(), data);
        let Message { data, arrival, .. } = far.receive(TIMEOUT).unwrap();
        assert_eq!((arrival.source, arrival.is_multicast), (near.datagram_address().ok(), false));
        assert_eq!(far.usage().receives_posted, DEPTH);
        send(&far, arrival.source.unwrap(), data);
        assert!(near.receive(TIMEOUT).unwrap().data[..] == pattern(length), "{length}");
    }
}

fn a_datagram_with_another_key_is_not_admitted(world: &World) {
    let keyed =
        |device| Channel::datagram(device, world.ip(), &small().datagram_key(0xb1b)).unwrap();
    let ([stranger, _], near, far) = (channels(world), keyed(&world.near), keyed(&world.far));
    send(&stranger, far.datagram_address().unwrap(), numbered(&world.near, 1));
    send(&near, far.datagram_address().unwrap(), numbered(&world.near, 2));
    assert_eq!(number_in(&far.receive(TIMEOUT).unwrap().data), 2);
}

fn what_a_datagram_cannot_do_is_refused(world: &World) {
    use ErrorKind::{AddressNotAvailable, InvalidInput, LimitExceeded};
    let [near, far] = channels(world);
    let address = far.datagram_address().unwrap();
    let (to, foreign) = (near.destination(address).unwrap(), far.destination(address).unwrap());
    let too_long = world.near.allocate(world.near.limits().datagram_length + 1).unwrap();
    let word = || numbered(&world.near, 1);
    assert_fails(run(&near, Work::send(too_long).to(&to)), LimitExceeded, "the message's length");
    assert_fails(run(&near, Work::send(word())), InvalidInput, "needs a destination");
    assert_fails(run(&near, Work::send(word()).to(&foreign)), InvalidInput, "another device");
    let write = Work::write(word(), RemoteBuffer::new(0, 8, 0)).to(&to);
    assert_fails(run(&near, write), InvalidInput, "can only send");
    assert_fails(near.expose(word(), Access::READ), InvalidInput, "can only send");
    assert_fails(near.join(world.ip()), InvalidInput, "not a multicast address");
    assert_fails(near.destination(DatagramAddress::group(world.ip())), InvalidInput, "group");
    let elsewhere = Channel::datagram(&world.near, [127, 9, 9, 9], &small());
    assert_fails(elsewhere, AddressNotAvailable, "127.9.9.9 is not among");
}

#[test]
#[ignore = "sends multicast, so the system tests run it on a network of their own"]
fn a_group_reaches_its_members_only_as_configured() {
    World::run(as_configured(), |world| {
        let group = DatagramAddress::group([239, 1, 2, 3]);
        let ([sender, staying], [_, leaving]) = (channels(world), channels(world));
        [&staying, &leaving, &leaving].iter().for_each(|member| member.join(group.ip()).unwrap());
        send(&sender, group, numbered(&world.near, 1));
        for member in [&staying, &leaving] {
            let Message { data, arrival, .. } = member.receive(TIMEOUT).unwrap();
            assert_eq!((number_in(&data), arrival.source), (1, sender.datagram_address().ok()));
            assert!(arrival.is_multicast);
        }
        leaving.leave(group.ip()).unwrap();
        send(&sender, group, numbered(&world.near, 2));
        assert_eq!(number_in(&staying.receive(TIMEOUT).unwrap().data), 2);
        assert!(leaving.try_receive().unwrap().is_none());
    });
}
