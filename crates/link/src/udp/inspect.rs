//! Takes received datagrams apart and checks each packet.

use softrdma_host::Drops;
use softrdma_wire::{Flow, Gid, Icrc, Packet, Route};

use super::batch_io::Datagram;
use super::outbox::MOST_PACKETS;
use super::sockets::OWN_PORTS;
use crate::Arrival;

/// Delivers the intact packets of a datagram that came to `destination`, and counts the others.
#[inline]
pub(super) fn inspect(
    datagram: Datagram<&mut [u8]>,
    destination: Gid,
    drops: &mut Drops,
    deliver: &mut impl FnMut(&Arrival<'_>),
) {
    let Datagram { peer, bytes, segment, hop_limit, traffic_class } = datagram;
    let source = Gid::from(peer.ip());
    let route = Route { source, destination, hop_limit, traffic_class };
    let flow = Flow { source, destination, source_port: peer.port() };
    // Solving for any identification spends half of the CRC's strength. Our own senders use only a
    // train's few, so their packets keep nearly all of it.
    let highest = if OWN_PORTS.contains(&peer.port()) { MOST_PACKETS - 1 } else { u16::MAX };
    drops.malformed += u64::from(bytes.is_empty());

    let mut icrc = Icrc::new(&flow, segment as u16);
    let mut guess = 0;
    for bytes in bytes.chunks_mut(segment.max(1)) {
        if bytes.len() != segment {
            icrc = Icrc::new(&flow, bytes.len() as u16);
        }
        let identification = icrc.identify(bytes, guess).filter(|found| *found <= highest);
        guess = identification.unwrap_or(guess).wrapping_add(1);
        match Packet::parse(bytes) {
            Err(error) => {
                drops.malformed += 1;
                tracing::debug!("dropped a packet from {source}: {error}");
            }
            Ok(_) if identification.is_none() => {
                drops.bad_crc += 1;
                tracing::debug!("dropped a packet from {source}: its CRC is wrong");
            }
            Ok(Packet { headers, payload }) => {
                let (length, payload) = (payload.len() as u32, payload.into());
                deliver(&Arrival { route: &route, headers, payload, length, run_mtu: None });
            }
        }
    }
}
