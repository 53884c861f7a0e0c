//! One message to each send, with no other framing.

use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use softrdma::{
    Channel, ConnectOptions, ConnectRequest, Device, ErrorKind, Notifier, QueueOptions,
};

use super::frame::Memory;
use super::{Capacity, Frame, sleep_on};

/// Linux's client never retries, so one late acknowledgement ends its mount. This lengthens its
/// timeout.
const ACK_DELAY: Duration = Duration::from_secs(8);

pub struct Rdma {
    channel: Channel,
    /// Made on first use, since it takes descriptors.
    notifier: Mutex<Option<Notifier>>,
}

impl Rdma {
    fn new(device: &Device, capacity: Capacity) -> io::Result<Self> {
        let options = QueueOptions::new()
            .sges(1)
            .send_depth(capacity.depth.min(device.limits().queue_depth))
            .descriptors(capacity.depth)
            .receive_depth(capacity.depth)
            .receive_length(capacity.message_length);
        Ok(Self { channel: Channel::reliable(device, &options)?, notifier: Mutex::default() })
    }

    pub fn connect(
        device: &Device,
        server: SocketAddr,
        capacity: Capacity,
        timeout: Duration,
    ) -> io::Result<Self> {
        let rdma = Self::new(device, capacity)?;
        rdma.channel.connect(server, &ConnectOptions::new(), timeout)?;
        Ok(rdma)
    }

    pub fn accept(
        device: &Device,
        request: ConnectRequest,
        capacity: Capacity,
    ) -> io::Result<Self> {
        let rdma = Self::new(device, capacity)?;
        rdma.channel.start_accept(request, &ConnectOptions::new().ack_delay(ACK_DELAY))?;
        Ok(rdma)
    }

    pub fn allocate(&self, length: usize) -> io::Result<Frame> {
        Ok(Frame(Memory::Registered(self.channel.device().allocate_dirty(length)?)))
    }

    pub fn send(&self, frame: Frame, timeout: Option<Duration>) -> io::Result<()> {
        let Memory::Registered(buffer) = frame.0 else {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the frame is not for RDMA"));
        };
        Ok(self.channel.send(buffer, timeout)?)
    }

    pub fn receive(&self, timeout: Option<Duration>) -> io::Result<Option<Frame>> {
        match self.channel.receive(timeout) {
            Ok(message) => Ok(Some(Frame(Memory::Registered(message.data)))),
            Err(error) if error.kind() == ErrorKind::TimedOut => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn receive_or_sleep(
        &self,
        other: BorrowedFd<'_>,
        timeout: Option<Duration>,
    ) -> io::Result<Option<Frame>> {
        let mut notifier = self.notifier.lock().unwrap_or_else(PoisonError::into_inner);
        let notifier = match &mut *notifier {
            Some(notifier) => notifier,
            none => none.insert(self.channel.notifier()?),
        };
        notifier.reset();
        let frame = self.receive(Some(Duration::ZERO))?;
        if frame.is_none() {
            let readable = PollFlags::IN;
            sleep_on(
                &mut [PollFd::new(notifier, readable), PollFd::new(&other, readable)],
                timeout,
            );
        }
        Ok(frame)
    }

    pub fn flush(&self, timeout: Option<Duration>) -> io::Result<()> {
        Ok(self.channel.flush(timeout)?)
    }

    pub fn close(&self) {
        self.channel.close();
    }
}
