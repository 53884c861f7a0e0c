use softrdma_iscsi::pdu::{Attribute, Command};
use softrdma_scsi::{Cdb, MAX_TRANSFER, Status};

use crate::initiator::Initiator;
use crate::rig::{self, Rig, pattern, wait_until};
use crate::wire::{BOTH, Transport};

#[test]
fn data_arrive_whole_in_every_way_that_can_be_agreed() {
    let rig = Rig::new();
    let mut seed = 0;
    for transport in BOTH {
        for offer in [
            "ImmediateData=No InitialR2T=Yes",
            "ImmediateData=Yes InitialR2T=Yes MaxBurstLength=16776192",
            "ImmediateData=No InitialR2T=No FirstBurstLength=16384",
            "InitialR2T=No FirstBurstLength=262144",
            "InitialR2T=No FirstBurstLength=16384 TaggedBufferForSolicitedDataOnly=No",
            "InitialR2T=No MaxBurstLength=12800 FirstBurstLength=4096 TargetRecvDataSegmentLength=512",
        ] {
            let mut initiator = Initiator::new(&rig, transport, offer);
            for length in [512, 8192, 8704, 16384, 16896, 66048, MAX_TRANSFER] {
                seed += 1;
                initiator.round_trip(&rig, 0, &pattern(seed, length));
            }
        }
    }
}

#[test]
fn the_default_first_burst_finds_receives_too() {
    let rig = Rig::with(rig::device().set("profile", "minimal"), |_| {});
    Initiator::new(&rig, Transport::Iser, "InitialR2T=No").round_trip(
        &rig,
        0,
        &pattern(1, 1 << 17),
    );
}

#[test]
fn a_response_invalidates_the_commands_key_only_if_the_initiator_allows_it() {
    let rig = Rig::new();
    for transport in [Transport::Iser, Transport::IserWithoutInvalidation] {
        let mut initiator = Initiator::new(&rig, transport, "");
        initiator.start_read(0, 0, 512);
        initiator.start_write(0, 0, &pattern(1, 65536));
        for _ in 0..2 {
            assert_eq!(initiator.finish().was_invalidated, transport == Transport::Iser);
        }
    }
}

#[test]
fn a_refused_write_skips_its_unsolicited_data() {
    let rig = Rig::new();
    for transport in BOTH {
        let mut initiator = Initiator::new(&rig, transport, "InitialR2T=No ImmediateData=No");
        initiator.start_write(0, rig::DISK_SIZE, &pattern(1, 1 << 20));
        assert_eq!(initiator.finish().status, Status::CHECK_CONDITION.0);
        initiator.round_trip(&rig, 0, &pattern(2, 512));
    }
}

#[test]
fn a_slow_disk_stalls_no_other_session_and_no_acknowledgement() {
    for transport in BOTH {
        let rig = Rig::with(rig::device().set("link", "udp"), |_| {});
        let [mut stuck, mut other] = [(); 2].map(|()| Initiator::new(&rig, transport, ""));
        let (gate, window) = (rig.disks[0].gate.write(), stuck.window());
        assert_eq!(window, 128);
        (0..window).for_each(|index| _ = stuck.start_write(0, index * 512, &pattern(index, 512)));
        wait_until(|| rig.disks[0].calls() > 1);

        stuck.ping();
        assert_eq!(stuck.window(), 0);
        other.round_trip(&rig, 1, &pattern(1, 1 << 20));
        other.start(0, Cdb::inquiry(36), &[], 36);
        assert_eq!(other.finish().status, Status::GOOD.0);
        Initiator::new(&rig, transport, "").ping();

        let beyond = stuck.command(1, Cdb::TEST_UNIT_READY, 0, 0);
        stuck.send(beyond, &[]);
        stuck.cmd_sn = beyond.cmd_sn;
        stuck.ping();
        stuck.send(Command { is_immediate: true, ..beyond }, &[]);
        stuck.receive();

        drop(gate);
        assert!((0..window).all(|_| stuck.finish().status == Status::GOOD.0));
        assert_eq!(stuck.window(), window);
    }
}

#[test]
fn commands_beyond_the_sessions_memory_wait_their_turn() {
    for transport in BOTH {
        let rig = Rig::new();
        let mut initiator = Initiator::new(&rig, transport, "InitialR2T=No FirstBurstLength=16384");
        let (gate, late) = (rig.disks[0].gate.write(), pattern(1, 1 << 20));
        (0..10).for_each(|_| _ = initiator.start_read(0, 0, MAX_TRANSFER));
        initiator.start_write(1, 0, &late);
        wait_until(|| rig.disks[0].calls() >= 4);
        initiator.ping();
        assert_eq!(rig.disks[0].calls(), 4);
        drop(gate);
        assert!((0..11).all(|_| initiator.finish().status == Status::GOOD.0));
        assert!(rig.disks[1].bytes.lock().unwrap().starts_with(&late));
    }
}

#[test]
fn stuck_sessions_share_a_limit_on_memory_and_leave_the_others_enough() {
    let rig = Rig::new();
    let gate = rig.disks[0].gate.write();
    let mut stuck: Vec<_> = (0..8).map(|_| Initiator::new(&rig, Transport::Tcp, "")).collect();
    for initiator in &mut stuck {
        (0..4).for_each(|_| _ = initiator.start_read(0, 0, MAX_TRANSFER));
    }
    wait_until(|| rig.disks[0].calls() == 32);

    let mut late = Initiator::new(&rig, Transport::Iser, "");
    late.round_trip(&rig, 1, &pattern(1, MAX_TRANSFER));
    late.start_read(0, 0, MAX_TRANSFER);
    late.start(1, Cdb::inquiry(36), &[], 36);
    // The inquiry would be answered at once if there were room for it.
    late.ping();
    drop(gate);
    assert!((0..2).all(|_| late.finish().status == Status::GOOD.0));
}

#[test]
fn nothing_of_a_used_buffer_follows_a_short_reply_or_a_failure() {
    let rig = Rig::new();
    let [mut first, mut second] = [(); 2].map(|()| Initiator::new(&rig, Transport::Iser, ""));
    first.round_trip(&rig, 0, &[0xee; 4096]);
    for cdb in [Cdb::inquiry(4096), Cdb::read(0, 1), Cdb::read(u32::MAX.into(), 8)] {
        second.start(1, cdb, &[], 4096);
        assert!(second.finish().data[512..].iter().all(|&byte| byte == 0));
    }
}

#[test]
fn an_ordered_command_runs_alone() {
    let rig = Rig::new();
    let mut initiator = Initiator::new(&rig, Transport::Tcp, "");
    let gate = rig.disks[0].gate.write();
    let mut tags = vec![initiator.start_read(0, 0, 512)];
    for attribute in [Attribute::ORDERED, Attribute::SIMPLE] {
        initiator.attribute = attribute;
        tags.push(initiator.start(0, Cdb::TEST_UNIT_READY, &[], 0));
    }
    initiator.ping();
    drop(gate);
    assert_eq!(tags, [(); 3].map(|()| initiator.finish().tag));
}
