//! Several targets on one portal, and changes to them while they are served.

use softrdma_iscsi::TaskTag;
use softrdma_iscsi::TransferTag;
use softrdma_iscsi::chap::InitiatorAuth;
use softrdma_iscsi::pdu::*;
use softrdma_iscsi::text::Keys;
use softrdma_iser_target::{Allowed, TargetConfig};
use softrdma_scsi::{Cdb, Sense, Status, parse_luns};

use crate::initiator::Initiator;
use crate::rig::{self, Rig, TARGET, pattern, wait_until};
use crate::wire::{BOTH, Transport};

const OTHER: &str = "iqn.2000-01.com.example:other";

fn only(name: &str) -> Vec<Allowed> {
    vec![Allowed::Name(name.parse().unwrap())]
}

impl Initiator {
    fn condition(&mut self, lun: u16) -> Option<Sense> {
        self.start(lun, Cdb::TEST_UNIT_READY, &[], 0);
        Sense::parse(&self.finish().sense)
    }

    /// The names that discovery gives, with the parts that they came in.
    fn discover(rig: &Rig, name: &str, secrets: Option<&str>) -> (Vec<String>, usize) {
        let mut initiator = Self::connect(rig, Transport::Tcp);
        let security = LoginRequest {
            stage: Stage::SECURITY,
            next_stage: Stage::FULL_FEATURE,
            ..initiator.login_request()
        };
        let mut keys = Keys::new();
        keys.push("InitiatorName", name);
        keys.push("SessionType", "Discovery");
        let mut auth = InitiatorAuth::start(secrets.map(|it| it.parse().unwrap()), &mut keys);
        loop {
            let offer = String::from_utf8(std::mem::take(&mut keys).encode()).unwrap();
            let response = initiator.exchange(security, &offer);
            assert_eq!(response.status, LoginStatus::SUCCESS);
            if response.transits {
                break;
            }
            auth.step(&initiator.keys, &mut keys).unwrap();
        }
        let transfer_tag = TransferTag::RESERVED;
        let mut request =
            TextRequest { is_immediate: true, is_final: true, transfer_tag, ..Default::default() };
        initiator.send(request, b"SendTargets=All\0");
        let mut names = Vec::new();
        for parts in 1.. {
            let received = initiator.receive();
            let Response::TextResponse(response) = received.pdu else { panic!("no text") };
            assert!(received.data.len() <= 8192 && response.continues != response.is_final);
            let keys = Keys::parse(&received.data).unwrap();
            names.extend(keys.iter().filter(|it| it.0 == "TargetName").map(|it| it.1.to_owned()));
            if response.is_final {
                return (names, parts);
            }
            request.transfer_tag = response.transfer_tag;
            initiator.send(request, &[]);
        }
        unreachable!()
    }
}

#[test]
fn nothing_that_an_initiator_sends_reaches_another_targets_disks() {
    use TaskFunction as F;
    let (mut rig, (mut other, hidden)) = (Rig::new(), rig::target(OTHER));
    other.access.allowed = only("iqn.other");
    let disk = other.disks.remove(&1).unwrap();
    other.disks.insert(2, disk);
    rig.reload(|targets| targets.push(other));
    let mut owner = Initiator::connect(&rig, Transport::Tcp);
    assert_eq!(
        owner.log_in(&format!("InitiatorName=iqn.other TargetName={OTHER}")),
        LoginStatus::SUCCESS
    );
    assert_eq!([0, 2].map(|lun| owner.condition(lun)), [Some(Sense::RESET); 2]);

    for transport in BOTH {
        let status = Initiator::connect(&rig, transport).log_in(&format!("TargetName={OTHER}"));
        assert_eq!(status, LoginStatus::AUTHORIZATION_FAILED);
        // It even has the owner's ISID.
        let mut stranger = Initiator::connect(&rig, transport);
        stranger.isid = owner.isid;
        assert_eq!(stranger.log_in("InitiatorName=iqn.other"), LoginStatus::SUCCESS);
        for lun in (0..4).chain([255, 256, 258, 16383]) {
            stranger.condition(lun);
            stranger.start_write(lun, 0, &pattern(1, 512));
            assert_eq!(stranger.finish().status == Status::GOOD.0, lun < 2);
            for function in [F::ABORT_TASK_SET, F::CLEAR_TASK_SET, F::LOGICAL_UNIT_RESET] {
                stranger.manage(function, lun, TaskTag::RESERVED);
                assert_eq!(stranger.outcome() == TaskOutcome::COMPLETE, lun < 2);
            }
        }
        for function in [F::TARGET_WARM_RESET, F::TARGET_COLD_RESET] {
            stranger.manage(function, 0, TaskTag::RESERVED);
            assert_eq!(stranger.outcome(), TaskOutcome::COMPLETE);
        }
        assert!(stranger.last_words().is_empty());
        assert_eq!([0, 2].map(|lun| owner.condition(lun)), [None; 2]);
    }
    assert!(hidden.iter().all(|disk| disk.calls() == 0));
}

