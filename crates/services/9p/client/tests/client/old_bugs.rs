//! Bugs from the history of 9P over RDMA: slots that leaked on interrupted waits, and opcodes of
//! failed completions that were believed.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::os::unix::thread::JoinHandleExt;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use softrdma::{Link, Profile};
use softrdma_ninep::{Client, Options};
use softrdma_ninep_protocol::transport::Frame;
use softrdma_ninep_protocol::{Header, Reply, Request};

use crate::peer::{MSIZE, Peer, TIMEOUT, Transport, open};

/// Of the 32 tags, two are for flushes and probes.
const DEPTH: usize = 30;

type Call = JoinHandle<std::io::Result<softrdma_ninep::Metadata>>;

fn patient() -> Options {
    Options::new().server_timeout(10 * TIMEOUT)
}

/// Starts `count` calls, and holds the first request of each. Other requests are answered.
fn fill(client: &Client, peer: &Peer, count: usize) -> (Vec<Call>, Vec<Frame>) {
    let start = |client: Client| thread::spawn(move || client.metadata("held"));
    let calls = (0..count).map(|_| start(client.clone())).collect();
    let mut held = Vec::new();
    while held.len() < count {
        let frame = peer.next();
        match Request::parse(&frame).unwrap().1 {
            Request::Walk { names, .. } if names == [b"held"] => held.push(frame),
            _ => peer.answer(&frame),
        }
    }
    let tags: BTreeSet<_> = held.iter().map(|frame| Header::peek(frame).unwrap().tag).collect();
    assert_eq!(tags.len(), count);
    (calls, held)
}

/// Answers in reverse order, and goes on until the calls have succeeded.
fn release(peer: &Peer, (calls, held): (Vec<Call>, Vec<Frame>)) {
    held.iter().rev().for_each(|frame| peer.answer(frame));
    while !calls.iter().all(JoinHandle::is_finished) {
        peer.0.receive(Some(Duration::from_millis(1))).unwrap().inspect(|frame| peer.answer(frame));
    }
    calls.into_iter().for_each(|call| assert_eq!(call.join().unwrap().unwrap().size, 1 << 20));
}

/// Four threads give up on 1,000 calls each, while signals rain on them and `meanwhile` runs.
fn give_up_thousands(client: &Client, mut meanwhile: impl FnMut()) {
    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGUSR1, ignore as *const () as libc::sighandler_t) };
    let give_up = |client: Client| {
        for timeout in (0..1000).map(|round| Duration::from_micros(round % 100)) {
            let error = client.with_timeout(timeout).metadata("impatient").unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TimedOut);
        }
    };
    let threads = [(); 4].map(|()| client.clone()).map(|it| thread::spawn(move || give_up(it)));
    while !threads.iter().all(JoinHandle::is_finished) {
        for thread in &threads {
            // SAFETY: the thread has not been joined.
            unsafe { libc::pthread_kill(thread.as_pthread_t(), libc::SIGUSR1) };
        }
        meanwhile();
    }
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
fn interrupted_and_cancelled_waits_on_a_full_send_queue_leak_no_slot() {
    for transport in Transport::ALL {
        let (client, peer) = Peer::connect(transport.device().as_ref(), patient());
        let full = fill(&client, &peer, DEPTH);
        let pause = Some(Duration::from_micros(200));
        give_up_thousands(&client, || assert!(peer.0.receive(pause).unwrap().is_none()));
        release(&peer, full);
        release(&peer, fill(&client, &peer, DEPTH));
    }
}

