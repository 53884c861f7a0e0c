//! The traffic in `tests/captures`, whose README says what each file holds.

use std::fs::{self, File};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use pcap_file::pcap::{PcapPacket, PcapReader};
use softrdma_wire::{
    AtomicOperation, Body, Flow, Icrc, Immediate, Nak, Packet, Position, Psn, QKey, ROCE_PORT,
    RnrTimer, Service, Syndrome, Trailer,
};

struct Datagram {
    place: String,
    flow: Flow,
    /// Zero for IPv6.
    identification: u16,
    bytes: Vec<u8>,
}

impl Datagram {
    fn from_frame(place: String, frame: &[u8]) -> Self {
        let frame = SlicedPacket::from_ethernet(frame).unwrap();
        let (source, destination, identification): (IpAddr, IpAddr, _) = match frame.net {
            Some(NetSlice::Ipv4(ip)) => {
                let ip = ip.header();
                (ip.source_addr().into(), ip.destination_addr().into(), ip.identification())
            }
            Some(NetSlice::Ipv6(ip)) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into(), 0)
            }
            _ => panic!("{place} is not IP"),
        };
        let Some(TransportSlice::Udp(udp)) = frame.transport else { panic!("{place} is not UDP") };
        assert_eq!(udp.destination_port(), ROCE_PORT, "{place}");
        let (source, destination) = (source.into(), destination.into());
        let flow = Flow { source, destination, source_port: udp.source_port() };
        Self { place, flow, identification, bytes: udp.payload().to_vec() }
    }

    fn packet(&self) -> Packet<'_> {
        Packet::parse(&self.bytes).unwrap_or_else(|error| panic!("{}: {error}", self.place))
    }

    fn icrc(&self) -> Icrc {
        Icrc::new(&self.flow, self.bytes.len().try_into().unwrap())
    }
}

fn directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/captures")
}

fn capture(name: &str) -> Vec<Datagram> {
    let frames = PcapReader::new(File::open(directory().join(name)).unwrap()).unwrap();
    let datagram = |(frame, number): (Result<PcapPacket<'_>, _>, u32)| {
        Datagram::from_frame(format!("{name}, frame {number}"), frame.unwrap().data())
    };
    frames.into_iter().zip(1..).map(datagram).collect()
}

fn every_datagram() -> Vec<Datagram> {
    let datagrams: Vec<_> = (fs::read_dir(directory()).unwrap())
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .filter(|name| name.ends_with(".pcap"))
        .flat_map(|name| capture(&name))
        .collect();
    assert!(datagrams.len() > 1000, "captures are missing");
    datagrams
}

fn bodies(name: &str) -> Vec<Body> {
    capture(name).iter().map(|datagram| datagram.packet().headers.body).collect()
}

fn refusals(name: &str) -> Vec<Syndrome> {
    let refusal = |body| match body {
        Body::Acknowledge(aeth) if aeth.syndrome != Syndrome::ACK => Some(aeth.syndrome),
        _ => None,
    };
    bodies(name).into_iter().filter_map(refusal).collect()
}

#[test]
fn every_packet_encodes_to_the_bytes_it_was_parsed_from() {
    for datagram in every_datagram() {
        let mut bytes = datagram.packet().to_bytes();
        datagram.icrc().write_icrc(&mut bytes, datagram.identification);
        assert_eq!(bytes, datagram.bytes, "{}", datagram.place);
    }
}

#[test]
fn every_crc_gives_the_true_identification_from_any_guess() {
    for datagram in every_datagram() {
        let truth = datagram.identification;
        for guess in (0..16).map(|bit| truth ^ 1 << bit).chain([truth, 0, u16::MAX]) {
            let mut bytes = datagram.bytes.clone();
            let found = datagram.icrc().identify(&mut bytes, guess);
            assert_eq!(found, Some(truth), "{}, guessing {guess}", datagram.place);
            assert_eq!(bytes, datagram.bytes, "{}", datagram.place);
        }
    }
}

