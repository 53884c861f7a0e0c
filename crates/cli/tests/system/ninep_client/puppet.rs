//! A server of a made-up tree, which does what no real one would.

use std::collections::HashMap;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use softrdma_ninep_protocol::transport::{Capacity, Connection};
use softrdma_ninep_protocol::*;

use crate::harness::Host;

pub const ARGUMENTS: &str = "127.0.0.1:7564 --tcp";
pub const URL: &str = "--tcp 9p://127.0.0.1:7564";

/// A name may have a second kind, which it takes on once its link has been read.
#[derive(Clone)]
pub enum Kind {
    Directory(Vec<&'static str>),
    File(u32),
    Link(String),
    /// A file that is never opened, until the request is flushed.
    Stuck,
}

/// The tags of the opens that it has left unanswered, and those that were then flushed.
#[derive(Default)]
pub struct Record {
    pub stuck: Vec<Tag>,
    pub flushed: Vec<Tag>,
}

struct Puppet {
    /// By name alone, so a directory may contain itself. The root's is empty.
    tree: Vec<(&'static str, Kind)>,
    fids: HashMap<Fid, (Qid, Kind)>,
    record: Arc<Mutex<Record>>,
}

/// Serves one client.
pub fn serve(host: &Host, tree: Vec<(&'static str, Kind)>) -> Arc<Mutex<Record>> {
    let listener = host.enter(|| TcpListener::bind("127.0.0.1:7564").unwrap());
    let mut puppet = Puppet { tree, fids: HashMap::new(), record: Arc::default() };
    let record = Arc::clone(&puppet.record);
    thread::spawn(move || {
        let capacity = Capacity { message_length: 8192, depth: 32 };
        let connection = Connection::over_tcp(listener.accept().unwrap().0, capacity).unwrap();
        drop(listener);
        while let Ok(Some(frame)) = connection.receive(None) {
            let (tag, request) = Request::parse(&frame).unwrap();
            puppet.answer(tag, request, |reply| {
                let mut frame = connection.allocate(reply.size()).unwrap();
                reply.emit(tag, &mut frame).unwrap();
                connection.send(frame, None).ok();
            });
        }
    });
    record
}

impl Puppet {
    fn find(&self, name: &[u8]) -> Option<(Qid, Kind)> {
        let index = self.tree.iter().position(|(other, _)| other.as_bytes() == name)?;
        Some((Qid { path: index as u64 + 10, ..Qid::default() }, self.tree[index].1.clone()))
    }

    fn answer(&mut self, tag: Tag, request: Request, send: impl Fn(Reply)) {
        match request {
            Request::Version { version, .. } => send(Reply::Version { msize: 8192, version }),
            Request::Attach { fid, .. } => {
                self.fids.insert(fid, self.find(b"").unwrap());
                send(Reply::Attach { qid: self.fids[&fid].0 });
            }
            Request::Walk { fid, new_fid, names } => {
                let found = names.last().map_or(self.fids.get(&fid).cloned(), |it| self.find(it));
                let Some(found) = found else { return send(Reply::Error { errno: 2 }) };
                send(Reply::Walk { qids: vec![found.0; names.len()] });
                self.fids.insert(new_fid, found);
            }
            Request::GetAttr { fid, .. } => {
                let (qid, mode) = match self.fids[&fid] {
                    (qid, Kind::Directory(_)) => (qid, libc::S_IFDIR | 0o755),
                    (qid, Kind::File(mode)) => (qid, libc::S_IFREG | mode),
                    (qid, Kind::Link(_)) => (qid, libc::S_IFLNK | 0o777),
                    (qid, Kind::Stuck) => (qid, libc::S_IFREG | 0o644),
                };
                let attributes = Attributes { qid, mode, size: 4, links: 1, ..Default::default() };
                send(Reply::GetAttr { attributes });
            }
            Request::Open { fid, .. } => match self.fids[&fid] {
                (_, Kind::Stuck) => self.record.lock().unwrap().stuck.push(tag),
                (qid, _) => send(Reply::Open { qid, io_unit: 0 }),
            },
            Request::Read { offset, .. } => {
                send(Reply::Read {
                    data: Data(b"text".get(offset as usize..).unwrap_or_default()),
                });
            }
            Request::ReadLink { fid } if let (qid, Kind::Link(target)) = &self.fids[&fid] => {
                send(Reply::ReadLink { target: target.as_bytes() });
                // From now on the name means its next kind.
                self.tree[qid.path as usize - 10].0 = "read";
            }
            Request::ReadDir { fid, offset, .. }
                if let Kind::Directory(names) = &self.fids[&fid].1 =>
            {
                let mut data = [0; 512];
                let entry = names.get(offset as usize).map(|name| Entry {
                    qid: Qid::default(),
                    next: offset + 1,
                    kind: 0,
                    name: name.as_bytes(),
                });
                let length = entry.map_or(0, |entry| entry.emit_into(&mut data).unwrap());
                send(Reply::ReadDir { data: Data(&data[..length]) });
            }
            Request::Flush { old_tag } => {
                let mut record = self.record.lock().unwrap();
                if record.stuck.contains(&old_tag) {
                    record.flushed.push(old_tag);
                }
                send(Reply::Flush);
            }
            Request::Clunk { .. } => send(Reply::Clunk),
            _ => send(Reply::Error { errno: 95 }),
        }
    }
}
