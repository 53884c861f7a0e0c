//! An open disk.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll;
use softrdma::{Buffer, Device};
use softrdma_scsi::Capacity;

use crate::blocks::{Query, Queue, extents};
use crate::clock::TICK;
use crate::session::{Fingerprint, Session};
use crate::{Completion, DiskInfo, Error, ErrorKind, Extent, Request, Result};

/// The most PDUs that one call handles past its timeout, so that a target cannot keep it for ever.
const BATCH: usize = 256;

/// One LUN of a target, with a session of its own.
///
/// A request of any size becomes as many commands as it takes, and they go out as the target's window
/// allows. Requests that are unfinished together take effect in any order.
///
/// A disk has no thread: it works during calls. If you make none for some seconds, the target's pings
/// go unanswered and it may drop the session, which costs the next request a login. Waiting in
/// [`complete`](Self::complete), or on the descriptor after [`arm`](Self::arm), keeps it up.
///
/// A target that loses power forgets what it had only in its cache. So the disk keeps each change until
/// it is flushed, and repeats it after a new login. It keeps up to 64 MiB, and flushes unasked at half
/// of that or after 5 s. If it cannot log in within the [timeout](crate::Initiator::timeout), it drops
/// those changes and fails the next flush. Flush before you leave a disk alone for that long.
///
/// Dropping it disconnects without a logout.
pub struct Disk {
    session: Session,
    /// The id is `None` for the request that [`Self::wait_for`] waits for.
    queue: Queue<(Option<u64>, Option<Query>)>,
    info: DiskInfo,
    /// An epoll set, which stays the same as connections come and go.
    events: OwnedFd,
}

impl Disk {
    pub(crate) fn new(mut session: Session, info: DiskInfo) -> Result<Self> {
        let (geometry, serial_number) = (info.geometry, info.serial_number.clone());
        session.fingerprint = Some(Fingerprint { geometry, serial_number });
        let queue = Queue::new(geometry, session.settings.device.clone());
        let events = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(Error::other)?;
        Ok(Self { session, queue, info, events })
    }

    /// Its size and nature.
    pub fn info(&self) -> &DiskInfo {
        &self.info
    }

    /// The device to allocate the buffers of writes from.
    pub fn device(&self) -> &Device {
        &self.session.settings.device
    }

    /// How often it has logged in, from 1.
    pub fn logins(&self) -> u64 {
        self.session.logins
    }

    /// Reads, and waits.
    pub fn read(&mut self, offset: u64, length: usize) -> Result<Buffer> {
        Ok(self.execute(Request::read(offset, length))?.expect("a read gives a buffer"))
    }

