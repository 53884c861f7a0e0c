//! The target's side of two bugs from Linux's history.

use softrdma_iscsi::pdu::*;
use softrdma_iscsi::{TaskTag, TransferTag};
use softrdma_scsi::{Sense, SenseKey, Status};

use crate::initiator::Initiator;
use crate::rig::{self, Rig, TARGET, pattern};
use crate::wire::Transport;

#[test]
fn mebibyte_commands_and_two_part_responses_fit_every_adapter() {
    for profile in ["ocrdma", "connectx2", "minimal"] {
        for link in ["auto", "udp"] {
            let rig = Rig::with(rig::device().set("profile", profile).set("link", link), |_| {});
            let mut initiator = Initiator::new(&rig, Transport::Iser, "MaxBurstLength=16776192");
            assert_eq!(initiator.keys.get("TargetPortalGroupTag"), Some("1"));

            // More reads at once than `minimal` may have outstanding.
            let whole = pattern(1, 8 << 20);
            let parts = || (0..).step_by(1 << 20).zip(whole.chunks(1 << 20));
            parts().for_each(|(offset, part)| _ = initiator.start_write(0, offset, part));
            assert!(parts().all(|_| initiator.finish().status == Status::GOOD.0));
            assert!(*rig.disks[0].bytes.lock().unwrap() == whole, "{profile} {link}");
            let tags: Vec<_> =
                parts().map(|(at, _)| initiator.start_read(0, at, 1 << 20)).collect();
            let mut replies: Vec<_> = parts().map(|_| initiator.finish()).collect();
            replies.sort_by_key(|reply| tags.iter().position(|&tag| tag == reply.tag));
            assert!(replies.iter().zip(parts()).all(|(reply, (_, part))| reply.data == part));

            initiator.start_read(0, rig::DISK_SIZE, 512);
            assert_eq!(
                Sense::parse(&initiator.finish().sense).unwrap().key,
                SenseKey::ILLEGAL_REQUEST
            );
            initiator.send(Snack::default(), &[]);
            assert_eq!(initiator.receive().data, Snack::default().encode(0));
            let text = TextRequest { is_immediate: true, is_final: true, ..Default::default() };
            initiator.send(text, b"SendTargets=\0");
            assert!(
                initiator.receive().data.starts_with(format!("TargetName={TARGET}\0").as_bytes())
            );
        }
    }
}

#[test]
fn the_target_keeps_to_the_initiators_limit_on_unexpected_pdus() {
    let rig = Rig::new();
    let mut initiator = Initiator::new(&rig, Transport::Iser, "MaxOutstandingUnexpectedPDUs=4");
    let exp_stat_sn = initiator.exp_stat_sn;
    (0..12).for_each(|_| initiator.send(Snack { exp_stat_sn, ..Snack::default() }, &[]));
    for round in 0..4 {
        let stale = initiator.nop(TaskTag(1), TransferTag::RESERVED);
        assert!((0..3).all(|_| matches!(initiator.receive().pdu, Response::Reject(_))));
        if round < 3 {
            let Response::NopIn(ping) = initiator.receive().pdu else { panic!("no ping") };
            // What acknowledges nothing frees nothing.
            initiator.send(stale, &[]);
            assert!(matches!(initiator.receive().pdu, Response::NopIn(it) if it.tag == stale.tag));
            initiator.send(initiator.nop(TaskTag::RESERVED, ping.transfer_tag), &[]);
        }
    }
    initiator.ping();
}

/// The initiator's RNR retry count is 0, so one missing receive would end the connection.
#[test]
fn the_targets_receives_never_run_dry_within_its_window_and_its_declared_limit() {
    let offer = "InitialR2T=No FirstBurstLength=65536 MaxOutstandingUnexpectedPDUs=2";
    for profile in ["rxe", "minimal"] {
        let rig = Rig::with(rig::device().set("profile", profile), |_| {});
        let mut initiator = Initiator::new(&rig, Transport::Iser, offer);
        let (limit, data) =
            (initiator.number("MaxOutstandingUnexpectedPDUs", 0), pattern(1, 16384));
        assert!(limit >= 2);
        for _ in 0..10_000 / limit {
            (0..limit).for_each(|_| {
                initiator.send(initiator.nop(TaskTag(1), TransferTag::RESERVED), &[])
            });
            (0..limit).for_each(|_| _ = initiator.receive());
        }
        for _ in 0..20 {
            let (gate, window) = (rig.disks[0].gate.write(), initiator.window());
            (0..window).for_each(|_| _ = initiator.start_write(0, 0, &data));
            (0..limit).for_each(|_| {
                initiator.send(initiator.nop(TaskTag(1), TransferTag::RESERVED), &[])
            });
            (0..limit).for_each(|_| _ = initiator.receive());
            drop(gate);
            assert!((0..window).all(|_| initiator.finish().status == Status::GOOD.0));
        }
    }
}
