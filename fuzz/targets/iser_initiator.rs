//! A target's PDUs and keys into the iSER initiator's login, and then into its session's rules
//! while commands are in flight.

#![no_main]

use std::time::{Duration, Instant};

use softrdma_fuzz::Dice;
use softrdma_fuzz::iscsi::{CAPTURED, add_keys, secrets, target_name};
use softrdma_iscsi::chap::TargetAuth;
use softrdma_iscsi::iser::{self, Message};
use softrdma_iscsi::negotiation::{Negotiation, Preferences, Role};
use softrdma_iscsi::pdu::{
    self, AsyncEvent, AsyncMessage, CommandResponse, LoginRequest, LoginResponse, LogoutResponse,
    NopIn, Numbering, Reject, RejectReason, Request, Response,
};
use softrdma_iscsi::text::Keys;
use softrdma_iscsi::{CmdSn, Lun, StatSn, TaskTag, TransferTag};
use softrdma_iser::Error;
use softrdma_iser::fuzzing::{
    Command, Ending, Flow, Identity, Keyed, Login, Progress, SEGMENT_LENGTH, Tasks, Verdict,
};
use softrdma_scsi::{Cdb, Residual, Sense, SenseKey};

const UNEXPECTED_PDUS: u32 = 4;
const DEPTH: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(60);
const GENEROUS: Preferences = Preferences {
    rdma: true,
    digests: true,
    initial_r2t: false,
    immediate_data: true,
    max_burst_length: 1 << 22,
    first_burst_length: 1 << 22,
    max_outstanding_r2t: 8,
    receive_segment_length: 1 << 22,
    send_segment_length: 1 << 22,
    unexpected_pdus: 8,
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let dice = &mut Dice::new(input);
    if let Err(error) =
        log_in(dice).and_then(|flow| flow.map_or(Ok(()), |flow| converse(dice, flow)))
    {
        check(&error);
    }
});

fn check(error: &Error) {
    assert!(!error.to_string().contains(char::is_control), "{error:?} is not safe to print");
}

/// What is left of a PDU, or of one of Linux's in its place, after its way through the network.
fn carry(dice: &mut Dice, response: Response, data: &[u8]) -> Option<(Response, Vec<u8>)> {
    let made = [&iser::Header::default().before(&response.encode(data.len())), data].concat();
    let bytes = if dice.rarely() { dice.pick(&CAPTURED) } else { made };
    let bytes = dice.rarely_damage(bytes);
    let message = Message::parse(&bytes).ok()?;
    let response = Response::parse(message.basic).ok()?;
    assert_eq!(Response::parse(&response.encode(0)), Ok(response));
    Some((response, message.data.to_vec()))
}

fn log_in(dice: &mut Dice) -> Result<Option<Flow>, Error> {
    let (ours, theirs) = (secrets(dice), secrets(dice));
    let is_impostor = ours != theirs && format!("{ours:?}").contains("disk");
    let target = Some(target_name()).filter(|_| !dice.rarely());
    let identity = Identity { initiator: target_name(), target, secrets: ours, isid: [0; 6] };
    let (mut login, mut request, mut text) = Login::start(&identity, UNEXPECTED_PDUS);
    let (mut auth, mut negotiation) =
        (TargetAuth::default(), Negotiation::new(Role::Target, GENEROUS));
    loop {
        assert!(text.len() <= SEGMENT_LENGTH);
        let (offers, mut keys) = (Keys::parse(&text).unwrap(), Keys::new());
        add_keys(dice, &mut keys);
        // This target goes on whatever it thinks of the initiator.
        _ = auth.step(&Vec::from_iter(&theirs), &offers, &mut keys);
        _ = negotiation.absorb(&offers, &mut keys);
        let LoginRequest { transits, stage, next_stage, .. } = request;
        let (transits, continues) = (transits ^ dice.rarely(), dice.rarely());
        let numbering = numbering(dice, CmdSn(1), StatSn(0));
        let response = LoginResponse {
            transits,
            continues,
            stage,
            next_stage,
            numbering,
            ..Default::default()
        };
        let Some((response, data)) = carry(dice, response.into(), &keys.encode()) else {
            return Ok(None);
        };
        match login.handle(&response, &data)? {
            Progress::Send(next, keys) => (request, text) = (next, keys),
            Progress::Done(done) => {
                assert!(!is_impostor, "a target without the secret passed mutual CHAP");
                let agreed = done.parameters;
                assert!(agreed.receive_segment_length as usize <= SEGMENT_LENGTH);
                assert!(agreed.send_segment_length >= 512 && agreed.first_burst_length >= 512);
                return Ok(Some(Flow::new(Instant::now(), &done, UNEXPECTED_PDUS)));
            }
        }
    }
}

