//! A short cut for the commonest packets on a link that keeps their order: an RC send that fits one
//! packet, and its ACK.
//!
//! It gives no verdicts. Whatever is not plainly in order is left as it was, for the ordinary path.
//! Fault rules do not count what takes it.

use std::time::Instant;

use softrdma_wire::{
    Aeth, Body, Headers, Immediate, Msn, PathMtu, Psn, Qpn, Route, Service, Syndrome, Trailer,
};

use super::QueuePair;
use crate::{Context, Incoming, Memory, QpKind, QpState, Source, Transmit};

/// All that varies in such a packet's headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Brief {
    pub destination: Qpn,
    pub psn: Psn,
    pub mtu: PathMtu,
    pub says: Says,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Says {
    Send { solicited: bool, immediate: Option<Immediate> },
    Ack(Msn),
}

impl Brief {
    /// `run`, if it is a plain ACK.
    #[inline]
    pub fn of_ack(run: &Transmit<'_>) -> Option<Self> {
        let Headers { service: Service::Rc, destination, psn, body, .. } = run.headers else {
            return None;
        };
        let Body::Acknowledge(Aeth { syndrome: Syndrome::ACK, msn }) = body else { return None };
        Some(Self { destination, psn, mtu: run.mtu, says: Says::Ack(msn) })
    }

    /// The packet as the ordinary path takes it.
    pub fn incoming<P>(self, route: &Route, payload: P, length: u32) -> Incoming<'_, P> {
        let with = |body| Headers::new(Service::Rc, self.destination, self.psn, body);
        let headers = match self.says {
            Says::Send { solicited, immediate } => {
                Headers { solicited, ack_request: true, ..with(Body::Send(trailer(immediate))) }
            }
            Says::Ack(msn) => with(Body::Acknowledge(Aeth { syndrome: Syndrome::ACK, msn })),
        };
        Incoming { route, headers, payload, length, run_mtu: Some(self.mtu) }
    }
}

#[inline(always)]
pub(super) fn trailer(immediate: Option<Immediate>) -> Trailer {
    immediate.map_or(Trailer::None, Trailer::Immediate)
}

impl QueuePair {
    /// Hands `send` the next request and its length, if it is brief and free to go. Says whether it
    /// was. Responses go first, so there must be none. `send` gives the time, which it can read while
    /// the packet travels.
    #[inline(always)]
    pub fn send_brief<M>(
        &mut self,
        cx: &mut Context<'_, M>,
        send: impl FnOnce(&Route, Brief, Source<'_>, u32) -> Instant,
    ) -> bool {
        self.takes_briefs()
            && !self.has_responses()
            && self.requester.send_brief(&self.settings, cx, send)
    }

    /// Hands `send` the next response, if it is an ACK. Says whether it was.
    #[inline(always)]
    pub fn acknowledge_briefly(&mut self, send: impl FnOnce(&Route, Brief)) -> bool {
        let attributes = &self.settings.attributes;
        self.takes_briefs()
            && self.responder.take_plain_ack().is_some_and(|(psn, msn)| {
                let (destination, mtu) = (attributes.peer, attributes.path_mtu);
                send(&attributes.route, Brief { destination, psn, mtu, says: Says::Ack(msn) });
                true
            })
    }

    /// Says whether it has taken the packet. If not, nothing has changed.
    #[inline(always)]
    pub fn take_brief<M: Memory>(
        &mut self,
        route: &Route,
        brief: Brief,
        (payload, length): (M::Payload<'_>, u32),
        cx: &mut Context<'_, M>,
    ) -> bool {
        let settings = &self.settings;
        self.takes_briefs()
            && settings.is_from_peer(route)
            && brief.mtu == settings.mtu()
            && length <= brief.mtu.bytes()
            && match brief.says {
                Says::Send { solicited, immediate } => self.responder.take_brief(brief.psn, |it| {
                    it.accept_brief(settings, (payload, length), trailer(immediate), solicited, cx)
                }),
                Says::Ack(_) => self.requester.take_ack(settings, brief.psn, cx),
            }
    }

    /// Whether its type and state allow the short cut.
    #[inline(always)]
    pub fn takes_briefs(&self) -> bool {
        self.settings.setup.kind == QpKind::Rc
            && matches!(self.state(), QpState::ReadyToReceive | QpState::ReadyToSend)
            && !self.notify_when_drained
    }
}
