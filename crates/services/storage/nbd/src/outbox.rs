//! What a client has yet to be sent.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Deref;

use crate::socket::Socket;
use crate::transmission::Reply;

const SLICES_PER_CALL: usize = 64;

pub enum Piece<B> {
    Handshake(Vec<u8>),
    Reply(Reply),
    Data(B),
}

impl<B: Deref<Target = [u8]>> Piece<B> {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Handshake(bytes) => bytes,
            Self::Reply(bytes) => bytes,
            Self::Data(bytes) => bytes,
        }
    }
}

pub struct Outbox<B> {
    pieces: VecDeque<Piece<B>>,
    /// Of the first piece.
    sent: usize,
    /// In all the pieces.
    bytes: usize,
}

impl<B: Deref<Target = [u8]>> Outbox<B> {
    pub fn new() -> Self {
        Self { pieces: VecDeque::new(), sent: 0, bytes: 0 }
    }

    pub fn push(&mut self, piece: Piece<B>) {
        self.bytes += piece.bytes().len();
        self.pieces.push_back(piece);
    }

    pub fn pieces(&self) -> usize {
        self.pieces.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Sends as much as the socket takes.
    pub fn send(&mut self, socket: &impl Socket) -> io::Result<()> {
        while !self.pieces.is_empty() {
            let mut slices = [IoSlice::new(&[]); SLICES_PER_CALL];
            let count = self.pieces.len().min(SLICES_PER_CALL);
            for (slice, piece) in slices.iter_mut().zip(&self.pieces) {
                *slice = IoSlice::new(piece.bytes());
            }
            slices[0].advance(self.sent);
            match socket.send(&slices[..count]) {
                Ok(length) => self.advance(length),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn advance(&mut self, length: usize) {
        self.sent += length;
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.bytes().len() <= self.sent) {
            self.sent -= piece.bytes().len();
            self.bytes -= piece.bytes().len();
        }
    }
}
