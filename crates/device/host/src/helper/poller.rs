//! The one place where the helper waits.

use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::time::Instant;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::{Errno, Result};
use softrdma_os::ready_in;

use crate::Slot;

/// Names a connection. Never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ClientId(u64);

impl ClientId {
    pub(super) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Listener,
    Client(ClientId),
    Socket { group: usize, slot: Slot },
    Mailbox(RawFd),
}

impl Source {
    const MAILBOX: u64 = 1 << 62;
    const SOCKET: u64 = 1 << 63;

    fn to_token(self) -> u64 {
        match self {
            Self::Listener => 0,
            Self::Client(client) => client.0,
            Self::Mailbox(number) => Self::MAILBOX | u64::from(number.cast_unsigned()),
            Self::Socket { group, slot } => Self::SOCKET | (group as u64) << 16 | u64::from(slot.0),
        }
    }

    fn from_token(token: u64) -> Self {
        match token {
            0 => Self::Listener,
            1..Self::MAILBOX => Self::Client(ClientId(token)),
            Self::MAILBOX..Self::SOCKET => Self::Mailbox(token as RawFd),
            _ => Self::Socket { group: (token >> 16) as u32 as usize, slot: Slot(token as u16) },
        }
    }
}

pub(super) struct Poller(OwnedFd);

impl Poller {
    pub fn new() -> Result<Self> {
        epoll::create(CreateFlags::CLOEXEC).map(Self)
    }

    pub fn add(&self, descriptor: BorrowedFd<'_>, source: Source) -> Result<()> {
        // Out of descriptors, `accept` leaves the listener readable, and the helper would spin.
        let edge = if source == Source::Listener { EventFlags::ET } else { EventFlags::empty() };
        let token = EventData::new_u64(source.to_token());
        epoll::add(&self.0, descriptor, token, EventFlags::IN | edge)
    }

    pub fn remove(&self, descriptor: BorrowedFd<'_>) {
        // Fails only if it was not there.
        let _ = epoll::delete(&self.0, descriptor);
    }

    /// One source at a time, so that none is reported after its removal. They take turns.
    pub fn wait(&self, deadline: Option<Instant>) -> Result<Option<Source>> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        match ready_in(&self.0, &mut [MaybeUninit::uninit()], left) {
            Ok(ready) => Ok(ready.first().map(|event| Source::from_token(event.data.u64()))),
            Err(Errno::INTR) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
