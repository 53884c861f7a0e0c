use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use softrdma_ninep_protocol::Fid;

use super::*;

const DEPTH: usize = 6;
const RLERROR: u8 = 7;

type Table = Requests<Request<'static>>;

/// Answers in any order, and checks what a server may rely on.
#[derive(Default)]
struct Server {
    pending: BTreeMap<Tag, Request<'static>>,
    fids: BTreeSet<Fid>,
}

impl Server {
    fn take_from(&mut self, table: &mut Table) {
        while let Some(Transmit::Message(tag, request) | Transmit::Request(tag, request)) =
            table.poll_transmit()
        {
            let is_flushed = |other: &Request| *other == Request::Flush { old_tag: tag };
            assert!(!self.pending.values().any(is_flushed), "a tag was reused before its Rflush");
            assert!(self.pending.insert(tag, request).is_none(), "a tag was used twice");
            assert!(self.pending.len() <= DEPTH);
        }
    }

    fn answer_one(&mut self, table: &mut Table, random: &mut StdRng) -> Option<()> {
        let tag = *self.pending.keys().choose(random)?;
        let request = self.pending.remove(&tag)?;
        let succeeds = match request {
            Request::Flush { old_tag } => {
                self.pending.remove(&old_tag);
                true
            }
            Request::Attach { fid, .. } => {
                assert!(!self.fids.contains(&fid), "a fid was reused before its Rclunk");
                random.random_bool(0.8) && self.fids.insert(fid)
            }
            Request::Clunk { fid } => self.fids.remove(&fid),
            _ => unreachable!(),
        };
        let kind = if succeeds { request.kind() + 1 } else { RLERROR };
        table.handle_reply(tag, kind, request).unwrap();
        Some(())
    }
}

fn attach(fid: Fid) -> Request<'static> {
    Request::Attach { fid, auth_fid: Fid::NONE, user: b"", aname: b"", uid: 0 }
}

fn start(table: &mut Table) -> (CallId, Fid) {
    let fid = table.fids.take();
    (table.start(&attach(fid), attach(fid)), fid)
}

#[test]
fn any_order_of_replies_and_cancellations_leaks_no_tag_or_fid() {
    for seed in 0..200 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (mut table, mut server, mut calls) = (Table::new(DEPTH), Server::default(), Vec::new());
        for step in 0.. {
            match random.random_range(0..10) {
                0..3 if step < 500 => calls.push(start(&mut table)),
                3..5 if !calls.is_empty() => {
                    let (id, fid) = calls.swap_remove(random.random_range(0..calls.len()));
                    match table.poll_reply(id, Waker::noop()) {
                        Some(answered) => assert_eq!(answered, attach(fid), "seed {seed}"),
                        None => table.cancel(id),
                    }
                    table.fids.release(fid);
                }
                5 if step < 500 => table.probe(),
                _ if server.answer_one(&mut table, random).is_some() => {}
                _ if step >= 500 && calls.is_empty() => break,
                _ => {}
            }
            server.take_from(&mut table);
        }
        assert!(!table.awaits_replies() && !table.has_backlog(), "seed {seed}");
        assert_eq!((table.fids.count(), server.fids.len()), (0, 0), "seed {seed}");
    }
}

#[test]
fn replies_that_match_no_request_are_errors() {
    let mut table = Table::new(DEPTH);
    let (id, fid) = start(&mut table);
    Server::default().take_from(&mut table);
    let rattach = attach(fid).kind() + 1;
    for (tag, kind) in [(Tag(1), rattach), (Tag::NONE, rattach), (Tag(0), rattach + 2)] {
        assert!(table.handle_reply(tag, kind, attach(fid)).is_err());
    }
    table.cancel(id);
    Server::default().take_from(&mut table);
    assert!(table.handle_reply(Tag(0), rattach, attach(fid)).is_ok());
    assert!(table.handle_reply(Tag(0), rattach, attach(fid)).is_err());
}

#[test]
fn a_probe_finds_a_tag_when_slow_requests_and_their_flushes_hold_all_they_can() {
    let (mut table, mut server) = (Table::new(DEPTH), Server::default());
    let calls = [(); DEPTH].map(|()| start(&mut table));
    server.take_from(&mut table);
    calls.into_iter().for_each(|(id, _)| table.cancel(id));
    server.take_from(&mut table);
    table.probe();
    server.take_from(&mut table);
    let flushed = server.pending.values().filter_map(|request| match request {
        Request::Flush { old_tag } => Some(usize::from(old_tag.0)),
        _ => None,
    });
    assert_eq!(flushed.collect::<Vec<_>>(), [0, DEPTH]);
}
