//! Plain and persistent reservations.

use std::io::ErrorKind;

use softrdma_scsi::{Cdb, Management, Sense, Target};

use crate::concurrency::shared_disk;
use crate::memory::{Call, Memory};
use crate::session::{CONFLICT, Failed, LUN, Session, blocks, cdb, check, done, hex, verdict};

const REGISTER: u8 = 0;
pub const RESERVE: u8 = 1;
const RELEASE: u8 = 2;
const CLEAR: u8 = 3;
const PREEMPT: u8 = 4;
pub const PREEMPT_AND_ABORT: u8 = 5;

pub const WRITE_EXCLUSIVE: u8 = 1;
const EXCLUSIVE_ACCESS: u8 = 3;
const REGISTRANTS_ONLY: u8 = 5;
const ALL_REGISTRANTS: u8 = 7;

impl Session {
    pub fn reserve_out(
        &self,
        action: u8,
        kind: u8,
        key: u64,
        action_key: u64,
    ) -> Result<(), Failed> {
        let list = hex(&format!("{key:016x} {action_key:016x} 00000000 00 000000"));
        self.send(cdb(&format!("5f {action:02x} {kind:02x} 0000 00000018")), &list)
    }

    pub fn register(&self, key: u64) -> Result<(), Failed> {
        self.reserve_out(6, 0, 0, key)
    }

    /// With APTPL, as Linux always does.
    pub fn register_durably(&self, key: u64) -> Result<(), Failed> {
        self.send(
            cdb("5f 06 00 0000 00000018"),
            &hex(&format!("{:016x} {key:016x} 00000000 01 000000", 0)),
        )
    }

    /// The reply of PERSISTENT RESERVE IN, after its generation and length.
    pub fn reserve_in(&self, action: u8) -> Vec<u8> {
        self.ask(cdb(&format!("5e {action:02x} 0000000000 ffff"))).unwrap().split_off(8)
    }

    /// The holder's key and the type.
    fn reservation(&self) -> Option<(u8, u8)> {
        self.reserve_in(1).first_chunk::<16>().map(|data| (data[7], data[13]))
    }
}

/// Three registrants with keys 1, 2 and 3, of which the first has reserved.
fn cluster(kind: u8) -> (Target, [Session; 3]) {
    let target = Memory::new(8).target();
    let sessions = ["a", "b", "c"].map(|name| Session::new(&target, name));
    (1..).zip(&sessions).for_each(|(key, session)| session.register(key).unwrap());
    sessions[0].reserve_out(RESERVE, kind, 1, 0).unwrap();
    (target, sessions)
}

#[test]
fn a_plain_reservation_ends_with_its_nexus_or_a_reset() {
    let (_, target, [a, b]) = shared_disk();
    a.send(cdb("16"), &[]).unwrap();
    assert_eq!([b.ready(), b.send(cdb("56"), &[]), b.register(1), a.register(1)], [CONFLICT; 4]);
    assert!(b.ask(Cdb::inquiry(36)).is_ok());
    assert_eq!([b.send(cdb("17"), &[]), b.write(0, &[1])], [Ok(()), CONFLICT]);

    let again = Session::new(&target, "a");
    assert_eq!([b.ready(), again.send(cdb("56"), &[])], [Ok(()), Ok(())]);
    drop(a);
    assert_eq!(b.ready(), CONFLICT, "the old nexus took the new one's reservation along");
    b.0.manage(Management::ResetUnit(LUN)).unwrap();
    assert_eq!([b.ready(), b.ready()], [check(Sense::UNIT_RESET), Ok(())]);
}

#[test]
fn each_type_admits_the_right_initiators() {
    // Whether a registrant reads and writes, and then a stranger.
    for (kind, expected) in
        [(1, "r-r-"), (3, "----"), (5, "rwr-"), (6, "rw--"), (7, "rwr-"), (8, "rw--")]
    {
        let (target, [holder, registrant, _]) = cluster(kind);
        let access = |session: &Session| {
            assert_eq!(session.ready(), Ok(()));
            [(session.read(0, 1).map(drop), "r"), (session.write(0, &[1]), "w")]
                .map(
                    |(result, letter)| {
                        if result == CONFLICT { "-" } else { result.map(|()| letter).unwrap() }
                    },
                )
                .concat()
        };
        assert_eq!(access(&holder), "rw");
        assert_eq!(
            access(&registrant) + &access(&Session::new(&target, "d")),
            expected,
            "type {kind}"
        );
    }
}

