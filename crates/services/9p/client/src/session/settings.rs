//! How to connect.

use std::io::{self, ErrorKind};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use softrdma::Device;
use softrdma_ninep_protocol::transport::{Capacity, Connection};
use softrdma_ninep_protocol::{MAX_MSIZE, MIN_MSIZE};

use crate::session::{Handle, Session};

/// The most messages in flight. Linux's client has as many, so servers expect it.
const DEPTH: usize = 32;

/// What a client asks of a server.
#[derive(Clone, Debug)]
pub struct Settings {
    pub msize: u32,
    pub aname: Vec<u8>,
    /// How long the server may be silent while replies are due.
    pub timeout: Duration,
}

impl Settings {
    /// Gives the export's root, from the first address that takes the connection. Without a device,
    /// that is over TCP.
    pub fn connect(
        &self,
        device: Option<&Device>,
        server: impl ToSocketAddrs,
    ) -> io::Result<Handle> {
        let capacity = self.capacity()?;
        let connect = |at| match device {
            Some(device) => Connection::connect(device, at, capacity, self.timeout),
            None => Connection::over_tcp(TcpStream::connect_timeout(&at, self.timeout)?, capacity),
        };
        let none = Err(io::Error::new(ErrorKind::InvalidInput, "the server has no address"));
        let connection =
            server.to_socket_addrs()?.fold(none, |last, at| last.or_else(|_| connect(at)));
        Session::attach(connection?, self)
    }

    fn capacity(&self) -> io::Result<Capacity> {
        let Self { msize, timeout, .. } = *self;
        let complaint = if !(MIN_MSIZE..=MAX_MSIZE).contains(&msize) {
            format!("the msize is {msize}, and must be from {MIN_MSIZE} to {MAX_MSIZE}")
        } else if timeout.is_zero() {
            "the timeout must be more than zero".into()
        } else {
            return Ok(Capacity { message_length: msize as usize, depth: DEPTH });
        };
        Err(io::Error::new(ErrorKind::InvalidInput, complaint))
    }
}
