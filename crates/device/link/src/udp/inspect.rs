//! Takes received datagrams apart and checks each packet.

use std::ops::Range;

use softrdma_host::Drops;
use softrdma_wire::{
    ACK_LENGTH, Cnp, Flow, Gid, Headers, ICRC_LENGTH, Icrc, Packet, PathMtu, Position, Qpn, Route,
};

use super::batch_io::Datagram;
use super::origins::Origins;
use super::outbox::MAX_PACKETS;
use crate::Arrival;

/// Delivers the intact packets of a datagram that came to `destination`, and counts the others. Congestion
/// notifications go to `notifications`.
/// Consecutive middle packets of a message arrive as one burst.
#[inline]
pub(super) fn inspect(
    datagram: Datagram<&mut [u8]>,
    destination: Gid,
    (origins, notifications): (&mut Origins, &mut Vec<(Route, Qpn)>),
    drops: &mut Drops,
    deliver: &mut impl FnMut(&Arrival<'_>),
) {
    let Datagram { peer, mut bytes, segment, hop_limit, traffic_class } = datagram;
    let (source, segment) = (Gid::from(peer.ip()), segment.max(1));
    let route = Route { source, destination, hop_limit, traffic_class };
    let flow = Flow { source, destination, source_port: peer.port() };
    let is_own = origins.is_own(&flow);
    let mut deliver = |Packet { headers, payload }: Packet<'_>, burst_mtu| {
        let (length, payload) = (payload.len() as u32, payload.into());
        deliver(&Arrival { route: &route, headers, payload, length, burst_mtu });
    };
    drops.malformed += u64::from(bytes.is_empty());

    if let Some(start) = ack_behind_requests(bytes, segment) {
        let (requests, ack) = bytes.split_at_mut(start);
        let mut icrcs = IcrcChecker::new(flow, is_own, ACK_LENGTH, (start / segment) as u16);
        icrcs.open(ack, drops).inspect(|ack| deliver(*ack, None));
        bytes = requests;
    }
    let (mut icrcs, mut start) = (IcrcChecker::new(flow, is_own, segment, 0), 0);
    while start < bytes.len() {
        let mut next = bytes.len().min(start + segment);
        if let Some(Cnp(qpn)) = Cnp::parse(&bytes[start..next]) {
            match icrcs.is_intact(&mut bytes[start..next]) {
                true => notifications.push((route, qpn)),
                false => drops.bad_crc += 1,
            }
        } else if let Some(packet) = icrcs.open(&mut bytes[start..next], drops) {
            match mtu_of_middle(&packet, next - start) {
                None => deliver(packet, None),
                Some(mtu) => {
                    let mut headers = packet.headers;
                    let payload;
                    (payload, next) = join(&mut headers, mtu, bytes, start..next, &mut icrcs);
                    deliver(Packet { headers, payload: &bytes[payload] }, Some(mtu));
                }
            }
        }
        start = next;
    }
    if let Some(identification) = icrcs.last_found.filter(|_| !is_own) {
        origins.note(&flow, identification);
    }
}

/// Where an ACK starts that has come at the end of a GSO batch of requests. It is delivered first, so
/// that a send completes before the answer to it does, as when the two travel apart.
#[inline]
fn ack_behind_requests(bytes: &[u8], segment: usize) -> Option<usize> {
    let start = bytes.len().checked_sub(ACK_LENGTH).filter(|_| segment < bytes.len())?;
    let is = |packet, test: fn(&Headers) -> bool| {
        Headers::parse(packet).is_ok_and(|parsed| test(&parsed.headers))
    };
    let (requests, last) = bytes.split_at(start);
    (segment >= ACK_LENGTH
        && start.is_multiple_of(segment)
        && is(last, |headers| headers.body.is_ack())
        && requests.chunks(segment).all(|packet| is(packet, |headers| !headers.body.is_response())))
    .then_some(start)
}

/// The path MTU that a middle packet of `length` bytes fills, if it has only a base header.
#[inline]
fn mtu_of_middle(packet: &Packet<'_>, length: usize) -> Option<PathMtu> {
    let payload = packet.payload.len();
    let is_plain = packet.headers.position == Position::Middle
        && length == Headers::BASE_LENGTH + payload + ICRC_LENGTH;
    PathMtu::ALL.into_iter().find(|mtu| is_plain && mtu.bytes() as usize == payload)
}

/// Moves the payloads of the intact packets that continue the `first` up to its own. Returns where
/// they then are, and where the next packet starts.
#[inline]
fn join(
    headers: &mut Headers,
    mtu: PathMtu,
    bytes: &mut [u8],
    first: Range<usize>,
    icrcs: &mut IcrcChecker,
) -> (Range<usize>, usize) {
    let (segment, mtu) = (first.len(), mtu.bytes() as usize);
    let base = *bytes[first.start..].first_chunk().expect("it has been parsed");
    let mut payload = first.start + Headers::BASE_LENGTH..first.end - ICRC_LENGTH;
    let (mut next, mut psn) = (first.end, headers.psn.advance(1));
    while let Some(packet) = bytes.get_mut(next..next + segment)
        && let Some(ack_request) = Headers::repeats(&base, packet, psn)
        && icrcs.is_intact(packet)
    {
        let start = next + Headers::BASE_LENGTH;
        bytes.copy_within(start..start + mtu, payload.end);
        headers.ack_request |= ack_request;
        (payload.end, next, psn) = (payload.end + mtu, next + segment, psn.advance(1));
    }
    (payload, next)
}

/// Checks the CRCs of one datagram's packets, in their order.
struct IcrcChecker {
    flow: Flow,
    length: usize,
    icrc: Icrc,
    /// The next packet's likely IPv4 identification.
    guess: u16,
    last_found: Option<u16>,
    is_own: bool,
}

impl IcrcChecker {
    #[inline]
    fn new(flow: Flow, is_own: bool, length: usize, guess: u16) -> Self {
        Self {
            flow,
            length,
            icrc: Icrc::new(&flow, length as u16),
            guess,
            last_found: None,
            is_own,
        }
    }

    #[inline]
    fn is_intact(&mut self, packet: &mut [u8]) -> bool {
        if packet.len() != self.length {
            (self.length, self.icrc) = (packet.len(), Icrc::new(&self.flow, packet.len() as u16));
        }
        // Solving for any identification spends half of the CRC's strength. Our own senders use
        // only a GSO batch's few, so their packets keep nearly all of it.
        let found = self.icrc.identify(packet, self.guess);
        let found = found.filter(|found| !self.is_own || *found < MAX_PACKETS);
        found
            .inspect(|found| (self.guess, self.last_found) = (found.wrapping_add(1), Some(*found)))
            .is_some()
    }

    #[inline]
    fn open<'a>(&mut self, packet: &'a mut [u8], drops: &mut Drops) -> Option<Packet<'a>> {
        let (is_intact, source) = (self.is_intact(packet), self.flow.source);
        match Packet::parse(packet) {
            Ok(packet) if is_intact => return Some(packet),
            Ok(_) => {
                drops.bad_crc += 1;
                tracing::debug!("dropped a packet from {source}: its CRC is wrong");
            }
            Err(error) => {
                drops.malformed += 1;
                tracing::debug!("dropped a packet from {source}: {error}");
            }
        }
        None
    }
}
