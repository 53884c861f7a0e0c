//! Finding this user's open devices on this host, and asking one something.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, RecvFlags, SocketType};
use softrdma_host::{Connection, Slot, unix_socket};

use super::{Reply, Request, Statistics, VERSION, name};

/// A connection to an open device, good for one request.
pub struct Remote {
    pub slot: Slot,
    /// As the caller sees it. `None` for a process in a PID namespace that it cannot see.
    pub pid: Option<u32>,
    connection: Connection,
}

/// Each reads as what follows "process 1234".
#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("does not answer; if it is stopped, continue it")]
    Silent,
    #[error("has closed the device")]
    Gone,
    #[error("runs another version of softrdma (protocol {0}, not {VERSION}); use that version")]
    Version(u32),
    #[error("takes no request above 1,000 bytes")]
    TooLong,
    #[error("cannot be asked: {0}")]
    Io(#[from] io::Error),
}

impl From<Errno> for ControlError {
    fn from(error: Errno) -> Self {
        match error {
            Errno::AGAIN => Self::Silent,
            Errno::CONNRESET | Errno::PIPE => Self::Gone,
            Errno::MSGSIZE => Self::TooLong,
            _ => Self::Io(error.into()),
        }
    }
}

impl Remote {
    /// Connects to each in turn, which never waits. A process may have several.
    pub fn all() -> impl Iterator<Item = io::Result<Self>> {
        Slot::all().filter_map(|slot| Self::connect(slot).transpose())
    }

    /// `None` if no device of this user has that slot.
    pub fn connect(slot: Slot) -> io::Result<Option<Self>> {
        let connection = Connection(unix_socket(SocketType::SEQPACKET)?);
        match net::connect(&connection, &name(slot)) {
            // The second is a stopped process, with thousands of callers waiting.
            Err(Errno::CONNREFUSED | Errno::AGAIN) => return Ok(None),
            connected => connected?,
        }
        let pid = connection.peer_process().map(i32::cast_unsigned);
        Ok(connection.other_user()?.is_none().then_some(Self { slot, pid, connection }))
    }

    /// The statistics of each open device, or `None` for one that does not answer in time.
    pub fn survey(timeout: Duration) -> Vec<Option<Box<Statistics>>> {
        let deadline = Instant::now() + timeout;
        let ask = |remote: Self| {
            let wait = deadline.saturating_duration_since(Instant::now()).max(timeout / 100);
            match remote.ask(&Request::Statistics, wait) {
                Ok(Reply::Statistics(statistics)) => Some(Some(statistics)),
                Err(ControlError::Gone) => None,
                _ => Some(None),
            }
        };
        Self::all().flatten().filter_map(ask).collect()
    }

    pub fn ask(self, request: &Request, timeout: Duration) -> Result<Reply, ControlError> {
        self.send(request)?;
        self.reply(timeout)
    }

    /// The first half of [`Self::ask`]. It never waits.
    pub fn send(&self, request: &Request) -> Result<(), ControlError> {
        Ok(self.connection.send(&(VERSION, request), &[])?)
    }

    /// After [`ControlError::Silent`], it may be called again.
    pub fn reply(&self, timeout: Duration) -> Result<Reply, ControlError> {
        let answered = &mut [PollFd::new(&self.connection, PollFlags::IN)];
        retry_on_intr(|| poll(answered, Timespec::try_from(timeout).ok().as_ref()))?;
        let (version, files) = self.connection.receive(RecvFlags::empty())?;
        let (VERSION, [file]) = (version, &files[..]) else {
            return Err(ControlError::Version(version));
        };
        let mut bytes = Vec::new();
        File::from(file.as_fd().try_clone_to_owned()?).read_to_end(&mut bytes)?;
        Ok(postcard::from_bytes(&bytes).map_err(io::Error::other)?)
    }
}
