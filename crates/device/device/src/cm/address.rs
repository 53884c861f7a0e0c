//! Binding, listening, and finding the way to a peer.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::Verb;
use rand::Rng;
use softrdma_host::HostAddress;
use softrdma_host::cm::{Claim, Usage};
use softrdma_wire::cm::Timeout;
use softrdma_wire::{PathMtu, Route};

use crate::cm::id::Phase;
use crate::cm::manager::State;
use crate::cm::routing::{self, canonical, local_address, socket_address};
use crate::cm::{Error, EventKind, Id, IdKey, Path, Result};

const MAX_BACKLOG: usize = 1024;
/// Linux's defaults: 0.54 s, and the usual time to live.
const ACK_TIMEOUT: Timeout = Timeout(17);
pub(super) const HOP_LIMIT: u8 = 64;

impl Id {
    /// The address may be a wildcard. Port 0 asks for any free one.
    pub fn bind(&self, address: SocketAddr) -> Result<()> {
        self.device().called(Verb::BindAddr)?;
        let address = canonical(self.manager.devices(), address);
        self.manager.with_state(|state| state.bind(self.key, address))
    }

    /// At most `backlog` requests wait to be taken, and further clients keep trying. Zero asks for
    /// the most. An id that is not bound gets any IPv4 address and port.
    pub fn listen(&self, backlog: usize) -> Result<()> {
        self.device().called(Verb::Listen)?;
        let backlog = if backlog == 0 { MAX_BACKLOG } else { backlog.min(MAX_BACKLOG) };
        self.manager.with_state(|state| {
            if state.entry(self.key).phase == Phase::Idle {
                state.bind(self.key, (Ipv4Addr::UNSPECIFIED, 0).into())?;
            }
            let entry = state.entry(self.key);
            let (Phase::Bound, Some(claim)) = (entry.phase, entry.claim) else {
                return Err(Error::Invalid("the id is already in use"));
            };
            let claim = Claim { usage: Usage::Listening, ..claim };
            state.claim(self.key, claim, false)?;
            state.open_addresses(&claim)?;
            state.entry(self.key).phase = Phase::Listening { backlog };
            Ok(())
        })
    }

    /// Chooses the local address, binding to `source` unless already bound. The event is queued
    /// before this returns. Whether the destination is there shows only on connecting.
    pub fn resolve_address(
        &self,
        source: Option<SocketAddr>,
        destination: SocketAddr,
    ) -> Result<()> {
        self.device().called(Verb::ResolveAddr)?;
        let canonical = |address| canonical(self.manager.devices(), address);
        self.manager.with_state(|state| {
            state.resolve(self.key, source.map(canonical), canonical(destination))
        })
    }

    /// The event is queued before this returns.
    pub fn resolve_route(&self) -> Result<()> {
        self.device().called(Verb::ResolveRoute)?;
        let device = self.device();
        self.with_entry(|entry| {
            let (Phase::AddressResolved, Some(local), Some(peer)) =
                (entry.phase, entry.addresses.local, entry.addresses.peer)
            else {
                return Err(Error::Invalid("the id's address is not freshly resolved"));
            };
            let route = Route {
                hop_limit: HOP_LIMIT,
                traffic_class: entry.options.traffic_class,
                ..Route::new(local.ip().into(), peer.ip().into())
            };
            let mtu = PathMtu::fitting(local_address(self.manager.devices(), local.ip())?.mtu)
                .min(device.port().active_mtu());
            let ack_timeout = entry.options.ack_timeout.unwrap_or(ACK_TIMEOUT);
            entry.addresses.path = Some(Path { route, mtu, ack_timeout });
            entry.phase = Phase::RouteResolved;
            entry.report(EventKind::RouteResolved);
            Ok(())
        })
    }
}

impl State {
    /// Makes or changes the id's claim, and returns its port.
    pub(super) fn claim(&mut self, key: IdKey, claim: Claim, any_port: bool) -> Result<u16> {
        let granted = self.cm_client.claim(key.claim(), claim, any_port)??;
        self.entry(key).claim = Some(granted);
        Ok(granted.service.port())
    }

    fn bind(&mut self, key: IdKey, mut address: SocketAddr) -> Result<()> {
        let ip = address.ip();
        let random_port = self.random.random();
        if self.entry(key).phase != Phase::Idle {
            return Err(Error::Invalid("the id is already bound"));
        }
        if !ip.is_unspecified() {
            local_address(&self.devices, ip)?;
        }
        let entry = self.entry(key);
        let any_port = address.port() == 0 && entry.space.is_ip();
        let by_default = || ip.is_ipv4() || routing::ipv6_only_by_default();
        let claim = Claim {
            service: entry.space.service(if any_port { random_port } else { address.port() }),
            address: ip,
            one_family: entry.options.one_family.unwrap_or_else(by_default),
            usage: if entry.options.reuse_address { Usage::Shared } else { Usage::Exclusive },
        };
        address.set_port(self.claim(key, claim, any_port)?);
        let entry = self.entry(key);
        (entry.phase, entry.addresses.local) = (Phase::Bound, Some(address));
        Ok(())
    }

    /// Lets other hosts reach a listener, wherever the UDP port can be had.
    fn open_addresses(&self, claim: &Claim) -> Result<()> {
        if !claim.address.is_unspecified() {
            self.devices.of(Some(claim.address)).shared()?.listen_if_free(claim.address.into(), 0);
            return Ok(());
        }
        let wildcards = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        for wildcard in wildcards.into_iter().filter(|ip| claim.listens_at(*ip)) {
            for device in self.devices.all() {
                device.shared()?.listen_on_all(0, wildcard.is_ipv4());
            }
        }
        Ok(())
    }

    fn resolve(
        &mut self,
        key: IdKey,
        source: Option<SocketAddr>,
        mut peer: SocketAddr,
    ) -> Result<()> {
        let devices = self.devices.clone();
        let entry = self.entry(key);
        let wanted = match entry.phase {
            Phase::Idle | Phase::Bound => entry.addresses.local.or(source),
            _ => return Err(Error::Invalid("the id is already in use")),
        };
        let wanted = wanted.unwrap_or((routing::wildcard_like(peer.ip()), 0).into());
        if wanted.is_ipv4() != peer.is_ipv4() {
            return Err(Error::Invalid("the source and the destination differ in family"));
        }
        if peer.ip().is_unspecified() {
            let this_host = Some(wanted.ip()).filter(|ip| !ip.is_unspecified());
            peer.set_ip(this_host.unwrap_or(routing::loopback_like(peer.ip())));
        }
        match routing::source_for(&devices, wanted.ip(), peer)? {
            Some(source) => self.settle(key, &source, wanted.port(), peer)?,
            None => entry.report(EventKind::NoSourceAddress),
        }
        Ok(())
    }

    fn settle(
        &mut self,
        key: IdKey,
        source: &HostAddress,
        port: u16,
        peer: SocketAddr,
    ) -> Result<()> {
        let device = self.devices.of(Some(source.ip));
        if device.port().on_host(peer.ip()).is_none() {
            device.shared()?.listen_on(source.ip.into(), 0)?;
        }
        let entry = self.entry(key);
        if entry.phase == Phase::Idle && entry.space.is_ip() {
            self.bind(key, (source.ip, port).into())?;
        }
        let entry = self.entry(key);
        let port = entry.addresses.local.map_or(0, |local| local.port());
        entry.addresses.local = Some(socket_address(source.ip, port, source));
        (entry.phase, entry.addresses.peer) = (Phase::AddressResolved, Some(peer));
        entry.report(EventKind::AddressResolved);
        Ok(())
    }
}