    /// Writes a copy of `bytes`, and waits. The target may still have them only in its cache.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let data = self.device().allocate_from(bytes).map_err(Error::other)?;
        self.execute(Request::write(offset, data)).map(drop)
    }

    /// Waits until what has completed so far is on stable storage.
    ///
    /// It fails if changes may have been lost since the last flush, and the next one starts afresh.
    pub fn flush(&mut self) -> Result<()> {
        self.execute(Request::flush()).map(drop)
    }

    /// Submits a request, and waits for it. Others that finish meanwhile keep their completions.
    pub fn execute(&mut self, request: Request) -> Result<Option<Buffer>> {
        self.wait_for(request).result
    }

    /// Waits for [`Request::extents`].
    pub fn extents(&mut self, offset: u64, length: u64) -> Result<Vec<Extent>> {
        let Completion { result, extents, .. } = self.wait_for(Request::extents(offset, length));
        result.map(|_| extents)
    }

    /// Starts a request, and does not wait. It gives exactly one [`Completion`], even if it is refused.
    ///
    /// Any number may be pending, so it is for you to bound their memory.
    pub fn submit(&mut self, id: u64, request: Request) {
        self.queue.push((Some(id), request.query()), request);
        self.pump();
    }

    /// The requests whose completions you have yet to take.
    pub fn pending(&self) -> usize {
        self.queue.pending()
    }

    /// Waits for a request to finish. With no timeout it gives `None` only when none is pending.
    pub fn complete(&mut self, timeout: impl Into<Option<Duration>>) -> Option<Completion> {
        let (timeout, mut start, mut overtime) = (timeout.into(), None, 0);
        while self.queue.finished.is_empty() && overtime < BATCH {
            let left = match timeout {
                None if self.pending() == 0 => break,
                None => TICK,
                Some(Duration::ZERO) => Duration::ZERO,
                Some(timeout) => {
                    timeout.saturating_sub(start.get_or_insert_with(Instant::now).elapsed())
                }
            };
            overtime += usize::from(left.is_zero());
            if !self.step(left) && left.is_zero() {
                break;
            }
        }
        let ((id, query), result) = self.queue.finished.pop_front()?;
        Some(self.conclude(id.expect("`wait_for` takes its own"), query, result))
    }

    /// For your own event loop. Returns how long you may sleep, unless the disk's descriptor becomes
    /// readable first. Then take completions with a timeout of zero, and call this again.
    #[must_use = "sleep no longer than this"]
    pub fn arm(&mut self) -> Duration {
        self.session.arm(self.events.as_fd());
        match self.step(Duration::ZERO) || !self.queue.finished.is_empty() {
            true => Duration::ZERO,
            false => self.session.time_to_sleep(),
        }
    }

    /// Whether every change that has succeeded so far is on stable storage.
    pub fn is_flushed(&self) -> bool {
        self.session.is_flushed() && !self.queue.has_loss()
    }

    /// Logs out. It does not flush, and pending requests may or may not take effect.
    pub fn close(self) -> Result<()> {
        self.session.log_out()
    }

    fn wait_for(&mut self, request: Request) -> Completion {
        self.queue.push((None, request.query()), request);
        self.pump();
        let mut seen = 0;
        loop {
            let finished = &mut self.queue.finished;
            if let Some(place) = finished.range(seen..).position(|((id, _), _)| id.is_none()) {
                let ((_, query), result) =
                    finished.remove(seen + place).expect("it was just found");
                return self.conclude(0, query, result);
            }
            seen = finished.len();
            self.step(TICK);
        }
    }

    /// Reads the reply to a query.
    fn conclude(
        &mut self,
        id: u64,
        query: Option<Query>,
        result: Result<Option<Buffer>>,
    ) -> Completion {
        let (result, extents) = match (query, result) {
            (Some(Query::Size), Ok(Some(reply))) => {
                (self.resize(&reply).map(|()| None), Vec::new())
            }
            (Some(Query::Extents { offset, length }), result)
                if result.as_ref().err().is_none_or(|it| it.kind() == ErrorKind::Unsupported) =>
            {
                let reply = result.ok().flatten().filter(|_| self.info.has_holes);
                let (reply, block_size) =
                    (reply.as_deref().unwrap_or_default(), self.info.geometry.block_size);
                (Ok(None), extents(reply, offset..offset + length, block_size))
            }
            (_, result) => (result, Vec::new()),
        };
        Completion { id, result, extents }
    }

    fn resize(&mut self, reply: &[u8]) -> Result<()> {
        let geometry = &mut self.info.geometry;
        let capacity =
            Capacity::parse(reply).filter(|it| u64::from(it.block_size) == geometry.block_size);
        let capacity =
            capacity.ok_or_else(|| Error::other("the disk has another block size now"))?;
        geometry.size = capacity.blocks * geometry.block_size;
        self.queue.resize(geometry.size);
        self.session.fingerprint.iter_mut().for_each(|it| it.geometry.size = geometry.size);
        Ok(())
    }

    /// Says whether anything happened.
    fn step(&mut self, timeout: Duration) -> bool {
        let has_progressed = self.session.step(timeout);
        self.pump();
        has_progressed
    }

    /// Moves finished commands to their requests, and new ones to the session.
    fn pump(&mut self) {
        loop {
            if let Some(loss) = self.session.loss.take() {
                self.queue.report_loss(loss);
            }
            let next = match self.session.finished.pop_front() {
                Some((command, result)) => self.queue.finish(command, result),
                None if !self.session.has_room() => return,
                None => match self.queue.next_command() {
                    None => return,
                    command => command,
                },
            };
            next.into_iter().for_each(|command| self.session.submit(command));
        }
    }
}

/// See [`Disk::arm`].
impl AsFd for Disk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

impl fmt::Debug for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let portal = &self.session.settings.portal;
        f.debug_struct("Disk").field("portal", portal).field("info", &self.info).finish()
    }
}
