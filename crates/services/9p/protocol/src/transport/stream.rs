//! Cuts a stream into messages, by their size fields.

use std::io::{self, BufReader, ErrorKind, Read};

use super::frame::Spares;
use super::{Frame, disconnected};
use crate::Header;

/// The messages that come from `R`, whose reads may end anywhere and must not wait.
pub struct Incoming<R> {
    pub reader: BufReader<R>,
    longest: usize,
    pub(super) spares: Spares,
    size: [u8; 4],
    /// `None` until the size is whole.
    frame: Option<Frame>,
    filled: usize,
}

impl<R: Read> Incoming<R> {
    pub fn new(reader: R, longest: usize) -> Self {
        let (reader, spares) = (BufReader::new(reader), Spares::default());
        Self { reader, longest, spares, size: [0; 4], frame: None, filled: 0 }
    }

    /// The next message, or `None` if the rest of it has yet to arrive.
    pub fn read(&mut self) -> io::Result<Option<Frame>> {
        loop {
            let room = &mut self.frame.as_deref_mut().unwrap_or(&mut self.size)[self.filled..];
            if !room.is_empty() {
                match self.reader.read(room) {
                    Ok(0) => return Err(disconnected()),
                    Ok(count) => self.filled += count,
                    Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                }
            } else if self.frame.is_some() {
                self.filled = 0;
                return Ok(self.frame.take());
            } else {
                self.frame = Some(self.begin_frame()?);
            }
        }
    }

    fn begin_frame(&self) -> io::Result<Frame> {
        let (length, longest) = (u32::from_le_bytes(self.size) as usize, self.longest);
        if !(Header::SIZE..=longest).contains(&length) {
            let why =
                format!("a message of {length} bytes is outside {} to {longest}", Header::SIZE);
            return Err(io::Error::new(ErrorKind::InvalidData, why));
        }
        let mut frame = self.spares.take(length);
        frame[..self.size.len()].copy_from_slice(&self.size);
        Ok(frame)
    }
}
