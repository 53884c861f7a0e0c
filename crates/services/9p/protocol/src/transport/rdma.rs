//! One message to each send, with no other framing.

use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use softrdma::{
    BufferList, Channel, ConnectOptions, ConnectRequest, Device, ErrorKind, Notifier, QueueOptions,
    RemoteBuffer, Work,
};
use softrdma_os::lock;

use super::frame::{Memory, lead};
use super::{Capacity, Frame, KEEPALIVE_IDLE, time_left};

/// Linux's client never retries, so one late acknowledgement ends its mount. This lengthens its
/// timeout.
const ACK_DELAY: Duration = Duration::from_secs(8);

pub struct Rdma {
    channel: Channel,
    pub depth: usize,
    quiet_since: Mutex<Option<Instant>>,
    /// Made on first use, since it takes descriptors.
    notifier: Mutex<Option<Notifier>>,
}

impl Rdma {
    fn new(device: &Device, capacity: Capacity) -> io::Result<Self> {
        let depth = capacity.depth.min(device.limits().queue_depth);
        let options = QueueOptions::new()
            .sges(1)
            .send_depth(depth)
            // One more for the keep-alive.
            .descriptors(depth + 1)
            .receive_depth(depth)
            .receive_length(capacity.message_length);
        let channel = Channel::reliable(device, &options)?;
        let (quiet_since, notifier) = Default::default();
        Ok(Self { channel, depth, quiet_since, notifier })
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

    pub fn safe_length(&self) -> Option<usize> {
        self.channel.burst_limit()
    }

    pub fn allocate(&self, length: usize) -> io::Result<Frame> {
        let mut buffer = self.channel.device().allocate_dirty(lead(length) + length)?;
        Ok(Frame(Memory::Registered(match lead(length) {
            0 => buffer,
            lead => buffer.split_off(lead),
        })))
    }

    pub fn send(&self, frame: Frame, timeout: Option<Duration>) -> io::Result<()> {
        let Memory::Registered(buffer) = frame.0 else {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the frame is not for RDMA"));
        };
        Ok(self.channel.send(buffer, timeout)?)
    }

    pub fn receive(&self, timeout: Option<Duration>) -> io::Result<Option<Frame>> {
        let (start, mut left) = (Instant::now(), timeout);
        loop {
            match self.channel.receive(left.map_or(KEEPALIVE_IDLE, |it| it.min(KEEPALIVE_IDLE))) {
                Ok(message) => {
                    *lock(&self.quiet_since) = None;
                    return Ok(Some(Frame(Memory::Registered(message.data))));
                }
                Err(error) if error.kind() == ErrorKind::TimedOut => self.keep_alive(start)?,
                Err(error) => return Err(error.into()),
            }
            left = time_left(start, timeout);
            if left == Some(Duration::ZERO) {
                return Ok(None);
            }
        }
    }

    /// A connection notices a vanished host only when a request goes unacknowledged. A write of no
    /// bytes is such a request, and needs neither a key nor a receive (IBTA C9-88).
    fn keep_alive(&self, waiting_since: Instant) -> io::Result<()> {
        let mut quiet_since = lock(&self.quiet_since);
        if quiet_since.get_or_insert(waiting_since).elapsed() >= KEEPALIVE_IDLE {
            *quiet_since = Some(Instant::now());
            if self.channel.usage().descriptors == 0 {
                let nothing = Work::write(BufferList::new(), RemoteBuffer::new(0, 0, 0));
                self.channel.try_reserve()?.map(|permit| permit.submit(nothing)).transpose()?;
            }
        }
        Ok(())
    }

    pub fn receive_or_sleep(
        &self,
        other: BorrowedFd<'_>,
        timeout: Option<Duration>,
    ) -> io::Result<Option<Frame>> {
        let mut notifier = lock(&self.notifier);
        let notifier = match &mut *notifier {
            Some(notifier) => notifier,
            none => none.insert(self.channel.notifier()?),
        };
        notifier.reset();
        let frame = self.receive(Some(Duration::ZERO))?;
        if frame.is_none() {
            notifier.wait(other, timeout);
        }
        Ok(frame)
    }

    pub fn close(&self) {
        self.channel.close();
    }
}
