//! An NBD client that sends whatever it is told to.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use super::SOCKET;
use crate::harness::{Host, TIMEOUT};

pub const READ: u16 = 0;
pub const WRITE: u16 = 1;
pub const FLUSH: u16 = 3;
pub const TRIM: u16 = 4;
pub const WRITE_ZEROES: u16 = 6;

pub struct NbdClient(pub UnixStream);

impl NbdClient {
    /// `None` if the server hangs up.
    pub fn connect(host: &Host) -> Option<Self> {
        Self::greet(UnixStream::connect(host.directory().join(SOCKET)).unwrap()).ok()
    }

    pub fn greet(mut socket: UnixStream) -> io::Result<Self> {
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.read_exact(&mut [0; 18])?;
        socket.write_all(b"\0\0\0\x03IHAVEOPT\0\0\0\x01\0\0\0\0")?;
        socket.read_exact(&mut [0; 10])?;
        Ok(Self(socket))
    }

    /// The cookie is the offset.
    pub fn send(&mut self, kind: u16, flags: u16, offset: u64, length: usize, payload: &[u8]) {
        self.0.write_all(&request(kind, flags, offset, length, payload)).unwrap();
    }

    /// The error and the cookie.
    pub fn reply(&mut self) -> (u32, u64) {
        self.try_reply().unwrap()
    }

    fn try_reply(&mut self) -> io::Result<(u32, u64)> {
        let mut reply = [0; 16];
        self.0.read_exact(&mut reply)?;
        assert_eq!(reply[..4], *b"\x67\x44\x66\x98");
        Ok((
            u32::from_be_bytes(reply[4..8].try_into().unwrap()),
            u64::from_be_bytes(reply[8..].try_into().unwrap()),
        ))
    }

    /// Sends a request that the server must not refuse, and gives a read's data.
    pub fn call(
        &mut self,
        kind: u16,
        offset: u64,
        length: usize,
        payload: &[u8],
    ) -> io::Result<Vec<u8>> {
        self.0.write_all(&request(kind, 0, offset, length, payload))?;
        assert_eq!(self.try_reply()?, (0, offset));
        let mut data = vec![0; if kind == READ { length } else { 0 }];
        self.0.read_exact(&mut data).and(Ok(data))
    }

    pub fn read(&mut self, offset: u64, length: usize) -> Vec<u8> {
        self.call(READ, offset, length, &[]).unwrap()
    }

    pub fn has_hung_up(&mut self) -> bool {
        matches!(self.0.read(&mut [0]), Ok(0))
    }
}

fn request(kind: u16, flags: u16, offset: u64, length: usize, payload: &[u8]) -> Vec<u8> {
    let (flags, kind, offset) = (flags.to_be_bytes(), kind.to_be_bytes(), offset.to_be_bytes());
    let length = (length as u32).to_be_bytes();
    [b"\x25\x60\x95\x13", &flags[..], &kind, &offset, &offset, &length, payload].concat()
}
