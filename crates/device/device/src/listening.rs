//! Opening port 4791 of the device's addresses, each when it is first needed.

use softrdma_host::{HostError, until_port_is_free};
use softrdma_os::{lock, spawn_background};
use softrdma_transport::VerbError;
use softrdma_wire::Gid;

use crate::error::failed_to;
use crate::{Device, Error, Result};

impl Device {
    /// Makes sure that packets to one of the port's GIDs reach this process.
    pub fn listen_on(&self, gid: Gid) -> Result<()> {
        until_port_is_free(is_taken, || self.try_to_listen(gid))
    }

    /// For an address that the caller can do without. It never waits for a port that is taken, and
    /// says whether it has the port. The first time, a thread does the waiting.
    pub fn listen_if_free(&self, gid: Gid) -> bool {
        let Err(error) = self.try_to_listen(gid) else { return true };
        if is_taken(&error) && self.shared().is_ok_and(|shared| lock(&shared.awaited).insert(gid)) {
            let device = self.downgrade();
            let attempt = move || device.upgrade().map_or(Ok(()), |it| it.try_to_listen(gid));
            let _ = spawn_background(c"softrdma-port", move || {
                _ = until_port_is_free(is_taken, &attempt)
            });
        }
        false
    }

    fn try_to_listen(&self, gid: Gid) -> Result<()> {
        let index = self.port().index_of(gid).ok_or(VerbError::NoSuch("GID on this port"))?;
        let is_open = || Ok::<_, Error>(self.lock()?.engine.outlets.udp.receives_on(gid));
        if is_open()? {
            return Ok(());
        }
        let mut membership = lock(&self.shared()?.membership);
        if is_open()? {
            return Ok(());
        }
        let socket = membership.socket(&self.port().gids[index])?;
        self.change(|engine, _| {
            engine.outlets.udp.add_receiver(gid, socket).map_err(failed_to("set up a UDP socket"))
        })
    }
}

fn is_taken(error: &Error) -> bool {
    matches!(error, Error::Host(HostError::PortTaken(_)))
}
