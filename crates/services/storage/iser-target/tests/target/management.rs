use softrdma_iscsi::pdu::*;
use softrdma_iscsi::{Lun, TaskTag};
use softrdma_scsi::{Cdb, Sense, SenseKey, Status};

use crate::initiator::Initiator;
use crate::rig::{Rig, pattern, wait_until};
use crate::wire::{BOTH, Transport};

impl Initiator {
    pub fn manage(&mut self, function: TaskFunction, lun: u16, referenced_tag: TaskTag) {
        let Self { cmd_sn, exp_stat_sn, .. } = *self;
        let request =
            TaskRequest { is_immediate: true, function, cmd_sn, exp_stat_sn, ..Default::default() };
        let (lun, referenced_cmd_sn) = (Lun::new(lun).unwrap(), cmd_sn.advance(u32::MAX));
        self.send(TaskRequest { lun, referenced_tag, referenced_cmd_sn, ..request }, &[]);
    }

    #[track_caller]
    pub fn outcome(&mut self) -> TaskOutcome {
        match self.receive().pdu {
            Response::TaskResponse(response) => response.outcome,
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn an_abort_is_answered_only_when_the_write_has_left_the_disk() {
    use TaskFunction as F;
    for transport in BOTH {
        for function in [F::ABORT_TASK, F::ABORT_TASK_SET, F::CLEAR_TASK_SET, F::LOGICAL_UNIT_RESET]
        {
            let rig = Rig::new();
            let mut initiator = Initiator::new(&rig, transport, "");
            let gate = rig.disks[0].gate.write();
            let tag = initiator.start_write(0, 0, &pattern(1, 512));
            wait_until(|| rig.disks[0].calls() == 1);
            initiator.manage(function, 0, tag);
            initiator.ping();
            drop(gate);
            assert_eq!(initiator.outcome(), TaskOutcome::COMPLETE);
            initiator.ping();
            assert_eq!(initiator.window(), 128);
        }
    }
}

#[test]
fn a_write_that_is_aborted_before_its_data_come_changes_nothing() {
    let rig = Rig::new();
    let mut initiator = Initiator::new(&rig, Transport::Tcp, "ImmediateData=No");
    let tag = initiator.start_write(0, 0, &pattern(1, 512));
    let Response::ReadyToTransfer(r2t) = initiator.receive().pdu else { panic!("no R2T") };
    initiator.manage(TaskFunction::ABORT_TASK, 0, tag);
    let late =
        DataOut { is_final: true, tag, transfer_tag: r2t.transfer_tag, ..Default::default() };
    initiator.send(late, &pattern(1, 512));
    assert_eq!(initiator.outcome(), TaskOutcome::COMPLETE);
    initiator.ping();
    assert_eq!(rig.disks[0].calls(), 0);
}

#[test]
fn a_command_right_behind_a_reset_survives_it_and_other_sessions_hear_of_it() {
    let rig = Rig::new();
    let [mut first, mut second] = BOTH.map(|transport| Initiator::new(&rig, transport, ""));
    first.manage(TaskFunction::TARGET_WARM_RESET, 0, TaskTag::RESERVED);
    first.start(1, Cdb::inquiry(36), &[], 36);
    assert_eq!(first.outcome(), TaskOutcome::COMPLETE);
    assert_eq!(first.finish().status, Status::GOOD.0);
    second.start(1, Cdb::TEST_UNIT_READY, &[], 0);
    assert_eq!(Sense::parse(&second.finish().sense).unwrap().key, SenseKey::UNIT_ATTENTION);
}

#[test]
fn a_task_management_request_cannot_be_aborted() {
    let rig = Rig::new();
    let mut initiator = Initiator::new(&rig, Transport::Tcp, "");
    let gate = rig.disks[0].gate.write();
    let tag = initiator.start_write(0, 0, &pattern(1, 512));
    wait_until(|| rig.disks[0].calls() == 1);
    initiator.manage(TaskFunction::ABORT_TASK, 0, tag);
    initiator.manage(TaskFunction::ABORT_TASK, 0, TaskRequest::default().tag);
    assert_eq!(initiator.outcome(), TaskOutcome::REJECTED);
    drop(gate);
    assert_eq!(initiator.outcome(), TaskOutcome::COMPLETE);
}

#[test]
fn a_cold_reset_ends_every_connection() {
    let rig = Rig::new();
    let [mut first, mut second] = BOTH.map(|transport| Initiator::new(&rig, transport, ""));
    second.manage(TaskFunction::TARGET_COLD_RESET, 0, TaskTag::RESERVED);
    assert_eq!(second.outcome(), TaskOutcome::COMPLETE);
    assert!(first.last_words().is_empty() && second.last_words().is_empty());
}

#[test]
fn what_cannot_be_done_is_named() {
    let rig = Rig::new();
    let mut initiator = Initiator::new(&rig, Transport::Tcp, "");
    for (function, lun, expected) in [
        (TaskFunction::ABORT_TASK, 0, TaskOutcome::NO_SUCH_TASK),
        (TaskFunction::LOGICAL_UNIT_RESET, 2, TaskOutcome::NO_SUCH_LUN),
        (TaskFunction::CLEAR_ACA, 0, TaskOutcome::NOT_SUPPORTED),
        (TaskFunction::TASK_REASSIGN, 0, TaskOutcome::REASSIGNMENT_NOT_SUPPORTED),
    ] {
        initiator.manage(function, lun, TaskTag(1));
        assert_eq!(initiator.outcome(), expected);
    }
}
