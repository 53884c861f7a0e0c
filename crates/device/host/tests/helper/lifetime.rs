use std::collections::BTreeSet;
use std::io::Read;
use std::time::Duration;
use std::{fs, thread};

use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Signal, WaitOptions, getsid, kill_process, wait};
use softrdma_host::{Drops, PartingAck, status};
use softrdma_wire::{Aeth, Body, Gid, Headers, Packet, Psn, Qpn, Route, Service};

use crate::world::*;

#[test]
fn the_helper_keeps_nothing_of_its_starter_and_ends_with_its_last_client() {
    isolated(|| {
        assert_eq!((status().unwrap(), helpers()), (None, vec![]));
        let (mut reader, inheritable) = std::io::pipe().unwrap();
        fcntl_setfd(&inheritable, FdFlags::empty()).unwrap();
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
        let member = Member::on(ADDRESS);
        drop(inheritable);
        assert!(readable(&reader, Duration::ZERO) && reader.read(&mut [0]).unwrap() == 0);
        assert_eq!(wait(WaitOptions::NOHANG).unwrap_err(), Errno::CHILD);

        let helper = the_helper();
        let path = |name: &str| format!("/proc/{}/{name}", helper.as_raw_nonzero());
        let target = |name| fs::read_link(path(name)).unwrap().display().to_string();
        assert_eq!(
            ["cwd", "fd/1", "fd/2"].map(target),
            ["/", "/memfd:softrdma-null (deleted)", "/memfd:softrdma-null (deleted)"]
        );
        assert!(getsid(Some(helper)).unwrap().as_raw_nonzero().get() > 1);
        assert!(!fs::read_to_string(path("environ")).unwrap().contains("HOST_TEST"));
        let status_file = || fs::read_to_string(path("status")).unwrap();
        let ignored = status_file().split_once("SigIgn:\t").unwrap().1[..16].to_owned();
        let ignored = u64::from_str_radix(&ignored, 16).unwrap();
        let ignored: Vec<_> = (1..32).filter(|signal| ignored >> (signal - 1) & 1 == 1).collect();
        assert_eq!(ignored, [libc::SIGPIPE, libc::SIGXFSZ]);
        eventually(|| status_file().contains("State:\tS"), true);

        drop(member);
        eventually(helpers, vec![]);
        std::net::UdpSocket::bind((ADDRESS, 4791)).expect("the port is free again");
    });
}

#[test]
fn a_dead_processs_slot_is_reused_empty_and_its_neighbours_keep_theirs() {
    isolated(|| {
        let before = Member::on(ADDRESS);
        let (mut process, slot) = member_process(&[]);
        let after = Member::on(ADDRESS);
        let sender = Sender::to(ADDRESS);
        sender.send(&sender.packet(Qpn::new(u32::from(slot) << 14)));
        assert_eq!(host_status().processes, 3);
        process.kill().unwrap();
        process.wait().unwrap();

        let heir = Member::on(ADDRESS);
        assert_eq!((heir.slot().get(), host_status().processes), (slot, 3));
        assert!(!readable(&heir.socket, Duration::ZERO));
        sender.reaches([&before, &heir, &after]);
    });
}

#[test]
fn traffic_outlives_the_helper_and_the_next_one_takes_over() {
    isolated(|| {
        let mut members: Vec<_> = (0..6).map(|_| Member::on(ADDRESS)).collect();
        let mut elsewhere = Member::on("::1");
        let sender = Sender::to(ADDRESS);
        for _ in 0..3 {
            assert!(!readable(&members[0].membership, Duration::ZERO));
            kill_helper();
            members[0].await_helpers_death();
            // Without the fd store, this would renumber the group.
            members.remove(1);
            sender.reaches(&members);

            let waiting = sender.packet(members[2].slot().qpn(1));
            sender.send(&waiting);
            members[0].membership.rejoin().unwrap();
            members.extend((0..5).map(|_| Member::on(ADDRESS)));
            assert_eq!(members[2].receive(), waiting, "kept for one who has yet to rejoin");

            for member in members.iter_mut().chain([&mut elsewhere]) {
                member.membership.rejoin().unwrap();
            }
            sender.reaches(&members);
            Sender::to("::1").reaches([&elsewhere, &Member::on("::1")]);
            sender.send(b"garbage");
            eventually(|| host_status().drops, Drops { malformed: 1, ..Drops::default() });
        }
    });
}