#[test]
fn a_persistent_reservation_outlives_sessions_and_resets() {
    let (target, [a, b, _]) = cluster(WRITE_EXCLUSIVE);
    drop(a);
    b.0.manage(Management::ResetTarget).unwrap();
    assert_eq!(
        [b.ready(), b.write(0, &[1]), b.send(cdb("16"), &[])],
        [check(Sense::RESET), CONFLICT, CONFLICT]
    );
    assert_eq!(Session::new(&target, "a").write(0, &[1]), Ok(()));

    let other_path = Session(target.connect("iqn.2000-01.com.example:a", [9; 6]));
    assert_eq!([other_path.ready(), other_path.write(0, &[1])], [check(Sense::RESET), CONFLICT]);
}

#[test]
fn a_write_that_waits_for_its_data_obeys_a_new_reservation() {
    let (_, _, [a, b]) = shared_disk();
    let task = a.begin_write(0);
    b.register(1).and(b.reserve_out(RESERVE, WRITE_EXCLUSIVE, 1, 0)).unwrap();
    assert_eq!(verdict(&done(task.run(&blocks(&[1]), &mut []))), CONFLICT);
}

#[test]
fn wrong_keys_and_types_change_nothing() {
    let (_, [a, b, _]) = cluster(WRITE_EXCLUSIVE);
    assert_eq!(b.reserve_out(REGISTER, 0, 9, 7), CONFLICT);
    assert_eq!(b.reserve_out(RESERVE, WRITE_EXCLUSIVE, 2, 0), CONFLICT);
    assert_eq!(a.reserve_out(RESERVE, EXCLUSIVE_ACCESS, 1, 0), CONFLICT);
    assert_eq!(a.reserve_out(RELEASE, EXCLUSIVE_ACCESS, 1, 0), check(Sense::INVALID_RELEASE));
    assert_eq!(b.reserve_out(RELEASE, WRITE_EXCLUSIVE, 2, 0), Ok(()));
    assert_eq!(b.reserve_out(PREEMPT, WRITE_EXCLUSIVE, 2, 9), CONFLICT);
    assert_eq!(b.reserve_out(PREEMPT, WRITE_EXCLUSIVE, 2, 0), check(Sense::bad_parameter(8)));
    assert_eq!(b.reserve_out(PREEMPT, 2, 2, 1), check(Sense::bad_cdb_field(2, 7)));
    let keys = "00000003 00000018 0000000000000001 0000000000000002 0000000000000003";
    assert_eq!(a.ask(cdb("5e 00 0000000000 00ff")), Ok(hex(keys)));
    assert_eq!(a.reservation(), Some((1, WRITE_EXCLUSIVE)));
}