fn numbering(dice: &mut Dice, cmd_sn: CmdSn, stat_sn: StatSn) -> Numbering {
    let exp_cmd_sn = CmdSn(dice.mostly(cmd_sn.0));
    Numbering {
        stat_sn: StatSn(dice.mostly(stat_sn.0)),
        exp_cmd_sn,
        max_cmd_sn: exp_cmd_sn.advance(dice.number() as u32),
    }
}

/// A command in flight.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Task {
    tag: TaskTag,
    key: Option<u32>,
    sent: Instant,
}

impl Keyed for Task {
    fn key(&self) -> Option<u32> {
        self.key
    }
}

/// The initiator's table of commands, beside a plain list of what it must hold.
#[derive(Default)]
struct Commands {
    tasks: Tasks<Task>,
    unfinished: Vec<Task>,
    /// Also those that have ended.
    all: Vec<Task>,
}

impl Commands {
    fn issue(&mut self, now: Instant, has_buffer: bool) {
        let key = has_buffer.then_some(self.all.len() as u32);
        let (tag, task) = self.tasks.insert(now, Task { tag: TaskTag::RESERVED, key, sent: now });
        assert!(self.all.iter().all(|earlier| earlier.tag != tag), "a tag came again");
        task.tag = tag;
        self.unfinished.push(*task);
        self.all.push(*task);
    }

    fn handle(&mut self, dice: &mut Dice, response: &Response, data: &[u8]) -> Result<(), Error> {
        let named = match response {
            Response::CommandResponse(response) => Some(response.tag),
            _ => match data.first_chunk().map(Request::parse) {
                Some(Ok(Request::Command(command))) => Some(command.tag),
                _ => None,
            },
        };
        let named = self.unfinished.iter().find(|task| Some(task.tag) == named).copied();
        let own = named.and_then(|task| task.key);
        let invalidated = own.filter(|_| dice.flag());
        let invalidated = if dice.rarely() { Some(dice.number() as u32) } else { invalidated };
        let is_proper = named.is_some() && (invalidated.is_none() || invalidated == own);

        let outcome = self.tasks.handle(response, data, invalidated);
        let is_response = matches!(response, Response::CommandResponse(_));
        assert_eq!(outcome.is_err(), is_response && !is_proper);
        let (ended, outcome) = match outcome? {
            Some(Ending::Answered(task, response)) => {
                let command = Command::new(Lun::default(), Cdb::default());
                let command = Command { is_exact: dice.flag(), ..command };
                if let Verdict::Final(Err(error)) | Verdict::Retry(error) =
                    command.judge(response, data)
                {
                    check(&error);
                }
                (Some(task), Ok(()))
            }
            Some(Ending::Rejected(task, error)) => (task, Err(error)),
            None => (None, Ok(())),
        };
        assert!(ended == named || ended.is_none() && !is_response, "the wrong command ended");
        self.unfinished.retain(|task| Some(*task) != ended);
        outcome
    }
}

