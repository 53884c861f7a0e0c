//! Listening for TCP and RDMA, and turning away those who may not connect.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;
use std::{fmt, thread};

use ipnet::IpNet;
use softrdma::{ConnectRequest, Device};
use softrdma_os::sleep_on;

use crate::{Log, Stopper};

/// After a failure to accept, as for lack of descriptors, which would at once recur.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A port that is free for TCP may be taken for RDMA.
const ATTEMPTS_AT_ANY_PORT: u32 = 8;

/// The networks whose peers are served. With none, all are.
#[derive(Clone, Debug, Default)]
pub struct AllowList(pub Vec<IpNet>);

impl AllowList {
    pub fn allows(&self, address: IpAddr) -> bool {
        self.0.is_empty() || self.0.iter().any(|network| network.contains(&address.to_canonical()))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("cannot listen for TCP at {0}: {1}")]
    Tcp(SocketAddr, io::Error),
    #[error("{new} overlaps {old}, where the server listens now, so that change needs a restart")]
    Overlap { new: SocketAddr, old: SocketAddr },
    #[error(transparent)]
    Rdma(#[from] softrdma::Error),
}

/// A peer that wants to connect. Dropping it turns the peer away.
pub struct Caller {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub link: Link,
}

pub enum Link {
    Tcp(TcpStream),
    Rdma(Device, ConnectRequest),
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let link = if let Link::Tcp(_) = self.link { "TCP" } else { "RDMA" };
        write!(f, "{} ({link})", self.peer)
    }
}

enum Listener {
    Tcp(TcpListener),
    Rdma(Device, softrdma::Listener),
}

/// Each way to listen returns the address, with the port that it got.
#[derive(Default)]
pub struct Listeners(Vec<Listener>);

impl Listeners {
    pub fn listen_tcp(&mut self, address: SocketAddr) -> Result<SocketAddr, BindError> {
        let listen = || {
            let listener = TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, listener))
        };
        let (address, listener) = listen().map_err(|error| BindError::Tcp(address, error))?;
        self.0.push(Listener::Tcp(listener));
        Ok(address)
    }

    pub fn listen_rdma(
        &mut self,
        device: &Device,
        address: SocketAddr,
    ) -> Result<SocketAddr, BindError> {
        let listener = softrdma::Listener::bind(device, address)?;
        let port = listener.address().port().unwrap_or(address.port());
        self.0.push(Listener::Rdma(device.clone(), listener));
        Ok(SocketAddr::new(address.ip(), port))
    }

    /// On the same port number.
    pub fn listen_both(
        &mut self,
        device: &Device,
        address: SocketAddr,
    ) -> Result<SocketAddr, BindError> {
        let mut attempts = if address.port() == 0 { ATTEMPTS_AT_ANY_PORT } else { 1 };
        loop {
            let bound = self.listen_tcp(address)?;
            let Err(error) = self.listen_rdma(device, bound) else { return Ok(bound) };
            self.0.pop();
            attempts -= 1;
            let is_taken = matches!(&error, BindError::Rdma(it) if it.kind() == softrdma::ErrorKind::AddressInUse);
            if !is_taken || attempts == 0 {
                return Err(error);
            }
        }
    }

    /// Hands each allowed caller to `admit` until it is stopped, and then stops listening. It logs those
    /// who are refused.
    pub fn serve(
        self,
        stopper: &Stopper,
        allows: impl Fn(IpAddr) -> bool,
        log: &Log,
        mut admit: impl FnMut(Caller) -> io::Result<()>,
    ) {
        let descriptors = || [stopper.as_fd()].into_iter().chain(self.0.iter().map(AsFd::as_fd));
        while !sleep_on(descriptors(), None) {
            for caller in self.0.iter().filter_map(|listener| listener.accept().transpose()) {
                let Ok(caller) =
                    caller.inspect_err(|it| log.warn("cannot accept a connection", it))
                else {
                    thread::sleep(ACCEPT_PAUSE);
                    continue;
                };
                let name = caller.to_string();
                let outcome = match allows(caller.peer.ip()) {
                    true => admit(caller),
                    false => Err(io::Error::other("the address is not on the allow list")),
                };
                if let Err(error) = outcome {
                    log.warn(name, format_args!("refused: {error}"));
                }
            }
        }
    }
}

impl Listener {
    fn accept(&self) -> io::Result<Option<Caller>> {
        let (peer, local, link) = match self {
            Self::Tcp(listener) => match listener.accept() {
                Ok((stream, peer)) => (peer, stream.local_addr()?, Link::Tcp(stream)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            },
            Self::Rdma(device, listener) => {
                let Some(request) = listener.try_request()? else { return Ok(None) };
                let (peer, local) = (request.peer().address, request.peer().local_address);
                (peer, local, Link::Rdma(device.clone(), request))
            }
        };
        let [peer, local] =
            [peer, local].map(|it| SocketAddr::new(it.ip().to_canonical(), it.port()));
        Ok(Some(Caller { peer, local, link }))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Tcp(listener) => listener.as_fd(),
            Self::Rdma(_, listener) => listener.as_fd(),
        }
    }
}
