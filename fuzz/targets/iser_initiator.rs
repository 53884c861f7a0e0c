//! A target's PDUs and keys into the iSER initiator's login, and then into its session's rules.

#![no_main]

use std::time::Instant;

use softrdma_fuzz::Dice;
use softrdma_fuzz::iscsi::{CAPTURED, add_keys, secrets, target_name};
use softrdma_iscsi::chap::TargetAuth;
use softrdma_iscsi::iser::{self, Message};
use softrdma_iscsi::negotiation::{Negotiation, Preferences, Role};
use softrdma_iscsi::pdu::{
    AsyncEvent, AsyncMessage, CommandResponse, LoginRequest, LoginResponse, LogoutResponse, NopIn,
    Numbering, Request, Response,
};
use softrdma_iscsi::text::Keys;
use softrdma_iscsi::{CmdSn, Lun, StatSn, TaskTag, TransferTag};
use softrdma_iser::Error;
use softrdma_iser::fuzzing::{Command, Flow, Identity, Login, Progress, SEGMENT_LENGTH, Verdict};
use softrdma_scsi::{Cdb, Residual, Sense, SenseKey};

const UNEXPECTED_PDUS: u32 = 4;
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
        _ = auth.step(theirs.as_ref(), &offers, &mut keys);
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

fn converse(dice: &mut Dice, mut flow: Flow) -> Result<(), Error> {
    let (mut now, mut numbers, mut tag) =
        (Instant::now(), (CmdSn(1), StatSn(0)), TaskTag::RESERVED);
    while !dice.is_spent() && !flow.is_logged_out() {
        match dice.below(8) {
            0 if flow.admits_command() => numbers = flow.number_command(),
            1 => now += dice.wait() / 8,
            2 if dice.rarely() => flow.log_out(now + dice.wait()),
            _ => {
                let numbering = numbering(dice, numbers.0, numbers.1);
                let (response, data) = response(dice, numbering, tag);
                let Some((response, data)) = carry(dice, response, &data) else { continue };
                flow.handle(now, &response)?;
                if let Response::CommandResponse(response) = &response {
                    let command = Command {
                        is_exact: dice.flag(),
                        ..Command::new(Lun::default(), Cdb::default())
                    };
                    if let Verdict::Final(Err(error)) | Verdict::Retry(error) =
                        command.judge(response, &data)
                    {
                        check(&error);
                    }
                }
            }
        }
        let sent: Vec<_> =
            std::iter::from_fn(|| flow.poll_transmit(now, dice.flag())).take(3).collect();
        assert!(sent.len() <= 2, "more than a ping and a logout went unasked");
        if let Some(Request::NopOut(ping)) = sent.first() {
            tag = ping.tag;
        }
        flow.check_alive(now)?;
    }
    Ok(())
}

/// `ping` is the tag of the last one.
fn response(dice: &mut Dice, numbering: Numbering, ping: TaskTag) -> (Response, Vec<u8>) {
    let response = match dice.below(4) {
        0 => {
            let mut sense = Sense::OUT_OF_SPACE;
            (sense.key, sense.code) =
                (SenseKey(dice.below(16) as u8), u16::from_be_bytes(dice.array()));
            let sense = if dice.flag() { sense.fixed_format() } else { sense.descriptor_format() };
            let (status, residual) = (dice.number() as u8, Residual::between(2, dice.below(4)));
            let response = CommandResponse { status, residual, numbering, ..Default::default() };
            return (response.into(), [vec![0, sense.len() as u8], sense].concat());
        }
        1 => {
            let (tag, transfer_tag) =
                (dice.pick(&[ping, TaskTag::RESERVED]), TransferTag(dice.mostly(u32::MAX)));
            NopIn { tag, transfer_tag, numbering, ..Default::default() }.into()
        }
        2 => {
            let (event, parameter3) = (AsyncEvent(dice.number() as u8), dice.number() as u16);
            AsyncMessage { event, parameter3, numbering, ..Default::default() }.into()
        }
        _ => LogoutResponse { numbering, ..Default::default() }.into(),
    };
    (response, Vec::new())
}