#[test]
fn each_change_tells_those_concerned() {
    let (lost, released, cleared) = (
        Sense::REGISTRATIONS_PREEMPTED,
        Sense::RESERVATIONS_RELEASED,
        Sense::RESERVATIONS_PREEMPTED,
    );
    // The type held; who acts, how, and on which key; the reservation after; the attentions.
    for (held, (actor, action, kind, key), after, attentions) in [
        (1, (0, RELEASE, 1, 0), None, [None; 3]),
        (5, (0, RELEASE, 5, 0), None, [None, Some(released), Some(released)]),
        (5, (0, REGISTER, 0, 0), None, [None, Some(released), Some(released)]),
        (7, (0, REGISTER, 0, 0), Some((0, ALL_REGISTRANTS)), [None; 3]),
        (1, (1, CLEAR, 0, 0), None, [Some(cleared), None, Some(cleared)]),
        (1, (1, PREEMPT, 1, 1), Some((2, WRITE_EXCLUSIVE)), [Some(lost), None, None]),
        (1, (1, PREEMPT, 5, 1), Some((2, REGISTRANTS_ONLY)), [Some(lost), None, Some(released)]),
        (1, (1, PREEMPT, 5, 3), Some((1, WRITE_EXCLUSIVE)), [None, None, Some(lost)]),
        (
            1,
            (0, PREEMPT, 3, 1),
            Some((1, EXCLUSIVE_ACCESS)),
            [None, Some(released), Some(released)],
        ),
        (7, (1, PREEMPT, 1, 1), Some((0, ALL_REGISTRANTS)), [Some(lost), None, None]),
        (7, (1, PREEMPT, 1, 0), Some((2, WRITE_EXCLUSIVE)), [Some(lost), None, Some(lost)]),
    ] {
        let (_, sessions) = cluster(held);
        sessions[actor].reserve_out(action, kind, actor as u64 + 1, key).unwrap();
        assert_eq!(
            sessions.each_ref().map(Session::ready),
            attentions.map(|sense| sense.map_or(Ok(()), check))
        );
        assert_eq!(sessions[0].reservation(), after);
    }
}

#[test]
fn full_status_names_each_port() {
    let (_, _, [a, _]) = shared_disk();
    a.register(7).and(a.reserve_out(RESERVE, EXCLUSIVE_ACCESS, 7, 0)).unwrap();
    let fixed = hex("0000000000000007 00000000 01 03 00000000 0001 00000030 45 00 002c");
    assert_eq!(
        a.reserve_in(3),
        [&fixed[..], b"iqn.2000-01.com.example:a,i,0x800000000001\0\0"].concat()
    );
}

#[test]
fn registrations_are_limited() {
    let target = Memory::new(8).target();
    let register = |key: u64| Session::new(&target, &format!("{key:0>199}")).register(key);
    (1..=128).try_for_each(register).unwrap();
    assert_eq!(register(129), check(Sense::TOO_MANY_REGISTRATIONS));
    assert_eq!(Session::new(&target, "a").reserve_in(3).len(), 128 * (28 + 244));
}

#[test]
fn aptpl_keeps_a_reservation_across_a_restart() {
    let (memory, _, [a, b]) = shared_disk();
    a.register(1)
        .and(b.register_durably(2))
        .and(a.reserve_out(RESERVE, WRITE_EXCLUSIVE, 1, 0))
        .unwrap();
    let entry = |head, name: &str| {
        [hex(head), format!("iqn.2000-01.com.example:{name}").into_bytes()].concat()
    };
    let first_version = [
        hex("01 0123456789abcdef 01"),
        entry("01 0000000000000001 800000000001 0019", "a"),
        entry("00 0000000000000002 800000000001 0019", "b"),
    ];
    assert_eq!(memory.state().record, first_version.concat());

    let restarted = memory.target();
    let [a, b] = ["a", "b"].map(|name| Session::new(&restarted, name));
    assert_eq!([a.write(0, &[1]), b.write(0, &[1])], [Ok(()), CONFLICT]);

    memory.state().fail = Some((Call::Save, ErrorKind::Other));
    assert_eq!(b.reserve_out(CLEAR, 0, 2, 0), check(Sense::WRITE_ERROR));
    assert_eq!(a.reservation(), Some((1, WRITE_EXCLUSIVE)));
    assert_eq!(memory.state().record, first_version.concat());

    b.register(2).unwrap();
    assert_eq!(Session::new(&memory.target(), "a").reserve_in(0), []);
}

#[test]
fn a_damaged_record_is_refused_and_another_disks_is_ignored() {
    let memory = Memory::new(8);
    memory.state().record = hex("01 0123456789abcdef 01 01");
    let error = Target::new("t", vec![Box::new(memory.clone())]).err().unwrap();
    assert_eq!(error.to_string(), "cannot serve memory: its saved reservations are damaged");
    memory.state().record = hex("01 1111111111111111 01  01 0000000000000001 800000000001 0001 78");
    assert_eq!(Session::new(&memory.target(), "a").write(0, &[1]), Ok(()));
}
