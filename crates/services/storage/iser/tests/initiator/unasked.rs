//! The old bug: PDUs that nobody asked for used up receives that nobody replaced.

use std::thread;
use std::time::Duration;

use softrdma::{Link, Profile, Status};
use softrdma_iscsi::pdu::{AsyncEvent, AsyncMessage, LogoutReason, NopIn, Request as Sent};
use softrdma_iscsi::{StatSn, TaskTag, TransferTag};
use softrdma_iser::{Disk, Request};

use crate::TIMEOUT;
use crate::script::{Portal, SIZE, Script};

const PDUS: u32 = 10_000;
const WINDOW: u32 = 128;
const SETTINGS: [(Option<Profile>, Link); 3] =
    [(None, Link::Auto), (None, Link::Udp), (Some(Profile::Minimal), Link::Auto)];

/// Sends one of the three kinds. Returns its StatSN, and the tag of the answer that it wants.
fn send_unasked(script: &mut Script, number: u32) -> (StatSn, Option<TransferTag>) {
    let numbering = script.numbering;
    let nop = NopIn { tag: TaskTag::RESERVED, numbering, ..NopIn::default() };
    // Runs of one kind fill the whole limit with it.
    let kind = if number < PDUS / 2 { number / 100 % 3 } else { number % 3 };
    match kind {
        0 => script.send(nop, &[]),
        1 => script.send(NopIn { transfer_tag: TransferTag(number), ..nop }, &[]),
        _ => script.send(
            AsyncMessage { event: AsyncEvent::VENDOR, numbering, ..Default::default() },
            &[7; 100],
        ),
    }
    (numbering.stat_sn, (kind == 1).then_some(TransferTag(number)))
}

/// Keeps as many outstanding as the initiator allows, by the rules of RFC 7145 8.1.2, and serves it
/// meanwhile. Returns how many commands came.
fn flood(script: &mut Script) -> usize {
    let (mut outstanding, mut sent, mut commands) = (Vec::new(), 0, 0);
    while sent < PDUS || outstanding.iter().any(|(_, wanted): &(_, Option<_>)| wanted.is_some()) {
        while sent < PDUS && outstanding.len() < script.limit {
            outstanding.push(send_unasked(script, sent));
            sent += 1;
        }
        let pdu = script.next();
        let (exp_stat_sn, answered) = match pdu.request {
            Sent::NopOut(nop) => (nop.exp_stat_sn, Some(nop.transfer_tag)),
            _ => (pdu.command().exp_stat_sn, None),
        };
        outstanding.retain(|&(stat_sn, wanted)| match wanted {
            Some(_) => wanted != answered,
            None => !exp_stat_sn.is_after(stat_sn),
        });
        commands += usize::from(answered.is_none());
        script.answer(&pdu);
    }
    commands
}

/// Floods, and runs `meanwhile` until that is over. The session must then still work.
fn survive_flood(portal: &Portal, mut meanwhile: impl FnMut(&mut Disk)) -> usize {
    let (mut disk, mut script) = portal.open(WINDOW);
    let flooding = thread::spawn(move || (flood(&mut script), script));
    while !flooding.is_finished() {
        meanwhile(&mut disk);
    }
    let (commands, mut script) = flooding.join().unwrap();
    let serving = thread::spawn(move || script.serve());
    assert!(disk.read(0, SIZE).unwrap()[..] == portal.memory.contents().bytes);
    disk.close().unwrap();
    serving.join().unwrap();
    assert!(!portal.has_request(), "the initiator lost its connection");
    commands
}

#[test]
fn ten_thousand_unasked_pdus_never_drain_an_idle_initiators_receives() {
    for (profile, link) in SETTINGS {
        let wait = |disk: &mut Disk| assert!(disk.complete(Duration::from_millis(10)).is_none());
        assert_eq!(survive_flood(&Portal::new(profile, link), wait), 0);
    }
}

