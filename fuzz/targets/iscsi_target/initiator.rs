//! An initiator that follows the target's answers closely enough to get somewhere.

use std::collections::HashMap;
use std::mem;
use std::ops::Range;

use softrdma_fuzz::iscsi::{add_keys, target_name};
use softrdma_fuzz::{Dice, disk};
use softrdma_iscsi::chap::InitiatorAuth;
use softrdma_iscsi::iser::{self, SteeringTag};
use softrdma_iscsi::negotiation::{Negotiation, Parameters, Preferences, Role};
use softrdma_iscsi::pdu::{
    Attribute, Command, DataOut, LoginRequest, LogoutReason, LogoutRequest, NopOut, Request,
    Response, Snack, Stage, TaskFunction, TaskRequest, TextRequest,
};
use softrdma_iscsi::secrets::Secrets;
use softrdma_iscsi::text::Keys;
use softrdma_iscsi::{CmdSn, Lun, StatSn, TaskTag, TransferTag};
use softrdma_scsi::Transfer;

/// Both numbers soon wrap.
const FIRST_NUMBER: u32 = u32::MAX - 2;
const LOGIN_SEGMENT: u32 = 8192;

pub struct Initiator {
    /// As the target sees them, once it has let us in.
    pub agreed: Option<Parameters>,
    stage: Stage,
    auth: InitiatorAuth,
    negotiation: Negotiation,
    is_discovery: bool,
    unsent_keys: Keys,
    cmd_sn: CmdSn,
    exp_stat_sn: Option<StatSn>,
    /// The most that any command with this tag has asked to read.
    rooms: HashMap<TaskTag, usize>,
    /// The next PDU of each burst that is due, and its bytes.
    bursts: Vec<(DataOut, Range<u32>)>,
}

impl Initiator {
    pub fn new(dice: &mut Dice, preferences: Preferences, secrets: Option<Secrets>) -> Self {
        let (mut keys, is_discovery) = (Keys::new(), dice.rarely());
        add_keys(dice, &mut keys);
        keys.push("InitiatorName", "iqn.2000-01.com.example:host");
        keys.push("TargetName", target_name());
        keys.push("SessionType", if is_discovery { "Discovery" } else { "Normal" });
        let preferences = Preferences {
            digests: dice.rarely(),
            initial_r2t: dice.flag(),
            max_burst_length: dice.pick(&[1 << 20, 512, 1000]),
            unexpected_pdus: dice.pick(&[16, 2]),
            ..preferences
        };
        Self {
            agreed: None,
            stage: if dice.rarely() { Stage::OPERATIONAL } else { Stage::SECURITY },
            auth: InitiatorAuth::start(secrets, &mut keys),
            negotiation: Negotiation::new(Role::Initiator, preferences),
            is_discovery,
            unsent_keys: keys,
            cmd_sn: CmdSn(FIRST_NUMBER),
            exp_stat_sn: None,
            rooms: HashMap::new(),
            bursts: Vec::new(),
        }
    }

    pub fn next(&mut self, dice: &mut Dice) -> (iser::Header, Request, Vec<u8>) {
        let (request, data) = match self.agreed {
            None => self.login(dice),
            Some(_) if !self.bursts.is_empty() && dice.flag() => self.data_out(dice),
            Some(agreed) => self.request(dice, &agreed),
        };
        let tag = (!dice.rarely()).then(|| SteeringTag { key: 1, address: dice.number() });
        (iser::Header { write: tag, read: tag }, request, data)
    }

    /// Takes each request as the target gets it.
    pub fn note(&mut self, request: &Request) {
        if request.numbers().0 == Some(self.cmd_sn) {
            self.cmd_sn = self.cmd_sn.next();
        }
        if let Request::Command(Command { reads: true, tag, expected_length, .. }) = *request {
            let room = self.rooms.entry(tag).or_default();
            *room = (expected_length as usize).max(*room);
        }
    }

    pub fn room_for(&self, tag: TaskTag) -> usize {
        self.rooms.get(&tag).copied().unwrap_or(0)
    }

    pub fn hear(&mut self, response: &Response, data: &[u8]) {
        assert!(
            data.len() as u32 <= self.agreed.map_or(LOGIN_SEGMENT, |it| it.send_segment_length)
        );
        let stat_sn = response.numbering().stat_sn;
        assert!(self.exp_stat_sn.is_none_or(|due| due == stat_sn), "the StatSN jumped");
        self.exp_stat_sn = Some(stat_sn.advance(response.takes_stat_sn().into()));
        match *response {
            Response::LoginResponse(login) => {
                _ = self.auth.step(&Keys::parse(data).unwrap(), &mut self.unsent_keys);
                self.stage = if login.transits { login.next_stage } else { login.stage };
            }
            Response::ReadyToTransfer(r2t) => {
                assert!(
                    self.agreed.is_some_and(|it| (1..=it.max_burst_length).contains(&r2t.length))
                );
                let first =
                    DataOut { tag: r2t.tag, transfer_tag: r2t.transfer_tag, ..DataOut::default() };
                self.bursts.push((first, r2t.offset..r2t.offset + r2t.length));
            }
            _ => {}
        }
    }

