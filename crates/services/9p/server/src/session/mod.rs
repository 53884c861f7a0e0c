//! One client's connection: its version, its tags, and the loop that serves it.
//!
//! Every request gets exactly one reply, even if it is flushed. That keeps the count of a client's
//! receives and of its requests in step.

mod call;
mod in_flight;
mod watchdog;
mod worker_pool;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::io::Errno;
use softrdma::Device;
use softrdma_ninep_protocol::transport::{Connection, Frame};
use softrdma_ninep_protocol::{Header, MAX_MSIZE, ParseError, Reply, Request, Tag, VERSION};
use softrdma_os::lock;
use softrdma_service::Log;

pub use self::call::Call;
use self::in_flight::InFlightRequests;
pub use self::watchdog::Watchdog;
use self::worker_pool::{Ticket, WorkerPool};
use crate::budget::{Account, Held, Resource};
use crate::files::Files;
use crate::{Counters, Result};

/// A client that has agreed on no version by then is only taking up a place.
const GREETING_TIME: Duration = Duration::from_secs(30);
/// Holds any reply of a fixed size, and the longest Rwalk.
const MIN_MSIZE: u32 = 256;
const SETTLING_NAP: Duration = Duration::from_millis(2);

/// What all sessions of a server have in common.
pub struct Shared {
    pub watchdog: Arc<Watchdog>,
    pub log: Log,
    pub counters: Arc<Counters>,
}

/// A client's time at the server. When it is over, the client's memory goes back to the system.
pub struct Stay {
    peer: String,
    device: Option<Device>,
    counters: Arc<Counters>,
}

impl Stay {
    pub fn begin(peer: String, device: Option<Device>, shared: &Shared) -> Self {
        shared.log.info(&peer, "connected");
        shared.counters.connections.fetch_add(1, Ordering::Relaxed);
        shared.counters.clients.fetch_add(1, Ordering::Relaxed);
        Self { peer, device, counters: shared.counters.clone() }
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        self.device.iter().for_each(Device::trim);
        softrdma_os::trim_heap();
        self.counters.clients.fetch_sub(1, Ordering::Relaxed);
    }
}

pub struct Session {
    connection: Held<Connection>,
    files: Files,
    account: Arc<Account>,
    shared: Arc<Shared>,
    worker_pool: WorkerPool,
    /// Held while a reply is sent, so that to the client a tag is free just when it is free here,
    /// and no Rflush overtakes the reply that it follows.
    in_flight: Mutex<InFlightRequests>,
    /// 0 until a version is agreed.
    msize: AtomicUsize,
    /// When the client was admitted, or last asked for a version.
    greeted: Mutex<Instant>,
    /// The name by which one of our own mounts knows its connections.
    mount: OnceLock<Vec<u8>>,
    /// Changed only under `in_flight`. No request begins after it.
    has_ended: AtomicBool,
    /// Last, since it must outlast the connection's buffers.
    stay: Stay,
}

impl Session {
    /// Serves the client on threads of its own until the connection ends.
    pub fn start(
        connection: Held<Connection>,
        stay: Stay,
        files: Files,
        account: Arc<Account>,
        shared: Arc<Shared>,
    ) -> io::Result<()> {
        let (worker_pool, in_flight, msize, mount, has_ended) = Default::default();
        let greeted = Mutex::new(Instant::now());
        let session = Self {
            connection,
            stay,
            mount,
            has_ended,
            files,
            account,
            shared,
            worker_pool,
            in_flight,
            msize,
            greeted,
        };
        let session = Arc::new(session);
        session.shared.watchdog.watch(&session);
        session.worker_pool.join_spares();
        session.spawn()
    }

    /// Disconnects. Requests in progress end by themselves, and the last takes the session along.
    pub fn end(&self) {
        self.connection.close();
        self.worker_pool.disband();
        let mut in_flight = lock(&self.in_flight);
        self.has_ended.store(true, Ordering::Relaxed);
        in_flight.cancel_all();
        drop(in_flight);
        self.files.clear();
    }

    fn log_end(&self, error: &io::Error) {
        let (log, peer) = (&self.shared.log, &self.stay.peer);
        match error.kind() {
            _ if self.has_ended.load(Ordering::Relaxed) => {}
            io::ErrorKind::ConnectionReset | io::ErrorKind::NotConnected => {
                log.info(peer, "disconnected")
            }
            _ => log.warn(peer, format_args!("lost: {error}")),
        }
    }

    fn spawn(self: &Arc<Self>) -> io::Result<()> {
        let worker = Worker(Arc::clone(self));
        thread::Builder::new().name("9p-client".into()).spawn(move || worker.run()).map(drop)
    }

    /// Says whether the lead has passed from the request of `ticket`.
    fn relieve(self: &Arc<Self>, ticket: Ticket) -> bool {
        self.worker_pool.relieve(ticket, || {
            let charge = self.account.take(Resource::Threads, 1)?;
            self.spawn().and(Ok(charge))
        })
    }

