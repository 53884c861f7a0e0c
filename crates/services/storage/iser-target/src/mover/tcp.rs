//! PDUs and data in a TCP stream.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softrdma_iscsi::negotiation::Parameters;
use softrdma_iscsi::pdu::{CommandResponse, DataIn, Header};
use softrdma_scsi::Status;

use super::Mover;
use super::framing::{Body, Format, Frame, Input};
use crate::memory::{Heap, Leased};
use crate::session::{Capacity, End, Outgoing, Session};

/// While unsent frames take so many bytes outside the session's allowance, no PDU is taken.
const CONGESTED: usize = 1 << 20;
const SLICES_PER_WRITE: usize = 96;

pub struct Tcp {
    stream: TcpStream,
    format: Format,
    /// The longest Data-In PDU, and the longest sequence of them.
    segment_length: usize,
    burst_length: usize,
    input: Input,
    may_read: bool,
    output: VecDeque<Frame>,
    /// Of the first frame.
    written: usize,
    footprint: usize,
}

impl Tcp {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            format: Format::LOGIN,
            segment_length: Capacity::DEFAULT_SEGMENT,
            burst_length: Capacity::DEFAULT_SEGMENT,
            input: Input::default(),
            may_read: true,
            output: VecDeque::new(),
            written: 0,
            footprint: 0,
        })
    }

    fn push(&mut self, header: Header, body: Body) {
        let frame = self.format.frame(header, body);
        self.footprint += frame.footprint();
        self.output.push_back(frame);
    }

    /// Queues Data-In PDUs (11.7), the last of them with the status if asked. Returns their number.
    fn push_data(
        &mut self,
        (buffer, length): (Leased<Vec<u8>>, usize),
        response: &CommandResponse,
        with_status: bool,
    ) -> u32 {
        let (buffer, mut start, mut data_sn) = (Rc::new(buffer), 0, 0);
        while start < length {
            let burst_end = length.min((start + 1).next_multiple_of(self.burst_length));
            let end = burst_end.min(start + self.segment_length);
            let CommandResponse { tag, numbering, status, residual, .. } = *response;
            let (is_final, offset) = (end == burst_end, start as u32);
            let mut pdu = DataIn { is_final, tag, numbering, data_sn, offset, ..DataIn::default() };
            if with_status && end == length {
                pdu = DataIn { has_status: true, status, residual, ..pdu };
            }
            self.push(pdu.encode(end - start), Body::Part(Rc::clone(&buffer), start..end));
            (start, data_sn) = (end, data_sn + 1);
        }
        data_sn
    }

    fn write_once(&mut self) -> io::Result<()> {
        let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
        let parts = self.output.iter().flat_map(Frame::slices);
        let count = slices.iter_mut().zip(parts).map(|(slot, part)| *slot = part).count();
        let mut slices = &mut slices[..count];
        IoSlice::advance_slices(&mut slices, self.written);
        self.written += (&self.stream).write_vectored(slices)?;
        while let Some(frame) = self.output.pop_front_if(|frame| frame.length() <= self.written) {
            self.written -= frame.length();
            self.footprint -= frame.footprint();
        }
        Ok(())
    }

    /// Sends all, and reads until the peer closes, since closing with unread input would reset the
    /// connection and could lose what was sent.
    fn linger(&mut self, deadline: Instant) -> io::Result<()> {
        // A timeout of zero is an error.
        let left = || Some(deadline.saturating_duration_since(Instant::now()));
        self.stream.set_nonblocking(false)?;
        while !self.output.is_empty() {
            self.stream.set_write_timeout(left())?;
            self.write_once()?;
        }
        self.stream.shutdown(Shutdown::Write)?;
        loop {
            self.stream.set_read_timeout(left())?;
            if self.stream.read(&mut [0; 4096])? == 0 {
                return Ok(());
            }
        }
    }
}

impl Mover for Tcp {
    type Memory = Heap;

    const CAN_SPIN: bool = false;

    fn memory(&self) -> Heap {
        Heap
    }

    fn capacity(&self) -> Capacity {
        Capacity::Stream
    }

    fn begin(&mut self, parameters: &Parameters) {
        self.format = Format::of(parameters);
        self.segment_length = parameters.send_segment_length as usize;
        self.burst_length = parameters.max_burst_length as usize;
    }

    fn receive(&mut self, session: &mut Session<Heap>) -> Result<bool, End> {
        while self.footprint < CONGESTED {
            if let Some(incoming) = self.input.next(self.format)? {
                session.handle_pdu(incoming);
                return Ok(true);
            }
            if !self.may_read {
                break;
            }
            self.may_read = match self.input.fill(self.format, &self.stream) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => false,
                outcome => outcome?,
            };
        }
        Ok(false)
    }

    fn send(&mut self, outgoing: Outgoing<Vec<u8>>) -> Result<(), End> {
        match outgoing {
            Outgoing::Pdu(pdu, data) => self.push(pdu.encode(data.len()), Body::Own(data)),
            Outgoing::Status { mut response, segment, data, .. } => {
                // 11.7.3: only a status without an exception may travel with the data.
                let is_plain = response.status == Status::GOOD.0 && segment.is_empty();
                if let Some(data) = data {
                    response.exp_data_sn = self.push_data(data, &response, is_plain);
                    if is_plain {
                        return Ok(());
                    }
                }
                self.push(response.encode(segment.len()), Body::Own(segment));
            }
            Outgoing::Fetch { .. } => unreachable!("a session on a stream asks for data by R2T"),
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Session<Heap>) -> Result<bool, End> {
        let frames = self.output.len();
        while !self.output.is_empty() {
            match self.write_once() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                outcome => outcome?,
            }
        }
        Ok(self.output.len() < frames)
    }

    fn arm(&mut self) {}

    fn sleep(&mut self, bell: BorrowedFd<'_>, timeout: Duration) {
        self.may_read = true;
        let mut events = PollFlags::empty();
        events.set(PollFlags::IN, self.footprint < CONGESTED);
        events.set(PollFlags::OUT, !self.output.is_empty());
        let watched = &mut [PollFd::new(&self.stream, events), PollFd::new(&bell, PollFlags::IN)];
        // After a signal, as after any wake-up, the caller looks for work.
        let _ = poll(watched, Timespec::try_from(timeout).ok().as_ref());
    }

    fn close(&mut self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        // A call with a timeout is not restarted after a signal.
        while self.linger(deadline).is_err_and(|error| error.kind() == ErrorKind::Interrupted) {}
    }
}