#[test]
fn a_newcomer_waits_for_the_survivors_to_bring_the_group_back() {
    isolated(|| {
        let mut survivor = Member::on(ADDRESS);
        kill_helper();
        let newcomer = thread::spawn(|| Member::on(ADDRESS));
        eventually(|| status().unwrap().map(|status| status.processes), Some(1));
        survivor.membership.rejoin().unwrap();
        Sender::to(ADDRESS).reaches([&survivor, &newcomer.join().unwrap()]);
    });
}

#[test]
fn a_helper_that_ends_with_its_starters_pid_namespace_is_replaced() {
    isolated(|| {
        let (mut process, _) = member_process(&["--pid", "--fork", "--mount-proc"]);
        let mut member = Member::on(ADDRESS);
        drop(process.stdin.take());
        assert!(process.wait().unwrap().success());
        member.await_helpers_death();
        member.membership.rejoin().unwrap();

        // And the other way round: a client to which the helper has no process id.
        let (mut process, _) = member_process(&["--pid", "--fork", "--mount-proc"]);
        Sender::to(ADDRESS).reaches([&member]);
        assert!(process.wait().unwrap().success());
    });
}

#[test]
fn reports_never_wait_for_a_stopped_helper_and_none_is_lost() {
    isolated(|| {
        let mut membership = join();
        kill_process(the_helper(), Signal::STOP).unwrap();
        (0..5000).for_each(|_| membership.report_drops(&Drops { bad_crc: 1, ..Drops::default() }));
        kill_process(the_helper(), Signal::CONT).unwrap();
        // Its reply shows that the helper has caught up.
        let _socket = membership.socket(&address(ADDRESS)).unwrap();
        membership.report_drops(&Drops::default());
        eventually(|| host_status().drops.bad_crc, 5000);
    });
}

#[test]
fn simultaneous_joins_get_one_helper_and_different_slots() {
    isolated(|| {
        let joining: Vec<_> = (0..64).map(|_| thread::spawn(|| Member::on(ADDRESS))).collect();
        let members: Vec<_> = joining.into_iter().map(|thread| thread.join().unwrap()).collect();
        let slots: BTreeSet<_> = members.iter().map(|member| member.slot().get()).collect();
        assert_eq!(slots, (1..=64).collect());
        assert_eq!((helpers().len(), host_status().processes), (1, 64));
        Sender::to(ADDRESS).reaches(&members);
    });
}

#[test]
fn joining_works_while_helpers_come_and_go() {
    isolated(|| {
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let sender = Sender::to(ADDRESS);
                    (0..150).for_each(|_| sender.reaches([&Member::on(ADDRESS)]));
                });
            }
        });
        eventually(helpers, vec![]);
    });
}

#[test]
fn a_whole_parting_ack_is_sent_when_its_member_goes_even_by_a_later_helper() {
    isolated(|| {
        let mut peer = Member::on(ADDRESS);
        let gid = Gid::from(address(ADDRESS).ip);
        for (psn, is_torn) in [(1, true), (2, false), (3, false)] {
            let mut member = Member::on(ADDRESS);
            let body = Body::Acknowledge(Aeth::default());
            let ack = Headers::new(Service::Rc, peer.slot().qpn(5), Psn::new(psn), body);
            let PartingAck(mut bytes) = PartingAck::new(&Route::new(gid, gid), &ack);
            bytes[40] ^= u8::from(is_torn);
            rustix::io::pwrite(member.membership.parting_file(), &bytes, 0).unwrap();
            if psn == 3 {
                kill_helper();
                [&mut member, &mut peer].iter_mut().for_each(|it| it.membership.rejoin().unwrap());
            }
            drop(member);
            if !is_torn {
                assert_eq!(Packet::parse(&peer.receive()).unwrap().headers, ack);
            }
        }
    });
}
