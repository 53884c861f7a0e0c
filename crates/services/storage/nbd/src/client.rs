//! One client's stream: it finds the requests, keeps them within the limits, and sends the replies.

use std::io::{self, BufReader, ErrorKind, Read};
use std::mem;
use std::ops::DerefMut;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use crate::handshake::{Export, Extensions, GREETING, Handshake, Next};
use crate::outbox::{Outbox, Piece};
use crate::socket::Socket;
use crate::transmission::{Command, Errno, Header, REQUEST_LENGTH};

/// A client's next request is left in its socket while it has this many unanswered, or while they
/// would hold more than this many bytes. A longer request waits until it is alone.
const MAX_REQUESTS: usize = 256;
const MAX_BYTES: usize = 16 << 20;
const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
/// What one client may read before the others, and the disk, have their turn.
const STEPS_PER_TURN: usize = 128;

/// What a request asks of the disk.
pub enum Operation<B> {
    Read,
    Write(B),
    Flush,
    Trim,
    WriteZeroes { may_unmap: bool },
    BlockStatus,
}

enum Input<B> {
    Handshake {
        handshake: Handshake,
        bytes: Vec<u8>,
        deadline: Instant,
    },
    Header([u8; REQUEST_LENGTH]),
    /// The request waits for the client's earlier ones to make room.
    Admission(Header),
    Payload(Header, B),
    Ended,
}

/// `B` is a buffer for a request's data.
pub struct Client<S, B> {
    socket: BufReader<S>,
    input: Input<B>,
    /// The bytes of the input that have arrived.
    filled: usize,
    /// Whether there may be bytes to read.
    is_readable: bool,
    outbox: Outbox<B>,
    is_writable: bool,
    /// Nobody reads the replies any more.
    is_broken: bool,
    /// The requests that the disk has, and their cost.
    requests: usize,
    bytes: usize,
    steps: usize,
    changes: Changes,
    extensions: Extensions,
}

/// What has become of the changes that a client was told had succeeded.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Changes {
    None,
    Made,
    /// Another client's flush has failed, and the disk tells of a loss only once.
    Doubtful,
}

impl<S: Socket, B: DerefMut<Target = [u8]>> Client<S, B> {
    pub fn new(socket: S, now: Instant) -> Self {
        let mut outbox = Outbox::new();
        outbox.push(Piece::Handshake(GREETING.to_vec()));
        let deadline = now + HANDSHAKE_TIME;
        Self {
            socket: BufReader::new(socket),
            input: Input::Handshake {
                handshake: Handshake::default(),
                bytes: Vec::new(),
                deadline,
            },
            filled: 0,
            is_readable: false,
            outbox,
            // The peer says nothing before the greeting, so it is room to send that ends the wait.
            is_writable: false,
            is_broken: false,
            requests: 0,
            bytes: 0,
            steps: 0,
            changes: Changes::None,
            extensions: Extensions::default(),
        }
    }

    pub fn socket(&self) -> &S {
        self.socket.get_ref()
    }

