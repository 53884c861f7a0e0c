//! The PDU formats, against Linux's and tgt's traffic in `tests/captures` and against any bytes.

use std::fs::File;
use std::path::Path;

use etherparse::{SlicedPacket, TransportSlice};
use pcap_file::pcap::PcapReader;
use proptest::collection::vec;
use proptest::prelude::*;
use softrdma_iscsi::iser::{HEADER_LENGTH, Message, PrivateData};
use softrdma_iscsi::pdu::{
    self, Lengths, LoginStatus, LogoutReason, Request, Residual, Response, Stage,
};
use softrdma_scsi::{Sense, SenseKey};
use softrdma_wire::{Body, Packet, Position, Service};

/// Each whole send, with the number of its first frame.
fn sends(name: &str) -> Vec<(u32, Vec<u8>)> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../../tests/captures").join(name);
    let mut sends: Vec<(u32, Vec<u8>)> = Vec::new();
    for (frame, number) in PcapReader::new(File::open(path).unwrap()).unwrap().into_iter().zip(1..)
    {
        let frame = frame.unwrap();
        let Some(TransportSlice::Udp(udp)) =
            SlicedPacket::from_ethernet(frame.data()).unwrap().transport
        else {
            panic!("frame {number} is not UDP");
        };
        let Packet { headers, payload } = Packet::parse(udp.payload()).unwrap();
        match (headers.service, headers.body, headers.position) {
            (Service::Rc, Body::Send(_), Position::First | Position::Only) => {
                sends.push((number, payload.into()))
            }
            (Service::Rc, Body::Send(_), _) => sends.last_mut().unwrap().1.extend(payload),
            _ => {}
        }
    }
    sends
}

#[test]
fn every_recorded_pdu_encodes_to_the_bytes_that_it_came_from() {
    for (name, count) in [("iser-lio.pcap", 62), ("iser-tgt.pcap", 146), ("iser-discovery.pcap", 4)]
    {
        let sends = sends(name);
        assert_eq!(sends.len(), count, "{name}");
        for (frame, bytes) in sends {
            let message = Message::parse(&bytes).unwrap();
            let length = message.data.len();
            let basic = Request::parse(message.basic).map(|request| request.encode(length));
            let basic =
                basic.or_else(|_| Response::parse(message.basic).map(|it| it.encode(length)));
            assert_eq!(basic.as_ref(), Ok(message.basic), "{name}, frame {frame}");
            assert_eq!(message.header.encode(), bytes[..HEADER_LENGTH], "{name}, frame {frame}");
            assert!(bytes.len() - message.data_offset() - length <= pdu::padding(length));
        }
    }
}

#[test]
fn the_fields_are_what_the_captures_say() {
    let sends = sends("iser-lio.pcap");
    let frame =
        |wanted| Message::parse(&sends.iter().find(|(it, _)| *it == wanted).unwrap().1).unwrap();

    let Ok(Request::LoginRequest(login)) = Request::parse(frame(4).basic) else { panic!() };
    assert_eq!(
        (login.transits, login.stage, login.next_stage),
        (true, Stage::OPERATIONAL, Stage::FULL_FEATURE)
    );
    let Ok(Response::LoginResponse(answer)) = Response::parse(frame(6).basic) else { panic!() };
    assert_eq!(
        (answer.status, answer.isid, answer.numbering.exp_cmd_sn),
        (LoginStatus::SUCCESS, login.isid, login.cmd_sn)
    );

    let Ok(Request::Command(inquiry)) = Request::parse(frame(8).basic) else { panic!() };
    assert_eq!(
        (inquiry.reads, inquiry.writes, inquiry.expected_length, inquiry.cdb[0]),
        (true, false, 36, 0x12)
    );
    assert!(frame(8).header.read.is_some() && frame(8).header.write.is_none());
    let Ok(Response::CommandResponse(good)) = Response::parse(frame(11).basic) else { panic!() };
    assert_eq!((good.tag, good.status, good.residual), (inquiry.tag, 0, Residual::None));
    assert_eq!(good.numbering.exp_cmd_sn, inquiry.cmd_sn.next());
    assert_eq!(Sense::parse(pdu::sense_of(frame(65).data)).unwrap().key, SenseKey::ILLEGAL_REQUEST);

    let Ok(Request::Command(write)) = Request::parse(frame(174).basic) else { panic!() };
    assert_eq!((write.writes, write.expected_length, frame(174).data.len()), (true, 16384, 8192));
    assert!(frame(174).header.write.is_some());
    let Ok(Request::LogoutRequest(logout)) = Request::parse(frame(216).basic) else { panic!() };
    assert_eq!(logout.reason, LogoutReason::CLOSE_SESSION);
}

#[test]
fn private_data_is_linuxs() {
    assert_eq!(PrivateData { invalidation: true }.encode(), [0x80, 0, 0, 0]);
    assert_eq!(
        [[0x80], [0xc0]].map(|bytes| PrivateData::parse(&bytes).invalidation),
        [true, false]
    );
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(5000))]

    #[test]
    fn whatever_parses_survives_encoding(header: [u8; 48], length in 0..=pdu::MAX_DATA_LENGTH) {
        if let Ok(request) = Request::parse(&header) {
            prop_assert_eq!(Request::parse(&request.encode(length)), Ok(request));
            prop_assert_eq!(Lengths::of(&request.encode(length)), Lengths { additional: 0, data: length });
        }
        if let Ok(response) = Response::parse(&header) {
            prop_assert_eq!(Response::parse(&response.encode(length)), Ok(response));
        }
    }

    #[test]
    fn a_message_parses_only_if_its_segments_are_there(mut bytes in vec(any::<u8>(), 0..200), words in 0..9u8, data in 0..99u8) {
        for (at, value) in [(0, 0x1c), (32, words), (33, 0), (34, 0), (35, data)] {
            bytes.get_mut(at).into_iter().for_each(|byte| *byte = value);
        }
        let needed = 76 + 4 * usize::from(words) + usize::from(data);
        let parsed = Message::parse(&bytes).map(|message| message.data.len());
        prop_assert_eq!(parsed.ok(), (bytes.len() >= needed).then_some(data.into()));
    }
}
