//! Queues that the program feeds itself.

use std::net::IpAddr;
use std::ops::Deref;
use std::time::Duration;

use crate::engine::{Interest, Owner};
use crate::{BufferList, Completion, Device, Endpoint, QueueOptions, Result, Returned, Work};

/// A queue pair with its own completion queue, as verbs has them: you post each receive, each
/// [`Work`] is one request, and each request gives one [`Completion`] with its buffers.
///
/// Most programs are better off with a [`Channel`](crate::Channel). Connecting, exposing memory,
/// multicast and closing are in [`Endpoint`].
///
/// ```
/// use softrdma::{DeviceOptions, QueueOptions, QueuePair, Work};
///
/// let device = DeviceOptions::new().address([127, 0, 0, 1]).open()?;
/// let pair = QueuePair::datagram(&device, [127, 0, 0, 1], &QueueOptions::new())?;
/// let itself = pair.destination(pair.datagram_address()?)?;
///
/// pair.post_receive(1, [device.allocate(QueuePair::DATAGRAM_HEADER)?, device.allocate(5)?])?;
/// pair.post(2, Work::send(device.allocate_from(b"hello")?).to(&itself))?;
/// let mut completions = [pair.wait(None)?, pair.wait(None)?];
/// completions.sort_by_key(|completion| completion.id);
/// assert_eq!(&completions[0].buffers[1][..], b"hello");
/// # Ok::<(), softrdma::Error>(())
/// ```
#[derive(Debug)]
pub struct QueuePair(Endpoint);

impl QueuePair {
    /// The bytes of routing header that come before a datagram, in its first receive buffer.
    pub const DATAGRAM_HEADER: usize = softrdma_device::wire::GRH_LENGTH;

    /// A reliable connected (RC) queue pair. Post receives before you connect it.
    pub fn reliable(device: &Device, options: &QueueOptions) -> Result<Self> {
        Endpoint::new(device, options, None, false).map(Self)
    }

    /// An unreliable datagram (UD) queue pair, which sends from `local`, one of the device's
    /// [`addresses`](Device::addresses).
    pub fn datagram(
        device: &Device,
        local: impl Into<IpAddr>,
        options: &QueueOptions,
    ) -> Result<Self> {
        Endpoint::new(device, options, Some(local.into()), false).map(Self)
    }

    /// Posts to the send queue. `id` is yours to choose, and comes back in the completion.
    #[inline]
    pub fn post(&self, id: u64, work: Work) -> Result<(), Returned<Work>> {
        self.engine.lock().submit(work, Owner::Completion(id)).map(drop)
    }

    /// Posts to the receive queue. A message that is too long for the buffers closes the queue pair.
    #[inline]
    pub fn post_receive(
        &self,
        id: u64,
        buffers: impl Into<BufferList>,
    ) -> Result<(), Returned<BufferList>> {
        let mut buffers = buffers.into();
        let posted = self.engine.lock().post_receive(id, &mut buffers);
        posted.map_err(|error| Returned::new(error, buffers))
    }

    /// Waits for the next completion. A closed queue pair first completes every request, and then
    /// gives the error that says why it closed.
    #[inline]
    pub fn wait(&self, timeout: impl Into<Option<Duration>>) -> Result<Completion> {
        self.engine.until(Interest::Completion, timeout.into())?.next_completion()
    }

    /// Does not wait.
    #[inline]
    pub fn poll(&self) -> Result<Option<Completion>> {
        self.engine.poll(Interest::Completion).map(|mut state| state.next_completion()).transpose()
    }
}

impl Deref for QueuePair {
    type Target = Endpoint;

    #[inline]
    fn deref(&self) -> &Endpoint {
        &self.0
    }
}
