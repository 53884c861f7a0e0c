//! What a program does to a connection.

use std::time::Instant;

use crate::Verb;
use softrdma_transport::QpKind;
use softrdma_transport::cm::{CmError, Manager};
use softrdma_wire::cm::{
    CommId, IpHeader, LookupReply, LookupRequest, LookupStatus, PrivateData, Reason, Reply, Request,
};

use crate::cm::id::{Entry, Phase};
use crate::cm::{DATAGRAM_QKEY, Error, Id, IdKey, Parameters, Result};

/// The counts have three bits.
const MAX_RETRIES: u8 = 7;

impl Id {
    /// Asks for a connection, or with a datagram id, for the server's queue pair.
    pub fn connect(&self, parameters: &Parameters) -> Result<()> {
        self.device().called(Verb::Connect)?;
        self.manager.with_state(|state| {
            let entry = state.entry(self.key);
            let (Phase::RouteResolved, Some(local), Some(peer)) =
                (entry.phase, entry.addresses.local, entry.addresses.peer)
            else {
                return Err(Error::Invalid("the id's route is not freshly resolved"));
            };
            let header = IpHeader { source: local, destination: peer.ip() }.to_bytes();
            let header = if entry.space.is_ip() { &header[..] } else { &[] };
            let (now, path, service) =
                (Instant::now(), entry.path()?, entry.space.service(peer.port()));
            let id = match Request::for_transport(entry.kind.service()) {
                Some(blank) => {
                    let data = private_data(header, &parameters.data)?;
                    let request = entry.request(Request { service, data, ..blank }, parameters)?;
                    entry.negotiated.propose(parameters);
                    entry.negotiated.retry_count = request.retry_count;
                    state.protocol.connect(
                        now,
                        path.route,
                        request,
                        parameters.enhancement.options,
                    )?
                }
                None => {
                    let data = private_data(header, &parameters.data)?;
                    let request = LookupRequest { service, data, ..LookupRequest::default() };
                    state.protocol.look_up(now, path.route, request)?
                }
            };
            state.owners.insert(id, self.key);
            state.entry(self.key).phase = Phase::Engaged(id);
            Ok(())
        })
    }

    /// The id that this listener's [`EventKind::Requested`](crate::cm::EventKind::Requested) named.
    pub fn take_request(&self, request: IdKey) -> Result<Id> {
        match self.with_entry(|entry| Ok(entry.waiting.remove(&request)))? {
            true => Ok(Id { manager: self.manager.clone(), key: request }),
            false => Err(Error::Invalid("the listener has no such request")),
        }
    }

    /// Has [`Self::qp_changes`] follow the parameters that [`Self::accept`] will get.
    pub fn propose(&self, parameters: &Parameters) -> Result<()> {
        self.with_entry(|entry| entry.connection().map(|_| entry.negotiated.propose(parameters)))
    }

    /// The queue pair must be ready to receive.
    pub fn accept(&self, parameters: &Parameters) -> Result<()> {
        self.device().called(Verb::Accept)?;
        self.manager.with_state(|state| {
            let entry = state.entry(self.key);
            let (now, id) = (Instant::now(), entry.connection()?);
            if entry.kind == QpKind::Ud {
                let reply = lookup_reply(LookupStatus::FOUND, &parameters.data)?;
                let reply = LookupReply { qpn: parameters.qpn, qkey: DATAGRAM_QKEY, ..reply };
                return Ok(state.protocol.answer_lookup(now, id, reply)?);
            }
            let reply = entry.reply(parameters)?;
            state.protocol.accept(now, id, reply, parameters.enhancement.options)?;
            let entry = state.entry(self.key);
            entry.negotiated.propose(parameters);
            entry.unaccepted = false;
            Ok(())
        })
    }

    /// Turns down a request, or a reply. A datagram id has no use for `reason`.
    pub fn reject(&self, reason: Reason, data: &[u8]) -> Result<()> {
        self.device().called(Verb::Reject)?;
        if self.with_entry(|entry| Ok(entry.kind))? == QpKind::Ud {
            let reply = lookup_reply(LookupStatus::REJECTED, data)?;
            return self.drive(|protocol, now, id| protocol.answer_lookup(now, id, reply));
        }
        let data = private_data(&[], data)?;
        self.drive(|protocol, now, id| protocol.reject(now, id, reason, data))
    }

    /// Tells the server that the client's queue pair is ready.
    pub fn establish(&self) -> Result<()> {
        self.drive(Manager::establish)
    }

    /// Takes an accepted connection as established, because data has arrived on it.
    pub fn notice_data(&self) -> Result<()> {
        self.drive(Manager::notice_data)
    }

    /// Put the queue pair into the error state first. Either end may call this, or both.
    pub fn disconnect(&self) -> Result<()> {
        self.device().called(Verb::Disconnect)?;
        self.drive(Manager::disconnect)
    }

    fn drive(
        &self,
        step: impl FnOnce(&mut Manager, Instant, CommId) -> std::result::Result<(), CmError>,
    ) -> Result<()> {
        self.manager.with_state(|state| {
            let id = state.entry(self.key).connection()?;
            Ok(step(&mut state.protocol, Instant::now(), id)?)
        })
    }
}

impl Entry {
    fn request(&self, blank: Request, parameters: &Parameters) -> Result<Request> {
        let path = self.path()?;
        Ok(Request {
            vendor: parameters.enhancement.vendor,
            qpn: parameters.qpn,
            psn: self.negotiated.receive_psn,
            responder_depth: parameters.responder_depth,
            initiator_depth: parameters.initiator_depth,
            flow_control: parameters.flow_control,
            retry_count: parameters.retry_count.min(MAX_RETRIES),
            rnr_retry_count: parameters.rnr_retry_count.min(MAX_RETRIES),
            shared_queue: parameters.shared_queue,
            mtu_code: path.mtu.code(),
            ack_timeout: path.ack_timeout.min(crate::cm::Timeout::LONGEST),
            ..blank
        })
    }

    fn reply(&self, parameters: &Parameters) -> Result<Reply> {
        let reply = Reply {
            psn: self.negotiated.receive_psn,
            responder_depth: parameters.responder_depth,
            initiator_depth: parameters.initiator_depth,
            ack_delay: parameters.ack_delay,
            flow_control: parameters.flow_control,
            rnr_retry_count: parameters.rnr_retry_count.min(MAX_RETRIES),
            shared_queue: parameters.shared_queue,
            data: private_data(&[], &parameters.data)?,
            ..Reply::default().with_vendor(parameters.enhancement.vendor)
        };
        Ok(match self.kind {
            QpKind::XrcReceive => Reply { xrc_qpn: parameters.qpn, shared_queue: true, ..reply },
            _ => Reply { qpn: parameters.qpn, ..reply },
        })
    }
}

fn lookup_reply(status: LookupStatus, data: &[u8]) -> Result<LookupReply> {
    Ok(LookupReply { status, data: private_data(&[], data)?, ..LookupReply::default() })
}

fn private_data<const N: usize>(header: &[u8], data: &[u8]) -> Result<PrivateData<N>> {
    PrivateData::new(&[header, data].concat())
        .ok_or(Error::DataTooLong { length: data.len(), limit: N - header.len() })
}
