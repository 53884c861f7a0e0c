//! A detached process that appends to a file for another, which may die at any moment.
//!
//! Linux cuts a file write short at a page boundary when its process is killed, and a torn piece
//! would spoil all that others append after it. A message on a socket arrives whole or not at all.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType};
use rustix::process::{Resource, getrlimit};
use rustix::stdio;

use crate::connection::{Connection, TIMEOUT};
use crate::launch::{self, Role};
use crate::retry::timespec;
use crate::{HelperProgram, HostError};

/// How to tell a file that may be appended to.
#[derive(Clone, Copy)]
pub struct FileFormat {
    /// What it starts with.
    pub magic: [u8; 4],
    /// Whether a file of that length ends where a piece does.
    pub ends_whole: fn(&File, u64) -> bool,
}

/// Dropping it waits until all is written.
pub struct CaptureWriter {
    /// Until the capture writer has failed.
    connection: Option<Connection>,
    path: PathBuf,
}

impl CaptureWriter {
    /// The longest datagram fits, with its headers.
    pub const MAX_PIECE: usize = 68 << 10;

    /// Creates the file if need be. What it holds already must be of `format`.
    pub fn start(
        program: &HelperProgram,
        path: &Path,
        format: FileFormat,
    ) -> Result<Self, HostError> {
        let failed = |cause| HostError::Capture { path: path.to_owned(), cause };
        let file = open(path, format).map_err(failed)?;
        let pair = || {
            let (kind, flags) = (SocketType::SEQPACKET, SocketFlags::CLOEXEC);
            let (ours, theirs) = net::socketpair(AddressFamily::UNIX, kind, flags, None)?;
            let (ours, theirs) = (Connection(ours.into()), theirs.into());
            ours.send(&true, &[file.as_fd()]).map(|()| (ours, theirs))
        };
        let (ours, theirs) = pair().map_err(|error| failed(error.into()))?;
        launch::spawn(program, Role::CaptureWriter, theirs)?;
        Ok(Self { connection: Some(ours), path: path.to_owned() })
    }

    /// Waits while the capture writer is behind. Its failure is told once, on standard error.
    pub fn append(&mut self, piece: &[u8]) {
        let Some(connection) = &self.connection else { return };
        if let Err(error) = retry_on_intr(|| net::send(connection, piece, SendFlags::NOSIGNAL)) {
            self.finish(Some(error));
        }
    }

    fn finish(&mut self, failure: Option<Errno>) {
        let Some(connection) = self.connection.take() else { return };
        let _ = net::shutdown(&connection, Shutdown::Write);
        let ended = &mut [PollFd::new(&connection, PollFlags::IN)];
        let _ = retry_on_intr(|| poll(ended, Some(&timespec(TIMEOUT))));
        // If the capture writer left pieces unread, the first look finds only that.
        let last_word = (0..2).find_map(|_| connection.receive(RecvFlags::DONTWAIT).ok());
        if let Some(errno) = last_word.map(|(errno, _)| errno).or(failure.map(Errno::raw_os_error))
        {
            let cause = io::Error::from_raw_os_error(errno);
            let line = format!("softrdma: the capture to {:?} has stopped: {cause}\n", self.path);
            let _ = rustix::io::write(stdio::stderr(), line.as_bytes());
        }
    }
}

impl Drop for CaptureWriter {
    fn drop(&mut self) {
        self.finish(None);
    }
}

fn open(path: &Path, FileFormat { magic, ends_whole }: FileFormat) -> io::Result<File> {
    let file = File::options().append(true).create(true).open(path)?;
    let status = file.metadata()?;
    if status.is_file() && status.len() > 0 {
        let (contents, mut start) = (File::open(path)?, Vec::new());
        (&contents).take(magic.len() as u64).read_to_end(&mut start)?;
        if start != magic {
            return Err(io::Error::other("it holds something else; remove it or choose another"));
        }
        // With the lock, no other capture writer is in the middle of a piece.
        let is_torn = || contents.metadata().is_ok_and(|now| !ends_whole(&contents, now.len()));
        if is_torn() && contents.try_lock().is_ok() && is_torn() {
            return Err(io::Error::other("its end is cut off; remove it or choose another"));
        }
    }
    // It also lets `flock FILE true` wait for the last capture writer.
    let _ = file.try_lock_shared();
    Ok(file)
}

/// The capture writer's own life: until the other end closes, or the file fails.
pub(crate) fn serve(socket: OwnedFd) -> io::Result<()> {
    let connection = Connection(socket.into());
    let (_, mut files) = connection.receive::<bool>(RecvFlags::empty())?;
    let mut file = File::from(files.pop().ok_or(Errno::PROTO)?.as_fd().try_clone_to_owned()?);
    let mut piece = vec![0; CaptureWriter::MAX_PIECE];
    loop {
        let (length, _) = retry_on_intr(|| net::recv(&connection, &mut piece, RecvFlags::empty()))?;
        if length == 0 {
            return Ok(());
        }
        if let Err(error) = append_whole(&mut file, &piece[..length]) {
            return Ok(connection.send(&error.raw_os_error().unwrap_or(libc::EIO), &[])?);
        }
    }
}

/// In one call, since other capture writers append to the file too.
fn append_whole(file: &mut File, piece: &[u8]) -> io::Result<()> {
    let written = file.write(piece)?;
    if written == piece.len() {
        return Ok(());
    }
    // A pipe cannot take bytes back. It takes the rest, or says that its reader has gone.
    let Ok(end) = file.stream_position() else { return file.write_all(&piece[written..]) };
    file.set_len(end.saturating_sub(written as u64))?;
    let is_at_limit = getrlimit(Resource::Fsize).current.is_some_and(|limit| end >= limit);
    Err(if is_at_limit { Errno::FBIG } else { Errno::NOSPC }.into())
}
