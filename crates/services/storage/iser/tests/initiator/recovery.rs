//! The window, each command's key, and targets that fail or misbehave.

use std::thread;
use std::time::Duration;

use softrdma::{Link, Profile, Status as WorkStatus, Work};
use softrdma_iscsi::TaskTag;
use softrdma_iscsi::pdu::{CommandResponse, DataIn, NopIn, Reject, RejectReason, Residual};
use softrdma_iser::{Disk, ErrorKind, Request};
use softrdma_scsi::Status;

use crate::memory::Memory;
use crate::script::{Pdu, Portal, SIZE, Script, remote};
use crate::{TARGET, TIMEOUT, random_bytes};

/// Runs `target` while a read of the first block is under way, and returns how that went.
fn read_during(
    portal: &Portal,
    disk: &mut Disk,
    target: impl FnOnce() + Send,
) -> Result<(), softrdma_iser::Error> {
    thread::scope(|scope| {
        scope.spawn(target);
        disk.read(0, 512).map(|data| assert!(data[..] == portal.memory.contents().bytes[..512]))
    })
}

/// Takes a new login, and serves until the read has come again.
fn serve_again(portal: &Portal) -> Script {
    let mut script = portal.accept(8);
    loop {
        let pdu = script.next_command();
        script.answer(&pdu);
        if pdu.command().expected_length == 512 {
            script.channel.flush(TIMEOUT).unwrap();
            return script;
        }
    }
}

#[test]
fn commands_fill_the_window_and_wait_while_it_is_closed() {
    let portal = Portal::new(None, Link::Auto);
    let (mut disk, mut script) = portal.open(3);
    (0..100).for_each(|id| disk.submit(id, Request::read(id * 512, 512)));
    let first: Vec<_> = (0..3).map(|_| script.next_command()).collect();
    let closed = script.numbering;
    for pdu in &first {
        let (mut response, _) = script.run(pdu);
        (response.numbering.max_cmd_sn, script.numbering.max_cmd_sn) =
            (closed.max_cmd_sn, closed.max_cmd_sn);
        script.send(response, &[]);
    }
    (0..3).for_each(|_| drop(disk.complete(TIMEOUT).unwrap().result.unwrap()));

    // The answer to a ping follows whatever the initiator sent before, and `next` checks the window.
    let ping = NopIn {
        tag: TaskTag::RESERVED,
        transfer_tag: softrdma_iscsi::TransferTag(1),
        ..NopIn::default()
    };
    let target = thread::spawn(move || {
        script.send(NopIn { numbering: script.numbering, ..ping }, &[]);
        let pong = script.next();
        script.answer(&pong);
        script.numbering.max_cmd_sn = closed.max_cmd_sn.advance(2);
        script.send(
            NopIn { tag: TaskTag::RESERVED, numbering: script.numbering, ..NopIn::default() },
            &[],
        );
        script.serve();
    });
    assert_eq!(
        std::iter::from_fn(|| disk.complete(None)).filter(|done| done.result.is_ok()).count(),
        97
    );
    disk.close().unwrap();
    target.join().unwrap();
}

#[test]
fn a_key_opens_one_commands_buffer_one_way_until_its_response() {
    const LENGTH: usize = 16 << 10;
    // The command writes; the target writes; its offset; the command has finished.
    let misuses = [
        (false, true, 0, true),
        (true, false, 0, true),
        (false, false, 0, false),
        (true, true, 0, false),
        (false, true, 1, false),
        (true, false, 1, false),
    ];
    for profile in [None, Some(Profile::Minimal)] {
        for (command_writes, target_writes, offset, has_finished) in misuses {
            let portal = Portal::new(profile, Link::Auto);
            let (mut disk, mut script) = portal.open(8);
            let data = disk.device().allocate(LENGTH).unwrap();
            disk.submit(
                0,
                if command_writes { Request::write(0, data) } else { Request::read(0, LENGTH) },
            );
            let pdu = script.next_command();
            if has_finished {
                script.answer(&pdu);
                disk.complete(TIMEOUT).unwrap().result.unwrap();
            }
            let place = remote(pdu.header.write.xor(pdu.header.read).unwrap(), LENGTH + 1);
            let place = place.slice(offset, LENGTH as u64).unwrap();
            let buffer = script.channel.device().allocate(LENGTH).unwrap();
            let work =
                if target_writes { Work::write(buffer, place) } else { Work::read(buffer, place) };
            let outcome = script.channel.submit(work, TIMEOUT).unwrap().wait(TIMEOUT);
            assert_eq!(outcome.unwrap_err().status(), Some(WorkStatus::RemoteAccess));
        }
    }
}

