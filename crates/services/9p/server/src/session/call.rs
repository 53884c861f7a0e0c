//! What a request in progress may ask of its session.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use softrdma_ninep_protocol::transport::Frame;
use softrdma_ninep_protocol::{EmitError, Reply, Tag};
use softrdma_os::lock;

use super::Session;
use super::worker_pool::Ticket;
use crate::Result;
use crate::budget::Resource;

/// A wait looks again after naps that double from the first to the longest.
const FIRST_NAP: Duration = Duration::from_micros(250);
const MAX_NAP: Duration = Duration::from_millis(32);

pub struct Call<'a> {
    pub(super) session: &'a Arc<Session>,
    pub(super) tag: Tag,
    pub(super) ticket: Ticket,
    pub(super) msize: usize,
}

impl Call<'_> {
    pub fn reply(&self, reply: &Reply) -> Result<Frame> {
        match reply.size() <= self.msize {
            true => self.session.encode(self.tag, reply),
            false => Err(Errno::MSGSIZE),
        }
    }

    /// A reply with up to `count` bytes of data, which `fill` puts straight in the send buffer.
    pub fn reply_in_place(
        &self,
        count: u32,
        finish: fn(Tag, usize, &mut [u8]) -> std::result::Result<usize, EmitError>,
        fill: impl FnOnce(&mut [u8]) -> Result<usize>,
    ) -> Result<Frame> {
        let room = Reply::READ_DATA.saturating_add(count as usize).min(self.msize);
        self.session.build(room, |frame| {
            let count = fill(&mut frame[Reply::READ_DATA..])?;
            finish(self.tag, count, frame).map_err(|_| Errno::MSGSIZE)
        })
    }

    /// Lets another thread receive, since this request is about to wait for a disk.
    pub fn expect_delay(&self) {
        self.session.relieve(self.ticket);
    }

    /// Ends the other connections of this mount, and waits until they can do nothing more. The mount
    /// may then repeat a write without the first one landing later.
    pub fn succeed_earlier_connections(&self, mount: &[u8]) -> Result<()> {
        if self.session.mount.get_or_init(|| mount.into()) != mount {
            return Err(Errno::INVAL);
        }
        let mut earlier = self.session.shared.watchdog.sessions();
        earlier.retain(|it| {
            !Arc::ptr_eq(it, self.session) && it.mount.get().is_some_and(|it| it == mount)
        });
        earlier.iter().for_each(|session| session.end());
        self.wait_for(None, || {
            Ok(earlier.iter().all(|it| lock(&it.in_flight).count() == 0).then_some(()))
        })
    }

    /// Repeats `attempt`, which depends on another program, until it gives something. `sign` says
    /// when to try early. Fails with `EINTR` when the request is flushed or the client has gone,
    /// and with `EAGAIN` if too many wait.
    pub fn wait_for<T>(
        &self,
        sign: Option<(BorrowedFd, PollFlags)>,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        if let Some(outcome) = attempt()? {
            return Ok(outcome);
        }
        let _waiting = self.session.account.take(Resource::Waits, 1)?;
        if !self.session.relieve(self.ticket) {
            return Err(Errno::AGAIN);
        }
        let mut sign = sign.map(|(file, flags)| PollFd::from_borrowed_fd(file, flags));
        let mut nap = FIRST_NAP;
        loop {
            // However it ends, we look again.
            let _ = poll(sign.as_mut_slice(), Timespec::try_from(nap).ok().as_ref());
            nap = MAX_NAP.min(2 * nap);
            if lock(&self.session.in_flight).is_cancelled(self.tag) {
                return Err(Errno::INTR);
            }
            if let Some(outcome) = attempt()? {
                return Ok(outcome);
            }
        }
    }
}
