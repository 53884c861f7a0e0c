//! Listening and connecting through librdmacm.

use std::any::Any;
use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use softrdma_device::cm::Parameters;
use softrdma_device::{QpState, RNR_RETRY_FOREVER};
use softrdma_verbs_sys::cm::*;
use softrdma_verbs_sys::*;

use super::System;
use super::ids::{Event, Events, Id};
use super::library::Owned;
use super::queues::modify;
use crate::backend::{ConnectionEvent, Incoming, Listening, Offer};
use crate::{Address, Error, ErrorKind, Peer, Result};

/// 1.28 ms. Linux's own 655 ms helps only a sender whose retries can run out.
const SHORT_RNR_WAIT: u8 = 14;

impl System {
    fn port_of(&self, address: Address) -> Result<SocketAddr> {
        let Address::Port(address) = address else {
            let message =
                format!("{} has no raw service ids: only the built-in device has", self.name);
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        Ok(address)
    }

    /// The kernel picks an id's device by its address.
    fn check_device(&self, id: &Id, kind: ErrorKind) -> Result<()> {
        match id.device_name(self.verbs) {
            Some(other) if other != self.name => Err(Error::new(
                kind,
                format!("that address is reached by {other}, not {}", self.name),
            )),
            _ => Ok(()),
        }
    }
}

fn peer(id: &Id, private_data: Vec<u8>) -> Result<Peer> {
    let [Some(local_address), Some(address)] = id.addresses() else {
        return Err(Error::fixed(ErrorKind::Unsupported, "the peer has no IP address"));
    };
    Ok(Peer { address, local_address, private_data })
}

pub struct Listener {
    id: Id,
    events: Arc<Events>,
    system: Arc<System>,
    wanted: Address,
}

impl Listener {
    pub fn new(system: Arc<System>, wanted: Address) -> Result<Self> {
        let (address, events) = (system.port_of(wanted)?, Events::new()?);
        let id = events.create_id()?;
        id.listen(address)?;
        system.check_device(&id, ErrorKind::AddressNotAvailable)?;
        Ok(Self { id, events, system, wanted })
    }
}

impl Listening for Listener {
    fn address(&self) -> Address {
        self.id.addresses()[0].map_or(self.wanted, Address::Port)
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.events.descriptor()
    }

    fn next_request(&self) -> Result<Option<(Box<dyn Incoming>, Offer)>> {
        while let Some(Event { kind, offer, request, .. }) = self.events.next()? {
            if kind == RDMA_CM_EVENT_DEVICE_REMOVAL {
                return Err(REMOVED);
            }
            // A wildcard also gets the requests of other devices, and dropping those rejects them.
            let is_ours = |id: &Id| self.system.check_device(id, ErrorKind::Other).is_ok();
            if let Some(id) = request.filter(is_ours)
                && let Ok(peer) = peer(&id, offer.data)
            {
                let (read_depth, served_read_depth) =
                    (offer.initiator_depth, offer.responder_depth);
                return Ok(Some((Box::new(id), Offer { peer, read_depth, served_read_depth })));
            }
        }
        Ok(None)
    }
}

impl Incoming for Id {
    fn reject(&self, private_data: &[u8]) -> Result<()> {
        Id::reject(self, private_data)
    }
}

const REMOVED: Error = Error::fixed(ErrorKind::NoDevice, "the device has been removed");

pub struct Connection {
    /// With this end's terms.
    id: Option<(Id, Parameters)>,
    events: Arc<Events>,
    system: Arc<System>,
}

impl Connection {
    pub fn new(system: Arc<System>) -> Result<Self> {
        Ok(Self { id: None, events: Events::new()?, system })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.events.descriptor()
    }

    pub fn connect(
        &mut self,
        source: Option<SocketAddr>,
        address: Address,
        own: Parameters,
    ) -> Result<()> {
        let (address, id) = (self.system.port_of(address)?, self.events.create_id()?);
        id.resolve_address(source, address)?;
        self.id = Some((id, own));
        Ok(())
    }

