//! What queue pairs and channels have in common.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use softrdma_device::wire::Qpn;

use crate::address::Handle;
use crate::engine::{Engine, Interest, State};
use crate::{
    Access, Address, Buffer, ConnectOptions, ConnectRequest, DatagramAddress, Destination, Device,
    Error, ErrorKind, Notifier, Peer, QueueOptions, Region, Result, Returned,
};

/// What a [`QueuePair`](crate::QueuePair) and a [`Channel`](crate::Channel) have in common. Both
/// dereference to this.
///
/// An endpoint has no thread. Any call that waits, or that finds nothing ready, polls the device on
/// behalf of all who use the endpoint. Signals do not end a wait.
///
/// It closes when it is dropped, when the peer disconnects, or when a request fails. Calls then give
/// the error that says why.
pub struct Endpoint {
    pub(crate) engine: Arc<Engine>,
}

/// How full an endpoint's queues are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Receives that the device has, or has completed since the last poll.
    pub receives_posted: usize,
    /// A channel's messages that wait for you.
    pub unread: usize,
    /// Requests in the device's send queue.
    pub sends_posted: usize,
    /// Work that waits for room there.
    pub backlog: usize,
    /// A channel's descriptors that belong to permits or to unfinished work.
    pub descriptors: usize,
    /// Callers that wait for a descriptor.
    pub waiters: usize,
    /// The requests so far that have asked the device for a completion.
    pub signalled: u64,
}

impl Endpoint {
    pub(crate) fn new(
        device: &Device,
        options: &QueueOptions,
        local: Option<IpAddr>,
        is_fed: bool,
    ) -> Result<Self> {
        let endpoint = Self { engine: Arc::new(Engine::new(device, options, local, is_fed)?) };
        endpoint.engine.lock().attempt(State::feed);
        endpoint.engine.lock().check_open()?;
        Ok(endpoint)
    }

    /// The device that its buffers must come from.
    pub fn device(&self) -> &Device {
        &self.engine.device
    }

    /// The queue pair's number.
    pub fn number(&self) -> u32 {
        self.engine.number
    }

