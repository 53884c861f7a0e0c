//! A client that sends exactly what a test says. The system tests use it too.

use std::cell::Cell;
use std::net::TcpStream;
use std::time::Duration;

use rustix::io::{Errno, Result};
use softrdma_ninep_protocol::transport::{Capacity, Connection};
use softrdma_ninep_protocol::*;

pub const CAPACITY: Capacity = Capacity { message_length: MAX_MSIZE as usize, depth: 32 };
/// It is there to catch hangs, and measures nothing.
pub const TIMEOUT: Duration = Duration::from_secs(90);
pub const ROOT: Fid = Fid(0);
pub const READ: OpenFlags = OpenFlags::empty();
pub const WRITE: OpenFlags = OpenFlags::READ_WRITE;
/// Tests choose smaller tags for the requests that they leave in flight.
const ASKING: Tag = Tag(60_000);

pub struct Peer {
    pub connection: Connection,
    fids: Cell<u32>,
}

impl Peer {
    pub fn new(connection: Connection) -> Self {
        Self { connection, fids: Cell::new(0) }
    }

    pub fn over_tcp(stream: TcpStream) -> Self {
        Self::new(Connection::over_tcp(stream, CAPACITY).unwrap())
    }

    /// Agrees on the version, and makes `ROOT` the export.
    pub fn attached(self) -> Self {
        self.ask(Request::Version { msize: MAX_MSIZE, version: VERSION }).unwrap();
        self.attach(ROOT, "").unwrap();
        self
    }

    pub fn attach(&self, fid: Fid, aname: &str) -> Result<Reply<'static>> {
        let aname = aname.as_bytes();
        self.ask(Request::Attach { fid, auth_fid: Fid::NONE, user: b"", aname, uid: NO_ID })
    }

    pub fn send_bytes(&self, bytes: &[u8]) {
        let mut frame = self.connection.allocate(bytes.len()).unwrap();
        frame.copy_from_slice(bytes);
        self.connection.send(frame, Some(TIMEOUT)).unwrap();
    }

    pub fn send(&self, tag: Tag, request: Request) {
        self.send_bytes(&bytes_of(tag, &request));
    }

    pub fn receive(&self) -> (Tag, Result<Reply<'static>>) {
        let frame = self.connection.receive(Some(TIMEOUT)).unwrap().expect("no reply has come");
        match Reply::parse(frame.to_vec().leak()).unwrap() {
            (tag, Reply::Error { errno }) => (tag, Err(Errno::from_raw_os_error(errno as i32))),
            (tag, reply) => (tag, Ok(reply)),
        }
    }

    /// No other reply may come first.
    #[track_caller]
    pub fn ask(&self, request: Request) -> Result<Reply<'static>> {
        let kind = request.kind();
        self.send(ASKING, request);
        let (tag, reply) = self.receive();
        assert_eq!(tag, ASKING, "{reply:?}");
        reply.inspect(|reply| assert_eq!(reply.kind(), kind + 1))
    }

    pub fn new_fid(&self) -> Fid {
        self.fids.set(self.fids.get() + 1);
        Fid(self.fids.get())
    }

    /// A walk that stops early is `ENOENT`, as it is to Linux.
    pub fn walk(&self, fid: Fid, path: &str) -> Result<Fid> {
        let (new_fid, names) = (self.new_fid(), path.split_terminator('/').map(str::as_bytes));
        match self.ask(Request::Walk { fid, new_fid, names: names.clone().collect() })? {
            Reply::Walk { qids } if qids.len() == names.count() => Ok(new_fid),
            _ => Err(Errno::NOENT),
        }
    }

    #[track_caller]
    pub fn fid(&self, path: &str) -> Fid {
        self.walk(ROOT, path).unwrap()
    }

    pub fn open(&self, path: &str, flags: OpenFlags) -> Result<Fid> {
        let fid = self.walk(ROOT, path)?;
        self.ask(Request::Open { fid, flags }).and(Ok(fid))
    }

    pub fn create(&self, name: &str, flags: OpenFlags, mode: u32) -> Result<Fid> {
        let (fid, name) = (self.walk(ROOT, "")?, name.as_bytes());
        self.ask(Request::Create { fid, name, flags, mode, gid: NO_ID }).and(Ok(fid))
    }

    pub fn make_node(&self, name: &str, mode: u32) -> Result<()> {
        let (directory, name) = (ROOT, name.as_bytes());
        self.ask(Request::Mknod { directory, name, mode, major: 1, minor: 3, gid: NO_ID }).map(drop)
    }

    pub fn read(&self, fid: Fid, offset: u64, count: u32) -> Result<&'static [u8]> {
        let Reply::Read { data } = self.ask(Request::Read { fid, offset, count })? else {
            panic!()
        };
        Ok(data.0)
    }

    pub fn write(&self, fid: Fid, offset: u64, data: &[u8]) -> Result<()> {
        let reply = self.ask(Request::Write { fid, offset, data: Data(data) });
        reply.map(|reply| assert_eq!(reply, Reply::Write { count: data.len() as u32 }))
    }

    pub fn change(&self, fid: Fid, valid: ChangeMask, changes: Changes) -> Result<()> {
        self.ask(Request::SetAttr { fid, changes: Changes { valid, ..changes } }).map(drop)
    }

    pub fn set_attribute(
        &self,
        path: &str,
        name: &str,
        value: &[u8],
        flags: XattrFlags,
    ) -> Result<()> {
        let (fid, name) = (self.fid(path), name.as_bytes());
        self.ask(Request::XattrCreate { fid, name, size: value.len() as u64, flags })?;
        self.write(fid, 0, value)?;
        self.ask(Request::Clunk { fid }).map(drop)
    }

    /// Says whether the lock was granted.
    pub fn lock(&self, fid: Fid, kind: LockKind, lock: Lock) -> Result<bool> {
        let reply = self.ask(Request::Lock { fid, kind, flags: LockFlags::empty(), lock })?;
        Ok(reply == Reply::Lock { status: LockStatus::Granted })
    }

    /// Sends requests, many at a time, until one is refused. Gives the successes and the error.
    pub fn exhaust(&self, request: impl Fn(u32) -> Request<'static>) -> (usize, Errno) {
        let mut granted = 0;
        for batch in 0..4096 {
            (0..32).for_each(|tag| self.send(Tag(tag), request(32 * batch + u32::from(tag))));
            let errors: Vec<_> = (0..32).filter_map(|_| self.receive().1.err()).collect();
            granted += 32 - errors.len();
            if let Some(&error) = errors.first() {
                return (granted, error);
            }
        }
        panic!("there is no cap");
    }

    #[track_caller]
    pub fn assert_disconnected(&self) {
        assert!(self.connection.receive(Some(TIMEOUT)).is_err());
    }
}

pub fn bytes_of(tag: Tag, request: &Request) -> Vec<u8> {
    let mut bytes = vec![0; request.size()];
    request.emit(tag, &mut bytes).unwrap();
    bytes
}

pub fn range(process: u32, start: u64, length: u64) -> Lock<'static> {
    Lock { start, length, process, client: b"client" }
}
