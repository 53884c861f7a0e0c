//! Listening, and starting a thread for each connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::{io, thread};

use softrdma::Device;
use softrdma_service::{BindError, Caller, Link, Listeners, Stopper};

use crate::Config;
use crate::connection::Connection;
use crate::mover::{Iser, Mover, Tcp};
use crate::slots::ConnectionSlots;

pub struct Server {
    slots: Arc<ConnectionSlots>,
    address: SocketAddr,
    listeners: Listeners,
    stopper: Stopper,
}

impl Server {
    /// Listens for TCP and, if there is a device, for iSER on the same port number.
    pub fn bind(
        config: Config,
        device: Option<&Device>,
        address: SocketAddr,
    ) -> Result<Self, BindError> {
        let mut listeners = Listeners::default();
        let address = match device {
            Some(device) => listeners.listen_both(device, address)?,
            None => listeners.listen_tcp(address)?,
        };
        let stopper = Stopper::new().map_err(|error| BindError::Tcp(address, error))?;
        Ok(Self { slots: ConnectionSlots::new(config), address, listeners, stopper })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Serves until it is stopped. It then asks the initiators to log out, and flushes the disks.
    pub fn run(self) -> io::Result<()> {
        let Self { slots, listeners, stopper, .. } = self;
        let admit = |Caller { peer, local, link }| match link {
            Link::Tcp(stream) => start(&slots, local, format!("{peer} (TCP)"), || Tcp::new(stream)),
            Link::Rdma(device, request) => {
                let accept = move || Ok(Iser::accept(&device, request)?);
                start(&slots, local, format!("{peer} (iSER)"), accept)
            }
        };
        listeners.serve(&stopper, &slots.config.allowed_networks(), &slots.log, admit);
        slots.empty();
        slots.config.disks.flush()
    }
}

/// Dropping `accept` turns the peer away.
fn start<M: Mover>(
    slots: &Arc<ConnectionSlots>,
    local: SocketAddr,
    peer: String,
    accept: impl FnOnce() -> io::Result<M> + Send + 'static,
) -> io::Result<()> {
    let slot = slots.take()?;
    let serve = move || match accept() {
        Ok(mover) => Connection::new(slot, mover, local, peer).run(),
        Err(error) => slot.slots.log.warn(peer, format_args!("refused: {error}")),
    };
    thread::Builder::new().name("iser-session".into()).spawn(serve).map(drop)
}
