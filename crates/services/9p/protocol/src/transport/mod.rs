//! Carries whole 9P messages over RDMA or TCP, for a client or a server.

mod frame;
mod rdma;
#[cfg(feature = "fuzzing")]
mod scripted;
mod stream;
mod tcp;

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, Timespec, poll};
use softrdma::{ConnectRequest, Device};

pub use frame::Frame;
use rdma::Rdma;
#[cfg(feature = "fuzzing")]
pub use scripted::Script;
#[cfg(feature = "fuzzing")]
pub use stream::Incoming;
use tcp::Tcp;

/// What one end of a connection has room for.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// The longest message that it receives. A longer one ends the connection.
    pub message_length: usize,
    /// The receives that it keeps posted, and the sends that may be unfinished. A device
    /// with shorter queues lowers it.
    pub depth: usize,
}

/// One end of a connection. Any number of threads may send at once, while one receives.
///
/// It has no thread: sends that could not finish at once go on during later calls, so keep a thread
/// in [`receive`](Self::receive). An error from that means that the connection is over. Its kind is
/// `ConnectionReset` if the peer has left, and `NotConnected` after [`close`](Self::close).
pub struct Connection(Carrier);

enum Carrier {
    Rdma(Rdma),
    Tcp(Tcp),
    #[cfg(feature = "fuzzing")]
    Scripted(Box<dyn Script>),
}

impl Connection {
    /// Connects to a server over RDMA.
    pub fn connect(
        device: &Device,
        server: SocketAddr,
        capacity: Capacity,
        timeout: Duration,
    ) -> io::Result<Self> {
        Rdma::connect(device, server, capacity, timeout).map(|rdma| Self(Carrier::Rdma(rdma)))
    }

    /// Posts the receives and answers an RDMA client. This does not wait.
    pub fn accept(
        device: &Device,
        request: ConnectRequest,
        capacity: Capacity,
    ) -> io::Result<Self> {
        Rdma::accept(device, request, capacity).map(|rdma| Self(Carrier::Rdma(rdma)))
    }

    /// Takes over either end of a TCP connection.
    pub fn over_tcp(stream: TcpStream, capacity: Capacity) -> io::Result<Self> {
        Tcp::new(stream, capacity).map(|tcp| Self(Carrier::Tcp(tcp)))
    }

    /// The depth that it got.
    pub fn depth(&self) -> usize {
        match &self.0 {
            Carrier::Rdma(rdma) => rdma.depth,
            Carrier::Tcp(tcp) => tcp.capacity.depth,
            #[cfg(feature = "fuzzing")]
            Carrier::Scripted(_) => scripted::DEPTH,
        }
    }

    /// The longest message that the peer can send without loss, if there is such a limit.
    pub fn safe_length(&self) -> Option<usize> {
        if let Carrier::Rdma(rdma) = &self.0 { rdma.safe_length() } else { None }
    }

    /// Room to build a message in. It may hold another connection's bytes, so
    /// [`truncate`](Frame::truncate) it to what you have written.
    pub fn allocate(&self, length: usize) -> io::Result<Frame> {
        match &self.0 {
            Carrier::Rdma(rdma) => rdma.allocate(length),
            Carrier::Tcp(tcp) => Ok(tcp.allocate(length)),
            #[cfg(feature = "fuzzing")]
            Carrier::Scripted(_) => Ok(scripted::allocate(length)),
        }
    }

    /// Queues one message, in a frame of this connection, behind all earlier ones. It waits only
    /// while `depth` sends are unfinished, and past `timeout` fails with `TimedOut`.
    pub fn send(&self, frame: Frame, timeout: Option<Duration>) -> io::Result<()> {
        match &self.0 {
            Carrier::Rdma(rdma) => rdma.send(frame, timeout),
            Carrier::Tcp(tcp) => tcp.send(frame, timeout),
            #[cfg(feature = "fuzzing")]
            Carrier::Scripted(script) => script.hear(&frame),
        }
    }

    /// The next message, with its size field, or `None` after `timeout`, which may be zero. Over
    /// RDMA, that field may disagree with the length: the decoder checks it.
    pub fn receive(&self, timeout: Option<Duration>) -> io::Result<Option<Frame>> {
        match &self.0 {
            Carrier::Rdma(rdma) => rdma.receive(timeout),
            Carrier::Tcp(tcp) => tcp.receive(timeout),
            #[cfg(feature = "fuzzing")]
            Carrier::Scripted(script) => scripted::receive(&**script),
        }
    }

    /// For an event loop: gives a message that has arrived, or else sleeps until one may have, or
    /// `other` is readable, or `timeout` has passed.
    pub fn receive_or_sleep(
        &self,
        other: BorrowedFd<'_>,
        timeout: Option<Duration>,
    ) -> io::Result<Option<Frame>> {
        match &self.0 {
            Carrier::Rdma(rdma) => rdma.receive_or_sleep(other, timeout),
            Carrier::Tcp(tcp) => tcp.receive_or_sleep(Some(other), timeout),
            #[cfg(feature = "fuzzing")]
            Carrier::Scripted(script) => scripted::receive(&**script),
        }
    }

    /// Disconnects at once, as dropping does, and ends every wait.
    pub fn close(&self) {
        match &self.0 {
            Carrier::Rdma(rdma) => rdma.close(),
            Carrier::Tcp(tcp) => tcp.close(),
            #[cfg(feature = "fuzzing")]
            Carrier::Scripted(_) => {}
        }
    }
}

fn time_left(start: Instant, timeout: Option<Duration>) -> Option<Duration> {
    timeout.map(|timeout| timeout.saturating_sub(start.elapsed()))
}

fn disconnected() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionReset, "the peer has disconnected")
}

/// A peer that has been silent so long is checked on, in case its host has vanished.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(10);

/// Callers look again whatever has ended the sleep, so a signal is no error.
fn sleep_on(descriptors: &mut [PollFd<'_>], timeout: Option<Duration>) {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    let _ = poll(descriptors, timeout.as_ref());
}
