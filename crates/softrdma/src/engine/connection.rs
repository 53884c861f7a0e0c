//! Connecting a reliable endpoint, and the groups of a datagram endpoint.

use std::net::IpAddr;
use std::sync::Arc;

use super::State;
use crate::backend::{ConnectionEvent, Quick};
use crate::{Address, ConnectOptions, ConnectRequest, Error, ErrorKind, Peer, Result};

/// Room for private data in a request, behind its IP header, and in a reply (12.6).
const REQUEST_DATA: usize = 92;
const IP_HEADER: usize = 36;
const REPLY_DATA: usize = 196;

/// How far the endpoint has come. Closing leaves this as it was.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Idle,
    Connecting,
    Accepting,
    Open,
}

impl State {
    pub fn connect(&mut self, address: Address, options: &ConnectOptions) -> Result<()> {
        self.check_idle()?;
        let room = REQUEST_DATA - if address.port().is_some() { IP_HEADER } else { 0 };
        let (own, to) =
            (options.parameters(self.device.limits(), room)?, address.ip().to_canonical());
        if let Some(from) = options.source.filter(|from| from.is_ipv4() != to.is_ipv4()) {
            return Err(Error::new(ErrorKind::Unreachable, format!("{from} cannot reach {to}")));
        }
        self.queues.connect(options.source.map(|ip| (ip, 0).into()), address, own)?;
        self.phase = Phase::Connecting;
        Ok(())
    }

    pub fn accept(&mut self, request: ConnectRequest, options: &ConnectOptions) -> Result<()> {
        self.check_idle()?;
        let ConnectRequest { device, incoming, offer } = request;
        if !Arc::ptr_eq(device.adapter(), self.device.adapter()) {
            return Err(Error::invalid("the request came to another device"));
        }
        let mut own = options.parameters(self.device.limits(), REPLY_DATA)?;
        own.initiator_depth = own.initiator_depth.min(offer.read_depth);
        own.responder_depth = own.responder_depth.min(offer.served_read_depth);
        self.sends.read_depth = own.initiator_depth;
        (self.phase, self.peer) = (Phase::Accepting, Some(offer.peer));
        // The queue pair may be half way to ready, so a failure here ends it.
        self.attempt(|state| Ok(state.queues.accept(incoming, own)?));
        self.check_open()
    }

    #[cold]
    pub(super) fn handle_connection_events(&mut self) -> Quick {
        while let Some(event) = self.queues.next_event()? {
            if let ConnectionEvent::Replied { peer, read_depth } = event {
                (self.peer, self.sends.read_depth) = (Some(peer), read_depth);
            }
            self.phase = Phase::Open;
            self.changes += 1;
        }
        Ok(())
    }

    pub(super) fn is_connecting(&self) -> bool {
        self.end.is_none() && matches!(self.phase, Phase::Connecting | Phase::Accepting)
    }

    /// Succeeds if there has been a connection, since its messages may still be unread.
    pub fn connected_peer(&self) -> Result<Peer> {
        let peer = self.peer.clone().filter(|_| self.phase == Phase::Open);
        peer.ok_or_else(|| self.end.clone().unwrap_or(Error::NOT_CONNECTED))
    }

    pub fn join(&mut self, group: IpAddr) -> Result<()> {
        self.check_open()?;
        if !group.is_multicast() {
            let message = format!("{group} is not a multicast address");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        if !self.groups.contains(&group) {
            self.queues.join(group)?;
            self.groups.push(group);
        }
        Ok(())
    }

    pub fn leave(&mut self, group: IpAddr) -> Result<()> {
        self.check_open()?;
        let place = self.groups.iter().position(|joined| *joined == group);
        let place = place.ok_or(Error::invalid("the endpoint is not in that group"))?;
        self.queues.leave(group)?;
        self.groups.swap_remove(place);
        Ok(())
    }

    fn check_idle(&self) -> Result<()> {
        self.check_open()?;
        match (self.shape.local, self.phase) {
            (Some(_), _) => Err(Error::invalid("a datagram endpoint makes no connections")),
            (None, Phase::Idle) => Ok(()),
            (None, _) => Err(Error::invalid("an endpoint connects only once")),
        }
    }
}
