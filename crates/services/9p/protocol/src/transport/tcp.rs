//! Messages over a TCP socket.
//!
//! Sends are queued, as on a channel. Two ends that both blocked in `write` would never read again.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{SendFlags, sockopt};
use softrdma_os::{Bell, lock};

use super::frame::Spares;
use super::stream::Incoming;
use super::{Capacity, Frame, KEEPALIVE_IDLE, disconnected, sleep_on, time_left};

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_PROBES: u32 = 4;

pub struct Tcp {
    stream: Arc<TcpStream>,
    pub capacity: Capacity,
    spares: Spares,
    incoming: Mutex<Incoming<Shared>>,
    outgoing: Mutex<Outgoing>,
    /// Tells a sleeping receiver that there is now something to write.
    backlog_began: Bell,
    is_closed: AtomicBool,
}

#[derive(Default)]
struct Outgoing {
    frames: VecDeque<Frame>,
    /// Of the first frame.
    written: usize,
}

struct Shared(Arc<TcpStream>);

impl Read for Shared {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(bytes)
    }
}

impl Tcp {
    pub fn new(stream: TcpStream, capacity: Capacity) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, KEEPALIVE_IDLE)?;
        sockopt::set_tcp_keepintvl(&stream, KEEPALIVE_INTERVAL)?;
        sockopt::set_tcp_keepcnt(&stream, KEEPALIVE_PROBES)?;
        let stream = Arc::new(stream);
        let incoming = Incoming::new(Shared(Arc::clone(&stream)), capacity.message_length);
        Ok(Self {
            stream,
            capacity,
            spares: incoming.spares.clone(),
            incoming: Mutex::new(incoming),
            outgoing: Mutex::default(),
            backlog_began: Bell::new()?,
            is_closed: AtomicBool::new(false),
        })
    }

    pub fn allocate(&self, length: usize) -> Frame {
        self.spares.take(length)
    }

    pub fn send(&self, frame: Frame, timeout: Option<Duration>) -> io::Result<()> {
        let mut outgoing = self.make_room(timeout)?;
        outgoing.frames.push_back(frame);
        if outgoing.frames.len() == 1 {
            self.write_some(&mut outgoing)?;
            if !outgoing.frames.is_empty() {
                self.backlog_began.ring();
            }
        }
        Ok(())
    }

    /// Waits until fewer than `depth` frames are queued.
    fn make_room(&self, timeout: Option<Duration>) -> io::Result<MutexGuard<'_, Outgoing>> {
        let start = Instant::now();
        loop {
            let mut outgoing = lock(&self.outgoing);
            self.write_some(&mut outgoing)?;
            if outgoing.frames.len() < self.capacity.depth {
                return Ok(outgoing);
            }
            drop(outgoing);
            let left = time_left(start, timeout);
            if left == Some(Duration::ZERO) {
                return Err(io::Error::new(ErrorKind::TimedOut, "the peer does not read"));
            }
            sleep_on(&mut [PollFd::new(&self.stream, PollFlags::OUT)], left);
        }
    }

    fn write_some(&self, outgoing: &mut Outgoing) -> io::Result<()> {
        self.check_open()?;
        while let Some(frame) = outgoing.frames.front() {
            match rustix::net::send(&self.stream, &frame[outgoing.written..], SendFlags::NOSIGNAL) {
                Ok(count) => outgoing.written += count,
                Err(Errno::AGAIN) => break,
                Err(Errno::INTR) => continue,
                Err(Errno::PIPE) => return Err(disconnected()),
                Err(error) => return Err(error.into()),
            }
            if outgoing.written == frame.len() {
                outgoing.frames.pop_front();
                outgoing.written = 0;
            }
        }
        Ok(())
    }

    pub fn receive(&self, timeout: Option<Duration>) -> io::Result<Option<Frame>> {
        let start = Instant::now();
        loop {
            let left = time_left(start, timeout);
            let frame = self.receive_or_sleep(None, left)?;
            if frame.is_some() || left == Some(Duration::ZERO) {
                return Ok(frame);
            }
        }
    }

    pub fn receive_or_sleep(
        &self,
        other: Option<BorrowedFd<'_>>,
        timeout: Option<Duration>,
    ) -> io::Result<Option<Frame>> {
        let mut interest = PollFlags::IN;
        let mut outgoing = lock(&self.outgoing);
        let written = self.write_some(&mut outgoing);
        interest.set(PollFlags::OUT, !outgoing.frames.is_empty());
        drop(outgoing);
        // What has arrived is given out even if the peer no longer reads.
        match self.read_some() {
            Ok(None) => written?,
            Err(error) => return self.check_open().and(Err(error)),
            frame => return frame,
        }
        if timeout != Some(Duration::ZERO) {
            let other = other.unwrap_or(self.backlog_began.as_fd());
            let mut watched = [
                PollFd::new(&self.backlog_began, PollFlags::IN),
                PollFd::new(&self.stream, interest),
                PollFd::new(&other, PollFlags::IN),
            ];
            sleep_on(&mut watched, timeout);
            if !watched[0].revents().is_empty() {
                self.backlog_began.clear();
            }
        }
        Ok(None)
    }

    fn read_some(&self) -> io::Result<Option<Frame>> {
        self.check_open()?;
        lock(&self.incoming).read()
    }

    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Release);
        // It fails if the peer has already gone.
        let _ = self.stream.shutdown(Shutdown::Both);
    }

    fn check_open(&self) -> io::Result<()> {
        match self.is_closed.load(Ordering::Acquire) {
            true => Err(io::Error::new(ErrorKind::NotConnected, "the connection is closed")),
            false => Ok(()),
        }
    }
}
