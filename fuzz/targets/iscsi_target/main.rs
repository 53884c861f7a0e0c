//! An initiator's PDUs and keys into a live session of the target, as over TCP and as over RDMA.

#![no_main]

mod initiator;

use std::time::{Duration, Instant};

use softrdma_fuzz::Dice;
use softrdma_fuzz::disk::Disk;
use softrdma_fuzz::iscsi::{CAPTURED, secrets, target_name};
use softrdma_iscsi::iser::{self, Message};
use softrdma_iscsi::pdu::{self, Request};
use softrdma_iser_target::fuzzing::{
    Action, Capacity, ConnectionSlots, Incoming, Job as _, Memory, Outgoing, Session,
};
use softrdma_iser_target::{Config, TargetConfig, replay};

use self::initiator::Initiator;

/// What other sessions have left in buffers. No initiator here sends a run of it.
const STALE: [u8; 64] = [0xee; 64];

struct Dirty;

impl Memory for Dirty {
    type Buffer = Vec<u8>;

    fn allocate(&self, length: usize) -> Option<Vec<u8>> {
        Some(vec![STALE[0]; length])
    }
}

struct Rig {
    session: Session<Dirty>,
    initiator: Initiator,
    /// Jobs and RDMA reads, which finish in any order.
    away: Vec<Action<Vec<u8>>>,
    lacks_secret: bool,
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (dice, mut now) = (&mut Dice::new(input), Instant::now());
    let capacity = dice.pick(&[
        Capacity::Stream,
        Capacity::Rdma { receives: 401 },
        Capacity::Rdma { receives: 16 },
    ]);
    let (disk, required, unsolicited_data) =
        (Disk::new(false, dice.flag()), secrets(dice), !dice.rarely());
    let config = Config { unsolicited_data, ..Config::default() };
    let target = || {
        let mut target = TargetConfig::new(target_name(), vec![Box::new(disk.clone())]).unwrap();
        target.access.secrets = required.clone();
        target
    };
    let known = if dice.rarely() { secrets(dice) } else { required.clone() };
    let (slots, portal) = (ConnectionSlots::new(config), ([127, 0, 0, 1], 3260).into());
    slots.serve(&[target()]).unwrap();
    let slot = slots.take(portal).unwrap();
    let mut rig = Rig {
        session: Session::new(slot, Dirty, capacity, portal, now),
        lacks_secret: required.is_some() && known.is_none(),
        initiator: Initiator::new(dice, capacity.preferences(true), known),
        away: Vec::new(),
    };
    // The same PDUs can then go through the framing of TCP.
    let (mut stream, is_replayed) = (Vec::new(), dice.rarely());
    while !dice.is_spent() && rig.act() {
        match dice.below(16) {
            0..12 => stream.extend(rig.send(dice).unwrap_or_default()),
            12..15 => rig.finish_something(dice),
            _ if dice.rarely() => rig.session.request_logout(now),
            _ => {
                now += dice.wait();
                rig.session.handle_time(now);
            }
        }
    }
    assert!(!has_stale_bytes(&disk.contents().bytes), "a buffer's old bytes were written");
    if !capacity.is_rdma() && is_replayed {
        replay(config, target(), &Dice::new(input).rarely_damage(stream));
    }
});

fn has_stale_bytes(bytes: &[u8]) -> bool {
    bytes.as_chunks().0.contains(&STALE)
}

impl Rig {
    /// Gives the PDU as TCP would carry it.
    fn send(&mut self, dice: &mut Dice) -> Option<Vec<u8>> {
        let (steering, request, data) = self.initiator.next(dice);
        let made = [&steering.before(&request.encode(data.len())), &data[..]].concat();
        let bytes = if dice.rarely() { dice.pick(&CAPTURED) } else { made };
        let mut bytes = dice.rarely_damage(bytes);
        let Message { header: steering, basic, data, .. } = Message::parse(&bytes).ok()?;
        if let Ok(request) = Request::parse(basic) {
            assert_eq!(Request::parse(&request.encode(0)), Ok(request));
            self.initiator.note(&request);
        }
        self.session.handle_pdu(Incoming {
            header: basic,
            data,
            steering,
            is_intact: !dice.rarely(),
        });
        bytes.resize(bytes.len() + pdu::padding(bytes.len()), 0);
        Some(bytes.split_off(iser::HEADER_LENGTH))
    }

    fn finish_something(&mut self, dice: &mut Dice) {
        if self.away.is_empty() {
            return;
        }
        match self.away.remove(dice.below(self.away.len())) {
            Action::Run(job) => self.session.handle_finished(job.run()),
            Action::Move(Outgoing::Fetch { tag, mut buffer, range, .. }) => {
                buffer.bytes[range].fill(1);
                self.session.handle_fetched(tag, buffer);
            }
            _ => unreachable!("nothing else goes away"),
        }
    }

    /// Does all that the session asks for, and says whether it goes on.
    fn act(&mut self) -> bool {
        loop {
            match self.session.poll_action() {
                None if self.session.start_waiting_command() => {}
                None => return true,
                Some(Action::End(end)) => {
                    assert!(
                        !end.to_string().contains(char::is_control),
                        "{end:?} is not safe to log"
                    );
                    return false;
                }
                Some(Action::Begin { parameters, .. }) => {
                    assert!(!self.lacks_secret, "an initiator without the secret logged in");
                    self.initiator.agreed = Some(parameters);
                }
                Some(Action::Move(Outgoing::Pdu(response, data))) => {
                    self.initiator.hear(&response, &data)
                }
                Some(Action::Move(Outgoing::Status { response, segment, data, .. })) => {
                    let data =
                        data.as_ref().map_or(&[][..], |(buffer, length)| &buffer.bytes[..*length]);
                    assert!(data.len() <= self.initiator.room_for(response.tag));
                    assert!(!has_stale_bytes(data), "a buffer's old bytes were sent");
                    self.initiator.hear(&response.into(), &segment);
                }
                Some(Action::Amend(parameters)) => self.initiator.agreed = Some(parameters),
                Some(Action::Count(lun, tally, _)) => {
                    self.session.count(lun, tally, Duration::ZERO)
                }
                Some(away) => self.away.push(away),
            }
        }
    }
}
