//! An endpoint in the program's own event loop.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use crate::engine::{Engine, Interest, Signal, WaiterId};
use crate::{Error, Result};

/// A descriptor that is readable when something may have happened on an endpoint since the last
/// [`reset`](Self::reset): a message, a completion, a free permit, a connection, or its end.
///
/// Reset it, take all that is ready with calls that do not wait, and then sleep on it. It starts
/// readable, and it works whatever other threads do with the endpoint.
///
/// ```
/// # use softrdma::*;
/// use rustix::event::{PollFd, PollFlags, poll};
/// # let device = DeviceOptions::new().address([127, 0, 0, 1]).open()?;
/// # let channel = Channel::datagram(&device, [127, 0, 0, 1], &QueueOptions::new())?;
/// # let itself = channel.destination(channel.datagram_address()?)?;
/// # channel.submit(Work::send(device.allocate_from(b"hello")?).to(&itself), None)?;
///
/// let mut notifier = channel.notifier()?;
/// let message = loop {
///     notifier.reset();
///     if let Some(message) = channel.try_receive()? {
///         break message;
///     }
///     poll(&mut [PollFd::new(&notifier, PollFlags::IN)], None)?;
/// };
/// assert_eq!(&message.data[..], b"hello");
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Notifier {
    combined: OwnedFd,
    /// Tells of what other callers have taken from the device.
    signal: Arc<Signal>,
    waiter: Option<WaiterId>,
    engine: Arc<Engine>,
}

impl Notifier {
    pub(crate) fn new(engine: &Arc<Engine>) -> Result<Self> {
        let signal = Signal::new().map_err(Error::failed_to("make a descriptor to wait on"))?;
        signal.wake_by_ref();
        let combined = engine.combined_descriptor(Some(signal.as_fd()))?;
        Ok(Self { combined, signal, waiter: None, engine: Arc::clone(engine) })
    }

    /// Polls the endpoint, and makes the descriptor unreadable until something more happens.
    pub fn reset(&mut self) {
        let mut state = self.engine.lock();
        self.waiter.inspect(|waiter| state.waiters.remove(*waiter));
        self.signal.clear();
        state.rearm();
        let interest = Interest::Change(state.changes);
        self.waiter = Some(state.waiters.add(interest, Arc::clone(&self.signal).into()));
    }

    /// Sleeps until the notifier or `other` is readable, or the time is up, and may return sooner. On the
    /// built-in device this is quicker than `poll`, since a message wakes this thread directly.
    pub fn wait(&self, other: impl AsFd, timeout: impl Into<Option<Duration>>) {
        self.engine.sleep_on(&[self.as_fd(), other.as_fd()], timeout.into());
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.combined.as_fd()
    }
}

impl AsRawFd for Notifier {
    fn as_raw_fd(&self) -> RawFd {
        self.combined.as_raw_fd()
    }
}

impl fmt::Debug for Notifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Notifier").field(&self.combined).finish()
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        self.waiter.inspect(|waiter| self.engine.lock().waiters.remove(*waiter));
    }
}
