//! Messages with descriptors over Unix sockets, and a client's way to the helper.

use std::fmt::Display;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, Result as OsResult};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, SocketAddrUnix, SocketFlags,
    SocketType,
};
use rustix::process::geteuid;
use serde::Serialize;
use serde::de::DeserializeOwned;
use softrdma_os::PrivateFd;

use crate::error::failed_to;
use crate::protocol::{Reply, Request, VERSION};
use crate::retry::{retry, timespec};
use crate::{HelperProgram, HostError, launch, options};

/// How long a client waits for a helper. Generous, since only a stopped one uses it up.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const MAX_DESCRIPTORS: usize = 128;
pub const SOCKET_FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const MAX_MESSAGE_LENGTH: usize = 1024;
const CONTROL_LENGTH: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

pub fn unix_socket(kind: SocketType) -> OsResult<PrivateFd> {
    net::socket_with(AddressFamily::UNIX, kind, SOCKET_FLAGS, None).map(PrivateFd::from)
}

/// A name of this user's.
pub fn abstract_name(leaf: impl Display) -> SocketAddrUnix {
    shared_name(format_args!("{}/{leaf}", outer_user()))
}

/// A name that all users of the host share.
pub fn shared_name(leaf: impl Display) -> SocketAddrUnix {
    SocketAddrUnix::new_abstract_name(format!("softrdma/{leaf}").as_bytes())
        .expect("the name is short")
}

/// Who this user is outside its user namespace. A rootless container's root is the user who started it.
pub fn outer_user() -> u32 {
    let user = geteuid().as_raw();
    let map = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    let translate = |line: &str| {
        let mut numbers = line.split_ascii_whitespace().map(str::parse::<u32>);
        let mut next = || numbers.next()?.ok();
        let (inside, outside, count) = (next()?, next()?, next()?);
        user.checked_sub(inside).filter(|offset| *offset < count).map(|offset| outside + offset)
    };
    map.lines().find_map(translate).unwrap_or(user)
}

/// A socket that is only there to be bound to a name. Nobody may queue anything on it.
pub(crate) fn name_holder() -> OsResult<PrivateFd> {
    let holder = unix_socket(SocketType::DGRAM)?;
    net::shutdown(&holder, Shutdown::Read).map(|()| holder)
}

