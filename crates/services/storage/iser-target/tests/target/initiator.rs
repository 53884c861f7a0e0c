//! An initiator that checks the target's numbering and lengths on the way.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};

use softrdma::{Access, Region};
use softrdma_iscsi::iser::{self, SteeringTag};
use softrdma_iscsi::pdu::*;
use softrdma_iscsi::text::Keys;
use softrdma_iscsi::{CmdSn, Lun, StatSn, TaskTag, TransferTag};
use softrdma_scsi::{Cdb, Status};

use crate::rig::{Rig, TARGET};
use crate::wire::{Received, Transport, Wire};

/// Both sequence numbers soon wrap around.
const FIRST: u32 = u32::MAX - 5;

pub struct Initiator {
    pub wire: Wire,
    pub isid: [u8; 6],
    /// What the target answered, and then what we offered.
    pub keys: Keys,
    pub cmd_sn: CmdSn,
    pub max_cmd_sn: CmdSn,
    pub exp_stat_sn: StatSn,
    /// For the commands to come.
    pub attribute: Attribute,
    tasks: HashMap<TaskTag, Reply>,
}

/// A command, and in the end its outcome.
#[derive(Default)]
pub struct Reply {
    pub tag: TaskTag,
    pub status: u8,
    pub data: Vec<u8>,
    pub sense: Vec<u8>,
    pub was_invalidated: bool,
    region: Option<Region>,
}

impl Initiator {
    pub fn connect(rig: &Rig, transport: Transport) -> Self {
        static SESSIONS: AtomicU32 = AtomicU32::new(0);
        let [a, b, c, d] = SESSIONS.fetch_add(1, Ordering::Relaxed).to_be_bytes();
        Self {
            wire: Wire::connect(rig, transport),
            isid: [0x80, 0, a, b, c, d],
            keys: Keys::new(),
            cmd_sn: CmdSn(FIRST),
            max_cmd_sn: CmdSn(FIRST),
            exp_stat_sn: StatSn(FIRST),
            attribute: Attribute::SIMPLE,
            tasks: HashMap::new(),
        }
    }

    /// Logs in with `offer`, which has spaces between its keys, and clears the unit attentions.
    pub fn new(rig: &Rig, transport: Transport, offer: &str) -> Self {
        Self::connect(rig, transport).settle_in(offer)
    }

    /// The same over TCP, in place of any session with this ISID.
    pub fn with_isid(rig: &Rig, isid: [u8; 6]) -> Self {
        Self { isid, ..Self::connect(rig, Transport::Tcp) }.settle_in("")
    }

    fn settle_in(mut self, offer: &str) -> Self {
        assert_eq!(self.log_in(offer), LoginStatus::SUCCESS);
        for lun in 0..2 {
            self.start(lun, Cdb::TEST_UNIT_READY, &[], 0);
            assert_eq!(self.finish().status, Status::CHECK_CONDITION.0);
        }
        self
    }

    pub fn login_request(&self) -> LoginRequest {
        let Self { isid, cmd_sn, exp_stat_sn, .. } = *self;
        let (stage, next_stage) = (Stage::OPERATIONAL, Stage::FULL_FEATURE);
        LoginRequest {
            transits: true,
            stage,
            next_stage,
            isid,
            cmd_sn,
            exp_stat_sn,
            ..Default::default()
        }
    }

    pub fn log_in(&mut self, offer: &str) -> LoginStatus {
        let rdma = if let Wire::Iser(_) = self.wire { "RDMAExtensions=Yes" } else { "" };
        let offer = format!("{offer} InitiatorName=iqn.test TargetName={TARGET} {rdma} ");
        self.exchange(self.login_request(), &offer).status
    }

    pub fn exchange(&mut self, request: LoginRequest, offer: &str) -> LoginResponse {
        let offer = offer.replace(' ', "\0").into_bytes();
        self.send(request, &offer);
        let Received { pdu: Response::LoginResponse(response), data, .. } = self.receive() else {
            panic!("not a login response");
        };
        self.keys = Keys::parse(&[data, offer].concat()).unwrap_or_default();
        response
    }