fn converse(dice: &mut Dice, flow: Flow) -> Result<(), Error> {
    let mut commands = Commands::default();
    let outcome = exchange(dice, flow, &mut commands);
    let mut left: Vec<_> = commands.tasks.into_unfinished().collect();
    assert!(left.is_sorted_by_key(|task| task.sent));
    left.sort_by_key(|task| task.tag.0);
    assert_eq!(left, commands.unfinished, "not every unfinished command would be repeated");
    outcome
}

fn exchange(dice: &mut Dice, mut flow: Flow, commands: &mut Commands) -> Result<(), Error> {
    let (mut now, mut numbers, mut ping) =
        (Instant::now(), (CmdSn(1), StatSn(0)), TaskTag::RESERVED);
    while !dice.is_spent() && !flow.is_logged_out() {
        match dice.below(8) {
            0..3 if flow.admits_command() && commands.tasks.count() < DEPTH => {
                numbers = flow.number_command();
                commands.issue(now, dice.flag());
            }
            3 => now += dice.wait() / 8,
            4 if dice.rarely() => flow.log_out(now + dice.wait()),
            _ => {
                let numbering = numbering(dice, numbers.0, numbers.1);
                let choice = if dice.rarely() { &commands.all } else { &commands.unfinished };
                let command = TaskTag(dice.recent(choice).map_or(0, |it| dice.mostly(it.tag.0)));
                let (response, data) = response(dice, numbering, command, ping);
                let Some((response, data)) = carry(dice, response, &data) else { continue };
                flow.handle(now, &response)?;
                commands.handle(dice, &response, &data)?;
            }
        }
        let is_idle = commands.tasks.count() == 0;
        let sent: Vec<_> =
            std::iter::from_fn(|| flow.poll_transmit(now, is_idle)).take(3).collect();
        assert!(sent.len() <= 2, "more than a ping and a logout went unasked");
        if let Some(Request::NopOut(nop)) = sent.first() {
            ping = nop.tag;
        }
        let is_overdue = commands.unfinished.first().is_some_and(|it| now - it.sent >= TIMEOUT);
        assert_eq!(commands.tasks.has_one_older_than(TIMEOUT, now), is_overdue);
        flow.check_alive(now)?;
    }
    Ok(())
}

/// `tag` is for an answer to a command, and `ping` is the tag of the last ping.
fn response(
    dice: &mut Dice,
    numbering: Numbering,
    tag: TaskTag,
    ping: TaskTag,
) -> (Response, Vec<u8>) {
    let response = match dice.below(8) {
        0..4 => {
            let mut sense = Sense::OUT_OF_SPACE;
            (sense.key, sense.code) =
                (SenseKey(dice.below(16) as u8), u16::from_be_bytes(dice.array()));
            let sense = if dice.flag() { sense.fixed_format() } else { sense.descriptor_format() };
            let (status, residual) = (dice.number() as u8, Residual::between(2, dice.below(4)));
            let response =
                CommandResponse { tag, status, residual, numbering, ..Default::default() };
            return (response.into(), [vec![0, sense.len() as u8], sense].concat());
        }
        4 => {
            let (tag, transfer_tag) =
                (dice.pick(&[ping, TaskTag::RESERVED]), TransferTag(dice.mostly(u32::MAX)));
            NopIn { tag, transfer_tag, numbering, ..Default::default() }.into()
        }
        5 => {
            let (event, parameter3) = (AsyncEvent(dice.number() as u8), dice.number() as u16);
            AsyncMessage { event, parameter3, numbering, ..Default::default() }.into()
        }
        6 => {
            let reject = Reject {
                reason: RejectReason(dice.below(16) as u8),
                numbering,
                ..Default::default()
            };
            return (reject.into(), pdu::Command { tag, ..Default::default() }.encode(0).to_vec());
        }
        _ => LogoutResponse { numbering, ..Default::default() }.into(),
    };
    (response, Vec::new())
}