#[test]
fn what_a_lost_connection_left_unfinished_is_sent_again_in_the_same_session() {
    let portal = Portal::new(None, Link::Auto);
    let (mut disk, mut script) = portal.open(8);
    let (bytes, isid) = (random_bytes(SIZE), script.isid);
    // Immediate data, and data that the target reads.
    let cuts = [0, 512, 4096, 100 << 10, 101 << 10, 3 << 20, SIZE];
    for cut in cuts.windows(2) {
        let data = disk.device().allocate_from(&bytes[cut[0]..cut[1]]).unwrap();
        disk.submit(0, Request::write(cut[0] as u64, data));
    }
    (0..4).for_each(|_| drop(script.next_command()));
    drop(script);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut script = portal.accept(8);
            assert_eq!(script.isid, isid);
            script.serve();
        });
        cuts.windows(2).for_each(|_| drop(disk.complete(None).unwrap().result.unwrap()));
        assert_eq!((disk.pending(), disk.logins()), (0, 2));
        disk.close().unwrap();
    });
    assert!(portal.memory.contents().bytes == bytes);
}

#[test]
fn a_target_that_breaks_the_protocol_costs_only_the_connection() {
    let violations: [fn(&mut Script, &Pdu); 5] = [
        |script, _| {
            script.channel.send(script.channel.device().allocate(40).unwrap(), TIMEOUT).unwrap()
        },
        |script, _| {
            script.channel.send(script.channel.device().allocate(20_000).unwrap(), TIMEOUT).unwrap()
        },
        |script, pdu| {
            script.send(DataIn { tag: pdu.command().tag, ..DataIn::default() }, &[0; 512])
        },
        |script, pdu| {
            let response = script.response(pdu);
            script.send(
                CommandResponse { tag: TaskTag(response.tag.0 + (1 << 20)), ..response },
                &[],
            );
        },
        |script, _| {
            script
                .send(Reject { reason: RejectReason::PROTOCOL_ERROR, ..Reject::default() }, &[1; 3])
        },
    ];
    let portal = Portal::new(None, Link::Auto);
    let (mut disk, mut script) = portal.open(8);
    for violate in violations {
        let target = || {
            let pdu = script.next_command();
            violate(&mut script, &pdu);
            script.await_disconnection();
            script = serve_again(&portal);
        };
        read_during(&portal, &mut disk, target).unwrap();
    }
}

#[test]
fn a_response_may_invalidate_only_its_own_key() {
    let portal = Portal::new(None, Link::Auto);
    let (mut disk, mut script) = portal.open(8);
    (0..3).for_each(|id| disk.submit(id, Request::read(0, 512)));
    let commands: Vec<_> = (0..3).map(|_| script.next_command()).collect();
    for (answered, closed) in [(0, 0), (1, 2)] {
        let (response, _) = script.run(&commands[answered]);
        let work = script
            .prepare(response.into(), &[])
            .invalidating(commands[closed].header.read.unwrap().key);
        script.channel.submit(work, TIMEOUT).unwrap();
    }
    assert!(disk.complete(TIMEOUT).unwrap().result.is_ok());
    let ending = thread::spawn(move || script.await_disconnection());
    while !ending.is_finished() {
        assert!(disk.complete(Duration::from_millis(10)).is_none());
    }
    ending.join().unwrap();
}

