//! What a failing storage looks like to an initiator.

use std::io::ErrorKind;

use softrdma_scsi::{Cdb, Sense, Transfer};

use crate::blocks::disk;
use crate::memory::{Call, Memory};
use crate::session::{BLOCK, LUN, Session, blocks, check, done, hex};

#[test]
fn each_error_has_its_sense_and_block() {
    let (memory, session) = disk(8);
    for (error, sense) in [
        (ErrorKind::StorageFull, Sense::OUT_OF_SPACE),
        (ErrorKind::QuotaExceeded, Sense::OUT_OF_SPACE),
        (ErrorKind::ReadOnlyFilesystem, Sense::WRITE_PROTECTED),
        (ErrorKind::Other, Sense::WRITE_ERROR),
    ] {
        memory.state().fail = Some((Call::Write, error));
        assert_eq!(session.write(5, &[1]), check(sense.at(5)));
        assert_eq!(session.write(5, &[1]), Ok(()));
    }

    memory.state().fail = Some((Call::Read, ErrorKind::Other));
    let task = session.0.begin(LUN, &Cdb::read(3, 1), Transfer::In(BLOCK)).unwrap();
    let response = done(task.run(&[], &mut [0; BLOCK]));
    assert_eq!(response.sense, hex("f0 00 03 00000003 0a 00000000 1100 00 000000"));
    assert_eq!(response.data_in, 0, "the buffer's old bytes would leak");
}

#[test]
fn a_block_above_32_bits_is_named_only_in_descriptor_format() {
    let (memory, session) = disk(1 << 33);
    let failure = || {
        memory.state().fail = Some((Call::Write, ErrorKind::Other));
        session
            .exchange(LUN, Cdb::write(1 << 32, 1, false), Transfer::Out(BLOCK), &blocks(&[1]))
            .0
            .sense
    };
    assert_eq!(failure(), hex("70 00 03 00000000 0a 00000000 0c00 00 000000"));
    session.select(0x0a, |page| page[2] |= 0x04).unwrap();
    assert_eq!(failure(), hex("72 03 0c00 000000 0c  00 0a 80 00 0000000100000000"));
}

#[test]
fn no_flush_succeeds_after_one_has_failed() {
    let memory = Memory::new(8);
    let target = memory.target();
    let session = Session::new(&target, "a");
    memory.state().fail = Some((Call::Flush, ErrorKind::Other));
    for session in [&session, &session, &Session::new(&target, "b")] {
        assert_eq!(session.send(Cdb::synchronize_cache(), &[]), check(Sense::WRITE_ERROR));
    }
    assert_eq!(session.send(Cdb::write(0, 1, true), &blocks(&[1])), check(Sense::WRITE_ERROR));
    assert_eq!(target.flush().unwrap_err().to_string(), "writes to memory may be lost");
    assert_eq!(session.read(1, 1), Ok(vec![0]), "what is left can be rescued");
}

#[test]
fn sense_reads_as_text() {
    let text = |data: &str| Sense::parse(&hex(data)).unwrap().to_string();
    assert_eq!(text("72 07 2707"), "no space left on the target (data protect, 27/07)");
    assert_eq!(text("70 00 04 00000000 0a 00000000 4500"), "hardware error (45/00)");
}
