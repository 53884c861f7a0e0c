//! Whatever a server sends, a call ends with an error or a result that is within bounds.

use std::io::{ErrorKind, Read};
use std::thread;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use softrdma_ninep::Options;
use softrdma_ninep_protocol::{Data, Reply, Request, Tag};

use crate::peer::{Peer, Transport, encode, open, usual_reply};

#[test]
fn a_reply_that_fits_no_request_ends_the_connection() {
    let cases: [fn(Tag) -> Vec<u8>; 5] = [
        |tag| encode(Tag(tag.0 + 1), &Reply::Walk { qids: vec![] }),
        |_| encode(Tag::NONE, &Reply::Walk { qids: vec![] }),
        |tag| encode(tag, &Reply::Clunk),
        |tag| [&[7, 0, 0, 0, 111][..], &tag.0.to_le_bytes()].concat(),
        |_| vec![0xff; 9],
    ];
    for transport in Transport::ALL {
        let device = transport.device();
        for case in cases {
            let (client, peer) = Peer::connect(device.as_ref(), Options::new());
            let call = thread::spawn(move || [(); 2].map(|()| client.metadata("a").unwrap_err()));
            peer.send(&case(peer.until(|_| true)));
            assert_eq!(call.join().unwrap().map(|error| error.kind()), [ErrorKind::InvalidData; 2]);
        }
    }
}

#[test]
fn counts_and_errnos_out_of_range_fail_only_their_call() {
    let (client, peer) = Peer::connect(None, Options::new());
    let file = open(&client, &peer);
    thread::scope(|scope| {
        let read = scope.spawn(|| file.read_at(&mut [0; 4], 0));
        // The client asks again after a bad chunk, to learn the reason.
        (0..2)
            .for_each(|_| peer.reply(peer.until(|_| true), &Reply::Read { data: Data(b"12345") }));
        assert_eq!(read.join().unwrap().unwrap_err().kind(), ErrorKind::InvalidData);
        let write = scope.spawn(|| file.write_at(b"1234", 0));
        peer.reply(peer.until(|_| true), &Reply::Write { count: 5 });
        assert_eq!(write.join().unwrap().unwrap_err().kind(), ErrorKind::InvalidData);
        for errno in [0, 512, u32::MAX] {
            let sync = scope.spawn(|| file.sync_all());
            peer.reply(peer.until(|_| true), &Reply::Error { errno });
            assert_eq!(sync.join().unwrap().unwrap_err().raw_os_error(), Some(libc::EIO));
        }
    });
}

#[test]
fn short_reads_in_the_middle_of_a_file_lose_nothing() {
    let (client, peer) = Peer::connect(None, Options::new());
    let (mut file, random) = (open(&client, &peer), &mut StdRng::seed_from_u64(1));
    let contents: Vec<u8> = (0..1 << 20).map(|_| random.random()).collect();
    let reader = thread::spawn(move || {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).unwrap();
        drop(client);
        bytes
    });
    let mut most_in_flight = 0;
    while let Ok(Some(first)) = peer.0.receive(None) {
        let more = std::iter::from_fn(|| peer.0.receive(Some(Duration::from_millis(1))).ok()?);
        let frames: Vec<_> = [first].into_iter().chain(more).collect();
        most_in_flight = most_in_flight.max(frames.len());
        for frame in frames.iter().rev() {
            let Ok((tag, Request::Read { offset, count, .. })) = Request::parse(frame) else {
                peer.answer(frame);
                continue;
            };
            let rest = contents.get(offset as usize..).unwrap_or_default();
            let length = random.random_range(1..=2 * count).min(count) as usize;
            peer.reply(tag, &Reply::Read { data: Data(&rest[..length.min(rest.len())]) });
        }
    }
    assert!(reader.join().unwrap() == contents);
    assert!(most_in_flight > 1);
}

#[test]
fn damaged_replies_never_panic_or_hang() {
    let mut failures = 0;
    for seed in 0..200 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (client, peer) = Peer::connect(None, Options::new());
        let calls = thread::spawn(move || {
            client.metadata("a/b/c")?;
            let file = client.open_writable("a")?;
            file.write_at(&[0; 20_000], 0)?;
            file.metadata()
        });
        while let Ok(Some(frame)) = peer.0.receive(None) {
            let mut reply = usual_reply(&frame);
            // Not the size or the tag: a client rightly waits for a reply that has yet to come.
            let index = random.random_range(4..reply.len());
            if random.random_bool(0.3) && !(5..7).contains(&index) {
                reply[index] = random.random();
            }
            peer.send(&reply);
        }
        failures += usize::from(calls.join().unwrap().is_err());
    }
    assert!((20..200).contains(&failures), "{failures}");
}
