//! Queue pair 1: the helper's input and output for [`CmRouter`](crate::cm::CmRouter). MADs between the
//! processes of one host take no UDP port.

use std::net::IpAddr;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use softrdma_os::earlier;
use softrdma_transport::cm::RoutedMad;
use softrdma_transport::{Inquiry, Standing, Whereabouts};
use softrdma_wire::cm::Mad;
use softrdma_wire::{Flow, Headers, Packet, QKey, ROCE_PORT, Route, Service};

use super::Helper;
use super::mailboxes::{Name, Owner, WILDCARDS};
use crate::cm::{Claim, Conflict, Reply, Request, Usage};
use crate::{HostAddress, Slot, Stall, every_address, is_foreign};

/// How long the list of the host's addresses is believed.
const ADDRESSES_LIFETIME: Duration = Duration::from_millis(100);

fn is_management(headers: &Headers) -> bool {
    headers.service == Service::Ud
        && headers.datagram.qkey == QKey::MANAGEMENT
        && headers.partition.is_default_partition()
}

impl Helper {
    pub(super) fn handle_management(
        &mut self,
        flow: &Flow,
        Packet { headers, payload }: &Packet<'_>,
    ) {
        if !is_management(headers) {
            self.drops.not_admitted += 1;
        } else if let Ok(mad) = Mad::parse(payload) {
            self.take_mad(&RoutedMad { route: Route::new(flow.source, flow.destination), mad });
        } else if let Some(stall) = Stall::parse(payload) {
            self.stalls.ask(Instant::now(), flow, stall, &self.port);
        } else {
            self.drops.malformed += 1;
        }
    }

    /// Speaks for the queue pairs of slots that no process has. Says whether `packet` is an inquiry.
    pub(super) fn answer_inquiry(
        &self,
        flow: &Flow,
        Packet { headers, payload }: &Packet<'_>,
    ) -> bool {
        let inquiry =
            Inquiry::parse(payload).filter(|it| it.answer.is_none() && is_management(headers));
        let Some(inquiry) = inquiry else { return false };
        let slot = Slot::of(inquiry.subject);
        let whereabouts = match slot {
            _ if !slot.is_for_processes() => Whereabouts::NeverExisted,
            _ if !slot.is_free() => return true,
            _ if slot <= self.highest_slot => Whereabouts::Gone,
            _ => Whereabouts::NeverExisted,
        };
        let answer = Inquiry {
            answer: Some(Standing { whereabouts, age: self.started.elapsed() }),
            ..inquiry
        };
        self.send_packet(
            &Route::new(flow.destination, flow.source),
            answer.headers(),
            &answer.to_bytes(),
        );
        true
    }

    /// `only` is the one address of the process's device, if it was given one.
    pub(super) fn handle_cm_request(
        &mut self,
        slot: Slot,
        only: Option<IpAddr>,
        request: Request,
    ) -> Option<Reply> {
        let mut listener = None;
        match &request {
            Request::Send(forwarded) => {
                _ = forwarded.open().map(|routed| self.send_locally(&routed))
            }
            Request::Claim { id, claim, .. } | Request::Restore(id, claim)
                if claim.usage == Usage::Listening =>
            {
                if !self.announce(claim, only, (slot, Some(*id)))
                    && matches!(request, Request::Claim { .. })
                {
                    self.mailboxes.close(|owner| *owner == (slot, Some(*id)));
                    return Some(Reply::Claimed(Err(Conflict::SameAddress)));
                }
                listener = Some(*id);
            }
            Request::Release(id) => self.mailboxes.close(|owner| *owner == (slot, Some(*id))),
            _ => {}
        }
        let reply = self.cm_router.handle_request(slot, request);
        if listener.is_some() && matches!(reply, Some(Reply::Claimed(Err(_)))) {
            self.mailboxes.close(|owner| *owner == (slot, listener));
        }
        reply
    }

    /// Opens a listener's mailboxes. False if another user listens at any of its addresses.
    fn announce(&mut self, claim: &Claim, only: Option<IpAddr>, owner: Owner) -> bool {
        let address = only.filter(|_| claim.address.is_unspecified()).unwrap_or(claim.address);
        let (own, rivals): (Vec<_>, Vec<_>) = if address.is_unspecified() {
            let all = every_address().unwrap_or_default().into_iter().map(|address| address.ip);
            (
                WILDCARDS.into_iter().filter(|any| claim.listens_at(*any)).collect(),
                all.filter(|ip| claim.listens_at(*ip)).collect(),
            )
        } else {
            (
                vec![address],
                WILDCARDS.into_iter().filter(|any| any.is_ipv4() == address.is_ipv4()).collect(),
            )
        };
        let name = |ip| Name::Listener(claim.service, ip);
        own.into_iter().all(|ip| self.mailboxes.open(name(ip), owner) != Err(Errno::ADDRINUSE))
            && !rivals.into_iter().any(|ip| self.mailboxes.is_anothers(name(ip)))
    }

    /// Another user can speak only from this host's addresses, as over UDP.
    pub(super) fn read_mailbox(&mut self, number: RawFd) {
        let Some(routed) = self.mailboxes.receive(number) else { return };
        if [routed.route.source, routed.route.destination].iter().all(|gid| self.is_here(gid.ip()))
        {
            self.take_mad(&routed);
        }
    }

    /// Sends the wills, refusals and answers that are due, and returns when to do so again.
    pub(super) fn send_due_mads(&mut self) -> Option<Instant> {
        let now = Instant::now();
        // Another user may have begun to listen meanwhile.
        for request in self.cm_router.overdue_requests(now) {
            if !(self.is_here(request.route.source.ip()) && self.mailboxes.forward(&request)) {
                self.cm_router.refusal(now, &request).inspect(|refusal| self.send_mad(refusal));
            }
        }
        for routed in self.cm_router.poll_transmit(now) {
            self.send_mad(&routed);
        }
        while let Some((route, stall)) = self.stalls.poll_answer(now, &self.port) {
            self.send_packet(&route, stall.answer_headers(), &stall.to_bytes());
        }
        earlier(self.cm_router.poll_timeout(), self.stalls.deadline())
    }

    fn take_mad(&mut self, routed: &RoutedMad) {
        if let Some(answer) = self.cm_router.handle_mad(Instant::now(), routed) {
            self.send_mad(&answer);
        }
    }

    fn send_locally(&mut self, routed: &RoutedMad) {
        if self.cm_router.has_recipient(routed) || !self.mailboxes.forward(routed) {
            self.take_mad(routed);
        }
    }

    fn send_mad(&mut self, routed @ RoutedMad { route, mad }: &RoutedMad) {
        let (source, destination) = (route.source.ip(), route.destination.ip());
        if !self.is_here(destination) || self.port.holds(source) && is_foreign(destination) {
            self.send_packet(route, Headers::management(), &mad.to_bytes());
        } else {
            self.send_locally(routed);
        }
    }

    fn send_packet(&self, route: &Route, headers: Headers, payload: &[u8]) {
        let flow =
            Flow { source: route.source, destination: route.destination, source_port: ROCE_PORT };
        self.port.send(&flow, &Packet { headers, payload }.to_bytes_in(&flow));
    }

    fn is_here(&mut self, ip: IpAddr) -> bool {
        let now = Instant::now();
        if self.addresses.as_ref().is_none_or(|(read, _)| now >= *read + ADDRESSES_LIFETIME) {
            self.addresses = Some((now, every_address().unwrap_or_default()));
        }
        self.addresses.iter().any(|(_, all)| HostAddress::among(all, ip).is_some())
    }
}
