//! Moves messages between the table of requests and a connection.

use std::io::{self, ErrorKind};
use std::mem;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use softrdma_ninep_protocol::transport::{Connection, Frame};
use softrdma_ninep_protocol::{
    Fid, IO_OVERHEAD, Introduction, MIN_MSIZE, Reply, Request, Tag, VERSION,
};
use softrdma_os::lock;

use crate::session::requests::{CallId, Requests, Transmit};
use crate::session::silence::{Silence, Verdict};
use crate::session::waiting::Waiters;
use crate::session::{Handle, Settings, bad_reply, in_doubt};

/// Where a message has its tag.
const TAG_FIELD: std::ops::Range<usize> = 5..7;
/// How often a sleeping thread looks at the clock.
const MAX_SLEEP: Duration = Duration::from_millis(250);
/// How long a client that is leaving waits for its last replies.
const FAREWELL: Duration = Duration::from_secs(1);

/// One connection to a server. Dropping it [leaves](Self::leave).
pub struct Session {
    connection: Connection,
    msize: u32,
    timeout: Duration,
    state: Mutex<State>,
    pub(super) waiters: Waiters,
    /// The server has no Trenameat or Tunlinkat.
    pub(super) lacks_at_requests: AtomicBool,
    pub(super) chunks_read_ahead: AtomicUsize,
    pub(super) server: OnceLock<Introduction>,
}

struct State {
    requests: Requests<Frame>,
    silence: Silence,
    failure: Option<(ErrorKind, String)>,
    is_leaving: bool,
}

impl State {
    fn may_send(&self) -> bool {
        self.failure.is_none() && !self.is_leaving
    }

    fn check(&self) -> io::Result<()> {
        self.failure.as_ref().map_or(Ok(()), |(kind, why)| Err(io::Error::new(*kind, why.clone())))
    }
}

impl Session {
    /// Agrees on the version, and attaches as this process's user. Gives the export's root.
    pub fn attach(connection: Connection, settings: &Settings) -> io::Result<Handle> {
        let state = State {
            requests: Requests::new(connection.depth()),
            silence: Silence::new(settings.timeout),
            failure: None,
            is_leaving: false,
        };
        let session = Arc::new(Self {
            msize: negotiate(&connection, settings)?,
            connection,
            timeout: settings.timeout,
            state: Mutex::new(state),
            waiters: Waiters::default(),
            lacks_at_requests: AtomicBool::new(false),
            chunks_read_ahead: AtomicUsize::new(0),
            server: OnceLock::new(),
        });
        session.wait(Handle::attach(&session, &settings.aname), Some(settings.timeout)).map_err(
            |error| {
                let aname = settings.aname.escape_ascii();
                io::Error::new(
                    error.kind(),
                    format!("cannot attach to the aname \"{aname}\": {error}"),
                )
            },
        )
    }

    pub fn msize(&self) -> u32 {
        self.msize
    }

    /// How long the server may be silent.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// If it is ours, and has been [asked](Handle::introduce).
    pub fn server(&self) -> Option<&Introduction> {
        self.server.get()
    }

    pub(super) fn io_size(&self) -> u32 {
        self.msize - IO_OVERHEAD
    }

    /// Fails, with the reason, once the connection is over.
    pub fn check(&self) -> io::Result<()> {
        lock(&self.state).check()
    }

    /// Whether there are messages that only further turns will send.
    pub fn has_backlog(&self) -> bool {
        let state = lock(&self.state);
        state.may_send() && state.requests.has_backlog()
    }

    /// Waits up to `timeout` for one reply, wakes its caller, and says whether there was one. Only
    /// one thread at a time may take turns.
    pub fn turn(&self, timeout: Duration) -> bool {
        self.take(self.connection.receive(Some(timeout.min(MAX_SLEEP))))
    }

    /// The same, but it may return early, and does so when `other` is readable.
    pub fn turn_beside(&self, other: BorrowedFd<'_>, timeout: Duration) -> bool {
        self.take(self.connection.receive_or_sleep(other, Some(timeout.min(MAX_SLEEP))))
    }

    /// Sends nothing more, and waits briefly for the replies that are due: a server that writes to a
    /// closed socket may die of SIGPIPE, as diod does. `pause` takes a turn, or lets another thread.
    pub fn leave(&self, mut pause: impl FnMut(Duration)) {
        if mem::replace(&mut lock(&self.state).is_leaving, true) {
            return;
        }
        let is_owed = |state: &State| state.failure.is_none() && state.requests.awaits_replies();
        let start = Instant::now();
        while is_owed(&lock(&self.state))
            && let Some(left) = FAREWELL.min(self.timeout).checked_sub(start.elapsed())
        {
            pause(left);
        }
    }

    fn take(&self, received: io::Result<Option<Frame>>) -> bool {
        let has_reply = matches!(received, Ok(Some(_)));
        let waker = self.update(|state| {
            let outcome = received.and_then(|frame| match frame {
                Some(frame) => accept(state, frame),
                None => self.observe_silence(state).map(|()| None),
            });
            outcome.unwrap_or_else(|error| {
                self.fail(state, &error);
                None
            })
        });
        waker.into_iter().for_each(Waker::wake);
        has_reply
    }