    /// [`Self::start_connect`], then [`Self::wait_connected`].
    pub fn connect(
        &self,
        address: impl Into<Address>,
        options: &ConnectOptions,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Peer> {
        self.start_connect(address, options)?;
        self.wait_connected(timeout)
    }

    /// [`Self::start_accept`], then [`Self::wait_connected`].
    pub fn accept(
        &self,
        request: ConnectRequest,
        options: &ConnectOptions,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Peer> {
        self.start_accept(request, options)?;
        self.wait_connected(timeout)
    }

    /// Asks a listener for a connection, and does not wait. Sends and writes may be submitted at
    /// once, and go out in order when it is made.
    ///
    /// The attempt advances only during calls on this endpoint, and the server's
    /// [`accept`](Self::accept) waits for those. On a system device, so does the listener.
    ///
    /// An endpoint connects only once. To give up or to try again, drop it.
    pub fn start_connect(
        &self,
        address: impl Into<Address>,
        options: &ConnectOptions,
    ) -> Result<()> {
        self.engine.lock().connect(address.into(), options)
    }

    /// Answers a client, and does not wait. If this fails, the client is rejected.
    pub fn start_accept(&self, request: ConnectRequest, options: &ConnectOptions) -> Result<()> {
        self.engine.lock().accept(request, options)
    }

    /// Waits until the connection is made, and says who is at the other end. After a timeout the
    /// attempt goes on. After a success this always succeeds, even if the endpoint has since closed.
    pub fn wait_connected(&self, timeout: impl Into<Option<Duration>>) -> Result<Peer> {
        self.engine.until(Interest::Connected, timeout.into())?.connected_peer()
    }

    /// As [`Self::wait_connected`], but does not wait.
    pub fn try_connected(&self) -> Result<Option<Peer>> {
        self.engine.check(Interest::Connected).map(|state| state.connected_peer()).transpose()
    }

    /// Opens a buffer to this connection's peer, as for one command.
    ///
    /// Where the device has [`invalidation`](crate::Limits::invalidation), this binds a memory window:
    /// no other peer can use the key, and this one can close it with
    /// [`Work::invalidating`](crate::Work::invalidating). The key works for the peer from when it
    /// receives anything that you send after this call, until the endpoint closes at the latest. The
    /// binding goes through the send queue, but takes no permit and never makes a post fail.
    ///
    /// On other devices, this is [`Device::expose`].
    pub fn expose(&self, buffer: Buffer, access: Access) -> Result<Region, Returned<Buffer>> {
        if self.engine.shape.local.is_some() {
            return Err(Returned::new(Error::invalid("a datagram endpoint can only send"), buffer));
        }
        match self.device().limits().invalidation {
            true => Region::bind(&self.engine, buffer, access),
            false => self.device().expose(buffer, access),
        }
    }

    /// Where to send datagrams for this endpoint.
    pub fn datagram_address(&self) -> Result<DatagramAddress> {
        let error = Error::invalid("only a datagram endpoint has that");
        Ok(DatagramAddress::new(self.engine.shape.local.ok_or(error)?, self.number()))
    }

    /// The way from this datagram endpoint to another, or to a group.
    pub fn destination(&self, address: DatagramAddress) -> Result<Destination> {
        let (from, to) = (self.datagram_address()?.ip(), address.ip());
        Error::at_most("the queue pair's number", address.number() as usize, 0xff_ffff)?;
        if from.is_ipv4() != to.is_ipv4() || to.is_unspecified() {
            return Err(Error::new(ErrorKind::Unreachable, format!("{from} cannot reach {to}")));
        }
        if to.is_multicast() != (address == DatagramAddress::group(to)) {
            return Err(Error::invalid("a multicast address, and only that, names a group"));
        }
        let adapter = Arc::clone(self.device().adapter());
        let path = adapter.create_path(from, to)?;
        Ok(Destination(Arc::new(Handle { adapter, path, address })))
    }

    /// Receives the datagrams of a multicast group, from now on. Sending to one needs no membership.
    /// Joining twice is joining once.
    pub fn join(&self, group: impl Into<IpAddr>) -> Result<()> {
        self.datagram_address()?;
        self.engine.lock().join(group.into().to_canonical())
    }

    /// Undoes [`Self::join`].
    pub fn leave(&self, group: impl Into<IpAddr>) -> Result<()> {
        self.engine.lock().leave(group.into().to_canonical())
    }

    /// Waits until all the work that was submitted before this call has finished. Fails unless all
    /// of it succeeded.
    pub fn flush(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        let count = self.engine.lock().sends.submitted();
        self.engine.until(Interest::FinishedFirst(count), timeout.into())?.outcome_of_first(count)
    }

    /// Disconnects at once, and ends every wait. Unfinished work fails, so [`flush`](Self::flush)
    /// first if it matters. When this returns, each buffer is back with its transfer, its completion
    /// or the pool. Messages that have arrived can still be taken.
    pub fn close(&self) {
        self.engine.lock().close(Error::CLOSED);
    }

    /// A descriptor for `poll` or `epoll`.
    pub fn notifier(&self) -> Result<Notifier> {
        Notifier::new(&self.engine)
    }

    /// The bytes that the peer can send at once without loss, if it is Linux or an adapter and has sent something.
    /// Those send without a window. `None` for softrdma peers, and on a system device.
    pub fn burst_limit(&self) -> Option<usize> {
        self.engine.driver()?.device.burst_limit(Qpn::new(self.number()))
    }

    /// How full the queues were at the last poll.
    pub fn usage(&self) -> Usage {
        let state = self.engine.lock();
        Usage {
            receives_posted: state.receives.posted(),
            unread: state.receives.inbox.len(),
            sends_posted: state.sends.posted(),
            backlog: state.sends.waiting(),
            descriptors: state.sends.permits.taken(),
            waiters: state.sends.permits.waiters(),
            signalled: state.sends.signalled(),
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (device, number) = (self.device().name(), self.number());
        f.debug_struct("Endpoint").field("device", &device).field("number", &number).finish()
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.close();
    }
}
