//! A client's requests into a live session of the 9P server, which exports a temporary directory.
//! No reply may name a file outside the export, and nothing there may change.

#![no_main]

mod requests;
mod site;

use std::io;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, LazyLock, Mutex};

use softrdma_fuzz::{Dice, captures};
use softrdma_ninep_protocol::transport::{Connection, Script};
use softrdma_ninep_protocol::{Entries, Fid, MAX_MSIZE, OpenFlags, Reply, Request, Tag, VERSION};

use self::site::Site;

static CAPTURED: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| captures::sends("9p"));

struct Client {
    /// In reverse.
    unsent: Mutex<Vec<Vec<u8>>>,
    site: Arc<Site>,
    /// Dropped with the session, when its last thread has ended.
    _is_served: Sender<()>,
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let dice = &mut Dice::new(input);
    let site = Arc::new(Site::new(dice.rarely()));
    let greeting = [
        Request::Version { msize: dice.pick(&[8192, 256, MAX_MSIZE]), version: VERSION },
        Request::Attach { fid: Fid(0), auth_fid: Fid::NONE, user: b"", aname: b"", uid: 0 },
        // So that most fids are of some use from the start.
        Request::Walk { fid: Fid(0), new_fid: Fid(1), names: vec![b"file"] },
        Request::Open { fid: Fid(1), flags: OpenFlags::READ_WRITE },
        Request::Walk { fid: Fid(0), new_fid: Fid(2), names: Vec::new() },
        Request::Open { fid: Fid(2), flags: OpenFlags::empty() },
        Request::Walk { fid: Fid(0), new_fid: Fid(3), names: vec![b"directory"] },
    ];
    let mut unsent: Vec<_> = greeting.iter().map(|request| encode(request, Tag(0))).collect();
    while !dice.is_spent() {
        let request = encode(&requests::any(dice), Tag(dice.below(4) as u16));
        unsent.extend(if dice.rarely() { malformed(dice, request) } else { Some(request) });
    }
    unsent.reverse();
    let (_is_served, end) = mpsc::channel();
    site.serve(Connection::scripted(Client {
        unsent: unsent.into(),
        site: Arc::clone(&site),
        _is_served,
    }));
    _ = end.recv();
    site.check_and_clear();
});

fn encode(request: &Request, tag: Tag) -> Vec<u8> {
    let mut bytes = vec![0; request.size()];
    request.emit(tag, &mut bytes).unwrap();
    bytes
}

/// One that still parses is not sent, so that every name which the server gets is a known one.
fn malformed(dice: &mut Dice, request: Vec<u8>) -> Option<Vec<u8>> {
    let mut bytes = if dice.flag() { dice.pick(&CAPTURED) } else { request };
    dice.damage(&mut bytes);
    let size = dice.mostly(bytes.len() as u32);
    bytes.splice(..bytes.len().min(4), size.to_le_bytes());
    let Ok((tag, request)) = Request::parse(&bytes) else { return Some(bytes) };
    assert_eq!(Request::parse(&encode(&request, tag)), Ok((tag, request)));
    None
}

impl Script for Client {
    fn speak(&self) -> io::Result<Option<Vec<u8>>> {
        self.unsent.lock().unwrap().pop().map(Some).ok_or(io::ErrorKind::ConnectionReset.into())
    }

    fn hear(&self, message: &[u8]) -> io::Result<()> {
        let qids = match Reply::parse(message).unwrap().1 {
            Reply::Attach { qid } | Reply::Open { qid, .. } | Reply::Create { qid, .. } => {
                vec![qid]
            }
            Reply::GetAttr { attributes } | Reply::Visit { attributes, .. } => vec![attributes.qid],
            Reply::Walk { qids } => qids,
            Reply::ReadDir { data } => Entries(data.0).map(|entry| entry.unwrap().qid).collect(),
            _ => Vec::new(),
        };
        qids.into_iter()
            .for_each(|qid| assert!(!self.site.is_outside(qid), "the client is outside"));
        Ok(())
    }
}
