//! Listening, and starting a thread for each connection.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use softrdma::{Device, Listener};
use softrdma_os::sleep_on;

use crate::Config;
use crate::bell::Bell;
use crate::connection::Connection;
use crate::mover::{Iser, Mover, Tcp};
use crate::seats::Seats;

/// After a failure to accept, as for lack of descriptors, which would at once recur.
const PAUSE: Duration = Duration::from_millis(100);
/// A port that is free for TCP may be taken for RDMA.
const ATTEMPTS_AT_ANY_PORT: u32 = 8;

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("cannot listen for TCP at {0}: {1}")]
    Tcp(SocketAddr, io::Error),
    #[error(transparent)]
    Rdma(#[from] softrdma::Error),
}

pub struct Server {
    seats: Arc<Seats>,
    address: SocketAddr,
    tcp: TcpListener,
    rdma: Option<(Device, Listener)>,
    stopper: Stopper,
}

/// Ends [`Server::run`] from another thread.
#[derive(Clone)]
pub struct Stopper(Arc<(AtomicBool, Bell)>);

impl Stopper {
    pub fn stop(&self) {
        let (is_stopped, bell) = &*self.0;
        is_stopped.store(true, Ordering::Relaxed);
        bell.ring();
    }
}

impl Server {
    /// Listens for TCP and, if there is a device, for iSER on the same port number.
    pub fn bind(
        config: Config,
        device: Option<&Device>,
        address: SocketAddr,
    ) -> Result<Self, BindError> {
        let listen = || {
            let tcp = TcpListener::bind(address)?;
            tcp.set_nonblocking(true)?;
            Ok((tcp.local_addr()?, tcp, Bell::new()?))
        };
        let mut attempts = if address.port() == 0 { ATTEMPTS_AT_ANY_PORT } else { 1 };
        let (address, tcp, bell, rdma) = loop {
            let (address, tcp, bell) = listen().map_err(|error| BindError::Tcp(address, error))?;
            attempts -= 1;
            match device.map(|device| Listener::bind(device, address)).transpose() {
                Err(error) if error.kind() == softrdma::ErrorKind::AddressInUse && attempts > 0 => {
                }
                rdma => break (address, tcp, bell, rdma?),
            }
        };
        let stopper = Stopper(Arc::new((AtomicBool::new(false), bell)));
        Ok(Self {
            seats: Seats::new(config),
            address,
            tcp,
            rdma: device.cloned().zip(rdma),
            stopper,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Serves until it is stopped. It then asks the initiators to log out, and flushes the disks.
    pub fn run(self) -> io::Result<()> {
        let (is_stopped, bell) = &*self.stopper.0;
        loop {
            bell.arm();
            if is_stopped.load(Ordering::Relaxed) {
                break;
            }
            let rdma = self.rdma.iter().map(|(_, listener)| listener.as_fd());
            bell.sleep(|bell| _ = sleep_on(rdma.chain([self.tcp.as_fd(), bell]), None));
            for outcome in [self.accept_tcp(), self.accept_rdma()] {
                if let Err(error) = outcome {
                    self.seats.log.note("cannot accept a connection", error);
                    thread::sleep(PAUSE);
                }
            }
        }
        drop((self.tcp, self.rdma));
        self.seats.empty();
        self.seats.config.disks.flush()
    }

    fn accept_tcp(&self) -> io::Result<()> {
        match self.tcp.accept() {
            Ok((stream, peer)) => {
                self.start("TCP", stream.local_addr()?, peer, || Tcp::new(stream))
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn accept_rdma(&self) -> io::Result<()> {
        if let Some((device, listener)) = &self.rdma
            && let Some(request) = listener.try_request()?
        {
            let (device, peer) = (device.clone(), request.peer().clone());
            let accept = move || Ok(Iser::accept(&device, request)?);
            self.start("iSER", peer.local_address, peer.address, accept);
        }
        Ok(())
    }

    /// Dropping `accept` turns the peer away.
    fn start<M: Mover>(
        &self,
        transport: &str,
        local: SocketAddr,
        peer: SocketAddr,
        accept: impl FnOnce() -> io::Result<M> + Send + 'static,
    ) {
        let [local, peer] =
            [local, peer].map(|it| SocketAddr::new(it.ip().to_canonical(), it.port()));
        let label = format!("{peer} ({transport})");
        if !self.seats.config.allows_address(peer.ip()) {
            return self.seats.log.note(label, "refused: the address is not on the allow list");
        }
        let started = self.seats.take().and_then(|seat| {
            let label = label.clone();
            thread::Builder::new().name("iser-session".into()).spawn(move || match accept() {
                Ok(mover) => Connection::new(seat, mover, local, label).run(),
                Err(error) => seat.seats.log.note(label, format_args!("refused: {error}")),
            })
        });
        if let Err(error) = started {
            self.seats.log.note(label, format_args!("refused: {error}"));
        }
    }
}
