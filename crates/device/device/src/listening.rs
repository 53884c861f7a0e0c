//! Opening port 4791 of the device's addresses, each when something needs it. Peers on this host do not.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustc_hash::FxHashSet;
use softrdma_host::{Slot, is_in_use, until_port_is_free};
use softrdma_os::{PrivateFd, lock, tell_user};
use softrdma_transport::VerbError;
use softrdma_wire::{Gid, Route};

use crate::error::failed_to;
use crate::shard::Shard;
use crate::shared::Shared;
use crate::{Error, Result};

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Listening {
    /// Shards that want every address of one IP version, by whether that is IPv4.
    wildcards: FxHashSet<(usize, bool)>,
    /// The addresses whose port an errand has waited for, each with the shard that wanted it.
    awaited: FxHashSet<(Gid, usize)>,
    has_told_user: bool,
}

impl Shared {
    /// Makes sure that packets to one of the port's GIDs reach the shard with this index.
    pub(crate) fn listen_on(&self, gid: Gid, shard: usize) -> Result<()> {
        until_port_is_free(
            |error: &Error| error.is_port_taken() && !self.is_closing(),
            || self.try_to_listen(gid, shard),
        )
    }

    /// For an address that the caller can do without. It never waits for a port that is taken, and
    /// says whether it has the port. The first time, an errand waits until it is free.
    pub(crate) fn listen_if_free(self: &Arc<Self>, gid: Gid, shard: usize) -> bool {
        let Err(error) = self.try_to_listen(gid, shard) else { return true };
        if error.is_port_taken() && lock(&self.listening).awaited.insert((gid, shard)) {
            if is_in_use(gid.ip()) {
                self.report_taken(gid.ip(), "another user's softrdma");
            }
            let _ = self.start_errand(move |shared| {
                if shared.listen_on(gid, shard).is_err_and(|it| it.is_port_taken())
                    && !shared.is_closing()
                {
                    shared.report_taken(gid.ip(), "another program");
                    let is_taken =
                        || shared.try_to_listen(gid, shard).is_err_and(|it| it.is_port_taken());
                    while shared.pause(RETRY_INTERVAL) && is_taken() {}
                }
            });
        }
        false
    }

    /// As [`Self::listen_if_free`], for the addresses that the port has now and those that it will get.
    pub(crate) fn listen_on_all(self: &Arc<Self>, shard: usize, is_ipv4: bool) {
        lock(&self.listening).wildcards.insert((shard, is_ipv4));
        for address in self.port().addresses().filter(|address| address.ip.is_ipv4() == is_ipv4) {
            self.listen_if_free(address.ip.into(), shard);
        }
    }

    pub(crate) fn listen_on_new_addresses(self: &Arc<Self>) {
        let wildcards = lock(&self.listening).wildcards.clone();
        wildcards.into_iter().for_each(|(shard, is_ipv4)| self.listen_on_all(shard, is_ipv4));
    }

    /// Opens the ports that a connection will need, if it takes UDP now or when a fault rule strikes.
    pub(crate) fn prepare_connection(
        self: &Arc<Self>,
        shard: &Shard,
        route: &Route,
        peer: Slot,
    ) -> Result<()> {
        let is_local = shard.change(|engine, now| engine.egress.reaches_locally(route, peer, now));
        if is_local && !self.expects_packets.load(Relaxed) {
            return Ok(());
        }
        self.open_ports(shard, route, peer)
    }

    pub(crate) fn open_ports(
        self: &Arc<Self>,
        shard: &Shard,
        route: &Route,
        peer: Slot,
    ) -> Result<()> {
        let here = self.port().on_host(route.destination.ip());
        let Some(address) = here.filter(|_| self.config.allows_local_link()) else {
            return self.listen_on(route.source, shard.index);
        };
        // The peer may have a ring to this process, and so see no need for a port.
        if self.listen_if_free(route.source, shard.index) {
            lock(&shard.membership).summon(&address, peer)?;
        }
        Ok(())
    }

    /// For rules with packet faults, which move the local connections to UDP.
    pub(crate) fn expect_packets(self: &Arc<Self>) {
        if !self.expects_packets.swap(true, Relaxed) {
            for shard in self.all() {
                let ways = shard.lock().engine.ways();
                ways.iter().for_each(|(route, peer)| _ = self.open_ports(shard, route, *peer));
            }
        }
    }

    fn try_to_listen(&self, gid: Gid, shard: usize) -> Result<()> {
        let (port, shard) = (self.port(), self.shard(shard));
        let address = port.address(gid.ip()).ok_or(VerbError::NoSuch("GID on this port"))?;
        if shard.lock().engine.egress.udp.receives_on(gid) {
            return Ok(());
        }
        let socket = lock(&shard.membership).socket(address)?;
        shard.receive_on(gid, socket)
    }

    fn report_taken(&self, ip: IpAddr, holder: &str) {
        if !ip.is_loopback() && !std::mem::replace(&mut lock(&self.listening).has_told_user, true) {
            tell_user(format_args!(
                "{holder} has UDP port 4791 of {ip}, so only programs on this host can reach this one there"
            ));
        }
    }
}

impl Shard {
    pub(crate) fn receive_on(&self, gid: Gid, socket: PrivateFd) -> Result<()> {
        self.change(|engine, _| match engine.egress.udp.receives_on(gid) {
            true => Ok(()),
            false => engine
                .egress
                .udp
                .add_receiver(gid, socket)
                .map_err(failed_to("set up a UDP socket")),
        })
    }
}
