//! One initiator walks past the limits of the iSER target and its disk, over TCP.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use softrdma_iscsi::pdu::*;
use softrdma_iscsi::{CmdSn, TaskTag, TransferTag};
use softrdma_scsi::{Cdb, Sense, SenseKey, Status};

use super::{cap_memory, connect, log_in};
use crate::harness::{Host, Process, Suite, wait_until};
use crate::iser_target::{TARGET, serve};

const GOOD: Result<(), Sense> = Ok(());

pub fn register(suite: &mut Suite) {
    suite.add("limits::iscsi_pdus_and_scsi_commands", &["prlimit"], pdus_and_commands);
    suite.add("limits::iscsi_with_a_stuck_disk", &["prlimit", "strace"], stuck_disk);
}

struct Peer {
    stream: TcpStream,
    cmd_sn: CmdSn,
}

impl Peer {
    /// Logs in, and takes the unit attention.
    fn new(host: &Host, number: u8) -> Self {
        let (stream, status) = log_in(host, number);
        assert_eq!(status, [0, 0]);
        stream.set_nodelay(true).unwrap();
        let mut peer = Self { stream, cmd_sn: CmdSn(0) };
        assert_eq!(peer.run(Cdb::TEST_UNIT_READY, &[]).unwrap_err().key, SenseKey::UNIT_ATTENTION);
        peer
    }

    fn send(&mut self, pdu: impl Into<Request>, data: &[u8]) {
        let (header, padding) = (pdu.into().encode(data.len()), &[0; 3][..padding(data.len())]);
        self.stream.write_all(&[&header, data, padding].concat()).unwrap();
    }

    /// `None` once the target has hung up.
    fn receive(&mut self) -> Option<(Response, Vec<u8>)> {
        let mut header = [0; HEADER_LENGTH];
        let outcome = self.stream.read_exact(&mut header);
        outcome.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::WouldBlock)).ok()?;
        let length = Lengths::of(&header).data;
        let mut data = vec![0; length + padding(length)];
        self.stream.read_exact(&mut data).unwrap();
        Some((Response::parse(&header).unwrap(), data))
    }

    /// The last PDU before the target hangs up.
    fn last_word(&mut self) -> Option<Response> {
        std::iter::from_fn(|| self.receive()).last().map(|(pdu, _)| pdu)
    }

    /// The header of the next command, which writes `length` bytes.
    fn command(&mut self, Cdb(cdb): Cdb, length: usize) -> Command {
        let (cmd_sn, expected_length) = (self.cmd_sn, length as u32);
        self.cmd_sn = cmd_sn.next();
        let (is_final, writes, tag) = (true, length > 0, TaskTag(cmd_sn.0));
        Command { is_final, writes, tag, expected_length, cmd_sn, cdb, ..Default::default() }
    }

    fn start(&mut self, cdb: Cdb, data: &[u8]) -> TaskTag {
        let command = self.command(cdb, data.len());
        self.send(command, data);
        command.tag
    }

    fn run(&mut self, cdb: Cdb, data: &[u8]) -> Result<(), Sense> {
        let tag = self.start(cdb, data);
        let (pdu, segment) = self.receive().unwrap();
        let Response::CommandResponse(response) = pdu else { panic!("{pdu:?}") };
        assert_eq!(response.tag, tag);
        match Status(response.status) {
            Status::GOOD => Ok(()),
            _ => Err(Sense::parse(sense_of(&segment)).unwrap()),
        }
    }

    /// Shows that the target has taken all that was sent.
    fn ping(&mut self) {
        self.send(NopOut { is_immediate: true, tag: TaskTag(1 << 20), ..Default::default() }, &[]);
        assert!(matches!(self.receive(), Some((Response::NopIn(_), _))));
    }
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
    let mut stranger = Peer { stream: connect(host, 3260), cmd_sn: CmdSn(0) };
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

    let (mut register, mut list) = (Cdb::default(), [0; 24]);
    (register.0[0], register.0[8], list[15]) = (0x5f, 24, 1);
    let outcomes: Vec<_> =
        (0..=128).map(|port| Peer::new(host, port).run(register, &list)).collect();
    assert_eq!(outcomes[127..], [GOOD, Err(Sense::TOO_MANY_REGISTRATIONS)]);
}

fn disk_threads(target: &Process) -> usize {
    let threads = fs::read_dir(format!("/proc/{}/task", target.id())).unwrap();
    let names = threads.flatten().map(|thread| thread.path().join("comm"));
    names.filter(|name| fs::read(name).is_ok_and(|name| name == b"iser-disk\n")).count()
}

/// The first flush does not return, and all others wait for it.
fn stuck_disk() {
    // The target cannot die while strace holds it, so the host must go first and take strace along.
    let mut target;
    let host = Host::loopback_only();
    host.user("truncate -s 1M disk").finish();
    let strace =
        "strace -D -f -qq --seccomp-bpf --trace fdatasync --inject fdatasync:delay_enter=300s";
    target = host.user(&format!("{strace} softrdma iser serve disk --target {TARGET}"));
    target.wait_for_output("listening at ");
    cap_memory(&host, &target, 128);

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
    target.check_memory();
}
