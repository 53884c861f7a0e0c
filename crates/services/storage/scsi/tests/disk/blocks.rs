//! Reading, writing and verifying, and their residuals.

use softrdma_scsi::{Cdb, MAX_TRANSFER, Residual, Sense, Transfer};

use crate::memory::{Call, Memory};
use crate::session::{BLOCK, LUN, Session, blocks, cdb, check, hex, verdict};

pub fn disk(capacity: u64) -> (Memory, Session) {
    let memory = Memory::new(capacity);
    let session = Session::new(&memory.target(), "a");
    (memory, session)
}

#[test]
fn every_size_of_cdb_names_the_same_blocks() {
    let (memory, session) = disk(1024);
    let places = [
        "000102 02",
        "00 00000102 00 0002",
        "00 00000102 00000002",
        "00 0000000000000102 00000002",
    ];
    for (value, (read, place)) in (1..).zip([0x08, 0x28, 0xa8, 0x88].into_iter().zip(places)) {
        let data = blocks(&[value, value + 10]);
        session.send(cdb(&format!("{:02x} {place}", read + 2)), &data).unwrap();
        assert_eq!(
            memory.state().bytes[0x101 * BLOCK..0x105 * BLOCK],
            blocks(&[0, value, value + 10, 0])
        );
        assert_eq!(session.ask(cdb(&format!("{read:02x} {place}"))), Ok(data));
    }
    assert_eq!(session.ask(cdb("08 000000 00")).unwrap().len(), 256 * BLOCK);
}

#[test]
fn addresses_and_counts_are_bounded() {
    let (_, session) = disk(1 << 20);
    let most = (MAX_TRANSFER / BLOCK) as u32;
    assert_eq!(session.read((1 << 20) - 1, 1), Ok(vec![0]));
    assert_eq!(session.read((1 << 20) - 1, 2), check(Sense::LBA_OUT_OF_RANGE));
    assert_eq!(session.read(u64::MAX, 2), check(Sense::LBA_OUT_OF_RANGE));
    assert_eq!(session.read(0, most).unwrap().len(), most as usize);
    assert_eq!(session.read(0, most + 1), check(Sense::bad_cdb_field(10, 7)));
    for count in [0, 0x1_0000] {
        assert_eq!(
            session.send(Cdb::write_same(0, count, false), &blocks(&[1])),
            check(Sense::bad_cdb_field(10, 7))
        );
    }
}

#[test]
fn unknown_commands_and_flags_are_refused_with_a_pointer() {
    let (_, session) = disk(8);
    assert_eq!(session.ask(cdb("c0")), check(Sense::INVALID_OPCODE));
    assert_eq!(session.ask(cdb("9e 1f")), check(Sense::bad_cdb_field(1, 4)));
    assert_eq!(session.ask(cdb("28 20 00000000 00 0001 00")), check(Sense::bad_cdb_field(1, 5)));
    let (response, _) =
        session.exchange(LUN, cdb("28 00 00000000 00 0001 04"), Transfer::In(BLOCK), &[]);
    assert_eq!(response.sense, hex("70 00 05 00000000 0a 00000000 2400 00 ca 0009"));
    assert_eq!(response.residual, Residual::Underflow(512));
}

#[test]
fn residuals_compare_the_command_with_what_was_expected() {
    let (_, session) = disk(8);
    for (cdb, expected, moved, residual) in [
        (Cdb::read(0, 1), Transfer::In(512), 512, Residual::None),
        (Cdb::read(0, 1), Transfer::In(600), 512, Residual::Underflow(88)),
        (Cdb::read(0, 1), Transfer::In(200), 200, Residual::Overflow(312)),
        (Cdb::read(0, 1), Transfer::Out(512), 0, Residual::Overflow(512)),
        (Cdb::inquiry(255), Transfer::In(255), 96, Residual::Underflow(159)),
        (Cdb::inquiry(36), Transfer::In(36), 36, Residual::None),
        (Cdb::inquiry(255), Transfer::In(36), 36, Residual::Overflow(60)),
    ] {
        let (response, data) = session.exchange(LUN, cdb, expected, &[]);
        assert_eq!((verdict(&response), data.len(), response.residual), (Ok(()), moved, residual));
    }
}

