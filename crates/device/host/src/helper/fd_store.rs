//! Keeps a group's sockets open, and in order, for as long as any of its users lives.

use std::os::fd::{AsFd, BorrowedFd};

use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, RecvFlags, SocketType};
use softrdma_os::PrivateFd;

use crate::connection::{Connection, SOCKET_FLAGS};
use crate::options;

/// A socket pair whose messages carry descriptors and are never taken out.
pub(super) struct FdStore {
    inlet: Connection,
    store: Connection,
}

impl FdStore {
    pub fn new() -> Result<Self> {
        let (inlet, store) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SOCKET_FLAGS, None)?;
        Ok(Self::from_ends([inlet.into(), store.into()]))
    }

    pub fn from_ends(ends: [PrivateFd; 2]) -> Self {
        let [inlet, store] = ends.map(Connection);
        Self { inlet, store }
    }

    pub fn ends(&self) -> [BorrowedFd<'_>; 2] {
        [self.inlet.as_fd(), self.store.as_fd()]
    }

    /// Adds all of `sockets`, or none.
    pub fn park(&self, sockets: &[PrivateFd]) -> Result<()> {
        let sockets: Vec<_> = sockets.iter().map(AsFd::as_fd).collect();
        self.inlet.send(&sockets.len(), &sockets)
    }

    /// Copies of all that is parked. Peeking leaves the fd store whole if this helper dies too.
    pub fn contents(&self) -> Result<Vec<PrivateFd>> {
        options::peek_from_start(self.store.as_fd())?;
        let mut sockets = Vec::new();
        loop {
            match self.store.receive::<usize>(RecvFlags::PEEK) {
                Ok((count, batch)) if count == batch.len() => sockets.extend(batch),
                Ok(_) => return Err(Errno::PROTO),
                Err(Errno::AGAIN) => return Ok(sockets),
                Err(error) => return Err(error),
            }
        }
    }
}
