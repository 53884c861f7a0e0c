//! What a client's bytes travel on.

use std::io::{self, IoSlice, Read};
use std::os::unix::net::UnixStream;

use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};

/// Where reading or sending would wait, it fails with `WouldBlock`.
pub trait Socket: Read {
    /// Says how many bytes it took.
    fn send(&self, slices: &[IoSlice<'_>]) -> io::Result<usize>;
}

impl Socket for UnixStream {
    fn send(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        Ok(sendmsg(self, slices, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL)?)
    }
}