#[test]
fn a_busy_target_is_asked_again_but_a_short_transfer_or_a_rejection_is_an_error() {
    let portal = Portal::new(None, Link::Auto);
    let (mut disk, mut script) = portal.open(8);
    let busy = || {
        for Status(status) in [Status::BUSY, Status::TASK_SET_FULL, Status::TASK_ABORTED] {
            let pdu = script.next_command();
            let response = script.response(&pdu);
            script.send(CommandResponse { status, ..response }, &[]);
        }
        let pdu = script.next_command();
        script.answer(&pdu);
    };
    read_during(&portal, &mut disk, busy).unwrap();
    let short = || {
        let pdu = script.next_command();
        let response = script.response(&pdu);
        script.send(CommandResponse { residual: Residual::Underflow(12), ..response }, &[]);
    };
    assert!(
        read_during(&portal, &mut disk, short).unwrap_err().to_string().contains("off by 12 bytes")
    );
    let reject = || {
        let header = script.next_command().request.encode(0);
        script
            .send(Reject { reason: RejectReason::INVALID_PDU_FIELD, ..Reject::default() }, &header);
    };
    assert!(
        read_during(&portal, &mut disk, reject)
            .unwrap_err()
            .to_string()
            .ends_with("invalid pdu field")
    );
}

#[test]
fn nothing_is_sent_again_to_another_disk() {
    let shape = "smaller disk, or another block size";
    // The first command meets the unit attention.
    for (size, block_size, commands, cause) in
        [(SIZE / 2, 512, 2, shape), (SIZE, 4096, 2, shape), (SIZE, 512, 3, "serial number differs")]
    {
        let mut portal = Portal::new(None, Link::Auto);
        let (mut disk, script) = portal.open(8);
        drop(script);
        portal.memory = Memory::random(size);
        portal.memory.block_size = block_size;
        let target = || {
            let mut script = portal.accept(8);
            for _ in 0..commands {
                let pdu = script.next_command();
                script.answer(&pdu);
            }
            script.await_disconnection();
        };
        let error = read_during(&portal, &mut disk, target).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_disk_that_another_initiator_has_reserved_is_still_listed() {
    const MODE_SENSE: u8 = 0x1a;
    let portal = Portal::new(None, Link::Auto);
    thread::scope(|scope| {
        let listing = scope.spawn(|| portal.initiator.disks(portal.address(), TARGET));
        let mut script = portal.accept(8);
        loop {
            let pdu = script.next_command();
            if pdu.command().cdb[0] == MODE_SENSE {
                let (response, Status(status)) =
                    (script.response(&pdu), Status::RESERVATION_CONFLICT);
                break script.send(CommandResponse { status, ..response }, &[]);
            }
            script.answer(&pdu);
        }
        script.serve();
        assert_eq!(listing.join().unwrap().unwrap()[0].size(), SIZE as u64);
    });
}

#[test]
fn a_target_that_stays_away_fails_every_request_and_later_ones_start_afresh() {
    let mut portal = Portal::new(None, Link::Auto);
    portal.initiator = portal.initiator.timeout(Duration::from_secs(6)).queue_depth(2);
    let (mut disk, mut script) = portal.open(8);
    (0..50).for_each(|id| disk.submit(id, Request::read(0, 512)));
    // This target ignores the commands, so the initiator tries a new connection, which nobody accepts.
    script.next_command();
    let first = disk.complete(None).unwrap();
    script.await_disconnection();
    let rest = std::iter::from_fn(|| disk.complete(Duration::ZERO));
    let kinds: Vec<_> = rest.chain([first]).map(|done| done.result.unwrap_err().kind()).collect();
    assert_eq!(kinds, [ErrorKind::TimedOut; 50]);

    assert!(portal.has_request());
    while portal.has_request() {}
    let mut script = None;
    read_during(&portal, &mut disk, || script = Some(serve_again(&portal))).unwrap();
}