    /// Serves one request, and says whether this thread still has the lead.
    fn serve_next(self: &Arc<Self>) -> io::Result<bool> {
        let msize = self.msize.load(Ordering::Relaxed);
        let timeout =
            (msize == 0).then(|| GREETING_TIME.saturating_sub(lock(&self.greeted).elapsed()));
        let message = self.connection.receive(timeout)?.ok_or(io::ErrorKind::TimedOut)?;
        let tag = Header::peek(&message).map_or(Tag::NONE, |header| header.tag);
        let mut in_flight = lock(&self.in_flight);
        if self.has_ended.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::NotConnected.into());
        }
        if !in_flight.begin(tag) {
            return self.send(tag, Err(Errno::PROTO)).and(Ok(true));
        }
        let parsed = Request::parse(&message).map(|(_, request)| request);
        if matches!(parsed, Ok(Request::Flush { old_tag }) if in_flight.flush(tag, old_tag)) {
            return Ok(true);
        }
        drop(in_flight);
        let mut leads = true;
        let outcome = match parsed {
            Ok(Request::Flush { .. }) => self.encode(tag, &Reply::Flush),
            Ok(Request::Version { msize, version }) => self.negotiate(tag, msize, version),
            Ok(_) if msize == 0 => Err(Errno::PROTO),
            Ok(_) if message.len() > msize => Err(Errno::MSGSIZE),
            Ok(request) => {
                let ticket = self.worker_pool.begin_request();
                self.shared.watchdog.alert();
                let outcome =
                    self.files.execute(request, &Call { session: self, tag, ticket, msize });
                leads = self.worker_pool.redeem(ticket);
                outcome
            }
            Err(ParseError::Kind(_)) => Err(Errno::OPNOTSUPP),
            Err(_) => Err(Errno::INVAL),
        };
        self.answer(tag, outcome).and(Ok(leads))
    }

    /// version(5): all that is in progress ends, and every fid is clunked.
    fn negotiate(&self, tag: Tag, msize: u32, version: &[u8]) -> Result<Frame> {
        lock(&self.in_flight).cancel_all();
        while lock(&self.in_flight).count() > 1 {
            thread::sleep(SETTLING_NAP);
        }
        self.files.clear();
        if self.msize.swap(0, Ordering::Relaxed) != 0 {
            *lock(&self.greeted) = Instant::now();
        }
        // Linux's client never retries, so one lost packet would end its mount.
        let safe_length = self
            .connection
            .safe_length()
            .map_or(MAX_MSIZE, |length| length.clamp(4096, MAX_MSIZE as usize) as u32);
        let msize = msize.min(safe_length);
        if version != VERSION {
            return self.encode(tag, &Reply::Version { msize, version: b"unknown" });
        }
        if msize < MIN_MSIZE {
            return Err(Errno::MSGSIZE);
        }
        self.msize.store(msize as usize, Ordering::Relaxed);
        self.encode(tag, &Reply::Version { msize, version })
    }

    fn answer(&self, tag: Tag, outcome: Result<Frame>) -> io::Result<()> {
        let mut in_flight = lock(&self.in_flight);
        let flushes = in_flight.end(tag);
        self.send(tag, outcome)?;
        flushes
            .into_iter()
            .try_for_each(|flush| self.send(flush, self.encode(flush, &Reply::Flush)))
    }

    fn send(&self, tag: Tag, outcome: Result<Frame>) -> io::Result<()> {
        let refusal = |error: Errno| Reply::Error { errno: error.raw_os_error().unsigned_abs() };
        let frame = outcome.or_else(|error| self.encode(tag, &refusal(error)))?;
        self.shared.counters.count_reply(&frame);
        self.connection.send(frame, None)
    }

    fn encode(&self, tag: Tag, reply: &Reply) -> Result<Frame> {
        self.build(reply.size(), |frame| reply.emit(tag, frame).map_err(|_| Errno::MSGSIZE))
    }

    /// `write` returns the message's size.
    fn build(&self, room: usize, write: impl FnOnce(&mut [u8]) -> Result<usize>) -> Result<Frame> {
        let mut frame = self.connection.allocate(room).map_err(|_| Errno::NOMEM)?;
        let size = write(&mut frame)?;
        frame.truncate(size);
        Ok(frame)
    }
}

/// One thread of a session.
struct Worker(Arc<Session>);

impl Worker {
    fn run(&self) {
        let session = &self.0;
        while session.worker_pool.await_lead() {
            loop {
                match session.serve_next() {
                    Ok(true) => continue,
                    Ok(false) => {}
                    Err(error) => {
                        session.log_end(&error);
                        session.end();
                    }
                }
                break session.worker_pool.join_spares();
            }
        }
    }
}

impl Drop for Worker {
    /// A client must not wait for ever for a thread that has died.
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.end();
        }
    }
}
