//! The ACK that a process is holding back, in a file that it shares with the helper. If the process
//! dies, the helper sends it.

use std::os::fd::AsFd;

use softrdma_wire::{
    ACK_LENGTH, Flow, Gid, Headers, ICRC_LENGTH, Icrc, MAX_HEADERS_LENGTH, ROCE_PORT, Route,
};

const GID_LENGTH: usize = size_of::<Gid>();
const PACKET_START: usize = 2 * GID_LENGTH;

/// The source, the destination, and the packet as the helper would send it. The packet's CRC covers
/// all three, so a file that is zeroed or half written holds none.
pub struct PartingAck(pub [u8; Self::LENGTH]);

impl PartingAck {
    pub const LENGTH: usize = (PACKET_START + ACK_LENGTH).next_multiple_of(size_of::<u64>());
    pub const NONE: Self = Self([0; Self::LENGTH]);

    pub fn new(route: &Route, ack: &Headers) -> Self {
        const COVERED: usize = ACK_LENGTH - ICRC_LENGTH;
        let (mut parting, mut headers) = (Self::NONE, [0; MAX_HEADERS_LENGTH]);
        ack.encode(0, &mut headers);
        parting.0[..GID_LENGTH].copy_from_slice(&route.source.0);
        parting.0[GID_LENGTH..PACKET_START].copy_from_slice(&route.destination.0);
        let (flow, packet) = parting.parts();
        packet[..COVERED].copy_from_slice(&headers[..COVERED]);
        Icrc::new(&flow, ACK_LENGTH as u16).write_icrc(packet, 0);
        parting
    }

    /// The packet in `file`, if it holds one.
    pub(crate) fn read(file: impl AsFd) -> Option<(Flow, Vec<u8>)> {
        let mut parting = Self::NONE;
        rustix::io::pread(file, &mut parting.0, 0).ok()?;
        let (flow, packet) = parting.parts();
        let is_whole = Icrc::new(&flow, ACK_LENGTH as u16).identify(packet, 0) == Some(0);
        is_whole.then(|| (flow, packet.to_vec()))
    }

    fn parts(&mut self) -> (Flow, &mut [u8]) {
        let (gids, _) = self.0.as_chunks();
        let flow = Flow { source: Gid(gids[0]), destination: Gid(gids[1]), source_port: ROCE_PORT };
        (flow, &mut self.0[PACKET_START..][..ACK_LENGTH])
    }
}
