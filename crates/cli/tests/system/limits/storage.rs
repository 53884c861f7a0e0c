//! One initiator walks past the limits of the iSER target and its disk, over TCP.

use std::fs;
use std::io::{ErrorKind, Write};
use std::time::Duration;

use softrdma_iscsi::pdu::*;
use softrdma_iscsi::{TaskTag, TransferTag};
use softrdma_scsi::{Cdb, Sense, SenseKey, Status};

use super::initiator::Peer;
use super::{cap_memory, connect};
use crate::harness::{Host, Process, Suite, wait_until};
use crate::iser_target::{TARGET, serve};

const GOOD: Result<(), Sense> = Ok(());

pub fn register(suite: &mut Suite) {
    suite.add("limits::iscsi_pdus_and_scsi_commands", &["prlimit"], pdus_and_commands);
    suite.add("limits::iscsi_with_a_stuck_disk", &["prlimit", "strace"], stuck_disk);
    suite.add("limits::saved_registrations", &["prlimit"], saved_registrations);
}

/// A command of 16 bytes for the first so many blocks.
fn for_blocks(opcode: u8, blocks: u32) -> Cdb {
    let mut cdb = Cdb::read(0, blocks);
    cdb.0[0] = opcode;
    cdb
}

/// UNMAP of the same range so many times.
fn unmap(ranges: usize, blocks: u32) -> (Cdb, Vec<u8>) {
    let (mut cdb, one) = Cdb::unmap(0, blocks);
    let mut list = [&one[..8], &one[8..].repeat(ranges)].concat();
    let length = list.len() as u16;
    cdb.0[7..9].copy_from_slice(&length.to_be_bytes());
    list[..4].copy_from_slice([length - 2, length - 8].map(u16::to_be_bytes).as_flattened());
    (cdb, list)
}

fn register_key(persists: bool) -> (Cdb, [u8; 24]) {
    let (mut cdb, mut list) = (Cdb::default(), [0; 24]);
    (cdb.0[0], cdb.0[8], list[15], list[20]) = (0x5f, 24, 1, persists.into());
    (cdb, list)
}

fn pdus_and_commands() {
    let host = Host::loopback_only();
    host.user("truncate -s 1G disk").finish();
    let target = serve(&host, "disk");
    cap_memory(&host, &target, 128);
    keys(&host);
    pdus(&host);
    commands(&host);

    host.user(&format!("prlimit --pid {} --fsize=4096", target.id())).finish();
    let write = Peer::new(&host, 0).run(Cdb::write(8, 1, false), &[1; 512]);
    assert!(write.unwrap_err().is(Sense::OUT_OF_SPACE));
}

fn keys(host: &Host) {
    let mut stranger = Peer::on(connect(host, 3260));
    let login = LoginRequest { continues: true, stage: Stage::OPERATIONAL, ..Default::default() };
    let statuses = [(); 9].map(|()| {
        stranger.send(login, &[b'a'; 8192]);
        let Some((Response::LoginResponse(response), _)) = stranger.receive() else { panic!() };
        response.status
    });
    assert_eq!(statuses[7..], [LoginStatus::SUCCESS, LoginStatus::INITIATOR_ERROR]);
    assert_eq!(stranger.last_word(), None);

    let mut peer = Peer::new(host, 0);
    let (is_immediate, continues, transfer_tag) = (true, true, TransferTag(0));
    let text = TextRequest { is_immediate, continues, transfer_tag, ..Default::default() };
    (0..9).for_each(|_| peer.send(text, &[b'a'; 8192]));
    assert!(matches!(peer.last_word(), Some(Response::Reject(_))));
}

fn pdus(host: &Host) {
    let mut peer = Peer::new(host, 0);
    peer.stream.write_all(&NopOut::default().encode(MAX_DATA_LENGTH)).unwrap();
    assert_eq!(peer.last_word(), None);

    // A write that brings no data stays in flight.
    let mut peer = Peer::new(host, 0);
    for index in 0..128 + 1 {
        let write = peer.command(Cdb::write(0, 1, false), 512);
        peer.send(write, &[]);
        if index < 128 {
            assert!(matches!(peer.receive(), Some((Response::ReadyToTransfer(_), _))));
        }
    }
    peer.ping();
    let answers = [(); 17].map(|()| {
        let write = peer.command(Cdb::write(0, 1, false), 512);
        peer.send(Command { is_immediate: true, ..write }, &[]);
        peer.receive().unwrap().0
    });
    let [.., Response::ReadyToTransfer(_), Response::Reject(reject)] = answers else { panic!() };
    assert_eq!(reject.reason, RejectReason::TOO_MANY_IMMEDIATE_COMMANDS);

    let mut deaf = Peer::new(host, 0);
    let ping = NopOut { is_immediate: true, tag: TaskTag(1), ..Default::default() };
    let ping = [&ping.encode(8192)[..], &[0; 8192]].concat();
    deaf.stream.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    let refusal = (0..32_768).find_map(|_| deaf.stream.write_all(&ping).err());
    assert_eq!(refusal.expect("it holds 256 MiB of echoes").kind(), ErrorKind::WouldBlock);
}