#[test]
fn cancelled_requests_are_flushed_and_give_back_their_tags() {
    for transport in Transport::ALL {
        let (client, peer) = Peer::connect(transport.device().as_ref(), patient());
        let (mut unanswered, mut flushes) = (BTreeSet::new(), 0);
        let mut serve = |timeout| {
            let Some(frame) = peer.0.receive(Some(timeout)).unwrap() else { return };
            match Request::parse(&frame).unwrap() {
                (tag, Request::Walk { names, .. }) if names == [b"impatient"] => {
                    return assert!(unanswered.insert(tag), "a tag was reused before its flush");
                }
                (_, Request::Flush { old_tag }) => {
                    assert!(unanswered.remove(&old_tag));
                    flushes += 1;
                    // A server may answer a flushed request or not.
                    if flushes % 2 == 0 {
                        peer.reply(old_tag, &Reply::Error { errno: libc::EINTR as u32 });
                    }
                }
                _ => {}
            }
            peer.answer(&frame);
        };
        give_up_thousands(&client, || serve(Duration::from_micros(200)));
        // Flushes go before any new request.
        let last = thread::spawn({
            let client = client.clone();
            move || client.metadata("last").unwrap()
        });
        while !last.is_finished() {
            serve(Duration::from_millis(1));
        }
        assert!(unanswered.is_empty() && flushes > 0, "{transport:?}");
        release(&peer, fill(&client, &peer, DEPTH));
    }
}

/// Under a profile, a failed send claims to be a receive, and each flushed receive to be a send.
#[test]
fn requests_fail_cleanly_when_error_completions_carry_junk_opcodes() {
    for profile in [Profile::Ocrdma, Profile::ConnectX2, Profile::Minimal] {
        for link in [Link::Auto, Link::Udp] {
            let device = Transport::Rdma(link, Some(profile)).device().unwrap();
            let idle = device.buffers_in_use();

            // A receive fails, since the reply is too long for it.
            let (client, peer) = Peer::connect(Some(&device), patient());
            let (calls, _) = fill(&client, &peer, 12);
            peer.send(&[0; MSIZE as usize + 1]);
            assert_all_abort(calls, "longer than the receive buffer");
            drop(client);
            assert_eq!(device.buffers_in_use(), idle);

            // A send fails, since the peer's receives are shorter than the msize that it agreed to.
            let (client, peer) = Peer::connect_with_msize(Some(&device), patient(), 2 * MSIZE);
            let file = open(&client, &peer);
            let (calls, _) = fill(&client, &peer, 12);
            let error = file.write_at(&[0; MSIZE as usize], 0).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionAborted);
            assert_all_abort(calls, "too long for its receive");
            drop((client, file));
            assert_eq!(device.buffers_in_use(), idle);
        }
    }
}

fn assert_all_abort(calls: Vec<Call>, reason: &str) {
    for error in calls.into_iter().map(|call| call.join().unwrap().unwrap_err()) {
        assert_eq!(error.kind(), ErrorKind::ConnectionAborted);
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn every_waiting_call_fails_when_the_server_leaves() {
    for transport in Transport::ALL {
        let (client, peer) = Peer::connect(transport.device().as_ref(), patient());
        let (mut calls, _) = fill(&client, &peer, DEPTH);
        let start = |client: Client| thread::spawn(move || client.metadata("queued"));
        calls.extend((0..5).map(|_| start(client.clone())));
        drop(peer);
        assert_all_abort(calls, "the connection is lost");
        assert_all_abort(vec![start(client)], "the connection is lost");
    }
}

#[test]
fn a_client_leaves_when_its_last_replies_have_come_or_soon_after() {
    let (client, peer) = Peer::connect(None, patient());
    let (start, leaving) = (Instant::now(), thread::spawn(|| drop(client)));
    assert!(matches!(Request::parse(&peer.next()), Ok((_, Request::Clunk { .. }))));
    assert!(peer.0.receive(Some(TIMEOUT)).is_err());
    assert!(start.elapsed() >= Duration::from_secs(1), "it did not wait for Rclunk");
    leaving.join().unwrap();
}

#[test]
fn a_slow_request_outlasts_the_timeout_but_a_silent_server_does_not() {
    let timeout = Duration::from_secs(4);
    let (client, peer) = Peer::connect(None, Options::new().server_timeout(timeout));
    let (calls, _) = fill(&client, &peer, 1);
    // Each probe comes after a fifth of the timeout.
    for _ in 0..6 {
        let probe = peer.next();
        assert!(matches!(Request::parse(&probe), Ok((_, Request::Flush { .. }))));
        peer.answer(&probe);
    }
    assert_all_abort(calls, "has not answered for 4s");
}