    pub fn number(&self, key: &str, default: usize) -> usize {
        self.keys.get(key).map_or(default, |value| value.parse().unwrap())
    }

    pub fn window(&self) -> usize {
        self.max_cmd_sn.next().lead_over(self.cmd_sn).try_into().unwrap()
    }

    pub fn send(&mut self, pdu: impl Into<Request>, data: &[u8]) {
        self.wire.send(iser::Header::default(), pdu.into().encode(data.len()), data);
    }

    #[track_caller]
    pub fn receive(&mut self) -> Received {
        let received = self.wire.receive().expect("the connection has ended");
        let numbering = received.pdu.numbering();
        assert_eq!(numbering.stat_sn, self.exp_stat_sn);
        assert!(!self.max_cmd_sn.is_after(numbering.max_cmd_sn), "the window has shrunk");
        self.max_cmd_sn = numbering.max_cmd_sn;
        self.exp_stat_sn = self.exp_stat_sn.advance(received.pdu.takes_stat_sn().into());
        received
    }

    /// The PDUs until the connection ends.
    pub fn last_words(&mut self) -> Vec<Response> {
        std::iter::from_fn(|| self.wire.receive()).map(|received| received.pdu).collect()
    }

    pub fn nop(&self, tag: TaskTag, transfer_tag: TransferTag) -> NopOut {
        let Self { cmd_sn, exp_stat_sn, .. } = *self;
        NopOut { is_immediate: true, tag, transfer_tag, cmd_sn, exp_stat_sn, ..NopOut::default() }
    }

    /// Shows that the target has taken all that was sent, and that it has sent nothing else.
    #[track_caller]
    pub fn ping(&mut self) {
        self.send(self.nop(TaskTag(7), TransferTag::RESERVED), b"hello");
        let Received { pdu, data, .. } = self.receive();
        assert!(matches!(pdu, Response::NopIn(NopIn { tag: TaskTag(7), .. })), "{pdu:?}");
        assert_eq!(data, b"hello");
    }

    /// The header of the next command.
    pub fn command(&mut self, lun: u16, cdb: Cdb, writes: usize, reads: usize) -> Command {
        let Self { cmd_sn, exp_stat_sn, attribute, .. } = *self;
        self.cmd_sn = cmd_sn.next();
        Command {
            is_immediate: false,
            is_final: true,
            reads: reads > 0,
            writes: writes > 0,
            attribute,
            lun: Lun::new(lun).unwrap(),
            tag: TaskTag(cmd_sn.0.wrapping_add(1 << 16)),
            expected_length: (reads + writes) as u32,
            cmd_sn,
            exp_stat_sn,
            cdb: cdb.0,
        }
    }

    /// Sends a command with all the data that it may send unasked.
    pub fn start(&mut self, lun: u16, cdb: Cdb, data: &[u8], reads: usize) -> TaskTag {
        let mut command = self.command(lun, cdb, data.len(), reads);
        let is = |key, value| self.keys.get(key) == Some(value);
        let first_burst = data.len().min(self.number("FirstBurstLength", 65536));
        let immediate = if is("ImmediateData", "No") { 0 } else { first_burst.min(self.segment()) };
        let unsolicited = if is("InitialR2T", "No") { first_burst } else { immediate };
        let skipped = if is("TaggedBufferForSolicitedDataOnly", "No") { 0 } else { unsolicited };
        command.is_final = unsolicited == immediate;

        let (mut steering, mut region) = (iser::Header::default(), None);
        if let Wire::Iser(channel) = &self.wire
            && (reads > 0 || unsolicited < data.len())
        {
            let (bytes, access, tag) = match reads {
                0 => (&data[skipped..], Access::READ, &mut steering.write),
                _ => (&vec![0; reads][..], Access::WRITE, &mut steering.read),
            };
            let buffer = channel.device().allocate_from(bytes).unwrap();
            let remote = region.insert(channel.expose(buffer, access).unwrap()).remote();
            *tag = Some(SteeringTag { key: remote.key(), address: remote.address() });
        }
        let tag = command.tag;
        self.wire.send(steering, command.encode(immediate), &data[..immediate]);
        self.send_data(tag, TransferTag::RESERVED, immediate, &data[immediate..unsolicited]);
        self.tasks.insert(tag, Reply { tag, data: data.to_vec(), region, ..Reply::default() });
        tag
    }

