//! The TUN device's offloads. One read or write then moves many small packets.

use std::io;

use etherparse::{IpNumber, Ipv6Slice, UdpHeader};
use tun_rs::{GROTable, IDEAL_BATCH_SIZE, SyncDevice, VIRTIO_NET_HDR_LEN};

use super::tun::MAX_PACKET;

/// A segment size of 64 bytes gives so many.
const MAX_SEGMENTS: usize = 1024;
const MAX_HEADERS: usize = 256;

pub struct Offload {
    whole: Vec<u8>,
    segments: Vec<Vec<u8>>,
    lengths: Vec<usize>,
    table: GROTable,
    /// Each has room for those that are merged into it. The first `held` wait to be written.
    outgoing: Vec<Vec<u8>>,
    held: usize,
}

impl Offload {
    pub fn new() -> Self {
        // A packet that has an nth segment has none that is longer than its share.
        let segments = (0..MAX_SEGMENTS).map(|n| vec![0; MAX_PACKET / n.max(1) + MAX_HEADERS]);
        let room = || Vec::with_capacity(2 * VIRTIO_NET_HDR_LEN + MAX_PACKET);
        Self {
            whole: vec![0; VIRTIO_NET_HDR_LEN + MAX_PACKET],
            segments: segments.collect(),
            lengths: vec![0; MAX_SEGMENTS],
            table: GROTable::new(),
            outgoing: std::iter::repeat_with(room).take(IDEAL_BATCH_SIZE).collect(),
            held: 0,
        }
    }

    /// The packets of one read.
    pub fn read(&mut self, file: &SyncDevice) -> io::Result<impl Iterator<Item = &[u8]>> {
        let count =
            file.recv_multiple(&mut self.whole, &mut self.segments, &mut self.lengths, 0)?;
        Ok(self.segments.iter_mut().zip(&self.lengths[..count]).map(|(bytes, length)| {
            mend_checksum(&mut bytes[..*length]);
            &bytes[..*length]
        }))
    }

    /// It may hold the packet back until [`Self::flush`].
    pub fn write(&mut self, file: &SyncDevice, packet: &[u8]) -> io::Result<()> {
        let room = &mut self.outgoing[self.held];
        room.clear();
        room.resize(VIRTIO_NET_HDR_LEN, 0);
        room.extend_from_slice(packet);
        self.held += 1;
        if self.held == self.outgoing.len() { self.flush(file) } else { Ok(()) }
    }

    pub fn flush(&mut self, file: &SyncDevice) -> io::Result<()> {
        let packets = &mut self.outgoing[..std::mem::take(&mut self.held)];
        file.send_multiple(&mut self.table, packets, VIRTIO_NET_HDR_LEN).map(drop)
    }
}

/// tun-rs leaves a UDP checksum that comes to zero as it is, and IPv6 drops such a datagram.
fn mend_checksum(packet: &mut [u8]) -> Option<()> {
    const CHECKSUM: usize = 6;
    let ip = Ipv6Slice::from_slice(packet).ok()?;
    let datagram =
        Some(ip.payload()).filter(|it| it.ip_number == IpNumber::UDP && !it.fragmented)?;
    let (udp, data) =
        UdpHeader::from_slice(datagram.payload).ok().filter(|it| it.0.checksum == 0)?;
    let sum =
        udp.calc_checksum_ipv6_raw(ip.header().source(), ip.header().destination(), data).ok()?;
    let place = packet.len() - datagram.payload.len() + CHECKSUM;
    packet[place..][..2].copy_from_slice(&sum.to_be_bytes());
    Some(())
}
