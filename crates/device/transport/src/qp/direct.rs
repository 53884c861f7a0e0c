//! Reads and writes that a link carries out by itself, without packets.
//!
//! The responder makes an [`Offer`]. An initiator with nothing in flight checks its request against
//! that, copies, and tells the responder which PSNs to pass over.

use softrdma_wire::{PathMtu, Psn, Qpn, RemoteAddress};

use super::QueuePair;
use crate::{Access, Context, DomainId, Memory, QpKind, QpState, Region, Source, Span};

/// What a responder would allow its peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    pub peer: Qpn,
    pub mtu: PathMtu,
    pub domain: DomainId,
    pub access: Access,
}

/// A read, or a write without immediate data, of at least one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OneSided {
    pub initiator: Qpn,
    pub responder: Qpn,
    pub mtu: PathMtu,
    pub psn: Psn,
    /// Remote read or remote write.
    pub access: Access,
    pub remote: RemoteAddress,
    pub length: u32,
}

impl Offer {
    /// Where in the responder's process `request` starts, if the responder would carry it out.
    #[inline]
    pub fn admit(&self, request: &OneSided, region: &Region) -> Option<u64> {
        let is_allowed = (self.peer, self.mtu, self.domain)
            == (request.initiator, request.mtu, region.domain)
            && self.access.contains(request.access);
        region
            .locate(request.remote.address, request.length.into(), request.access)
            .ok()
            .filter(|_| is_allowed)
    }
}

impl QueuePair {
    /// There is none before a request has come in sequence, which shows that the two ends agree.
    #[inline]
    pub fn has_offer(&self) -> bool {
        self.settings.setup.kind == QpKind::Rc
            && self.state() != QpState::Error
            && self.responder.is_in_step()
    }

    pub fn offer(&self) -> Option<Offer> {
        let (setup, attributes) = (&self.settings.setup, &self.settings.attributes);
        let mut access = attributes.access & (Access::REMOTE_READ | Access::REMOTE_WRITE);
        if attributes.responder_depth == 0 {
            access -= Access::REMOTE_READ;
        }
        self.has_offer().then_some(Offer {
            peer: attributes.peer,
            mtu: attributes.path_mtu,
            domain: setup.domain,
            access,
        })
    }

    /// The next request, if it is one that a link may carry out, and all before it are done.
    #[inline]
    pub fn next_one_sided(&self) -> Option<OneSided> {
        self.requester.next_one_sided(&self.settings).filter(|_| self.is_running_rc())
    }

    /// A request that would become [`Self::next_one_sided`] if it waited, and that has many like it
    /// around it.
    #[inline]
    pub fn one_sided_in_stream(&self) -> Option<OneSided> {
        self.requester.one_sided_in_stream(&self.settings).filter(|_| self.is_running_rc())
    }

    #[inline]
    fn is_running_rc(&self) -> bool {
        self.settings.setup.kind == QpKind::Rc && self.state() == QpState::ReadyToSend
    }

    /// Gives `copy` the local memory of [`Self::next_one_sided`], and completes the request if it
    /// succeeds. Otherwise nothing has changed. `spans` is scratch space.
    #[inline]
    pub fn carry_out<M: Memory>(
        &mut self,
        spans: &mut Vec<Span>,
        cx: &mut Context<'_, M>,
        copy: impl FnOnce(Source<'_>) -> bool,
    ) -> bool {
        spans.clear();
        self.next_one_sided().is_some() && self.requester.carry_out(&self.settings, spans, cx, copy)
    }

    /// The peer has carried out `requests` that took `packets` PSNs from `psn` on.
    pub fn pass_over(&mut self, psn: Psn, packets: u32, requests: u32) {
        if self.has_offer() {
            self.responder.pass_over(psn, packets, requests);
        }
    }
}
