//! The device's end of its control socket. Nothing here waits.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SocketType};
use softrdma_host::{Connection, SOCKET_FLAGS, Slot, unix_socket};
use softrdma_os::{PrivateFd, sealed_file};

use super::{Reply, VERSION, answer, name};
use crate::shared::Shared;

/// Callers that have not spoken yet. One more makes the oldest go.
const MAX_SILENT: usize = 16;
const CALLERS_PER_TURN: usize = 16;
/// Before another try to accept a caller without a descriptor to spare.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Server {
    listener: PrivateFd,
    silent: VecDeque<Connection>,
    accept_at: Option<Instant>,
}

impl Server {
    pub fn open(slot: Slot) -> io::Result<Self> {
        let listener = unix_socket(SocketType::SEQPACKET)?;
        net::bind(&listener, &name(slot))?;
        net::listen(&listener, i32::MAX)?;
        Ok(Self { listener, silent: VecDeque::new(), accept_at: None })
    }

    /// Call [`Self::serve`] when one of these is readable, or at [`Self::deadline`].
    pub fn descriptors(&self) -> impl Iterator<Item = &PrivateFd> + Clone {
        let listener = Some(&self.listener).filter(|_| self.accept_at.is_none());
        listener.into_iter().chain(self.silent.iter().map(|caller| &caller.0))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.accept_at
    }

    pub fn serve(&mut self, shared: &Arc<Shared>) {
        self.accept_at = None;
        for _ in 0..CALLERS_PER_TURN {
            match net::accept_with(&self.listener, SOCKET_FLAGS) {
                Ok(socket) => self.silent.extend(
                    Some(Connection(socket.into())).filter(|it| it.other_user() == Ok(None)),
                ),
                Err(error) => {
                    self.accept_at = (error != Errno::AGAIN).then(|| Instant::now() + RETRY_PAUSE);
                    break;
                }
            }
        }
        let is_silent = |error: io::Error| error.kind() == io::ErrorKind::WouldBlock;
        self.silent.retain(|caller| attend(caller, shared).is_err_and(is_silent));
        self.silent.drain(..self.silent.len().saturating_sub(MAX_SILENT));
    }
}

fn attend(caller: &Connection, shared: &Arc<Shared>) -> io::Result<()> {
    if caller.receive::<u32>(RecvFlags::PEEK)?.0 != VERSION {
        // Closing with a message unread would reset the connection, and hide the answer.
        caller.receive::<u32>(RecvFlags::empty())?;
        return Ok(caller.send(&VERSION, &[])?);
    }
    let ((_, request), _) = caller.receive::<(u32, _)>(RecvFlags::empty())?;
    // A caller that gave up while this process was stopped has told its user that nothing was done.
    if net::recv(caller, &mut [0], RecvFlags::PEEK) != Err(Errno::AGAIN) {
        return Ok(());
    }
    Ok(caller.send(&VERSION, &[in_file(&answer(shared, request))?.as_fd()])?)
}

fn in_file(reply: &Reply) -> io::Result<File> {
    let bytes = postcard::to_stdvec(reply).map_err(io::Error::other)?;
    let file = File::from(sealed_file("softrdma-reply", bytes.len())?);
    file.write_all_at(&bytes, 0).map(|()| file)
}