    pub fn start_read(&mut self, lun: u16, offset: usize, length: usize) -> TaskTag {
        self.start(lun, Cdb::read(offset as u64 / 512, length as u32 / 512), &[], length)
    }

    pub fn start_write(&mut self, lun: u16, offset: usize, data: &[u8]) -> TaskTag {
        self.start(lun, Cdb::write(offset as u64 / 512, data.len() as u32 / 512, false), data, 0)
    }

    /// Moves data until some command has its status.
    #[track_caller]
    pub fn finish(&mut self) -> Reply {
        loop {
            let Received { pdu, data, invalidated } = self.receive();
            let burst = self.number("MaxBurstLength", 262_144);
            let (tag, status, sense) = match pdu {
                Response::ReadyToTransfer(ReadyToTransfer {
                    tag,
                    transfer_tag,
                    offset,
                    length,
                    ..
                }) => {
                    assert!(length as usize <= burst);
                    let data = self.tasks[&tag].data[offset as usize..][..length as usize].to_vec();
                    self.send_data(tag, transfer_tag, offset as usize, &data);
                    continue;
                }
                Response::DataIn(part) => {
                    assert!(data.len() <= 8192);
                    let whole = &mut self.tasks.get_mut(&part.tag).unwrap().data;
                    assert_eq!(part.offset as usize, whole.len());
                    whole.extend(data);
                    assert_eq!(part.is_final, part.has_status || whole.len().is_multiple_of(burst));
                    if !part.has_status {
                        continue;
                    }
                    (part.tag, part.status, Vec::new())
                }
                Response::CommandResponse(it) => (it.tag, it.status, sense_of(&data).to_vec()),
                other => panic!("{other:?}"),
            };
            let mut reply = Reply { status, sense, ..self.tasks.remove(&tag).unwrap() };
            if let Some(region) = reply.region.take() {
                reply.was_invalidated = invalidated == Some(region.remote().key());
                reply.data = region.revoke().unwrap().to_vec();
            }
            return reply;
        }
    }

    /// Writes and reads back, and checks the disk too.
    #[track_caller]
    pub fn round_trip(&mut self, rig: &Rig, lun: u16, data: &[u8]) {
        self.start_write(lun, 0, data);
        assert_eq!(self.finish().status, Status::GOOD.0);
        assert!(rig.disks[usize::from(lun)].bytes.lock().unwrap().starts_with(data));
        self.start_read(lun, 0, data.len());
        assert!(self.finish().data == data);
    }

    fn segment(&self) -> usize {
        match self.wire {
            Wire::Tcp(_) => self.number("MaxRecvDataSegmentLength", 8192),
            Wire::Iser(_) => self.number("TargetRecvDataSegmentLength", 8192),
        }
    }

    fn send_data(&mut self, tag: TaskTag, transfer_tag: TransferTag, start: usize, data: &[u8]) {
        let (mut offset, exp_stat_sn) = (start as u32, self.exp_stat_sn);
        for (data_sn, part) in (0..).zip(data.chunks(self.segment())) {
            let is_final = offset as usize + part.len() == start + data.len();
            let lun = Lun::default();
            self.send(
                DataOut { is_final, lun, tag, transfer_tag, exp_stat_sn, data_sn, offset },
                part,
            );
            offset += part.len() as u32;
        }
    }
}
