use std::io::{Read, Write};
use std::time::Duration;

use proptest::prelude::*;
use softrdma_iscsi::iser::{self, SteeringTag};
use softrdma_iscsi::pdu::*;
use softrdma_iscsi::{CmdSn, TaskTag, TransferTag};
use softrdma_scsi::{Cdb, Sense};

use crate::initiator::Initiator;
use crate::rig::{self, Rig, TARGET, pattern};
use crate::wire::{BOTH, Transport, Wire};

type Offence = fn(&mut Initiator);

fn write(initiator: &mut Initiator) -> Command {
    initiator.command(0, Cdb::write(0, 128, false), 65536, 0)
}

const ANYWHERE: &[(&str, Offence)] = &[
    ("the longest data segment", |it| {
        it.wire.send(Default::default(), NopOut::default().encode(MAX_DATA_LENGTH), &[]);
    }),
    ("noise", |it| it.wire.send_bytes(&[0xff; 20_000])),
    ("a second login", |it| it.send(it.login_request(), &[])),
    ("data with a read", |it| {
        let command = it.command(0, Cdb::read(0, 1), 0, 512);
        it.send(command, &[0; 512]);
    }),
    ("data at the wrong offset", |it| {
        let command = Command { is_final: false, ..write(it) };
        it.send(command, &[]);
        it.send(DataOut { tag: command.tag, offset: u32::MAX, ..Default::default() }, &[0; 512]);
    }),
    ("data past the first burst", |it| {
        let command = Command { is_final: false, ..write(it) };
        it.send(command, &[0; 8192]);
        it.send(DataOut { tag: command.tag, offset: 8192, ..Default::default() }, &[0; 8192]);
    }),
    ("a tag in use", |it| {
        let [first, second] = [(); 2].map(|()| Command { is_final: false, ..write(it) });
        it.send(first, &[]);
        it.send(Command { tag: first.tag, ..second }, &[]);
    }),
    ("endless text", |it| {
        let request = TextRequest { is_immediate: true, continues: true, ..Default::default() };
        (0..9).for_each(|_| {
            it.send(TextRequest { transfer_tag: TransferTag(0), ..request }, &[1; 8192])
        });
    }),
    ("rejections that are never acknowledged", |it| {
        let exp_stat_sn = it.exp_stat_sn;
        (0..40).for_each(|_| it.send(Snack { exp_stat_sn, ..Snack::default() }, &[]));
    }),
];

const OVER_ISER: &[(&str, Offence)] = &[
    ("a short send", |it| it.wire.send_bytes(&[0x10; 40])),
    ("no steering tag", |it| {
        let command = write(it);
        it.send(command, &[]);
    }),
    ("a wrong steering tag", |it| {
        let steering =
            iser::Header { write: Some(SteeringTag { key: 1, address: u64::MAX }), read: None };
        let command = write(it);
        it.wire.send(steering, command.encode(0), &[]);
    }),
];

#[test]
fn a_malformed_pdu_ends_only_its_own_connection() {
    let rig = Rig::new();
    let mut bystanders = BOTH.map(|transport| Initiator::new(&rig, transport, ""));
    let offer = "InitialR2T=No FirstBurstLength=12288 MaxOutstandingUnexpectedPDUs=2";
    for (transport, offences) in
        [(Transport::Tcp, ANYWHERE), (Transport::Iser, ANYWHERE), (Transport::Iser, OVER_ISER)]
    {
        for (name, offend) in offences {
            println!("{name} over {transport:?}");
            let mut offender = Initiator::new(&rig, transport, offer);
            offend(&mut offender);
            offender.last_words();
            bystanders.iter_mut().for_each(|it| it.round_trip(&rig, 1, &pattern(1, 512)));
        }
    }
    assert_eq!(rig.disks[0].calls(), 0);
}

#[test]
fn nothing_but_a_short_login_is_taken_first() {
    let rig = Rig::new();
    for header in [Command::default().encode(0), LoginRequest::default().encode(8196)] {
        let mut wire = Wire::connect(&rig, Transport::Tcp);
        wire.send_bytes(&header);
        assert!(wire.receive().is_none());
    }
}

#[test]
fn a_write_whose_data_fail_their_digest_is_rejected_and_writes_nothing() {
    let rig = Rig::new();
    let mut initiator = Initiator::connect(&rig, Transport::Tcp);
    initiator.log_in("DataDigest=CRC32C InitialR2T=No");
    let receive = |initiator: &mut Initiator| {
        let received = initiator.receive();
        let Wire::Tcp(stream) = &mut initiator.wire else { unreachable!() };
        stream.read_exact(&mut [0; 4]).unwrap();
        received
    };
    initiator.start(0, Cdb::TEST_UNIT_READY, &[], 0);
    receive(&mut initiator);

    let command = initiator.command(0, Cdb::write(0, 1, false), 512, 0);
    initiator.send(Command { is_final: false, ..command }, &[]);
    initiator.send(DataOut { is_final: true, tag: command.tag, ..Default::default() }, &[1; 512]);
    initiator.wire.send_bytes(b"junk");
    let Response::Reject(reject) = receive(&mut initiator).pdu else { panic!("no rejection") };
    assert_eq!(reject.reason, RejectReason::DATA_DIGEST_ERROR);
    let sense = Sense::parse(sense_of(&receive(&mut initiator).data)).unwrap();
    assert!(sense.is(Sense::PROTOCOL_CRC_ERROR) && rig.disks[0].calls() == 0);
}

