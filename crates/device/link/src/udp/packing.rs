//! Turns bursts into packets in the outbox.

use std::time::Instant;

use softrdma_transport::Transmit;
use softrdma_wire::{Headers, ICRC_LENGTH, MAX_PACKET_LENGTH, Position, packet_length};

use super::UdpLink;
use super::outbox::Track;
use crate::SharedBytes;
use crate::bytes::Gather;
use crate::faults::Fate;

/// A middle packet's longest headers: base and XRC.
const MIDDLE_HEADERS_LENGTH: usize = Headers::BASE_LENGTH + 4;

impl UdpLink {
    #[inline]
    pub(super) fn queue_packets<'a>(
        &mut self,
        now: Instant,
        track: &Track,
        burst: &Transmit<'_>,
        mut payload: Gather<'a, impl Iterator<Item = SharedBytes<'a>>>,
    ) {
        let Self { outbox, injector, losses, .. } = self;
        let mut is_untouched = |packet: &[u8], psn| {
            let Some(injector) = injector else { return true };
            let fate = injector.submit(now, track.route.destination, track, packet);
            if fate == Fate::Lost {
                losses.count_fault(burst.headers.destination, psn);
            }
            fate == Fate::Untouched
        };
        let mut packets = burst.headers.packets(burst.length, burst.mtu);
        while let Some((headers, payload_length)) = packets.next() {
            let (room, mut psn) = (outbox.reserve(), headers.psn);
            let length = build(room, &headers, payload_length as usize, &mut payload);
            if !is_untouched(&room[..length], psn) {
                continue;
            }
            let pattern: [u8; MIDDLE_HEADERS_LENGTH] = *room.first_chunk().expect("it is longer");
            outbox.commit(track, length);
            if headers.position != Position::Middle {
                continue;
            }
            // Up to the burst's last, the packets differ only in their PSNs and their payloads.
            let place = length - ICRC_LENGTH - payload_length as usize..length - ICRC_LENGTH;
            let made = outbox.repeat(length, packets.len().saturating_sub(1), |packet| {
                psn = psn.advance(1);
                packet[..MIDDLE_HEADERS_LENGTH].copy_from_slice(&pattern);
                Headers::renumber(packet.first_chunk_mut().expect("it is longer"), psn);
                payload.fill(&mut packet[place.clone()]);
                is_untouched(packet, psn)
            });
            packets.by_ref().take(made).for_each(drop);
        }
    }
}

/// Writes a packet, all but its CRC, and returns its length.
#[inline]
pub(super) fn build<'a>(
    room: &mut [u8; MAX_PACKET_LENGTH],
    headers: &Headers,
    payload_length: usize,
    payload: &mut Gather<'a, impl Iterator<Item = SharedBytes<'a>>>,
) -> usize {
    let start =
        headers.encode(payload_length, room.first_chunk_mut().expect("headers fit a packet"));
    let end = start + payload_length;
    payload.fill(&mut room[start..end]);
    // Any padding; the CRC goes over the rest.
    room[end..end + 4].fill(0);
    packet_length(start, payload_length)
}