    /// What to wait for, if anything.
    pub fn interest(&self) -> PollFlags {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, !self.is_readable && !matches!(self.input, Input::Ended));
        flags.set(PollFlags::OUT, !self.is_writable && !self.is_broken);
        flags
    }

    pub fn notice(&mut self, events: PollFlags) {
        let has_ended = events.intersects(PollFlags::HUP | PollFlags::ERR);
        self.is_readable |= has_ended || events.contains(PollFlags::IN);
        self.is_writable |= has_ended || events.contains(PollFlags::OUT);
    }

    /// Whether [`Self::next_request`] would get somewhere without a wait.
    pub fn can_read(&self) -> bool {
        match &self.input {
            Input::Handshake { .. } => self.is_readable && self.outbox.pieces() == 0,
            Input::Header(_) | Input::Payload(..) => self.is_readable,
            Input::Admission(header) => {
                let held = self.bytes + self.outbox.bytes();
                self.requests + self.outbox.pieces() < MAX_REQUESTS
                    && (held == 0 || held + header.cost() <= MAX_BYTES)
            }
            Input::Ended => false,
        }
    }

    /// Each request that this gives must be answered by [`Self::finish`]. `None` ends the turn.
    pub fn next_request(
        &mut self,
        export: &Export,
        allocate: impl Fn(usize) -> Option<B>,
    ) -> Option<(Header, Operation<B>)> {
        while self.can_read() && self.steps < STEPS_PER_TURN {
            self.steps += 1;
            match self.fill() {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.is_readable = false;
                    break;
                }
                Err(_) => self.end_input(),
            }
            if let Some((header, operation)) = self.advance(export, &allocate) {
                self.requests += 1;
                self.bytes += header.cost();
                return Some((header, operation));
            }
        }
        self.steps = 0;
        None
    }

    pub fn finish(&mut self, header: &Header, mut result: Result<Option<B>, Errno>) {
        match (header.command, self.changes, &result) {
            (Command::Flush, Changes::Doubtful, Ok(_)) => {
                (self.changes, result) = (Changes::None, Err(Errno::Io));
            }
            (Command::Flush, _, Err(_)) => self.changes = Changes::None,
            (command, Changes::None, Ok(_)) if command.is_change() => self.changes = Changes::Made,
            _ => {}
        }
        self.requests -= 1;
        self.bytes -= header.cost();
        self.reply(header, result);
    }

    /// If it has changed the disk, its next flush fails.
    pub fn doubt_changes(&mut self) {
        if self.changes == Changes::Made {
            self.changes = Changes::Doubtful;
        }
    }

    pub fn send(&mut self) {
        if self.is_writable && self.outbox.pieces() > 0 {
            if let Err(error) = self.outbox.send(self.socket.get_ref()) {
                // What a client sent before it left is carried out. One that is still there would
                // wait for ever, so it is hung up on.
                if !matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) {
                    self.end_input();
                }
                (self.is_broken, self.outbox) = (true, Outbox::new());
            }
            self.is_writable = self.outbox.pieces() == 0;
        }
    }

    /// Reads no more. What the disk already has is still answered.
    pub fn end_input(&mut self) {
        self.input = Input::Ended;
    }

    pub fn is_done(&self, now: Instant) -> bool {
        match self.input {
            Input::Handshake { deadline, .. } => now >= deadline,
            Input::Ended => self.requests == 0 && self.outbox.pieces() == 0,
            _ => false,
        }
    }

    fn reply(&mut self, header: &Header, result: Result<Option<B>, Errno>) {
        if !self.is_broken {
            let length = result.as_ref().map(|data| data.as_deref().map_or(0, <[u8]>::len));
            self.outbox.push(Piece::Reply(match self.extensions.structured_replies {
                true => header.structured_reply(length.map_err(|error| *error)),
                false => header.simple_reply(length.err().copied()),
            }));
            result.into_iter().flatten().for_each(|data| self.outbox.push(Piece::Data(data)));
        }
    }

    /// Reads until the input has all its bytes.
    fn fill(&mut self) -> io::Result<()> {
        let room: &mut [u8] = match &mut self.input {
            Input::Handshake { handshake, bytes, .. } => {
                bytes.resize(handshake.wanted(), 0);
                bytes
            }
            Input::Header(bytes) => bytes,
            Input::Payload(_, data) => data,
            Input::Admission(_) | Input::Ended => &mut [],
        };
        while self.filled < room.len() {
            match self.socket.read(&mut room[self.filled..])? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                length => self.filled += length,
            }
        }
        self.filled = 0;
        Ok(())
    }

    /// Acts on an input that is complete.
    fn advance(
        &mut self,
        export: &Export,
        allocate: impl Fn(usize) -> Option<B>,
    ) -> Option<(Header, Operation<B>)> {
        match mem::replace(&mut self.input, Input::Header([0; _])) {
            Input::Handshake { mut handshake, bytes, deadline } => {
                let mut reply = Vec::new();
                match handshake.handle(&bytes, export, &mut reply) {
                    Next::Continue => self.input = Input::Handshake { handshake, bytes, deadline },
                    Next::Transmit => self.extensions = handshake.extensions,
                    Next::Close => self.end_input(),
                }
                if !reply.is_empty() && !self.is_broken {
                    self.outbox.push(Piece::Handshake(reply));
                }
            }
            Input::Header(bytes) => {
                self.input = Header::parse(&bytes).map_or(Input::Ended, Input::Admission)
            }
            Input::Admission(header) if header.payload == 0 && header.command != Command::Write => {
                return self.translate(header, None);
            }
            Input::Admission(header) => match allocate(header.payload as usize) {
                Some(room) => self.input = Input::Payload(header, room),
                None => {
                    self.reply(&header, Err(Errno::NoMemory));
                    self.end_input();
                }
            },
            Input::Payload(header, data) => return self.translate(header, Some(data)),
            Input::Ended => self.end_input(),
        }
        None
    }

    fn translate(&mut self, header: Header, data: Option<B>) -> Option<(Header, Operation<B>)> {
        let operation = match (header.command, data) {
            (Command::Read, _) => Operation::Read,
            (Command::Write, Some(data)) => Operation::Write(data),
            (Command::Flush, _) => Operation::Flush,
            (Command::Trim, _) => Operation::Trim,
            (Command::WriteZeroes { may_unmap }, _) => Operation::WriteZeroes { may_unmap },
            (Command::BlockStatus { .. }, _) if self.extensions.block_status => {
                Operation::BlockStatus
            }
            (Command::Disconnect, _) => {
                self.end_input();
                return None;
            }
            (Command::Invalid | Command::Write | Command::BlockStatus { .. }, _) => {
                self.reply(&header, Err(Errno::Invalid));
                return None;
            }
        };
        Some((header, operation))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn connect(now: Instant) -> (Client<UnixStream, Vec<u8>>, UnixStream) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        (Client::new(ours, now), theirs)
    }

    #[test]
    fn the_wait_for_a_new_client_ends_when_it_can_be_greeted() {
        assert!(connect(Instant::now()).0.interest().contains(PollFlags::OUT));
    }

    #[test]
    fn a_handshake_has_30_seconds() {
        let start = Instant::now();
        let (client, _peer) = connect(start);
        let is_done_after = |seconds| client.is_done(start + Duration::from_secs(seconds));
        assert_eq!([29, 30].map(is_done_after), [false, true]);
    }

    #[test]
    fn requests_past_the_limits_stay_unread() {
        let export = Export { size: 1 << 30, block_size: 512, is_read_only: true, can_trim: false };
        for (length, admitted) in [(512, 256), (1 << 20, 16), (32_u32 << 20, 1)] {
            let (mut client, mut peer) = connect(Instant::now());
            peer.write_all(b"\0\0\0\x03IHAVEOPT\0\0\0\x01\0\0\0\0").unwrap();
            let read = [&b"\x25\x60\x95\x13"[..], &[0; 20], &length.to_be_bytes()].concat();
            peer.write_all(&read.repeat(300)).unwrap();
            client.notice(PollFlags::IN | PollFlags::OUT);
            let turns = (0..1000).filter_map(|_| {
                client.send();
                client.next_request(&export, |_| None)
            });
            assert_eq!(turns.count(), admitted);
        }
    }
}
