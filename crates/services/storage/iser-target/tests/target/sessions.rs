use std::time::Duration;

use softrdma_iscsi::TaskTag;
use softrdma_iscsi::chap::InitiatorAuth;
use softrdma_iscsi::pdu::*;
use softrdma_iscsi::text::Keys;
use softrdma_scsi::Status;

use crate::initiator::Initiator;
use crate::rig::{self, Rig, TARGET, pattern, wait_until};
use crate::wire::{BOTH, Transport, Wire};

const BRIEF: Duration = Duration::from_millis(50);

impl Initiator {
    #[track_caller]
    fn log_out(&mut self) {
        self.send(LogoutRequest { is_immediate: true, ..Default::default() }, &[]);
        let words = self.last_words();
        let [Response::LogoutResponse(response)] = words[..] else { panic!("{words:?}") };
        assert_eq!(response.outcome, LogoutOutcome::CLOSED);
    }
}

#[test]
fn a_login_that_cannot_succeed_says_why() {
    let rig = Rig::new();
    let usual = Initiator::connect(&rig, Transport::Tcp).login_request();
    let named = |rest: &str| format!("InitiatorName=a TargetName={TARGET} {rest}");
    for (request, offer, expected) in [
        (usual, "InitiatorName=a TargetName=b".into(), LoginStatus::TARGET_NOT_FOUND),
        (usual, "InitiatorName=a".into(), LoginStatus::MISSING_PARAMETER),
        (usual, "InitiatorName=\x1b[2J".into(), LoginStatus::INITIATOR_ERROR),
        (usual, named("SessionType=Other"), LoginStatus::SESSION_TYPE_NOT_SUPPORTED),
        (usual, named("RDMAExtensions=No"), LoginStatus::MISSING_PARAMETER),
        (usual, named("RDMAExtensions=Yes iSERHelloRequired=Yes"), LoginStatus::INITIATOR_ERROR),
        (usual, named(&"a=1 ".repeat(1000)), LoginStatus::INITIATOR_ERROR),
        (LoginRequest { tsih: 1, ..usual }, named(""), LoginStatus::NO_SUCH_SESSION),
        (LoginRequest { version_min: 1, ..usual }, named(""), LoginStatus::UNSUPPORTED_VERSION),
        (
            LoginRequest { stage: Stage::FULL_FEATURE, ..usual },
            named(""),
            LoginStatus::INITIATOR_ERROR,
        ),
    ] {
        let mut initiator = Initiator::connect(&rig, Transport::Iser);
        assert_eq!(initiator.exchange(request, &offer).status, expected, "{offer:.80}");
        assert!(initiator.last_words().is_empty());
    }
}

#[test]
fn chap_cannot_be_skipped() {
    let rig = Rig::with_secrets("initiator a b");
    let offer = format!("InitiatorName=a TargetName={TARGET} AuthMethod=CHAP,None");
    let mut initiator = Initiator::connect(&rig, Transport::Tcp);
    let hasty = LoginRequest { stage: Stage::SECURITY, ..initiator.login_request() };
    assert!(!initiator.exchange(hasty, &offer).transits);
    assert!(!initiator.exchange(hasty, "CHAP_A=5").transits);
    assert_eq!(initiator.exchange(hasty, "").status, LoginStatus::MISSING_PARAMETER);
    let status = Initiator::connect(&rig, Transport::Tcp).log_in("");
    assert_eq!(status, LoginStatus::AUTHENTICATION_FAILED);
}

#[test]
fn keys_may_continue_from_one_pdu_to_the_next() {
    let rig = Rig::new();
    for transport in BOTH {
        let mut initiator = Initiator::connect(&rig, transport);
        let last = initiator.login_request();
        initiator.exchange(LoginRequest { transits: false, continues: true, ..last }, "InitiatorN");
        assert!(initiator.exchange(last, "ame=a SessionType=Discovery ").transits);
        let text = TextRequest { is_immediate: true, ..Default::default() };
        initiator.send(TextRequest { continues: true, ..text }, b"SendTar");
        let Response::TextResponse(TextResponse { transfer_tag, .. }) = initiator.receive().pdu
        else {
            panic!("no text response");
        };
        initiator.send(TextRequest { is_final: true, transfer_tag, ..text }, b"gets=All\0");
        let expected = format!("TargetName={TARGET}\0TargetAddress={},1\0", rig.address);
        assert_eq!(initiator.receive().data, expected.as_bytes());
        initiator.start_read(0, 0, 512);
        assert!(
            matches!(initiator.last_words()[..], [Response::Reject(_)]),
            "discovery has no disks"
        );
    }
}

