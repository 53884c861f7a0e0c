//! Packets that carry no request: congestion notifications, and the markers of [`credits`](super::credits).

use std::iter::once;
use std::time::Instant;

use softrdma_host::Slot;
use softrdma_transport::Transmit;
use softrdma_wire::{Cnp, Deth, Gid, Headers, PathMtu, QKey, Qpn, Route, Service};

use super::UdpLink;
use super::credits::Marker;
use super::packing::build;
use crate::Arrival;
use crate::bytes::Gather;

/// A packet that crosses the kernel alone takes more than twice its length of the socket's buffer, and the
/// kernel is slow to give a quarter of that back.
const BUFFER_PER_BYTE: usize = 4;

/// A marker that has come, with its sender and its recipient.
pub(super) type ArrivedMarker = (Route, [Qpn; 2], Marker);

#[inline]
pub(super) fn marker_in(
    Arrival { route, headers, payload, .. }: &Arrival<'_>,
) -> Option<ArrivedMarker> {
    if headers.service != Service::Ud
        || headers.datagram.qkey != QKey::MANAGEMENT
        || payload.len() != Marker::LENGTH
    {
        return None;
    }
    let mut bytes = [0; Marker::LENGTH];
    payload.copy_to(&mut bytes);
    Some((**route, [headers.datagram.source, headers.destination], Marker::parse(bytes)?))
}

impl UdpLink {
    /// The bytes that a socket is sure to hold.
    pub fn capacity(&self) -> usize {
        self.granted_buffer / BUFFER_PER_BYTE
    }

    /// Whether that host has sent packets that no softrdma would.
    pub fn is_foreign(&self, address: Gid) -> bool {
        self.origins.is_foreign(address)
    }

    /// The packets that an unreliable queue pair may send now. Follow with [`Self::flush`].
    pub fn unreliable_room(
        &mut self,
        route: &Route,
        [from, to]: [Qpn; 2],
        mtu: PathMtu,
        now: Instant,
    ) -> u32 {
        if !self.has_credits(route, to) {
            return u32::MAX;
        }
        let room = self.credits.stream((route.destination, Slot::of(to)), from, now).room(mtu, now);
        if room == 0 {
            self.mark(route, to, now);
        }
        room
    }

    pub fn awaits_credit_until(
        &mut self,
        address: Gid,
        slot: Slot,
        now: Instant,
    ) -> Option<Instant> {
        self.credits.existing((address, slot))?.blocked_until(now)
    }

    /// Follow with [`Self::flush`].
    pub fn notify_of_congestion(&mut self, route: &Route, qpn: Qpn) {
        if let Ok(track) = self.track(route, Slot::of(qpn)) {
            self.outbox.reserve()[..Cnp::LENGTH].copy_from_slice(&Cnp(qpn).to_bytes());
            self.outbox.commit(&track, Cnp::LENGTH);
        }
    }

    pub(super) fn spend_credit(&mut self, burst: &Transmit<'_>, now: Instant) {
        let (route, to) = (burst.route, burst.headers.destination);
        if self.has_credits(route, to)
            && let Some(stream) = self.credits.existing((route.destination, Slot::of(to)))
        {
            stream.on_sent(burst.mtu.packets(burst.length), burst.length);
            self.mark(route, to, now);
        }
    }

    pub(super) fn take_marker(&mut self, (route, [from, to], marker): ArrivedMarker, now: Instant) {
        let capacity = (self.capacity() >> 10) as u32;
        if let Some(echo) =
            self.credits.on_marker((route.source, Slot::of(from)), marker, capacity, now)
        {
            self.queue_marker(&Route::new(route.destination, route.source), [to, from], echo);
        }
    }

    /// With packet faults, the path is meant to lose. Without a socket, no echo could come.
    fn has_credits(&self, route: &Route, to: Qpn) -> bool {
        let is_unicast = !route.destination.is_multicast() && to != Qpn::MANAGEMENT;
        is_unicast
            && !self.has_faults_towards(route.destination)
            && !self.is_foreign(route.destination)
            && self.receives_on(route.source)
    }

    fn mark(&mut self, route: &Route, to: Qpn, now: Instant) {
        if let Some(stream) = self.credits.existing((route.destination, Slot::of(to)))
            && let Some(marker) = stream.poll_marker(now)
        {
            let from = stream.source;
            self.queue_marker(route, [from, to], marker);
        }
    }

    fn queue_marker(&mut self, route: &Route, [source, destination]: [Qpn; 2], marker: Marker) {
        let Ok(track) = self.track(route, Slot::of(destination)) else { return };
        let headers = Headers {
            destination,
            datagram: Deth { qkey: QKey::MANAGEMENT, source },
            ..Headers::management()
        };
        let bytes = marker.to_bytes();
        let length = build(
            self.outbox.reserve(),
            &headers,
            bytes.len(),
            &mut Gather::new(once(bytes[..].into())),
        );
        self.outbox.commit(&track, length);
    }
}