    fn observe_silence(&self, state: &mut State) -> io::Result<()> {
        if !state.requests.awaits_replies() {
            return Ok(());
        }
        match state.silence.observe(Instant::now()) {
            Verdict::Wait => {}
            Verdict::Probe => state.requests.probe(),
            Verdict::Dead => return Err(no_answer(self.timeout)),
        }
        Ok(())
    }

    pub(super) fn start(&self, request: &Request) -> io::Result<CallId> {
        if request.size() > self.msize as usize {
            return Err(Errno::NAMETOOLONG.into());
        }
        let frame = encode(&self.connection, Tag::NONE, request)?;
        self.update(|state| state.check().map(|()| state.requests.start(request, frame)))
    }

    /// The call is over when this is ready.
    pub(super) fn poll_reply(&self, id: CallId, waker: &Waker) -> Poll<io::Result<Frame>> {
        let mut state = lock(&self.state);
        match (state.requests.poll_reply(id, waker), state.check()) {
            (Some(frame), _) => Poll::Ready(Ok(frame)),
            (None, Ok(())) => Poll::Pending,
            (None, Err(error)) => {
                let may_have_changed = state.requests.is_sent_change(id);
                state.requests.cancel(id);
                Poll::Ready(Err(if may_have_changed { in_doubt(error) } else { error }))
            }
        }
    }

    pub(super) fn cancel(&self, id: CallId) {
        self.update(|state| state.requests.cancel(id));
    }

    pub(super) fn take_fid(&self) -> Fid {
        lock(&self.state).requests.fids.take()
    }

    pub(super) fn share_fid(&self, fid: Fid) {
        lock(&self.state).requests.fids.share(fid);
    }

    pub(super) fn release_fid(&self, fid: Fid) {
        self.update(|state| state.requests.fids.release(fid));
    }

    /// Makes a change, and sends whatever can go after it.
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        while state.may_send()
            && let Some(transmit) = state.requests.poll_transmit()
        {
            self.send(transmit).unwrap_or_else(|error| self.fail(&mut state, &error));
        }
        if state.failure.is_some() {
            let wakers = state.requests.take_wakers();
            drop(state);
            wakers.into_iter().for_each(Waker::wake);
        }
        result
    }

    /// There is a send slot for each tag, so this waits at most for an acknowledgement that a reply
    /// has overtaken.
    fn send(&self, transmit: Transmit<Frame>) -> io::Result<()> {
        let frame = match transmit {
            Transmit::Request(tag, request) => encode(&self.connection, tag, &request)?,
            Transmit::Message(tag, mut frame) => {
                frame[TAG_FIELD].copy_from_slice(&tag.0.to_le_bytes());
                frame
            }
        };
        self.connection.send(frame, Some(self.timeout))
    }

    fn fail(&self, state: &mut State, error: &io::Error) {
        // `TimedOut` is kept for calls that leave the connection usable.
        let kind = match error.kind() {
            ErrorKind::InvalidData => ErrorKind::InvalidData,
            _ => ErrorKind::ConnectionAborted,
        };
        state.failure.get_or_insert_with(|| (kind, format!("the connection is lost: {error}")));
        self.connection.close();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.leave(|left| _ = self.turn(left));
    }
}

fn accept(state: &mut State, frame: Frame) -> io::Result<Option<Waker>> {
    state.silence.end();
    let (tag, reply) = Reply::parse(&frame).map_err(bad_reply)?;
    let kind = reply.kind();
    state.requests.handle_reply(tag, kind, frame).map_err(bad_reply)
}

fn encode(connection: &Connection, tag: Tag, request: &Request) -> io::Result<Frame> {
    let mut frame = connection.allocate(request.size())?;
    request.emit(tag, &mut frame).map_err(|_| Errno::NAMETOOLONG)?;
    Ok(frame)
}

fn negotiate(connection: &Connection, settings: &Settings) -> io::Result<u32> {
    let request = Request::Version { msize: settings.msize, version: VERSION };
    connection.send(encode(connection, Tag::NONE, &request)?, Some(settings.timeout))?;
    let frame = connection.receive(Some(settings.timeout))?.ok_or(no_answer(settings.timeout))?;
    match Reply::parse(&frame).map_err(bad_reply)?.1 {
        Reply::Version { msize, version: VERSION } if msize >= MIN_MSIZE => {
            Ok(msize.min(settings.msize))
        }
        Reply::Version { msize, version: VERSION } => {
            Err(bad_reply(format_args!("its msize, {msize}, is below {MIN_MSIZE}")))
        }
        _ => Err(io::Error::new(ErrorKind::Unsupported, "the server does not speak 9P2000.L")),
    }
}

fn no_answer(timeout: Duration) -> io::Error {
    io::Error::new(ErrorKind::TimedOut, format!("the server has not answered for {timeout:?}"))
}