#[test]
fn an_initiator_may_declare_shorter_pdus_after_the_login() {
    let rig = Rig::new();
    let mut initiator = Initiator::new(&rig, Transport::Tcp, "");
    let text = TextRequest { is_immediate: true, is_final: true, ..Default::default() };
    let keys = b"MaxRecvDataSegmentLength=512\0InitiatorAlias=a\0MaxBurstLength=512\0Later=1\0";
    initiator.send(text, keys);
    assert_eq!(initiator.receive().data, b"MaxBurstLength=Reject\0Later=NotUnderstood\0");
    initiator.start_read(0, 0, 1024);
    assert_eq!([(); 2].map(|()| initiator.receive().data.len()), [512; 2]);
}

#[test]
fn a_snack_is_a_protocol_error_only_over_iser() {
    let rig = Rig::new();
    for (transport, reason) in [
        (Transport::Tcp, RejectReason::SNACK_REJECTED),
        (Transport::Iser, RejectReason::PROTOCOL_ERROR),
    ] {
        let mut initiator = Initiator::new(&rig, transport, "");
        initiator.send(Snack::default(), &[]);
        assert!(matches!(initiator.receive().pdu, Response::Reject(it) if it.reason == reason));
        initiator.ping();
    }
}

#[test]
fn sessions_are_capped_but_a_new_login_replaces_its_own_old_one() {
    let rig = Rig::with(rig::device(), |config| config.max_sessions = 2);
    let [mut first, mut second] = BOTH.map(|transport| Initiator::new(&rig, transport, ""));
    let log_in = |isid: Option<[u8; 6]>| {
        let mut initiator = Initiator::connect(&rig, Transport::Tcp);
        initiator.isid = isid.unwrap_or(initiator.isid);
        (initiator.log_in(""), initiator)
    };
    assert_eq!(log_in(None).0, LoginStatus::OUT_OF_RESOURCES);
    let (status, _heir) = log_in(Some(second.isid));
    assert!(status == LoginStatus::SUCCESS && second.last_words().is_empty());
    first.log_out();
    assert_eq!(log_in(None).0, LoginStatus::SUCCESS);
}

#[test]
fn a_login_that_is_not_authenticated_replaces_no_session() {
    let rig = Rig::with_secrets("initiator a b");
    let names = format!("InitiatorName=a TargetName={TARGET} ");
    let mut owner = Initiator::connect(&rig, Transport::Tcp);
    let request = LoginRequest { stage: Stage::SECURITY, ..owner.login_request() };
    let mut keys = Keys::parse(names.replace(' ', "\0").as_bytes()).unwrap();
    let mut proof = InitiatorAuth::start("initiator a b".parse().ok(), &mut keys);
    while !owner.exchange(request, &String::from_utf8(keys.encode()).unwrap()).transits {
        keys = Keys::new();
        proof.step(&owner.keys, &mut keys).unwrap();
    }

    let mut impostor = Initiator::connect(&rig, Transport::Tcp);
    impostor.exchange(request, &format!("{names} AuthMethod=CHAP"));
    impostor.exchange(request, "CHAP_A=5");
    let status = impostor.exchange(request, "CHAP_N=a CHAP_R=0x00").status;
    assert_eq!(status, LoginStatus::AUTHENTICATION_FAILED);
    owner.ping();
}

#[test]
fn a_replaced_sessions_write_lands_before_its_heirs() {
    let rig = Rig::new();
    let mut old = Initiator::new(&rig, Transport::Iser, "");
    let gate = rig.disks[0].gate.write();
    old.start_write(0, 0, &pattern(1, 512));
    wait_until(|| rig.disks[0].calls() == 1);
    let mut heir = Initiator::with_isid(&rig, old.isid);
    heir.start_write(0, 0, &pattern(2, 512));
    heir.round_trip(&rig, 1, &pattern(3, 512));
    assert_eq!(rig.disks[0].calls(), 1);
    drop(gate);
    assert_eq!(heir.finish().status, Status::GOOD.0);
    assert!(rig.disks[0].bytes.lock().unwrap().starts_with(&pattern(2, 512)));
}

#[test]
fn connections_that_do_not_log_in_keep_nobody_out() {
    let rig = Rig::with(rig::device(), |config| config.max_sessions = 2);
    let mut session = Initiator::new(&rig, Transport::Iser, "");
    let mut silent: Vec<_> = (0..65).map(|_| Wire::connect(&rig, Transport::Tcp)).collect();
    Initiator::new(&rig, Transport::Tcp, "").ping();
    assert!(silent[0].receive().is_none());
    session.ping();
}