    pub fn accept(
        &mut self,
        qp: &Owned<ibv_qp>,
        request: Box<dyn Incoming>,
        own: Parameters,
    ) -> Result<()> {
        let mut id =
            *<Box<dyn Any>>::downcast::<Id>(request).expect("the request is this adapter's");
        id.migrate(&self.events)?;
        self.make_ready(qp, &id, &own)?;
        id.accept(&own)?;
        self.id = Some((id, own));
        Ok(())
    }

    pub fn notice_data(&self) {
        // It fails if the confirmation has come meanwhile.
        let _ = self.id.as_ref().map(|(id, _)| id.notice_data());
    }

    pub fn next_event(&self, qp: &Owned<ibv_qp>) -> Result<Option<ConnectionEvent>> {
        let Some((id, own)) = &self.id else { return Ok(None) };
        while let Some(Event { kind, status, offer, .. }) = self.events.next()? {
            match kind {
                RDMA_CM_EVENT_ADDR_RESOLVED => {
                    self.system.check_device(id, ErrorKind::Unreachable)?;
                    id.resolve_route()?;
                }
                RDMA_CM_EVENT_ROUTE_RESOLVED => id.connect(own)?,
                RDMA_CM_EVENT_CONNECT_RESPONSE => {
                    return self.establish(qp, id, own, offer).map(Some);
                }
                RDMA_CM_EVENT_ESTABLISHED => return Ok(Some(ConnectionEvent::Established)),
                RDMA_CM_EVENT_REJECTED => return Err(Error::rejected(status as u16, &offer.data)),
                RDMA_CM_EVENT_UNREACHABLE => return Err(Error::NO_ANSWER),
                RDMA_CM_EVENT_DISCONNECTED => return Err(Error::DISCONNECTED),
                RDMA_CM_EVENT_DEVICE_REMOVAL => return Err(REMOVED),
                RDMA_CM_EVENT_ADDR_ERROR
                | RDMA_CM_EVENT_ROUTE_ERROR
                | RDMA_CM_EVENT_CONNECT_ERROR => {
                    let cause = io::Error::from_raw_os_error(status.saturating_abs());
                    let message = format!("{} cannot reach the peer: {cause}", self.system.name);
                    return Err(Error::new(ErrorKind::Unreachable, message));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    pub fn end(&mut self) {
        // It fails if there is no connection yet, and dropping the id then rejects.
        let _ = self.id.take().map(|(id, _)| id.disconnect());
    }

    fn establish(
        &self,
        qp: &Owned<ibv_qp>,
        id: &Id,
        own: &Parameters,
        offer: Parameters,
    ) -> Result<ConnectionEvent> {
        let read_depth = own.initiator_depth.min(offer.initiator_depth);
        self.make_ready(qp, id, &Parameters { initiator_depth: read_depth, ..own.clone() })?;
        id.establish()?;
        Ok(ConnectionEvent::Replied { read_depth, peer: peer(id, offer.data)? })
    }

    /// Each state's mask picks what it needs of this end's terms.
    fn make_ready(&self, qp: &Owned<ibv_qp>, id: &Id, own: &Parameters) -> Result<()> {
        for state in [QpState::Init, QpState::ReadyToReceive, QpState::ReadyToSend] {
            let (mut to, mask) = id.qp_attributes(state as u32)?;
            (to.max_rd_atomic, to.max_dest_rd_atomic) = (own.initiator_depth, own.responder_depth);
            (to.retry_cnt, to.rnr_retry) = (own.retry_count, own.rnr_retry_count);
            if own.rnr_retry_count == RNR_RETRY_FOREVER {
                to.min_rnr_timer = SHORT_RNR_WAIT;
            }
            modify(&self.system, qp, to, mask)?;
        }
        Ok(())
    }
}
