//! No input makes the disk or the parsers panic, or move more than was asked.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softrdma_scsi::{
    BlockLimits, Capacity, Cdb, Inquiry, Lun, Provisioning, Sense, SenseKey, SerialNumber, Status,
    Target, Transfer, is_write_protected, parse_luns,
};

use crate::memory::Memory;
use crate::session::{Session, cdb};

/// Mostly the small values that get past the first checks.
fn byte() -> impl Strategy<Value = u8> + Clone {
    prop_oneof![12 => Just(0), 4 => 0..9_u8, 1 => Just(24), 1 => Just(255), 1 => any::<u8>()]
}

/// One of the disk's commands, with other values in some of the bits that it reads.
fn command() -> impl Strategy<Value = Cdb> {
    let session = Session::new(&Memory::new(1).target(), "a");
    let listed = session.ask(cdb("a3 0c 00 00 0000 00001000")).unwrap();
    let starts: Vec<_> =
        listed[4..].chunks(8).map(|descriptor| (descriptor[0], descriptor[3])).collect();
    (prop::sample::select(starts), prop::array::uniform16(byte())).prop_map(
        |((code, action), mut bytes)| {
            (bytes[0], bytes[1]) = (code, bytes[1] ^ action);
            if code == 0x5f {
                bytes[5..10].copy_from_slice(&[0, 0, 0, 24, 0]);
            }
            Cdb(bytes)
        },
    )
}

fn transfer() -> impl Strategy<Value = Transfer> {
    let length = || prop_oneof![0..64_usize, (0..9_usize).prop_map(|blocks| blocks * 512)];
    prop_oneof![
        Just(Transfer::None),
        length().prop_map(Transfer::In),
        length().prop_map(Transfer::Out)
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn commands(steps in vec((0..2_usize, prop::bool::weighted(0.05), command(), transfer(), vec(byte(), 40)), 40)) {
        let memory = Memory::new(64);
        let target = memory.target();
        let sessions = ["a", "b"].map(|name| Session::new(&target, name));
        for (who, is_missing, cdb, expected, mut data) in steps {
            data.resize(expected.bytes(), 0);
            let (response, _) = sessions[who].exchange(Lun::new(is_missing.into()).unwrap(), cdb, expected, &data);
            let may_send = response.status == Status::GOOD && matches!(expected, Transfer::In(_));
            let room = if may_send { expected.bytes() } else { 0 };
            prop_assert!(response.data_in <= room);
            prop_assert!(response.sense.len() <= Sense::MAX_LENGTH);
            prop_assert_eq!(Sense::parse(&response.sense).is_some(), response.status == Status::CHECK_CONDITION);
        }
        // Whatever was saved can be read again.
        memory.target();
    }

    #[test]
    fn parameter_lists(code in prop::sample::select(&["15 10 0000", "55 10 000000000000", "42 00 000000000000"][..]), list in vec(byte(), 0..64)) {
        let session = Session::new(&Memory::new(64).target(), "a");
        session.send(cdb(&format!("{code} {:02x}", list.len())), &list).ok();
        prop_assert_eq!(session.ready(), Ok(()));
    }

    #[test]
    fn saved_reservations(rest in vec(byte(), 0..64)) {
        let memory = Memory::new(1);
        memory.state().record = [&[1][..], &0x0123_4567_89ab_cdef_u64.to_be_bytes(), &rest].concat();
        if let Ok(target) = Target::new("t", vec![Box::new(memory)]) {
            prop_assert!(Session::new(&target, "a").reserve_in(0).len() <= rest.len() / 17 * 8);
        }
    }

    #[test]
    fn replies(start in prop::sample::select(&[[0x70, 0], [0x72, 5], [0, 0x80], [0, 0xb0], [0, 0xb2]][..]), rest in vec(byte(), 0..64)) {
        let data = [&start[..], &rest].concat();
        let _ = (Sense::parse(&data), BlockLimits::parse(&data), Provisioning::parse(&data), is_write_protected(&rest));
        prop_assert!(SerialNumber::parse(&data).is_none_or(|number| !number.0.contains(char::is_control)));
        prop_assert!(parse_luns(&data).is_none_or(|luns| luns.len() * 8 < data.len()));
        prop_assert!(Capacity::parse(&rest).is_none_or(|disk| disk.blocks.checked_mul(disk.block_size.into()) > Some(0)));
        prop_assert!(Inquiry::parse(&data).is_none_or(|disk| !(disk.vendor + &disk.product).contains(char::is_control)));
    }

    #[test]
    fn sense_survives_both_formats(key in 0..16_u8, code: u16, information: Option<u32>, byte: u8, bit in 0..8_u8) {
        let mut sense = Sense::bad_cdb_field(byte, bit);
        (sense.key, sense.code, sense.information) = (SenseKey(key), code, information.map(u64::from));
        prop_assert_eq!(Sense::parse(&sense.fixed_format()), Some(sense));
        prop_assert_eq!(Sense::parse(&sense.descriptor_format()), Some(sense));
    }

    #[test]
    fn luns_keep_their_numbers(number: u16) {
        prop_assert_eq!(Lun::new(number).and_then(Lun::number), (number <= Lun::MAX).then_some(number));
    }
}