#[test]
fn connections_that_a_stuck_disk_keeps_from_ending_are_capped() {
    let rig = Rig::with(rig::device(), |config| config.max_sessions = 1);
    let _gate = rig.disks[0].gate.write();
    for index in 0..1 + 128 {
        let mut initiator = Initiator::with_isid(&rig, [0x80; 6]);
        initiator.start_read(0, index * 512, 512);
        wait_until(|| rig.disks[0].calls() > index);
    }
    assert!(Wire::connect(&rig, Transport::Tcp).receive().is_none());
}

#[test]
fn a_first_burst_that_the_receives_cannot_hold_fails_the_login() {
    let rig = Rig::with(rig::device().set("profile", "minimal"), |_| {});
    let offer = "InitialR2T=No TargetRecvDataSegmentLength=512";
    let status = Initiator::connect(&rig, Transport::Iser).log_in(offer);
    assert_eq!(status, LoginStatus::INITIATOR_ERROR);
}

#[test]
fn many_sessions_work_at_once() {
    let rig = Rig::new();
    let mut all: Vec<_> = (0..100).map(|index| Initiator::new(&rig, BOTH[index % 2], "")).collect();
    for (index, initiator) in all.iter_mut().enumerate() {
        initiator.start_write(0, index << 16, &pattern(index, 1 << 16));
    }
    assert!(all.iter_mut().all(|initiator| initiator.finish().status == Status::GOOD.0));
    let expected: Vec<_> = (0..100).flat_map(|index| pattern(index, 1 << 16)).collect();
    assert!(rig.disks[0].bytes.lock().unwrap().starts_with(&expected));
}

#[test]
fn a_login_has_a_deadline() {
    let rig = Rig::with(rig::device(), |config| config.timeouts.login = BRIEF);
    assert!(Wire::connect(&rig, Transport::Tcp).receive().is_none());
}

#[test]
fn an_idle_initiator_is_pinged_and_a_silent_one_dropped() {
    for transport in BOTH {
        let rig = Rig::with(rig::device(), |config| config.timeouts.idle = BRIEF);
        let mut initiator = Initiator::connect(&rig, transport);
        initiator.log_in("");
        for _ in 0..3 {
            let Response::NopIn(ping) = initiator.receive().pdu else { panic!("no ping") };
            initiator.send(initiator.nop(TaskTag::RESERVED, ping.transfer_tag), &[]);
        }
        let rig = Rig::with(rig::device(), |it| [it.timeouts.idle, it.timeouts.ping] = [BRIEF; 2]);
        let mut silent = Initiator::connect(&rig, transport);
        silent.log_in("");
        assert!(matches!(silent.last_words()[..], [Response::NopIn(_)]));
    }
}

#[test]
fn at_shutdown_initiators_are_asked_to_log_out_and_served_until_they_do() {
    let rig = Rig::new();
    let all = BOTH.map(|transport| Initiator::new(&rig, transport, ""));
    let stopping = rig.stop();
    for mut initiator in all {
        let Response::AsyncMessage(message) = initiator.receive().pdu else { panic!("no request") };
        assert_eq!(message.event, AsyncEvent::LOGOUT_REQUESTED);
        initiator.round_trip(&rig, 0, &pattern(1, 65536));
        assert!(!stopping.is_finished());
        initiator.log_out();
    }
}

#[test]
fn shutdown_waits_for_the_disk_but_not_for_a_deaf_initiator() {
    let rig = Rig::with(rig::device(), |config| config.timeouts.logout = BRIEF);
    let mut initiator = Initiator::new(&rig, Transport::Iser, "");
    let gate = rig.disks[0].gate.write();
    initiator.start_write(0, 0, &pattern(1, 512));
    wait_until(|| rig.disks[0].calls() == 1);
    let stopping = rig.stop();
    assert!(matches!(initiator.last_words()[..], [Response::AsyncMessage(_)]));
    assert!(!stopping.is_finished());
    drop(gate);
}

#[test]
fn a_panic_in_a_worker_fails_its_command_alone() {
    let rig = Rig::new();
    let mut initiator = Initiator::new(&rig, Transport::Iser, "");
    rig.disks[0].panics.store(true, std::sync::atomic::Ordering::Relaxed);
    initiator.start_write(0, 0, &pattern(1, 512));
    assert_eq!(initiator.finish().status, Status::CHECK_CONDITION.0);
    initiator.round_trip(&rig, 0, &pattern(2, 512));
}
