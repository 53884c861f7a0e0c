//! Queues that feed themselves.

use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

use crate::engine::{Engine, Interest, Owner, State};
use crate::{BufferList, Device, Endpoint, Error, Message, QueueOptions, Result, Returned, Work};

/// A queue pair that keeps its own queues fed and within bounds.
///
/// - It keeps [`receive_depth`](QueueOptions::receive_depth) receives posted. Each one that is used
///   up, by whatever kind of message, is replaced before you see the message.
/// - Each [`Work`] takes a [`Permit`], of which there are [`descriptors`](QueueOptions::descriptors).
///   Callers get them in the order in which they asked. A wait that ends early takes none.
/// - Work that the send queue has no room for waits in order, and is posted as completions come.
/// - Reads and writes are split to the device's SGE, length and outstanding-read limits.
/// - Work finishes in order. Completions are told apart by their ids alone.
///
/// All this happens during calls, so keep a thread or a task waiting on the channel, as a rule in
/// [`receive`](Self::receive). Any number may use it at once.
///
/// Connecting, exposing memory, multicast and closing are in [`Endpoint`].
#[derive(Debug)]
pub struct Channel(Endpoint);

impl Channel {
    /// A reliable connected (RC) channel. Its receives are posted before it connects.
    pub fn reliable(device: &Device, options: &QueueOptions) -> Result<Self> {
        Endpoint::new(device, options, None, true).map(Self)
    }

    /// An unreliable datagram (UD) channel, which sends from `local`, one of the device's
    /// [`addresses`](Device::addresses).
    pub fn datagram(
        device: &Device,
        local: impl Into<IpAddr>,
        options: &QueueOptions,
    ) -> Result<Self> {
        Endpoint::new(device, options, Some(local.into()), true).map(Self)
    }

    /// Waits for the next message. A closed channel first gives those that have arrived, and then the
    /// error that says why it closed.
    #[inline]
    pub fn receive(&self, timeout: impl Into<Option<Duration>>) -> Result<Message> {
        self.engine.until(Interest::Message, timeout.into())?.next_message()
    }

    /// Does not wait.
    #[inline]
    pub fn try_receive(&self) -> Result<Option<Message>> {
        self.engine.poll(Interest::Message).map(|mut state| state.next_message()).transpose()
    }

    /// Waits for a permit, and submits a plain send. It does not wait for the send to complete, after
    /// which the buffers go back to the pool.
    #[inline]
    pub fn send(
        &self,
        buffers: impl Into<BufferList>,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<(), Returned<Work>> {
        let work = Work::send(buffers);
        match self.engine.admit(timeout.into()) {
            Ok(mut state) => state.submit(work, Owner::Nobody).map(drop),
            Err(error) => Err(Returned::new(error, work)),
        }
    }

    /// Waits for a permit, and submits `work`. The timeout is for the permit.
    ///
    /// ```
    /// # use softrdma::*;
    /// # let device = DeviceOptions::new().address([127, 0, 0, 1]).open()?;
    /// # let (options, terms) = (QueueOptions::new(), ConnectOptions::new());
    /// # let (channel, peer) = (Channel::reliable(&device, &options)?, Channel::reliable(&device, &options)?);
    /// # let listener = Listener::bind(&device, ([127, 0, 0, 1], 0))?;
    /// # channel.start_connect(listener.address(), &terms)?;
    /// # peer.start_accept(listener.request(None)?, &terms)?;
    /// # channel.wait_connected(None)?;
    /// // At the peer:
    /// let region = device.expose(device.allocate_from(b"one two")?, Access::READ)?;
    /// let remote = region.remote();
    ///
    /// let list = [device.allocate(4)?, device.allocate(3)?];
    /// let list = channel.submit(Work::read(list, remote), None)?.finish(None)?;
    /// assert_eq!((&list[0][..], &list[1][..]), (&b"one "[..], &b"two"[..]));
    /// # Ok::<(), softrdma::Error>(())
    /// ```
    pub fn submit(
        &self,
        work: Work,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Transfer, Returned<Work>> {
        let descriptor = match self.engine.admit(timeout.into()) {
            Ok(mut state) => state.submit(work, Owner::Handle)?,
            Err(error) => return Err(Returned::new(error, work)),
        };
        Ok(Transfer { engine: Arc::clone(&self.engine), descriptor })
    }

    /// Waits for a permit, for work that you have yet to make.
    pub fn reserve(&self, timeout: impl Into<Option<Duration>>) -> Result<Permit<'_>> {
        self.engine.admit(timeout.into()).map(|_| Permit(self))
    }

    /// Does not wait, and does not overtake those who do.
    pub fn try_reserve(&self) -> Result<Option<Permit<'_>>> {
        let Some(mut state) = self.engine.poll(Interest::FreePermit) else { return Ok(None) };
        state.take_permit().map(|()| Some(Permit(self)))
    }
}

impl Deref for Channel {
    type Target = Endpoint;

    #[inline]
    fn deref(&self) -> &Endpoint {
        &self.0
    }
}

/// The right to submit one [`Work`] to a [`Channel`] without waiting. Dropping it gives it back.
#[derive(Debug)]
#[must_use]
pub struct Permit<'a>(pub(crate) &'a Channel);

impl Permit<'_> {
    /// Queues `work` behind all that was submitted before.
    pub fn submit(self, work: Work) -> Result<Transfer, Returned<Work>> {
        let engine = &self.0.engine;
        mem::forget(self);
        let descriptor = engine.lock().submit(work, Owner::Handle)?;
        Ok(Transfer { engine: Arc::clone(engine), descriptor })
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.engine.lock().give_back_permit();
    }
}

/// Work that a [`Channel`] has taken, and the claim to its buffers.
///
/// Dropping this does not cancel the work: the buffers go back to the pool when it has finished.
pub struct Transfer {
    pub(crate) engine: Arc<Engine>,
    pub(crate) descriptor: usize,
}

impl Transfer {
    /// Waits until the work has finished, and says how it went.
    pub fn wait(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        self.outcome(&*self.engine.until(Interest::Finished(self.descriptor), timeout.into())?)
    }

    /// Whether the work has succeeded or failed. This does not wait.
    pub fn is_finished(&self) -> bool {
        self.engine.poll(Interest::Finished(self.descriptor)).is_some()
    }

    /// Takes the buffers if the work has finished, well or badly. Otherwise gives the transfer back.
    pub fn into_buffers(self) -> Result<BufferList, Self> {
        let buffers = (self.engine.check(Interest::Finished(self.descriptor)))
            .and_then(|mut state| state.sends.take_buffers(self.descriptor));
        buffers.ok_or(self)
    }

    /// Waits, and returns the buffers if the work has succeeded. After a failure or a timeout they go
    /// to the pool; to keep them, use [`Self::wait`] and [`Self::into_buffers`].
    pub fn finish(self, timeout: impl Into<Option<Duration>>) -> Result<BufferList> {
        let mut state = self.engine.until(Interest::Finished(self.descriptor), timeout.into())?;
        self.collect(&mut state)
    }

    pub(crate) fn outcome(&self, state: &State) -> Result<()> {
        let outcome = state.sends.outcome(self.descriptor).ok_or(Error::TIMED_OUT)?;
        outcome.map_err(|status| state.explain(status))
    }

    pub(crate) fn collect(&self, state: &mut State) -> Result<BufferList> {
        self.outcome(state).map(|()| state.sends.take_buffers(self.descriptor).unwrap_or_default())
    }
}

impl fmt::Debug for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transfer").finish_non_exhaustive()
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.engine.lock().sends.disown(self.descriptor);
    }
}
