//! An id: its state, its options and its end.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Instant;

use softrdma_host::cm::{Claim, ClaimId, Usage};
use softrdma_transport::QpKind;
use softrdma_wire::cm::{CommId, Timeout};
use softrdma_wire::{PathMtu, Psn, Route};

use crate::Device;
use crate::cm::manager::State;
use crate::cm::negotiated::Negotiated;
use crate::cm::{Channel, ConnectionManager, Error, Event, EventKind, PortSpace, Result};

/// Dropping it frees its port, withdraws its events, and rejects or disconnects its peer.
pub struct Id {
    pub(super) manager: ConnectionManager,
    pub(super) key: IdKey,
}

/// Names an id in events. Never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct IdKey(u64);

impl IdKey {
    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// An id has at most one claim, and they share their number.
    pub(super) fn claim(self) -> ClaimId {
        ClaimId(self.0)
    }

    pub(super) fn of_claim(claim: ClaimId) -> Self {
        Self(claim.0)
    }
}

/// Each is `None` until it is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Addresses {
    pub local: Option<SocketAddr>,
    pub peer: Option<SocketAddr>,
    pub path: Option<Path>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    pub route: Route,
    pub mtu: PathMtu,
    pub ack_timeout: Timeout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdOption {
    /// Takes effect when the route is resolved. A server follows its client.
    TrafficClass(u8),
    /// Ids that all set this may share a port until one listens.
    ReuseAddress(bool),
    /// An IPv6 id leaves IPv4 alone.
    OneFamily(bool),
    AckTimeout(Timeout),
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Options {
    pub traffic_class: u8,
    pub reuse_address: bool,
    pub one_family: Option<bool>,
    pub ack_timeout: Option<Timeout>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Idle,
    Bound,
    Listening {
        backlog: usize,
    },
    AddressResolved,
    RouteResolved,
    /// From the first message on, for good.
    Engaged(CommId),
}

pub(super) struct Entry {
    pub key: IdKey,
    pub channel: Channel,
    pub space: PortSpace,
    pub kind: QpKind,
    pub phase: Phase,
    pub options: Options,
    pub claim: Option<Claim>,
    pub addresses: Addresses,
    pub negotiated: Negotiated,
    /// A request that the program has not accepted. As on Linux, it has no events: if the client
    /// gives up, accepting fails.
    pub unaccepted: bool,
    /// It has been told that its device has failed.
    pub is_removed: bool,
    /// A listener's requests that the program has yet to take.
    pub waiting: BTreeSet<IdKey>,
}

impl Entry {
    pub fn new(key: IdKey, channel: Channel, space: PortSpace, kind: QpKind, psn: Psn) -> Self {
        let (options, claim, addresses, waiting) = Default::default();
        let (phase, negotiated) = (Phase::Idle, Negotiated::new(psn));
        Self {
            key,
            channel,
            space,
            kind,
            phase,
            options,
            claim,
            addresses,
            negotiated,
            unaccepted: false,
            is_removed: false,
            waiting,
        }
    }

    pub fn report(&self, kind: EventKind) {
        match (self.addresses.local, self.addresses.peer) {
            (Some(local), Some(peer)) => {
                tracing::debug!("connection of {local} with {peer}: {}", kind.summary())
            }
            (Some(local), None) => tracing::debug!("id at {local}: {}", kind.summary()),
            (None, _) => tracing::debug!("an id with no address: {}", kind.summary()),
        }
        self.channel.push(Event { id: self.key, kind });
    }

    pub fn connection(&self) -> Result<CommId> {
        match self.phase {
            Phase::Engaged(id) => Ok(id),
            _ => Err(Error::Invalid("the id has no connection")),
        }
    }

    pub fn path(&self) -> Result<Path> {
        self.addresses.path.ok_or(Error::Invalid("the id has no route yet"))
    }
}

impl Id {
    pub fn key(&self) -> IdKey {
        self.key
    }

    pub fn addresses(&self) -> Result<Addresses> {
        self.with_entry(|entry| Ok(entry.addresses))
    }

    /// The one that has its local address, if it has one yet.
    pub fn device(&self) -> &Device {
        let devices = self.manager.devices();
        let local = || self.addresses().ok()?.local.filter(|it| !it.ip().is_unspecified());
        devices.of((devices.all().len() > 1).then(local).flatten().map(|it| it.ip()))
    }

    pub fn set_option(&self, option: IdOption) -> Result<()> {
        self.manager.with_state(|state| {
            let Entry { options, phase, kind, claim, .. } = state.entry(self.key);
            let listening = matches!(phase, Phase::Listening { .. });
            let changed = match option {
                IdOption::TrafficClass(class) => {
                    options.traffic_class = class;
                    None
                }
                IdOption::AckTimeout(timeout) if matches!(kind, QpKind::Rc | QpKind::XrcSend) => {
                    options.ack_timeout = Some(timeout);
                    None
                }
                IdOption::ReuseAddress(reuse) if *phase == Phase::Idle || (reuse && !listening) => {
                    options.reuse_address = reuse;
                    claim.map(|claim| Claim { usage: Usage::Shared, ..claim })
                }
                IdOption::OneFamily(one_family) if matches!(phase, Phase::Idle | Phase::Bound) => {
                    options.one_family = Some(one_family);
                    claim.map(|claim| Claim { one_family, ..claim })
                }
                _ => return Err(Error::Invalid("the option does not apply to the id now")),
            };
            changed.map_or(Ok(()), |claim| state.claim(self.key, claim, false).map(drop))
        })
    }

    /// Moves the id, its waiting events and a listener's waiting requests to `channel`.
    pub fn migrate(&self, channel: &Channel) -> Result<()> {
        self.manager.with_state(|state| {
            let entry = state.entry(self.key);
            let moving: BTreeSet<_> = entry.waiting.iter().copied().chain([self.key]).collect();
            let events = entry.channel.withdraw(|event| moving.contains(&event.id));
            moving.iter().for_each(|key| state.entry(*key).channel = Channel::clone(channel));
            events.into_iter().for_each(|event| channel.push(event));
            Ok(())
        })
    }

    /// Queues an event of the caller's own.
    pub fn post(&self, code: u32, status: i32, argument: u64) -> Result<()> {
        self.with_entry(|entry| {
            entry.report(EventKind::Posted { code, status, argument });
            Ok(())
        })
    }

    pub(super) fn with_entry<T>(&self, work: impl FnOnce(&mut Entry) -> Result<T>) -> Result<T> {
        self.manager.with_state(|state| work(state.entry(self.key)))
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // Fails only in a forked child, where the id is the parent's to end.
        let _ = self.manager.with_state(|state| {
            state.remove_entry(Instant::now(), self.key);
            Ok(())
        });
    }
}

impl State {
    fn remove_entry(&mut self, now: Instant, key: IdKey) {
        let Some(entry) = self.entries.remove(&key) else { return };
        entry.channel.withdraw(|event| event.id == key);
        entry.waiting.into_iter().for_each(|request| self.remove_entry(now, request));
        if let Phase::Engaged(id) = entry.phase {
            self.owners.remove(&id);
            self.protocol.release(now, id);
        }
        self.cm_client.release(key.claim());
    }
}