#[test]
fn ten_thousand_unasked_pdus_never_drain_a_busy_initiators_receives() {
    for (profile, link) in SETTINGS {
        let portal = Portal::new(profile, link);
        let (expected, mut offsets) =
            (portal.memory.contents().bytes.clone(), (0..SIZE).step_by(4096).cycle());
        let commands = survive_flood(&portal, |disk| {
            while disk.pending() < WINDOW as usize {
                let offset = offsets.next().unwrap() as u64;
                disk.submit(offset, Request::read(offset, 4096));
            }
            if let Some(done) = disk.complete(Duration::from_millis(10)) {
                assert!(done.result.unwrap().unwrap()[..] == expected[done.id as usize..][..4096]);
            }
        });
        assert!(commands > 100, "only {commands} commands came");
    }
}

/// The program makes no call, so nothing is replaced. The excess shows that this test can fail.
#[test]
fn the_posted_receives_hold_every_response_and_a_full_burst_but_not_much_more() {
    for (profile, link) in SETTINGS {
        let portal = Portal::new(profile, link);
        let (mut disk, mut script) = portal.open(WINDOW);
        (0..WINDOW).for_each(|id| disk.submit(id.into(), Request::read(0, 512)));
        let depth = if profile.is_some() { 10 } else { 64 };
        for _ in 0..depth {
            let pdu = script.next_command();
            script.answer(&pdu);
        }
        (0..script.limit).for_each(|_| _ = send_unasked(&mut script, 0));
        script.channel.flush(TIMEOUT).unwrap();

        let nop = NopIn { tag: TaskTag::RESERVED, ..NopIn::default() };
        for _ in 0..8 {
            let work = script.prepare(nop.into(), &[]);
            let _ = script.channel.submit(work, TIMEOUT);
        }
        let end = std::iter::repeat_with(|| script.channel.receive(TIMEOUT)).find_map(Result::err);
        assert_eq!(end.unwrap().status(), Some(Status::ReceiverNotReady));
    }
}

#[test]
fn an_unasked_logout_request_ends_the_session_cleanly() {
    for in_flight in [0, 4] {
        let portal = Portal::new(None, Link::Auto);
        let (mut disk, mut script) = portal.open(4);
        // When the target is busy, one more waits for the window, which opens after the request.
        let requests = if in_flight > 0 { in_flight + 1 } else { 0 };
        (0..requests).for_each(|id| disk.submit(id, Request::read(id * 512, 512)));
        thread::scope(|scope| {
            let target = scope.spawn(|| {
                let commands: Vec<_> = (0..in_flight).map(|_| script.next_command()).collect();
                let (event, numbering) = (AsyncEvent::LOGOUT_REQUESTED, script.numbering);
                script.send(
                    AsyncMessage { event, numbering, parameter3: 600, ..Default::default() },
                    &[],
                );
                commands.iter().for_each(|pdu| script.answer(pdu));
                let (pdu, logout) = loop {
                    let pdu = script.next();
                    match pdu.request {
                        Sent::LogoutRequest(logout) => break (pdu, logout),
                        Sent::NopOut(_) => script.answer(&pdu),
                        other => panic!("{other:?} came after the request"),
                    }
                };
                assert_eq!(logout.reason, LogoutReason::CLOSE_SESSION);
                assert!(logout.exp_stat_sn.lead_over(numbering.stat_sn) > in_flight as i32);
                script.answer(&pdu);
                script.await_disconnection();
            });
            let mut finished = 0;
            while !target.is_finished() {
                finished += disk
                    .complete(Duration::from_millis(10))
                    .map_or(0, |done| u64::from(done.result.is_ok()));
            }
            assert_eq!(finished, in_flight);
            assert!(in_flight > 0 || !portal.has_request(), "an idle initiator came back");

            scope.spawn(|| portal.accept(4).serve());
            assert!(disk.read(0, 512).unwrap()[..] == portal.memory.contents().bytes[..512]);
            assert_eq!(
                disk.complete(None).map(|done| done.result.is_ok()),
                (in_flight > 0).then_some(true)
            );
            disk.close().unwrap();
        });
    }
}