    fn login(&mut self, dice: &mut Dice) -> (Request, Vec<u8>) {
        let (stage, mut keys) = (self.stage, mem::take(&mut self.unsent_keys));
        let mut next_stage = Stage::OPERATIONAL;
        if stage == Stage::OPERATIONAL {
            self.negotiation.offer(self.is_discovery, &mut keys);
            next_stage = Stage::FULL_FEATURE;
        }
        add_keys(dice, &mut keys);
        let continues = dice.rarely();
        let transits = (self.auth.may_transit() && !continues) ^ dice.rarely();
        let (cmd_sn, exp_stat_sn) = (self.cmd_sn, StatSn(FIRST_NUMBER));
        let request = LoginRequest {
            transits,
            continues,
            stage,
            next_stage,
            cmd_sn,
            exp_stat_sn,
            ..Default::default()
        };
        (request.into(), keys.encode())
    }

    fn data_out(&mut self, dice: &mut Dice) -> (Request, Vec<u8>) {
        let (pdu, Range { start, end }) = self.bursts.remove(dice.below(self.bursts.len()));
        let length = (end - start).min(dice.pick(&[8192, 512, 3]));
        let is_final = start + length == end;
        if !is_final {
            self.bursts.push((DataOut { data_sn: pdu.data_sn + 1, ..pdu }, start + length..end));
        }
        (DataOut { is_final, offset: start, ..pdu }.into(), dice.sparse(length as usize))
    }

    fn request(&mut self, dice: &mut Dice, agreed: &Parameters) -> (Request, Vec<u8>) {
        let (is_immediate, cmd_sn) = (dice.rarely(), CmdSn(dice.mostly(self.cmd_sn.0)));
        let exp_stat_sn = StatSn(dice.mostly(self.exp_stat_sn.unwrap_or_default().0));
        let (tag, lun) =
            (TaskTag(dice.mostly(self.cmd_sn.0)), Lun::new(dice.rarely().into()).unwrap());
        let transfer_tag = dice.pick(&[TransferTag::RESERVED, TransferTag(0)]);
        match dice.below(16) {
            0..10 => self.command(
                dice,
                agreed,
                Command { is_immediate, lun, tag, cmd_sn, exp_stat_sn, ..Default::default() },
            ),
            10 | 11 => {
                let function = TaskFunction(dice.below(10) as u8);
                let referenced_cmd_sn = cmd_sn.advance((dice.below(4) as u32).wrapping_neg());
                let referenced_tag = TaskTag(referenced_cmd_sn.0);
                let request = TaskRequest {
                    is_immediate,
                    function,
                    lun,
                    tag,
                    referenced_tag,
                    cmd_sn,
                    exp_stat_sn,
                    referenced_cmd_sn,
                    exp_data_sn: 0,
                };
                (request.into(), Vec::new())
            }
            12 => {
                let (tag, length) = (dice.pick(&[tag, TaskTag::RESERVED]), dice.pick(&[0, 9000]));
                (
                    NopOut { is_immediate, lun, tag, transfer_tag, cmd_sn, exp_stat_sn }.into(),
                    vec![0; length],
                )
            }
            13 => {
                let (mut keys, is_final, continues) = (Keys::new(), dice.flag(), dice.flag());
                add_keys(dice, &mut keys);
                let request = TextRequest {
                    is_immediate,
                    is_final,
                    continues,
                    lun,
                    tag,
                    transfer_tag,
                    cmd_sn,
                    exp_stat_sn,
                };
                (request.into(), keys.encode())
            }
            14 => {
                let (reason, connection_id) =
                    (LogoutReason(dice.below(4) as u8), dice.flag().into());
                (
                    LogoutRequest { is_immediate, reason, tag, connection_id, cmd_sn, exp_stat_sn }
                        .into(),
                    Vec::new(),
                )
            }
            _ => (Snack { exp_stat_sn, ..Snack::default() }.into(), Vec::new()),
        }
    }

    fn command(
        &mut self,
        dice: &mut Dice,
        agreed: &Parameters,
        numbered: Command,
    ) -> (Request, Vec<u8>) {
        let (cdb, expected, mut data) = disk::command(dice);
        let (reads, writes) =
            (matches!(expected, Transfer::In(_)), matches!(expected, Transfer::Out(_)));
        let expected_length = expected.bytes() as u32;
        let unsolicited = if writes { expected_length.min(agreed.first_burst_length) } else { 0 };
        let immediate = unsolicited.min(dice.pick(&[8192, 0, 100]));
        data.resize(immediate as usize, 0);
        let is_final = agreed.initial_r2t || immediate == unsolicited || dice.flag();
        if !is_final {
            self.bursts.push((
                DataOut { tag: numbered.tag, ..DataOut::default() },
                immediate..unsolicited,
            ));
        }
        let attribute = Attribute(dice.below(5) as u8);
        (
            Command { is_final, reads, writes, attribute, expected_length, cdb: cdb.0, ..numbered }
                .into(),
            data,
        )
    }
}
