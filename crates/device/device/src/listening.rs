//! Opening port 4791 of the device's addresses, each when it is first needed.

use softrdma_host::{HostError, until_port_is_free};
use softrdma_os::{lock, spawn_background};
use softrdma_transport::VerbError;
use softrdma_wire::Gid;

use crate::error::failed_to;
use crate::{Device, Error, Result};

impl Device {
    /// Makes sure that packets to one of the port's GIDs reach the shard with this index.
    pub(crate) fn listen_on(&self, gid: Gid, shard: usize) -> Result<()> {
        until_port_is_free(is_taken, || self.try_to_listen(gid, shard))
    }

    /// For an address that the caller can do without. It never waits for a port that is taken, and
    /// says whether it has the port. The first time, a thread does the waiting.
    pub(crate) fn listen_if_free(&self, gid: Gid, shard: usize) -> bool {
        let Err(error) = self.try_to_listen(gid, shard) else { return true };
        if is_taken(&error) && self.shared().is_ok_and(|it| lock(&it.awaited).insert((gid, shard)))
        {
            let device = self.downgrade();
            let attempt =
                move || device.upgrade().map_or(Ok(()), |it| it.try_to_listen(gid, shard));
            let _ = spawn_background(c"softrdma-port", move || {
                _ = until_port_is_free(is_taken, &attempt)
            });
        }
        false
    }

    fn try_to_listen(&self, gid: Gid, shard: usize) -> Result<()> {
        let index = self.port().index_of(gid).ok_or(VerbError::NoSuch("GID on this port"))?;
        let shard = self.shared()?.shard(shard);
        let is_open = || shard.lock().engine.egress.udp.receives_on(gid);
        if is_open() {
            return Ok(());
        }
        let mut membership = lock(&shard.membership);
        if is_open() {
            return Ok(());
        }
        let socket = membership.socket(&self.port().gids[index])?;
        let added = shard.change(|engine, _| engine.egress.udp.add_receiver(gid, socket));
        added.map_err(failed_to("set up a UDP socket"))
    }
}

fn is_taken(error: &Error) -> bool {
    matches!(error, Error::Host(HostError::PortTaken(_)))
}
