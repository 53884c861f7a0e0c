//! Listening and connecting on the built-in device.

use std::any::Any;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use softrdma_device::cm::{
    Addresses, Channel, ConnectionManager, EventKind, Id, Parameters, PortSpace, Reason, ServiceId,
};
use softrdma_device::{Device, QpKind, QpState};

use super::event_queue;
use crate::backend::{ConnectionEvent, Incoming, Listening, Offer};
use crate::{Address, Error, ErrorKind, Peer, Result};

type CmResult<T> = Result<T, softrdma_device::cm::Error>;

/// An id for `address`, and that address as the id wants it.
fn create_id(
    manager: &ConnectionManager,
    events: &Channel,
    address: Address,
) -> CmResult<(Id, SocketAddr)> {
    let (space, address) = match address {
        Address::Port(address) => (PortSpace::Tcp, address),
        Address::Service(ip, id) => {
            (PortSpace::Raw(ServiceId(id)), (ip, ServiceId(id).port()).into())
        }
    };
    Ok((manager.create_id(Arc::clone(events), space, QpKind::Rc)?, address))
}

fn peer(id: &Id, private_data: Vec<u8>) -> CmResult<Peer> {
    let Addresses { local: Some(local_address), peer: Some(address), .. } = id.addresses()? else {
        return Err(softrdma_device::cm::Error::Invalid("the id has no peer"));
    };
    Ok(Peer { address, local_address, private_data })
}

pub struct Listener {
    id: Id,
    events: Channel,
    address: Address,
}

impl Listener {
    pub fn new(manager: &ConnectionManager, address: Address) -> Result<Self> {
        let events = event_queue()?;
        let listen = || {
            let (id, wanted) = create_id(manager, &events, address)?;
            id.bind(wanted)?;
            id.listen(0)?;
            Ok((id.addresses()?.local, id))
        };
        let (bound, id) = listen().map_err(Error::of_manager)?;
        let address = address.port().and(bound).map_or(address, Address::Port);
        Ok(Self { id, events, address })
    }
}

impl Listening for Listener {
    fn address(&self) -> Address {
        self.address
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    fn next_request(&self) -> Result<Option<(Box<dyn Incoming>, Offer)>> {
        while let Some(event) = self.events.try_take() {
            if event.kind == EventKind::DeviceRemoved {
                return Err(Error::of_device(softrdma_device::Error::Fatal));
            }
            let EventKind::Requested { request, offer } = event.kind else { continue };
            let id = self.id.take_request(request).map_err(Error::of_manager)?;
            let offer = Offer {
                read_depth: offer.initiator_depth,
                served_read_depth: offer.responder_depth,
                peer: peer(&id, offer.data).map_err(Error::of_manager)?,
            };
            return Ok(Some((Box::new(id), offer)));
        }
        Ok(None)
    }
}

impl Incoming for Id {
    fn reject(&self, private_data: &[u8]) -> Result<()> {
        Id::reject(self, Reason::CONSUMER, private_data).map_err(Error::of_manager)
    }
}

pub struct Connection {
    events: Channel,
    /// With this end's terms.
    id: Option<(Id, Parameters)>,
}

impl Connection {
    pub fn new() -> Result<Self> {
        Ok(Self { events: event_queue()?, id: None })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    #[inline]
    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub fn connect(
        &mut self,
        manager: &ConnectionManager,
        source: Option<SocketAddr>,
        address: Address,
        own: Parameters,
    ) -> Result<()> {
        let (id, peer) = create_id(manager, &self.events, address).map_err(Error::of_manager)?;
        id.resolve_address(source, peer).map_err(Error::of_manager)?;
        if self.events.try_take().is_some_and(|event| event.kind == EventKind::NoSourceAddress) {
            let message = format!("none of the device's addresses can reach {}", peer.ip());
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        id.resolve_route().and_then(|()| id.connect(&own)).map_err(Error::of_manager)?;
        self.id = Some((id, own));
        Ok(())
    }

    pub fn accept(
        &mut self,
        device: &Device,
        request: Box<dyn Incoming>,
        own: Parameters,
    ) -> Result<()> {
        let id = *<Box<dyn Any>>::downcast::<Id>(request).expect("the request is this adapter's");
        let accept = || {
            id.migrate(&self.events)?;
            id.propose(&own)?;
            make_ready(device, &id, &own)?;
            id.accept(&own)
        };
        accept().map_err(Error::of_manager)?;
        self.id = Some((id, own));
        Ok(())
    }

    pub fn notice_data(&self) {
        // It fails if the confirmation has come meanwhile.
        let _ = self.id.as_ref().map(|(id, _)| id.notice_data());
    }

    pub fn next_event(&self, device: &Device) -> Result<Option<ConnectionEvent>> {
        let Some((id, own)) = &self.id else { return Ok(None) };
        while !self.events.is_empty()
            && let Some(event) = self.events.try_take()
        {
            return match event.kind {
                EventKind::Replied(offer) => {
                    establish(device, id, own, offer).map(Some).map_err(Error::of_manager)
                }
                EventKind::Established => Ok(Some(ConnectionEvent::Established)),
                EventKind::Rejected { reason, data } => Err(Error::rejected(reason.0, &data)),
                EventKind::Unreachable => Err(Error::NO_ANSWER),
                EventKind::Disconnected { .. } => Err(Error::DISCONNECTED),
                EventKind::DeviceRemoved => Err(Error::of_device(softrdma_device::Error::Fatal)),
                _ => continue,
            };
        }
        Ok(None)
    }

    /// Dropping the id disconnects or rejects, whichever suits.
    pub fn end(&mut self) {
        self.id = None;
    }
}

fn establish(
    device: &Device,
    id: &Id,
    own: &Parameters,
    offer: Parameters,
) -> CmResult<ConnectionEvent> {
    make_ready(device, id, own)?;
    id.establish()?;
    let read_depth = offer.initiator_depth.min(own.initiator_depth);
    Ok(ConnectionEvent::Replied { read_depth, peer: peer(id, offer.data)? })
}

fn make_ready(device: &Device, id: &Id, own: &Parameters) -> CmResult<()> {
    for state in [QpState::Init, QpState::ReadyToReceive, QpState::ReadyToSend] {
        let mut changes = id.qp_changes(state)?;
        changes.retry_count = changes.retry_count.and(Some(own.retry_count));
        changes.rnr_retry_count = changes.rnr_retry_count.and(Some(own.rnr_retry_count));
        device.modify_qp(own.qpn, &changes)?;
    }
    Ok(())
}
