//! Callers of the iSER target and the NBD server that never come to the point.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use softrdma_iscsi::pdu::{Response, TextRequest};
use softrdma_iscsi::{TaskTag, TransferTag};

use super::initiator::Peer;
use super::{cap_memory, connect, log_in_with};
use crate::harness::{Host, Suite, TIMEOUT};
use crate::iser_initiator::{SOCKET, bridge, url};
use crate::iser_target::serve;

pub fn register(suite: &mut Suite) {
    suite.waiting(|suite| suite.add("limits::deadlines", &["prlimit"], deadlines));
}

fn deadlines() {
    let host = &Host::loopback_only();
    host.user("truncate -s 1M disk").finish();
    let target = serve(host, "disk");
    let bridge = bridge(host, &url("127.0.0.1", 0));
    cap_memory(host, &target, 128);
    cap_memory(host, &bridge, 64);
    let callers: [fn(&Host); 4] = [no_login, endless_discovery, no_handshake, silent_session];
    thread::scope(|scope| {
        for (linger, seconds) in callers.into_iter().zip([30, 30, 30, 60]) {
            scope.spawn(move || {
                let start = Instant::now();
                linger(host);
                assert!(start.elapsed() >= Duration::from_secs(seconds), "it was closed early");
            });
        }
    });
}

fn no_login(host: &Host) {
    assert_eq!(Peer::on(connect(host, 3260)).last_word(), None);
}

fn endless_discovery(host: &Host) {
    let (stream, status) = log_in_with(host, 0, "InitiatorName=a\0SessionType=Discovery\0");
    assert_eq!(status, [0, 0]);
    let mut peer = Peer::on(stream);
    let (is_immediate, is_final, transfer_tag) = (true, true, TransferTag::RESERVED);
    let text =
        TextRequest { is_immediate, is_final, tag: TaskTag(1), transfer_tag, ..Default::default() };
    let is_closed = |_| {
        thread::sleep(Duration::from_secs(1));
        peer.try_send(text, b"SendTargets=All\0").is_err() || peer.receive().is_none()
    };
    assert!((0..TIMEOUT.as_secs()).any(is_closed));
}

fn silent_session(host: &Host) {
    assert!(matches!(Peer::new(host, 1).last_word(), Some(Response::NopIn(_))));
}

fn no_handshake(host: &Host) {
    let mut socket = UnixStream::connect(host.directory().join(SOCKET)).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!(socket.read_to_end(&mut Vec::new()).unwrap(), 18, "only the greeting");
}
