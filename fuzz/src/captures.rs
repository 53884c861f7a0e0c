//! Linux's recorded traffic, which targets send as it is or damaged.

use std::fs::File;
use std::path::Path;

use etherparse::{SlicedPacket, TransportSlice};
use pcap_file::pcap::PcapReader;
use softrdma_wire::{Body, Packet, Position};

/// The UDP payloads in the files of `tests/captures` whose names start with `prefix`.
pub fn packets(prefix: &str) -> Vec<Vec<u8>> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/captures");
    let names = directory.read_dir().unwrap().map(|it| it.unwrap().file_name().into_string());
    let mut names: Vec<_> = names
        .flatten()
        .filter(|name| name.starts_with(prefix) && name.ends_with(".pcap"))
        .collect();
    names.sort();
    let frames = names
        .iter()
        .flat_map(|name| PcapReader::new(File::open(directory.join(name)).unwrap()).unwrap());
    let payload = |frame: &[u8]| match SlicedPacket::from_ethernet(frame).unwrap().transport {
        Some(TransportSlice::Udp(udp)) => udp.payload().to_vec(),
        _ => panic!("a captured frame is not UDP"),
    };
    frames.map(|frame| payload(frame.unwrap().data())).collect()
}

/// Of those, the messages that were sent in one packet.
pub fn sends(prefix: &str) -> Vec<Vec<u8>> {
    let message = |bytes: &Vec<u8>| {
        let Packet { headers, payload } = Packet::parse(bytes).unwrap();
        let is_whole = matches!(headers.body, Body::Send(_)) && headers.position == Position::Only;
        is_whole.then(|| payload.to_vec())
    };
    packets(prefix).iter().filter_map(message).collect()
}