/// Whether a [`name_holder`] has `name`.
pub(crate) fn is_bound(name: &SocketAddrUnix) -> OsResult<bool> {
    match net::connect(unix_socket(SocketType::DGRAM)?, name) {
        Err(Errno::CONNREFUSED) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// One end of a sequenced-packet socket.
#[derive(Debug)]
pub struct Connection(pub PrivateFd);

impl Connection {
    /// Never waits.
    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> OsResult<()> {
        let mut bytes = [0; MAX_MESSAGE_LENGTH];
        let bytes = postcard::to_slice(message, &mut bytes).map_err(|_| Errno::MSGSIZE)?;
        let mut space = [MaybeUninit::uninit(); CONTROL_LENGTH];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(Errno::MSGSIZE);
        }
        net::sendmsg(self, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL).map(drop)
    }

    /// Never waits: gives `AGAIN` if there is no message, and `CONNRESET` if there will be none.
    pub fn receive<T: DeserializeOwned>(&self, flags: RecvFlags) -> OsResult<(T, Vec<PrivateFd>)> {
        Self::receive_from(self, flags)
    }

    pub fn receive_from<T: DeserializeOwned>(
        socket: impl AsFd,
        flags: RecvFlags,
    ) -> OsResult<(T, Vec<PrivateFd>)> {
        let mut bytes = [0; MAX_MESSAGE_LENGTH];
        let mut space = [MaybeUninit::uninit(); CONTROL_LENGTH];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut bytes)];
        let received =
            net::recvmsg(socket, buffers, &mut control, flags | RecvFlags::CMSG_CLOEXEC)?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights.map(PrivateFd::from));
            }
        }
        if received.bytes == 0 {
            return Err(Errno::CONNRESET);
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(Errno::MFILE);
        }
        let message = postcard::from_bytes(&bytes[..received.bytes]).map_err(|_| Errno::PROTO)?;
        Ok((message, descriptors))
    }

    /// The process at the other end, unless it is in a PID namespace that we cannot see.
    pub fn peer_process(&self) -> Option<libc::pid_t> {
        Some(options::peer_credentials(self.as_fd()).ok()?.pid).filter(|process| *process != 0)
    }

    /// Whether one process is at the other end of both, as far as can be told.
    pub fn has_same_peer(&self, other: &Self) -> bool {
        let (Ok(one), Ok(other)) =
            [self, other].map(|it| options::peer_credentials(it.as_fd())).into()
        else {
            return false;
        };
        // A daemon may have changed its user in between, and a process id may be out of sight.
        one.uid == other.uid || one.pid == other.pid && one.pid != 0
    }

    /// The user at the other end, unless it is this one.
    pub fn other_user(&self) -> OsResult<Option<u32>> {
        let peer = options::peer_credentials(self.as_fd())?.uid;
        Ok((peer != geteuid().as_raw()).then_some(peer))
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The client's side.
impl Connection {
    /// Connects to the helper, which is started from `program` if there is none.
    pub(crate) fn open(program: &HelperProgram) -> Result<Self, HostError> {
        until_helper_stays(|| match Self::dial()? {
            Some(connection) => connection.greeted(),
            None => Self::start(program)?.greeted(),
        })
    }

    /// Connects to the helper if there is one.
    pub(crate) fn find() -> Result<Option<Self>, HostError> {
        Self::dial()?.map(Self::greeted).transpose()
    }

    /// False if there is a helper, and it does not greet at once.
    pub(crate) fn helper_is_prompt() -> bool {
        const PATIENCE: Duration = Duration::from_millis(200);
        let greets = |helper| {
            poll(&mut [PollFd::new(&helper, PollFlags::IN)], Some(&timespec(PATIENCE))) != Ok(0)
        };
        Self::dial().is_ok_and(|helper| helper.is_none_or(greets))
    }

    pub(crate) fn tell(
        &self,
        request: &Request,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(), HostError> {
        self.patiently(PollFlags::OUT, || self.send(request, descriptors))
    }

    pub(crate) fn ask(
        &self,
        request: &Request,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(Reply, Vec<PrivateFd>), HostError> {
        self.tell(request, descriptors)?;
        self.patiently(PollFlags::IN, || self.receive(RecvFlags::empty()))
    }

    fn dial() -> Result<Option<Self>, HostError> {
        let failed = failed_to("connect to softrdma's helper");
        let socket = unix_socket(SocketType::SEQPACKET).map_err(&failed)?;
        match net::connect(&socket, &abstract_name("helper")) {
            Ok(()) => Ok(Some(Self(socket))),
            Err(Errno::CONNREFUSED) => Ok(None),
            Err(Errno::AGAIN) => Err(HostError::Unresponsive),
            Err(error) => Err(failed(error)),
        }
    }

    fn start(program: &HelperProgram) -> Result<Self, HostError> {
        let failed = failed_to("listen for softrdma's helper");
        let listener = unix_socket(SocketType::SEQPACKET).map_err(&failed)?;
        match net::bind(&listener, &abstract_name("helper")) {
            // Another process is starting one.
            Err(Errno::ADDRINUSE) => return Err(HostError::HelperGone),
            bound => bound.and_then(|()| net::listen(&listener, i32::MAX)).map_err(&failed)?,
        }
        // Connecting first gives the helper a client from the start, whatever becomes of us.
        let connection = Self::dial()?.ok_or(HostError::HelperGone)?;
        launch::spawn(program, launch::Role::Helper, listener)?;
        Ok(connection)
    }

    fn greeted(self) -> Result<Self, HostError> {
        if let Some(user) = self.other_user().map_err(failed_to("identify softrdma's helper"))? {
            return Err(HostError::OtherUser(user));
        }
        match self.patiently(PollFlags::IN, || self.receive(RecvFlags::empty()))? {
            (VERSION, _) => Ok(self),
            (other, _) => Err(HostError::Version(other)),
        }
    }

    fn patiently<T>(
        &self,
        ready: PollFlags,
        attempt: impl Fn() -> OsResult<T>,
    ) -> Result<T, HostError> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            match attempt() {
                Err(Errno::AGAIN) => {}
                Err(Errno::CONNRESET | Errno::PIPE) => return Err(HostError::HelperGone),
                done => return done.map_err(failed_to("talk to softrdma's helper")),
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                // A late reply must not pass for the answer to the next request.
                let _ = net::shutdown(self, Shutdown::Both);
                return Err(HostError::Unresponsive);
            };
            // The next attempt tells what happened.
            let _ = poll(&mut [PollFd::new(self, ready)], Some(&timespec(left)));
        }
    }
}

/// Repeats `attempt` while it meets a helper that is just ending or starting.
pub(crate) fn until_helper_stays<T>(
    attempt: impl FnMut() -> Result<T, HostError>,
) -> Result<T, HostError> {
    retry(TIMEOUT, |error| matches!(error, HostError::HelperGone), attempt)
}
