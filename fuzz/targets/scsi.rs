//! SCSI commands from several initiators to a disk that sometimes fails, and what an initiator
//! makes of damaged replies.

#![no_main]

use std::io::ErrorKind;

use softrdma_fuzz::Dice;
use softrdma_fuzz::disk::{self, Contents, Disk};
use softrdma_scsi::{
    BlockLimits, Capacity, Inquiry, Lun, MAX_TRANSFER, Management, Outcome, Provisioning, Response,
    Sense, SerialNumber, Status, Target, Task, Transfer, is_write_protected, parse_luns,
};

const INITIATORS: [&str; 3] = ["a", "b", "c"];

struct Begun {
    task: Task,
    expected: Transfer,
    data: Vec<u8>,
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // Buffers hold other sessions' bytes, so nothing may depend on what was in them.
    assert!(play(input, 0x00) == play(input, 0xff), "a buffer's old bytes were used");
});

/// Gives all that was sent to initiators, and the disk.
fn play(input: &[u8], stale: u8) -> (Vec<Vec<u8>>, Contents) {
    let dice = &mut Dice::new(input);
    let disk = Disk::new(dice.rarely(), dice.flag());
    let serve = || Target::new("t", vec![Box::new(disk.clone())]);
    let target = serve().unwrap();
    let mut sessions = INITIATORS.map(|name| target.connect(name, [0; 6]));
    let (mut waiting, mut sent) = (Vec::new(), Vec::new());
    while !dice.is_spent() {
        let who = dice.below(INITIATORS.len());
        let lun = if dice.rarely() { Lun(dice.array()) } else { Lun::default() };
        match dice.below(16) {
            0..11 => {
                let (cdb, expected, data) = disk::command(dice);
                match sessions[who].begin(lun, &cdb, expected) {
                    Ok(task) if dice.rarely() => waiting.push(Begun { task, expected, data }),
                    Ok(task) => sent.push(run(dice, Begun { task, expected, data }, stale)),
                    Err(response) => check(&response, Transfer::None),
                }
            }
            11 | 12 => sent.extend(waiting.pop().map(|begun| run(dice, begun, stale))),
            13 => {
                use Management::*;
                _ = sessions[who].manage(dice.pick(&[
                    AbortTaskSet(lun),
                    ClearTaskSet(lun),
                    ResetUnit(lun),
                    ResetTarget,
                ]));
            }
            14 => sessions[who] = target.connect(INITIATORS[who], [0; 6]),
            _ => {
                disk.contents().failure = Some(dice.pick(&[
                    ErrorKind::Other,
                    ErrorKind::StorageFull,
                    ErrorKind::Unsupported,
                ]))
            }
        }
    }
    let contents = disk.contents().clone();
    assert!(serve().is_ok(), "the saved reservations cannot be read");
    Dice::new(input).damage(&mut disk.contents().reservations);
    _ = serve();
    (sent, contents)
}

fn run(dice: &mut Dice, Begun { task, expected, mut data }: Begun, stale: u8) -> Vec<u8> {
    let length = task.transfer().bytes();
    assert!(length <= expected.bytes().min(MAX_TRANSFER));
    let is_out = matches!(task.transfer(), Transfer::Out(_));
    data.resize(if is_out { length } else { 0 }, 0);
    let mut room = vec![stale; length - data.len()];
    let outcome = task.try_run(&data, &mut room).unwrap_or_else(|| task.run(&data, &mut room));
    let Outcome::Done(response) = outcome else { return Vec::new() };
    check(&response, expected);
    let reply = [&room[..response.data_in], &response.sense].concat();
    read_as_initiator(&dice.rarely_damage(reply.clone()));
    reply
}

fn check(response: &Response, expected: Transfer) {
    let may_send = response.status == Status::GOOD && matches!(expected, Transfer::In(_));
    assert!(response.data_in <= if may_send { expected.bytes() } else { 0 });
    assert!(response.sense.len() <= Sense::MAX_LENGTH);
    assert_eq!(Sense::parse(&response.sense).is_some(), response.status == Status::CHECK_CONDITION);
}

fn read_as_initiator(data: &[u8]) {
    let data = &data[..data.len().min(256)];
    _ = (
        BlockLimits::parse(data),
        Provisioning::parse(data),
        is_write_protected(data),
        parse_luns(data),
    );
    assert!(Capacity::parse(data).is_none_or(|it| it.blocks * u64::from(it.block_size) > 0));
    let texts = [
        Sense::parse(data).map(|sense| sense.to_string()),
        SerialNumber::parse(data).map(|number| number.0),
        Inquiry::parse(data).map(|disk| disk.vendor + &disk.product),
    ];
    assert!(!texts.iter().flatten().any(|text| text.contains(char::is_control)));
}