#[test]
fn discovery_shows_an_initiator_only_what_it_could_log_in_to() {
    let mut rig = Rig::new();
    rig.reload(|targets| {
        for (name, allowed, secrets) in [
            ("iqn.anns", only("iqn.ann"), ""),
            ("iqn.far", vec![Allowed::Network("192.0.2.0/24".parse().unwrap())], ""),
            ("iqn.one", Vec::new(), "initiator user first"),
            ("iqn.three", Vec::new(), "initiator else x\ninitiator user first"),
            ("iqn.two", Vec::new(), "initiator user second"),
        ] {
            let mut target = TargetConfig::new(name.parse().unwrap(), Vec::new()).unwrap();
            (target.access.allowed, target.access.secrets) = (allowed, secrets.parse().ok());
            targets.push(target);
        }
    });
    let shown = |name, secrets| Initiator::discover(&rig, name, secrets).0;
    assert_eq!(shown("iqn.bob", None), [TARGET]);
    assert_eq!(shown("iqn.ann", None), [TARGET, "iqn.anns"]);
    assert_eq!(shown("iqn.bob", Some("initiator user first")), [TARGET, "iqn.one", "iqn.three"]);
    assert_eq!(shown("iqn.bob", Some("initiator user second")), [TARGET, "iqn.two"]);
}

#[test]
fn a_long_list_of_targets_comes_in_parts() {
    let (mut rig, names) = (Rig::new(), Vec::from_iter((0..255).map(|n| format!("iqn.{n:080}"))));
    let target = |name: &String| TargetConfig::new(name.parse().unwrap(), Vec::new()).unwrap();
    rig.reload(|targets| *targets = names.iter().map(target).collect());
    assert_eq!(Initiator::discover(&rig, "iqn.ann", None), (names, 4));
}

#[test]
fn a_reload_tells_of_disks_and_flushes_one_that_goes_after_its_last_write() {
    let mut rig = Rig::new();
    let mut initiator = Initiator::new(&rig, Transport::Iser, "");
    rig.reload(|_| {});
    assert_eq!([0, 1].map(|lun| initiator.condition(lun)), [None; 2]);

    let disk = rig.disks[1].clone();
    let gate = disk.gate.write();
    initiator.start_write(1, 0, &pattern(1, 512));
    wait_until(|| disk.calls() == 1);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            rig.reload(|targets| {
                targets[0].disks.remove(&1);
                targets[0].disks.insert(7, rig::target(OTHER).0.disks[&0].clone());
            })
        });
        while initiator.condition(0) != Some(Sense::LUNS_CHANGED) {}
        assert_eq!((initiator.condition(1), disk.flushes()), (Some(Sense::NO_SUCH_UNIT), 0));
        drop(gate);
        assert_eq!(initiator.finish().status, Status::GOOD.0);
    });
    assert_eq!(disk.flushes(), 1);
    initiator.start(0, Cdb::report_luns(64), &[], 64);
    let luns = parse_luns(&initiator.finish().data).unwrap();
    assert_eq!(Vec::from_iter(luns.iter().flat_map(|lun| lun.number())), [0, 7]);
    assert_eq!([0, 7, 7].map(|lun| initiator.condition(lun)), [None, Some(Sense::RESET), None]);
}

#[test]
fn a_write_whose_disk_goes_before_its_data_come_is_refused() {
    let mut rig = Rig::new();
    let mut initiator = Initiator::new(&rig, Transport::Tcp, "ImmediateData=No");
    initiator.start_write(1, 0, &pattern(1, 512));
    rig.reload(|targets| _ = targets[0].disks.remove(&1));
    assert_eq!(Sense::parse(&initiator.finish().sense), Some(Sense::NO_SUCH_UNIT));
    assert_eq!(rig.disks[1].calls(), 0);
}

#[test]
fn a_reload_ends_the_sessions_that_are_no_longer_admitted() {
    let changes: [fn(&mut Vec<TargetConfig>); 3] = [
        |targets| targets[0].access.allowed = only("iqn.other"),
        |targets| targets[0].access.secrets = "initiator a b".parse().ok(),
        |targets| targets[0] = rig::target(OTHER).0,
    ];
    for change in changes {
        let mut rig = Rig::new();
        let mut initiator = Initiator::new(&rig, Transport::Iser, "");
        rig.reload(|targets| targets[0].access.allowed = only("iqn.test"));
        initiator.ping();
        rig.reload(change);
        assert!(initiator.last_words().is_empty());
    }
}
