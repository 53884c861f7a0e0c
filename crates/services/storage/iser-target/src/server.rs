//! Listening, and starting a thread for each connection.

use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::{io, thread};

use softrdma::Device;
use softrdma_iscsi::Name;
use softrdma_os::lock;
use softrdma_service::{BindError, Caller, Link, Listeners, Stopper};

use crate::connection::Connection;
use crate::mover::{Iser, Mover, Tcp};
use crate::slots::{ConnectionSlot, ConnectionSlots};
use crate::{Config, Direction, SessionStatus, TargetConfig, Totals};

pub struct Server {
    slots: Arc<ConnectionSlots>,
    device: Option<Device>,
    /// Held during a change. `None` once the server has stopped.
    portals: Mutex<Option<Vec<Portal>>>,
}

/// An address, and the thread that listens at it until this is dropped.
struct Portal {
    asked: SocketAddr,
    bound: SocketAddr,
    stopper: Stopper,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    /// It has no portal and no target yet. Without a device it speaks only TCP.
    pub fn new(config: Config, device: Option<&Device>) -> Self {
        let portals = Mutex::new(Some(Vec::new()));
        Self { slots: ConnectionSlots::new(config), device: device.cloned(), portals }
    }

    /// Serves these targets at these addresses, in place of any others, and gives the addresses with
    /// their ports. An error changes nothing.
    pub fn serve(
        &self,
        addresses: &[SocketAddr],
        targets: &[TargetConfig],
    ) -> Result<Vec<SocketAddr>, BindError> {
        let Some(portals) = &mut *lock(&self.portals) else { return Ok(Vec::new()) };
        for &new in addresses.iter().filter(|new| !portals.iter().any(|it| it.asked == **new)) {
            if let Some(old) = portals.iter().find(|old| overlap(old.asked, new)) {
                return Err(BindError::Overlap { new, old: old.asked });
            }
        }
        // Until the targets are in place, a caller would be turned away.
        let gate = Arc::new(Mutex::new(()));
        let (mut new, closed) = (Vec::new(), lock(&gate));
        for &address in addresses {
            if !portals.iter().chain(&new).any(|portal| portal.asked == address) {
                match self.open_portal(address, gate.clone()) {
                    Ok(portal) => new.push(portal),
                    Err(error) => {
                        new.iter().for_each(|portal| portal.stopper.stop());
                        drop(closed);
                        return Err(error);
                    }
                }
            }
        }
        self.slots.serve(targets).unwrap_or_else(|error| tracing::error!("{error}"));
        drop(closed);
        portals.retain(|portal| addresses.contains(&portal.asked));
        portals.extend(new);
        Ok(portals.iter().map(|portal| portal.bound).collect())
    }

    /// Stops listening, asks the initiators to log out, and flushes the disks.
    pub fn stop(&self) -> io::Result<()> {
        drop(lock(&self.portals).take());
        self.slots.empty();
        self.slots.serve(&[])
    }

    pub fn sessions(&self) -> Vec<SessionStatus> {
        self.slots.sessions()
    }

    pub fn refused_logins(&self) -> u64 {
        self.slots.refused_logins.load(Ordering::Relaxed)
    }

    pub fn targets(&self) -> Vec<Name> {
        self.slots.catalog().keys().cloned().collect()
    }

    /// The totals of each target, LUN and direction.
    pub fn totals(&self) -> Vec<(Name, u8, Direction, Totals)> {
        let mut all = Vec::new();
        for (name, entry) in self.slots.catalog().iter() {
            for lun in entry.served.disks.luns() {
                let counters = entry.served.counters.of(lun);
                all.extend(Direction::ALL.map(|it| (name.clone(), lun, it, counters.totals(it))));
            }
        }
        all
    }

    /// For TCP and, if there is a device, for iSER on the same port number.
    fn open_portal(&self, asked: SocketAddr, gate: Arc<Mutex<()>>) -> Result<Portal, BindError> {
        let mut listeners = Listeners::default();
        let bound = match &self.device {
            Some(device) => listeners.listen_both(device, asked)?,
            None => listeners.listen_tcp(asked)?,
        };
        let failed = |error| BindError::Tcp(bound, error);
        let stopper = Stopper::new().map_err(failed)?;
        let (slots, theirs) = (self.slots.clone(), stopper.clone());
        let listen = move || {
            drop(lock(&gate));
            let allows = |peer| slots.catalog().values().any(|it| it.access.allows_address(peer));
            listeners.serve(&theirs, allows, &slots.log, |caller| admit(&slots, caller));
        };
        let thread = thread::Builder::new().name("iser-portal".into()).spawn(listen);
        Ok(Portal { asked, bound, stopper, thread: Some(thread.map_err(failed)?) })
    }
}

impl Drop for Portal {
    fn drop(&mut self) {
        self.stopper.stop();
        self.thread.take().map(JoinHandle::join);
    }
}

/// Whether one is a wildcard that covers the other, so that the two cannot listen at once.
fn overlap(one: SocketAddr, other: SocketAddr) -> bool {
    let covers = |wide: SocketAddr, narrow: SocketAddr| {
        wide.ip().is_unspecified() && (wide.is_ipv6() || narrow.is_ipv4())
    };
    one.port() == other.port() && (covers(one, other) || covers(other, one))
}

fn admit(slots: &Arc<ConnectionSlots>, Caller { peer, local, link }: Caller) -> io::Result<()> {
    let slot = slots.take(peer)?;
    match link {
        Link::Tcp(stream) => start(slot, local, format!("{peer} (TCP)"), || Tcp::new(stream)),
        Link::Rdma(device, request) => start(slot, local, format!("{peer} (iSER)"), move || {
            Ok(Iser::accept(&device, request)?)
        }),
    }
}

/// Dropping `accept` turns the peer away.
fn start<M: Mover>(
    slot: Arc<ConnectionSlot>,
    local: SocketAddr,
    peer: String,
    accept: impl FnOnce() -> io::Result<M> + Send + 'static,
) -> io::Result<()> {
    let serve = move || match accept() {
        Ok(mover) => Connection::new(slot, mover, local, peer).run(),
        Err(error) => slot.slots.log.warn(peer, format_args!("refused: {error}")),
    };
    thread::Builder::new().name("iser-session".into()).spawn(serve).map(drop)
}
