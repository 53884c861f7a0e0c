//! Listening, connecting and disconnecting.

use std::thread;
use std::time::Duration;

use softrdma::*;

use crate::support::*;

in_every_setting! {
    private_data_travels_both_ways_and_early_sends_wait,
    a_rejection_brings_its_data,
    a_port_without_a_listener_refuses,
    messages_come_before_the_disconnection,
    misuse_is_named,
    one_thread_connects_both_ends_without_waiting,
}

fn channel(device: &Device) -> Channel {
    Channel::reliable(device, &small()).unwrap()
}

fn private_data_travels_both_ways_and_early_sends_wait(world: &World) {
    let (listener, near, far) = (world.listen(), channel(&world.near), channel(&world.far));
    near.start_connect(listener.address(), &ConnectOptions::new().private_data(pattern(56)))
        .unwrap();
    near.send(numbered(&world.near, 1), TIMEOUT).unwrap();
    assert_fails(near.wait_connected(Duration::from_millis(1)), ErrorKind::TimedOut, "timed out");
    thread::scope(|scope| {
        let client = scope.spawn(|| near.wait_connected(TIMEOUT).unwrap());
        let request = listener.request(TIMEOUT).unwrap();
        assert_eq!(request.peer().private_data, pattern(56));
        assert_eq!(request.peer().address.ip(), world.ip());
        assert_eq!(Address::from(request.peer().local_address), listener.address());
        far.start_accept(request, &ConnectOptions::new().private_data(pattern(196))).unwrap();
        assert_eq!(number_in(&far.receive(TIMEOUT).unwrap().data), 1);
        let server = client.join().unwrap();
        assert_eq!(
            (server.address.into(), server.private_data),
            (listener.address(), pattern(196))
        );
    });
    assert!(listener.try_request().unwrap().is_none());
}

fn one_thread_connects_both_ends_without_waiting(world: &World) {
    let (listener, near, far) = (world.listen(), channel(&world.near), channel(&world.far));
    assert_fails(near.try_connected(), ErrorKind::NotConnected, "not connected");
    near.start_connect(listener.address(), &ConnectOptions::new().source(world.ip())).unwrap();
    wait_until(|| {
        assert_eq!(near.try_connected().unwrap(), None);
        let request = listener.try_request().unwrap();
        request.map(|it| far.start_accept(it, &ConnectOptions::new()).unwrap()).is_some()
    });
    wait_until(|| {
        near.try_connected().unwrap().is_some() && far.try_connected().unwrap().is_some()
    });
    assert_eq!(near.try_connected().unwrap().unwrap().local_address.ip(), world.ip());
}

fn a_rejection_brings_its_data(world: &World) {
    let listener = world.listen();
    let connect =
        || channel(&world.near).connect(listener.address(), &ConnectOptions::new(), TIMEOUT);
    thread::scope(|scope| {
        scope.spawn(|| {
            listener.request(TIMEOUT).unwrap().reject(b"busy").unwrap();
            drop(listener.request(TIMEOUT).unwrap());
        });
        assert!(connect().unwrap_err().rejection().unwrap().starts_with(b"busy\0"));
        assert_fails(connect(), ErrorKind::Rejected, "rejected");
    });
}

fn a_port_without_a_listener_refuses(world: &World) {
    // No other test listens here, since ports that are picked freely are higher.
    let outcome = channel(&world.near).connect((world.ip(), 9), &ConnectOptions::new(), TIMEOUT);
    assert_fails(outcome, ErrorKind::Refused, "nobody listens");
}

fn messages_come_before_the_disconnection(world: &World) {
    let (near, far) = world.channels(&small());
    (0..3).for_each(|number| near.send(numbered(&world.near, number), TIMEOUT).unwrap());
    near.flush(TIMEOUT).unwrap();
    drop(near);
    // Calls that never wait must learn of it too.
    wait_until(|| {
        let permits = Vec::from_iter((0..=DEPTH).map(|_| far.try_reserve()));
        permits.iter().any(Result::is_err)
    });
    (0..3).for_each(|n| assert_eq!(number_in(&far.try_receive().unwrap().unwrap().data), n));
    assert_fails(far.receive(TIMEOUT), ErrorKind::Disconnected, "disconnected");
    assert_fails(far.send(BufferList::new(), TIMEOUT), ErrorKind::Disconnected, "disconnected");
}