#[test]
fn sends_have_their_recorded_lengths_numbers_and_flags() {
    use Position::{First, Last, Middle, Only};
    let plain = Body::Send(Trailer::None);
    let immediate = Body::Send(Trailer::Immediate(Immediate([0x11, 0x22, 0x33, 0x44])));
    let expected = [
        (Only, plain, 0, false),
        (Only, plain, 1, false),
        (Only, plain, 1024, false),
        (First, plain, 1024, false),
        (Middle, plain, 1024, false),
        (Last, plain, 453, false),
        (Only, immediate, 6, false),
        (First, plain, 1024, false),
        (Last, immediate, 476, false),
        (Only, plain, 7, true),
    ];
    let datagrams = capture("rc-send.pcap");
    let packets = datagrams.iter().map(Datagram::packet);
    let requests: Vec<_> = packets.filter(|packet| !packet.headers.body.is_response()).collect();
    assert_eq!(requests.len(), expected.len());
    for ((Packet { headers, payload }, expected), index) in requests.iter().zip(expected).zip(0..) {
        assert_eq!((headers.position, headers.body, payload.len(), headers.solicited), expected);
        assert_eq!(headers.psn, Psn::new(0xff_fffc).advance(index));
        assert_eq!(headers.ack_request, headers.position.ends());
    }
    assert_eq!(requests[6].payload, [0, 1, 2, 3, 4, 5]);
}

#[test]
fn reads_name_their_recorded_lengths() {
    let length = |body| if let Body::ReadRequest(reth) = body { Some(reth.length) } else { None };
    let lengths: Vec<_> = bodies("rc-read.pcap").into_iter().filter_map(length).collect();
    assert_eq!(lengths, [7, 1024, 3501, 0]);
}

#[test]
fn atomics_have_their_recorded_operands_and_results() {
    let (first, swap) = (0x0102_0304_0506_0708, 0xa1a2_a3a4_a5a6_a7a8);
    let exchange = |pair: &[Body]| match *pair {
        [Body::Atomic { operation, .. }, Body::AtomicAcknowledge { original, .. }] => {
            (operation, original)
        }
        _ => panic!("{pair:?} is not an atomic and its answer"),
    };
    let exchanges: Vec<_> = bodies("rc-atomic.pcap").chunks(2).map(exchange).collect();
    let expected = [
        (AtomicOperation::FetchAdd { add: 0x10 }, first),
        (AtomicOperation::CompareSwap { compare: first + 0x10, swap }, first + 0x10),
        (AtomicOperation::CompareSwap { compare: 1, swap }, swap),
        (AtomicOperation::FetchAdd { add: 0 }, swap),
    ];
    assert_eq!(exchanges, expected);
}

#[test]
fn datagrams_have_their_recorded_key_and_lengths() {
    let summary = |datagram: &Datagram| {
        let Packet { headers, payload } = datagram.packet();
        (headers.service, headers.datagram.qkey, payload.len())
    };
    let expected = [0, 1, 1024, 6].map(|length| (Service::Ud, QKey(0x1111_1111), length));
    assert_eq!(capture("ud.pcap").iter().map(summary).collect::<Vec<_>>(), expected);
}

#[test]
fn refusals_have_their_recorded_syndromes() {
    let not_ready = Syndrome::ReceiverNotReady(RnrTimer::from_code(26).unwrap());
    assert_eq!(refusals("rc-rnr-nak.pcap"), [not_ready; 3]);
    assert_eq!(refusals("rc-sequence-nak.pcap"), [Syndrome::Nak(Nak::Sequence)]);
    assert_eq!(refusals("rc-access-nak.pcap"), [Syndrome::Nak(Nak::RemoteAccess)]);
}

#[test]
fn every_management_datagram_encodes_to_the_bytes_it_was_parsed_from() {
    let mut kinds = std::collections::HashSet::new();
    for datagram in every_datagram() {
        let Packet { headers, payload } = datagram.packet();
        if headers.destination == softrdma_wire::Qpn::MANAGEMENT {
            let mad = softrdma_wire::cm::Mad::parse(payload).expect(&datagram.place);
            assert_eq!(mad.to_bytes(), payload, "{}", datagram.place);
            kinds.insert(std::mem::discriminant(&mad.message));
        }
    }
    assert_eq!(kinds.len(), 8, "the captures hold every kind of message but the receipt");
}