fn commands(host: &Host) {
    const VERIFY: u8 = 0x8f;
    const COMPARE_AND_WRITE: u8 = 0x89;
    let mut peer = Peer::new(host, 0);
    let too_many = Err(Sense::bad_cdb_field(10, 7));
    assert_eq!(peer.run(Cdb::read(0, 8192), &[]), GOOD);
    assert_eq!(peer.run(Cdb::read(0, 8193), &[]), too_many);
    assert_eq!(peer.run(Cdb::write(0, 8193, false), &[]), too_many);
    assert_eq!(peer.run(Cdb::write_same(0, 65_535, true), &[0; 512]), GOOD);
    assert_eq!(peer.run(Cdb::write_same(0, 65_536, true), &[0; 512]), too_many);
    assert_eq!(peer.run(for_blocks(VERIFY, 65_535), &[]), GOOD);
    assert_eq!(peer.run(for_blocks(VERIFY, 65_536), &[]), too_many);
    let sense = peer.run(for_blocks(COMPARE_AND_WRITE, 256), &[]).unwrap_err();
    assert_eq!(sense.key, SenseKey::ILLEGAL_REQUEST);
    for (ranges, blocks, expected) in [
        (256, 4096, GOOD),
        (257, 1, Err(Sense::bad_parameter(2))),
        (1, (1 << 20) + 1, Err(Sense::bad_parameter(16))),
    ] {
        let (cdb, list) = unmap(ranges, blocks);
        assert_eq!(peer.run(cdb, &list), expected);
    }

    let (register, list) = register_key(false);
    let outcomes: Vec<_> =
        (0..=128).map(|port| Peer::new(host, port).run(register, &list)).collect();
    assert_eq!(outcomes[127..], [GOOD, Err(Sense::TOO_MANY_REGISTRATIONS)]);
}

/// With such names ext4's attribute is full long before the 128th, and some others' never is.
fn saved_registrations() {
    let host = Host::loopback_only();
    host.user("truncate -s 1M disk").finish();
    let mut target = serve(&host, "disk");
    cap_memory(&host, &target, 128);
    let (name, (register, list)) = ("a".repeat(200), register_key(true));
    let try_port = |port| Peer::named(&host, &name, port).run(register, &list);
    let refusal = (0..=128).find_map(|port| Some((port, try_port(port).err()?)));
    let (refused, sense) = refusal.expect("there is no limit");
    assert!(refused > 0 && sense == Sense::TOO_MANY_REGISTRATIONS, "{refused}: {sense}");
    target.check_memory();
    drop(target);

    // Whoever has a key is refused when it registers without it.
    let _target = serve(&host, "disk");
    let mut last = Peer::named(&host, &name, refused - 1);
    last.start(register, &list);
    let Some((Response::CommandResponse(response), _)) = last.receive() else { panic!() };
    assert_eq!(Status(response.status), Status::RESERVATION_CONFLICT);
    assert_eq!(try_port(refused), Err(Sense::TOO_MANY_REGISTRATIONS));
}

fn disk_threads(target: &Process) -> usize {
    let threads = fs::read_dir(format!("/proc/{}/task", target.id())).unwrap();
    let names = threads.flatten().map(|thread| thread.path().join("comm"));
    names.filter(|name| fs::read(name).is_ok_and(|name| name == b"iser-disk\n")).count()
}

/// No write returns. Nor does the first flush, and all others wait for it.
fn stuck_disk() {
    // The target cannot die while strace holds it, so the host must go first and take strace along.
    let mut target;
    let host = Host::loopback_only();
    host.user("truncate -s 1M disk").finish();
    let calls = "fdatasync,pwrite64";
    let strace =
        format!("strace -D -f -qq --seccomp-bpf --trace {calls} --inject {calls}:delay_enter=300s");
    let command = format!("softrdma iser serve disk --target {TARGET} --max-sessions 1");
    target = host.user(&format!("{strace} {command}"));
    target.wait_for_output("listening at ");
    cap_memory(&host, &target, 512);

    let mut peer = Peer::new(&host, 0);
    let tags = [(); 100].map(|()| peer.start(Cdb::synchronize_cache(), &[]));
    wait_until("the session has its threads", || disk_threads(&target) >= 16);
    for (number, referenced_tag) in (1000..).zip(&tags[..17]) {
        let (is_immediate, function, tag) = (true, TaskFunction::ABORT_TASK, TaskTag(number));
        let abort = TaskRequest { is_immediate, function, tag, ..Default::default() };
        peer.send(TaskRequest { referenced_tag: *referenced_tag, ..abort }, &[]);
    }
    let Some((Response::TaskResponse(response), _)) = peer.receive() else { panic!() };
    assert_eq!((response.tag, response.outcome), (TaskTag(1016), TaskOutcome::REJECTED));
    assert_eq!(disk_threads(&target), 16);
    peer.ping();

    // Each login takes the session from the last, whose write keeps its connection's place.
    for stuck in 1..=128 {
        let mut successor = Peer::new(&host, 0);
        successor.start(Cdb::write(stuck as u64, 1, false), &[1; 512]);
        wait_until("the write has begun", || target.output().matches("pwrite64(").count() == stuck);
    }
    let mut excess = Peer::on(connect(&host, 3260));
    // It may have been closed already.
    _ = excess.try_send(LoginRequest { continues: true, ..Default::default() }, &[]);
    assert_eq!(excess.last_word(), None);
    target.check_memory();
}