#[test]
fn a_write_takes_only_whole_blocks_that_it_names() {
    let (_, session) = disk(8);
    let write = |lba, count, expected| {
        let (response, _) =
            session.exchange(LUN, Cdb::write(lba, count, false), expected, &blocks(&[1, 1]));
        (verdict(&response), response.residual)
    };
    let mismatch = || check(Sense::INVALID_FIELD_IN_COMMAND_UNIT);
    assert_eq!(write(0, 1, Transfer::Out(1024)), (Ok(()), Residual::Underflow(512)));
    assert_eq!(write(2, 2, Transfer::Out(512)), (Ok(()), Residual::Overflow(512)));
    assert_eq!(write(4, 2, Transfer::Out(700)), (mismatch(), Residual::Overflow(324)));
    assert_eq!(write(6, 1, Transfer::In(512)).0, mismatch());
    assert_eq!(session.read(0, 8), Ok(vec![1, 0, 1, 0, 0, 0, 0, 0]));
}

#[test]
fn only_commands_that_promise_it_flush() {
    use Call::{Flush, Read, Write};
    let (memory, session) = disk(8);
    let calls = |command: &str, data: &[u8]| {
        session.send(cdb(command), &blocks(data)).unwrap();
        memory.take_calls()
    };
    assert_eq!(calls("2a 00 00000000 00 0001", &[1]), [Write]);
    assert_eq!(calls("2a 08 00000000 00 0001", &[1]), [Write, Flush]);
    assert_eq!(calls("28 08 00000000 00 0001", &[]), [Flush, Read]);
    assert_eq!(calls("2e 00 00000000 00 0001", &[1]), [Write, Flush, Read]);
    assert_eq!(calls("89 08 0000000000000000 00000001", &[1, 2]), [Read, Write, Flush]);
    assert_eq!(calls("35", &[]), [Flush]);
    assert_eq!(calls("91 02", &[]), [Flush]);
    assert_eq!(calls("1b 00 0000 00", &[]), [Flush]);
    assert_eq!(calls("1b 00 0000 01", &[]), []);

    session.select(0x08, |page| page[2] = 0).unwrap();
    assert_eq!(memory.take_calls(), [Flush]);
    assert_eq!(calls("2a 00 00000000 00 0001", &[1]), [Write, Flush]);
    assert_eq!(calls("41 00 00000000 00 0002", &[1]), [Write, Flush]);
}

#[test]
fn a_miscompare_gives_its_offset_and_writes_nothing() {
    let (memory, session) = disk(2048);
    memory.state().bytes[1500 * BLOCK + 7] = 1;
    let at = |offset| check(Sense::MISCOMPARE.at(offset));
    assert_eq!(
        session.send(cdb("2f 02 00000001 00 0700"), &blocks(&[0; 0x700])),
        at(1499 * 512 + 7)
    );
    assert_eq!(session.send(cdb("2f 06 00000001 00 0700"), &blocks(&[0])), at(1499 * 512 + 7));
    assert_eq!(session.send(cdb("2f 06 00000000 00 0500"), &blocks(&[0])), Ok(()));
    assert_eq!(session.compare_and_write(1500, 0, 9), at(7));
    assert!(!memory.take_calls().contains(&Call::Write));
}

#[test]
fn long_commands_work_in_small_pieces() {
    let (memory, session) = disk(1 << 21);
    session.send(Cdb::write_same(1, 1001, true), &blocks(&[7])).unwrap();
    assert_eq!(
        memory.state().bytes[..1003 * BLOCK],
        blocks(&[&[0][..], &[7; 1001], &[0]].concat())
    );
    session.send(cdb("93 01 0000000000000002 00000001"), &[]).unwrap();
    assert_eq!(session.read(1, 3), Ok(vec![7, 0, 7]));

    session.send(Cdb::write_same(0, 0xffff, false), &blocks(&[7])).unwrap();
    session.send(cdb("2f 00 00000000 00 ffff"), &[]).unwrap();
    // This storage cannot unmap after all, so zeros are written.
    let (unmap, list) = Cdb::unmap(1, 1 << 20);
    session.send(unmap, &list).unwrap();
    assert_eq!(session.read(0, 2), Ok(vec![7, 0]));
    assert_eq!(memory.state().longest_call, 256 << 10);
}

#[test]
fn a_bad_unmap_list_changes_nothing() {
    let (memory, session) = disk(1 << 21);
    let unmap = |header: &str, second: &str| {
        let list = hex(&format!(
            "{header} 00000000  0000000000000000 00000001 00000000  {second} 00000000"
        ));
        session.send(cdb("42 00 00000000 00 0028"), &list)
    };
    assert_eq!(unmap("0026 0020", "0000000000200000 00000001"), check(Sense::LBA_OUT_OF_RANGE));
    assert_eq!(unmap("0026 0020", "0000000000000000 00100000"), check(Sense::bad_parameter(32)));
    assert_eq!(
        unmap("0026 0030", "0000000000000000 00000001"),
        check(Sense::PARAMETER_LIST_LENGTH)
    );
    assert_eq!(memory.take_calls(), []);
}
