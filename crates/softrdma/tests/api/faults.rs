//! Fault rules, and what becomes of channels under them. No test may leave a buffer behind.

use std::thread;
use std::time::{Duration, Instant};

use softrdma::ErrorKind::{Disconnected, Failed, InvalidInput, Other};
use softrdma::*;

use crate::support::*;

fn on_both_links(test: impl Fn(&World)) {
    for link in [Link::Auto, Link::Udp] {
        World::run(built_in().link(link), &test);
    }
}

#[test]
fn rules_add_up_and_bad_ones_are_named() {
    let options = built_in().fault("fail create_cq ENOMEM").fault("fail create_qp EINVAL");
    World::run(options, |world| {
        let channel = || Channel::reliable(&world.near, &small());
        assert_fails(channel(), Other, "makes ibv_create_cq fail: Cannot allocate memory");
        assert_fails(channel(), InvalidInput, "makes ibv_create_qp fail");
        channel().unwrap();
        assert_fails(world.near.fault("drop 2"), InvalidInput, "drop cannot be \"2\"");
        assert_fails(world.near.fault("disconnect"), InvalidInput, "no such connection");
    });
    assert_fails(built_in().fault("port sideways").open(), InvalidInput, "--fault");
}

#[test]
fn a_doomed_request_closes_its_channel_after_those_before_it() {
    on_both_links(|world| {
        let (near, far) = world.channels(&small());
        world.near.fault("complete 3rd send with RETRY_EXC_ERR").unwrap();
        let send = |number| run(&near, Work::send(numbered(&world.near, number)));
        for number in 0..2 {
            send(number).unwrap();
            assert_eq!(number_in(&far.receive(TIMEOUT).unwrap().data), number);
        }
        assert_eq!(send(2).unwrap_err().status(), Some(Status::RetryExceeded));
        assert_fails(far.receive(TIMEOUT), Disconnected, "disconnected");
    });
}

#[test]
fn a_failed_call_on_the_data_path_closes_the_channel() {
    for verb in ["post_send", "post_recv", "poll_cq"] {
        World::run(built_in(), |world| {
            let (near, far) = world.channels(&small());
            world.near.fault(&format!("fail {verb}")).unwrap();
            let exchange = |number| {
                far.send(numbered(&world.far, number), TIMEOUT)?;
                near.receive(TIMEOUT)?;
                run(&near, Work::send(numbered(&world.near, number)))?;
                far.receive(TIMEOUT).map(drop)
            };
            assert!((0..DEPTH).try_for_each(exchange).is_err());
            // The peer may have been the first to notice.
            assert_fails((0..2).try_for_each(|_| near.receive(TIMEOUT).map(drop)), Other, verb);
        });
    }
}

#[test]
fn a_disconnection_wakes_both_ends() {
    on_both_links(|world| {
        let (near, far) = world.channels(&small());
        world.near.fault("disconnect after 20ms").unwrap();
        assert!(matches!(near.receive(TIMEOUT).unwrap_err().kind(), Failed | Disconnected));
        assert_fails(far.receive(TIMEOUT), Disconnected, "disconnected");
    });
}

#[test]
fn a_lost_connection_message_is_repeated_after_a_timeout() {
    // Repeats come at 50, 150 and 350 ms, and a repeated request also draws a reply.
    thread::scope(|scope| {
        for kind in ["req", "rep", "rtu", "dreq", "cm"] {
            let test = move |world: &World| {
                let sender = if kind == "rep" { &world.far } else { &world.near };
                sender.fault(&format!("drop 1st-3rd {kind}")).unwrap();
                let start = Instant::now();
                let (near, far) = world.channels(&small());
                drop(near);
                assert_fails(far.receive(TIMEOUT), Disconnected, "disconnected");
                assert!(start.elapsed() > Duration::from_millis(100), "{kind}");
            };
            scope.spawn(move || World::run(built_in(), test));
        }
    });
}

#[test]
fn a_fatal_error_ends_channels_and_listeners() {
    on_both_links(|world| {
        let (listener, (_near, far)) = (world.listen(), world.channels(&small()));
        world.far.fault("fatal after 20ms").unwrap();
        assert!(matches!(far.receive(TIMEOUT).unwrap_err().kind(), Failed | Other));
        assert_fails(listener.request(TIMEOUT), Other, "fatal error");
        assert_fails(Channel::reliable(&world.far, &small()), Other, "fatal error");
        assert_fails(world.far.fault("port up"), Other, "fatal error");
    });
}

#[test]
fn a_rate_limit_slows_writes_and_reads_and_fails_neither() {
    on_both_links(|world| {
        let (near, far) = world.channels(&small());
        let bytes = pattern(200_000);
        let region = world
            .far
            .expose(world.far.allocate(bytes.len()).unwrap(), Access::READ | Access::WRITE);
        let region = region.unwrap();
        let write = Work::write(world.near.allocate_from(&bytes).unwrap(), region.remote());
        let read = Work::read(world.near.allocate(bytes.len()).unwrap(), region.remote());
        for (sender, work) in [(&world.near, write), (&world.far, read)] {
            sender.fault("rate 1MB/s").unwrap();
            let start = Instant::now();
            assert!(joined(&run(&near, work).unwrap()) == bytes);
            assert!(start.elapsed() > Duration::from_millis(190), "{:?}", start.elapsed());
            sender.fault("rate 0").unwrap();
        }
        drop(far);
    });
}

#[test]
fn a_rate_limit_holds_datagrams_back_and_loses_none() {
    const COUNT: usize = 50;
    World::run(built_in(), |world| {
        let options = QueueOptions::new().receive_depth(COUNT);
        let [near, far] = [&world.near, &world.far]
            .map(|it| Channel::datagram(it, world.ip(), &options).unwrap());
        let to = near.destination(far.datagram_address().unwrap()).unwrap();
        world.near.fault("rate 4Mbit").unwrap();
        let start = Instant::now();
        for _ in 0..COUNT {
            run(&near, Work::send(world.near.allocate(1000).unwrap()).to(&to)).unwrap();
        }
        assert!(start.elapsed() > Duration::from_millis(90), "{:?}", start.elapsed());
        (0..COUNT).for_each(|_| assert_eq!(far.receive(TIMEOUT).unwrap().data.len(), 1000));
    });
}

#[test]
fn a_capture_is_complete_when_its_device_has_closed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    World::run(built_in().set("capture", file.path().display()), |world| {
        let (near, far) = world.channels(&small());
        run(&near, Work::send(world.near.allocate_from(b"needle").unwrap())).unwrap();
        far.receive(TIMEOUT).unwrap();
    });
    let bytes = std::fs::read(file.path()).unwrap();
    // As sent and as received.
    assert!(bytes.windows(6).filter(|window| window == b"needle").count() >= 2);
}