fn misuse_is_named(world: &World) {
    let (listener, near, terms) = (world.listen(), channel(&world.near), ConnectOptions::new);
    let address = listener.address();
    assert_fails(Listener::bind(&world.near, address), ErrorKind::AddressInUse, "cannot listen at");
    assert_fails(near.send(BufferList::new(), TIMEOUT), ErrorKind::NotConnected, "not connected");
    assert_fails(near.wait_connected(TIMEOUT), ErrorKind::NotConnected, "not connected");
    for (terms, words) in [
        (terms().private_data([0; 57]), "private_data is 57, above the limit of 56"),
        (terms().retries(8), "retries is 8, above the limit of 7"),
        (terms().read_depth(255), "read_depth is 255"),
    ] {
        assert_fails(near.start_connect(address, &terms), ErrorKind::LimitExceeded, words);
    }
    near.start_connect(address, &terms()).unwrap();
    assert_fails(near.start_connect(address, &terms()), ErrorKind::InvalidInput, "only once");
}

#[test]
fn only_the_built_in_device_has_raw_service_ids_as_configured() {
    World::run(as_configured(), |world| {
        let near = channel(&world.near);
        let service =
            Address::Service(world.ip(), 0x0100_0000_0000_0000 | u64::from(near.number()));
        let listener = Listener::bind(&world.far, service);
        if std::env::var_os("SOFTRDMA_DEVICE").is_some_and(|name| name != "soft0") {
            return assert_fails(listener, ErrorKind::Unsupported, "no raw service ids");
        }
        let (listener, far) = (listener.unwrap(), channel(&world.far));
        assert_eq!(listener.address(), service);
        near.start_connect(service, &ConnectOptions::new().private_data(pattern(92))).unwrap();
        far.start_accept(listener.request(TIMEOUT).unwrap(), &ConnectOptions::new()).unwrap();
        run(&near, Work::send(numbered(&world.near, 1))).unwrap();
        assert_eq!(far.wait_connected(TIMEOUT).unwrap().private_data, pattern(92));
        assert_eq!(number_in(&far.receive(TIMEOUT).unwrap().data), 1);
    });
}

/// Linux's 9P client asks for no retries at all.
#[test]
fn a_server_keeps_its_own_retry_counts_as_configured() {
    World::run(as_configured(), |world| {
        let (listener, far) = (world.listen(), channel(&world.far));
        let near = QueuePair::reliable(&world.near, &small()).unwrap();
        let none = ConnectOptions::new().receiver_retries(0);
        thread::scope(|scope| {
            scope.spawn(|| near.connect(listener.address(), &none, TIMEOUT).unwrap());
            far.accept(listener.request(TIMEOUT).unwrap(), &ConnectOptions::new(), TIMEOUT)
                .unwrap();
        });
        far.send(numbered(&world.far, 1), TIMEOUT).unwrap();
        assert_fails(far.flush(Duration::from_millis(50)), ErrorKind::TimedOut, "timed out");
        assert_eq!(take_numbers(&near, 1), [1]);
    });
}

#[test]
fn answering_a_client_that_has_given_up_says_so() {
    World::run(built_in(), |world| {
        let (listener, terms) = (world.listen(), ConnectOptions::new());
        let ask_and_leave = || {
            let near = channel(&world.near);
            near.start_connect(listener.address(), &terms).unwrap();
            listener.request(TIMEOUT).unwrap()
        };
        // A later request takes the same way as the news that the others have left.
        let [first, second, _] = [(); 3].map(|()| ask_and_leave());
        let accepted = channel(&world.far).accept(first, &terms, TIMEOUT);
        assert_fails(accepted, ErrorKind::Disconnected, "given up");
        assert_fails(second.reject(b""), ErrorKind::Disconnected, "given up");
    });
}

#[test]
fn the_source_must_be_the_devices_and_of_the_servers_family() {
    let (near, other) = (built_in().open().unwrap(), [127, 0, 0, 77]);
    let listener = Listener::bind(&built_in().address(other).open().unwrap(), (other, 0)).unwrap();
    let connect = |terms| channel(&near).start_connect(listener.address(), &terms);
    let foreign = connect(ConnectOptions::new().source(other));
    assert_fails(foreign, ErrorKind::AddressNotAvailable, "127.0.0.77");
    let ipv6 = connect(ConnectOptions::new().source(std::net::Ipv6Addr::LOCALHOST));
    assert_fails(ipv6, ErrorKind::Unreachable, "::1 cannot reach 127.0.0.77");
}
