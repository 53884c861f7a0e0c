//! Records packets as pcapng, under the headers that the kernel gave them.

use std::borrow::Cow;
use std::fs::File;
use std::net::IpAddr;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use etherparse::{IpDscp, IpEcn, IpHeaders, Ipv4Header, Ipv6Header, PacketBuilder};
use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;
use softrdma_host::{CaptureWriter, FileFormat};
use softrdma_wire::{Flow, Gid, Icrc, Packet, ROCE_PORT, Route};

use super::batch_io::Datagram;

/// A socket does not see the Ethernet header. Linux's loopback interface has this address too.
const NO_MAC: [u8; 6] = [0; 6];
const NO_LENGTH_LIMIT: u32 = 0;
/// More than a packet block's own fields and padding take.
const BLOCK_OVERHEAD: usize = 64;

/// The discriminants are those of pcapng's `epb_flags`.
#[derive(Clone, Copy)]
pub(super) enum Direction {
    Inbound = 1,
    Outbound = 2,
}

/// Every process starts a section with the same one interface, so their packets may follow each
/// other in one file in any order.
pub struct Capture {
    blocks: PcapNgWriter<Vec<u8>>,
    frame: Vec<u8>,
    capture_writer: CaptureWriter,
}

impl Capture {
    pub const FORMAT: FileFormat = FileFormat { magic: [0x0a, 0x0d, 0x0d, 0x0a], ends_whole };

    pub fn new(capture_writer: CaptureWriter) -> Self {
        let mut blocks = PcapNgWriter::new(Vec::new()).expect("memory takes any block");
        let interface = InterfaceDescriptionBlock::new(DataLink::ETHERNET, NO_LENGTH_LIMIT);
        blocks.write_pcapng_block(interface).expect("memory takes any block");
        let mut capture = Self { blocks, frame: Vec::new(), capture_writer };
        capture.flush();
        capture
    }

    /// Records a packet that another process has read, so that its UDP header is not known.
    pub(super) fn add_forwarded(&mut self, route: &Route, packet: &Packet<'_>) {
        let flow =
            Flow { source: route.source, destination: route.destination, source_port: ROCE_PORT };
        self.add(Direction::Inbound, route, (ROCE_PORT, 0), &packet.to_bytes_in(&flow));
        self.flush();
    }

    /// Records a datagram's packets, each with the IPv4 identification that fits its CRC.
    #[cold]
    pub(super) fn add_received(&mut self, datagram: &mut Datagram<&mut [u8]>, destination: Gid) {
        let &mut Datagram { peer, segment, hop_limit, traffic_class, .. } = datagram;
        let (source, source_port) = (peer.ip().into(), peer.port());
        let route = Route { source, destination, hop_limit, traffic_class };
        for (bytes, place) in datagram.bytes.chunks_mut(segment.max(1)).zip(0..=u16::MAX) {
            let icrc = Icrc::new(&Flow { source, destination, source_port }, bytes.len() as u16);
            let identification = icrc.identify(bytes, place).unwrap_or(place);
            self.add(Direction::Inbound, &route, (source_port, identification), bytes);
        }
        self.flush();
    }

    /// Follow with [`Self::flush`].
    pub(super) fn add(
        &mut self,
        direction: Direction,
        route: &Route,
        (source_port, identification): (u16, u16),
        payload: &[u8],
    ) {
        self.frame.clear();
        let ip = PacketBuilder::ethernet2(NO_MAC, NO_MAC).ip(ip_header(route, identification));
        // Fails only for a length that no datagram has.
        let _ = ip.udp(source_port, ROCE_PORT).write(&mut self.frame, payload);
        if self.blocks.get_ref().len() + self.frame.len() + BLOCK_OVERHEAD
            > CaptureWriter::MAX_PIECE
        {
            self.flush();
        }
        // Fails only for a time that the format cannot hold.
        let _ = self.blocks.write_pcapng_block(EnhancedPacketBlock {
            interface_id: 0,
            timestamp: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            original_len: self.frame.len() as u32,
            data: Cow::Borrowed(&self.frame),
            options: vec![EnhancedPacketOption::Flags(direction as u32)],
        });
    }

    pub(super) fn flush(&mut self) {
        let blocks = self.blocks.get_mut();
        if !blocks.is_empty() {
            self.capture_writer.append(blocks);
            blocks.clear();
        }
    }
}

/// A block has its length after its type and again at its end, in its writer's byte order. Readers
/// stop at one that is cut off, and so would never see what follows.
fn ends_whole(file: &File, length: u64) -> bool {
    const WORD: u64 = 4;
    const MIN_BLOCK: u64 = 3 * WORD;
    let word_from_end = |distance| {
        let mut word = [0; WORD as usize];
        file.read_exact_at(&mut word, length.checked_sub(distance)?).ok().map(|()| word)
    };
    word_from_end(WORD).is_some_and(|last| {
        let mut sizes =
            [u32::from_le_bytes(last), u32::from_be_bytes(last)].map(u64::from).into_iter();
        sizes.any(|size| size >= MIN_BLOCK && word_from_end(size - WORD) == Some(last))
    })
}

fn ip_header(route: &Route, identification: u16) -> IpHeaders {
    let &Route { source, destination, traffic_class, .. } = route;
    let hop_limit = route.sent_hop_limit();
    if let (IpAddr::V4(source), IpAddr::V4(destination)) = (source.ip(), destination.ip()) {
        let header = Ipv4Header {
            dscp: IpDscp::try_new(traffic_class >> 2).unwrap_or_default(),
            ecn: IpEcn::try_new(traffic_class & 3).unwrap_or_default(),
            identification,
            dont_fragment: true,
            time_to_live: hop_limit,
            source: source.octets(),
            destination: destination.octets(),
            ..Ipv4Header::default()
        };
        return IpHeaders::Ipv4(header, Default::default());
    }
    let (source, destination) = (source.0, destination.0);
    let header = Ipv6Header { traffic_class, hop_limit, source, destination, ..Default::default() };
    IpHeaders::Ipv6(header, Default::default())
}
