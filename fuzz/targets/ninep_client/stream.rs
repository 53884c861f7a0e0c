//! The framing that both ends use over TCP, on a socket that splits and joins messages at will.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};

use softrdma_fuzz::Dice;
use softrdma_ninep_protocol::transport::Incoming;
use softrdma_ninep_protocol::{Header, MAX_MSIZE, MIN_MSIZE};

/// No message of 9P has this type. Those that do are checked, and then kept from the client.
const FILLER: u8 = 0;
const TYPE_AT: usize = 4;

pub struct Stream {
    incoming: Incoming<Socket>,
    longest: usize,
    /// What has been written, and has not yet come out as a message.
    expected: Vec<u8>,
}

struct Socket {
    dice: Dice,
    unread: VecDeque<u8>,
    is_shut: bool,
}

impl Read for Socket {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let most = match self.dice.below(32) {
            0..12 => room.len(),
            12..20 => 1 + self.dice.below(8),
            20..24 => 1 + self.dice.below(1 << 16),
            24..29 => return Err(ErrorKind::WouldBlock.into()),
            29..31 => return Err(ErrorKind::Interrupted.into()),
            _ => {
                self.is_shut = true;
                return Ok(0);
            }
        };
        let length = most.min(room.len());
        match self.unread.read(&mut room[..length])? {
            0 => Err(ErrorKind::WouldBlock.into()),
            count => Ok(count),
        }
    }
}

impl Stream {
    pub fn new(mut dice: Dice) -> Self {
        let longest = dice.pick(&[MIN_MSIZE, 1 << 16, MAX_MSIZE]) as usize;
        let socket = Socket { dice, unread: VecDeque::new(), is_shut: false };
        Self { incoming: Incoming::new(socket, longest), longest, expected: Vec::new() }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        let socket = self.incoming.reader.get_mut();
        let filler = if socket.dice.rarely() { filler(&mut socket.dice) } else { Vec::new() };
        for part in [&filler, bytes] {
            socket.unread.extend(part);
            self.expected.extend(part);
        }
    }

    /// Each outcome must be the one that the bytes taken from the socket call for.
    pub fn read(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            let outcome = self.incoming.read();
            let socket = self.incoming.reader.get_ref();
            let taken = &self.expected[..self.expected.len() - socket.unread.len()];
            let size = taken.first_chunk().map(|size| u32::from_le_bytes(*size) as usize);
            if size.is_some_and(|size| size < Header::SIZE || size > self.longest) {
                return Err(failure(outcome, ErrorKind::InvalidData));
            }
            let Some(message) = size.and_then(|size| taken.get(..size)).map(<[u8]>::to_vec) else {
                if socket.is_shut {
                    return Err(failure(outcome, ErrorKind::ConnectionReset));
                }
                assert!(matches!(outcome, Ok(None)), "{outcome:?} from part of a message");
                return Ok(None);
            };
            assert!(*outcome.unwrap().expect("a whole message is held back") == *message);
            self.expected.drain(..message.len());
            if message[TYPE_AT] != FILLER {
                return Ok(Some(message));
            }
        }
    }
}

fn failure<T: std::fmt::Debug>(outcome: io::Result<T>, kind: ErrorKind) -> io::Error {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind);
    error
}

/// Its size is beside a limit, or beside that from which a frame's memory is used again.
fn filler(dice: &mut Dice) -> Vec<u8> {
    let edge = dice.pick(&[Header::SIZE, MIN_MSIZE as usize, 16 << 10, 1 << 16]);
    let mut bytes = vec![dice.byte(); edge + 1 - dice.below(3)];
    let size = dice.mostly(bytes.len() as u32);
    bytes[..TYPE_AT].copy_from_slice(&size.to_le_bytes());
    bytes[TYPE_AT] = FILLER;
    bytes
}