#[test]
fn an_initiator_that_does_not_listen_is_no_longer_listened_to() {
    let rig = Rig::new();
    let mut deaf = Initiator::new(&rig, Transport::Tcp, "MaxRecvDataSegmentLength=262144");
    let ping =
        [&deaf.nop(TaskTag(1), TransferTag::RESERVED).encode(1 << 18)[..], &[0; 1 << 18]].concat();
    let Wire::Tcp(stream) = &mut deaf.wire else { unreachable!() };
    stream.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    // The sockets' own buffers take some megabytes.
    assert!((0..1024).any(|_| stream.write_all(&ping).is_err()), "it holds 256 MiB of echoes");
    Initiator::new(&rig, Transport::Tcp, "").round_trip(&rig, 0, &pattern(1, 512));
}

#[test]
fn an_initiator_that_takes_no_sends_is_no_longer_listened_to() {
    let rig = Rig::new();
    let deaf = Initiator::new(&rig, Transport::Iser, "");
    let ping =
        iser::Header::default().before(&deaf.nop(TaskTag(1), TransferTag::RESERVED).encode(0));
    let Wire::Iser(channel) = &deaf.wire else { unreachable!() };
    let mut most = 0;
    let refusal = (0..20_000).position(|_| {
        most = rig.device.buffers_in_use().max(most);
        let is_refused =
            channel.send(channel.device().allocate_from(&ping).unwrap(), rig::TIMEOUT).is_err();
        is_refused || channel.flush(rig::TIMEOUT).is_err()
    });
    // Its receives, as many unread messages, and the sends.
    assert!(refusal.is_some() && most <= 2 * 401 + 512 + 16, "it held {most} buffers");
}

prop_compose! {
    /// A sound PDU with few distinct tags and lengths, so that PDUs meet, and a few bytes changed.
    fn pdu()(kind in 0..8, tag in 0..3u32, blocks in 0..4u32, data in 0..3usize, flag: bool,
        damage in prop::collection::vec((0..48usize, any::<u8>()), 0..2)) -> Vec<u8> {
        let (tag, data, expected_length) = (TaskTag(tag), data * 512, blocks * 512);
        let command = Command { is_immediate: true, is_final: flag, tag, expected_length, ..Default::default() };
        let (mut header, data) = match kind {
            0 => (Command { reads: true, cdb: Cdb::read(0, blocks).0, ..command }.encode(0), 0),
            1 | 2 => (Command { writes: true, cdb: Cdb::write(0, blocks, flag).0, ..command }.encode(0), 0),
            3 | 4 => {
                let transfer_tag = if kind == 3 { TransferTag(0) } else { TransferTag::RESERVED };
                (DataOut { is_final: flag, tag, transfer_tag, ..Default::default() }.encode(data), data)
            }
            5 => {
                let function = TaskFunction(1 + blocks as u8 + data.min(2) as u8);
                let request = TaskRequest { is_immediate: true, function, ..Default::default() };
                (TaskRequest { referenced_tag: tag, ..request }.encode(0), 0)
            }
            6 => (NopOut { tag, cmd_sn: CmdSn(blocks), ..Default::default() }.encode(data), data),
            _ => (TextRequest { is_immediate: true, continues: flag, ..Default::default() }.encode(data), data),
        };
        damage.into_iter().for_each(|(index, byte)| header[index] = byte);
        [&header[..], &vec![0; data]].concat()
    }
}

proptest! {
    #[test]
    fn no_stream_of_pdus_makes_a_session_panic(pdus in prop::collection::vec(pdu(), 0..40)) {
        let mut keys = format!("InitiatorName=a\0TargetName={TARGET}\0InitialR2T=No\0").into_bytes();
        keys.resize(128, 0);
        let (stage, next_stage) = (Stage::OPERATIONAL, Stage::FULL_FEATURE);
        let login = LoginRequest { transits: true, stage, next_stage, ..Default::default() };
        let stream = [&login.encode(keys.len())[..], &keys, &pdus.concat()].concat();
        prop_assert!(softrdma_iser_target::replay(rig::config(), rig::target(rig::TARGET).0, &stream), "it did not log in");
    }
}
