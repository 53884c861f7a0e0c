//! What the disk says of itself, its modes, and unit attentions.

use softrdma_scsi::{
    BlockLimits, Capacity, Cdb, Inquiry, Lun, MAX_DISKS, Management, Provisioning, Sense, Storage,
    Target, TargetError, Transfer, is_write_protected, parse_luns,
};

use crate::blocks::disk;
use crate::concurrency::shared_disk;
use crate::memory::Memory;
use crate::session::{LUN, Session, TARGET, cdb, check, hex, verdict};

#[test]
fn an_initiator_reads_what_the_disk_says() {
    let (_, session) = disk(1 << 33);
    let ask = |cdb| session.ask(cdb).unwrap();
    let inquiry = Inquiry { is_disk: true, vendor: "SOFTRDMA".into(), product: "Disk".into() };
    assert_eq!(Inquiry::parse(&ask(Cdb::inquiry(Inquiry::LENGTH))), Some(inquiry));
    let capacity =
        Capacity { blocks: 1 << 33, block_size: 512, thin: true, unmapped_reads_zeros: true };
    assert_eq!(Capacity::parse(&ask(Cdb::read_capacity())), Some(capacity));
    assert_eq!(ask(cdb("25")), hex("ffffffff 00000200"));
    let limits = BlockLimits { max_transfer: 8192, max_unmap: 1 << 20, max_write_same: 0xffff };
    assert_eq!(
        BlockLimits::parse(&ask(Cdb::inquiry_page(BlockLimits::PAGE, BlockLimits::LENGTH))),
        Some(limits)
    );
    let provisioning =
        Provisioning::parse(&ask(Cdb::inquiry_page(Provisioning::PAGE, Provisioning::LENGTH)));
    assert_eq!(provisioning, Some(Provisioning { unmap: true, write_same: true }));
    assert_eq!(ask(Cdb::inquiry_page(0x80, 255))[4..], *b"30123456789abcde");
}

#[test]
fn exactly_the_listed_pages_and_commands_exist() {
    let (_, session) = disk(8);
    let pages: Vec<_> =
        (0..=255).filter(|&page| session.ask(Cdb::inquiry_page(page, 255)).is_ok()).collect();
    assert_eq!(session.ask(Cdb::inquiry_page(0, 255)).unwrap()[4..], pages);

    let listed = session.ask(cdb("a3 0c 00 00 0000 00001000")).unwrap();
    for code in 0..=255 {
        let is_listed = listed[4..].chunks(8).any(|descriptor| descriptor[0] == code);
        assert_eq!(
            session.ask(cdb(&format!("{code:02x}"))) != check(Sense::INVALID_OPCODE),
            is_listed
        );
    }
    assert_eq!(
        session.ask(cdb("a3 0c 01 2a 0000 00001000")),
        Ok(hex("00 03 000a 2a 1a ffffffff 00 ffff 00"))
    );
    assert_eq!(session.ask(cdb("a3 0c 02 9e 0011 00001000")), Ok(hex("00 01 0000")));
}

#[test]
fn a_missing_unit_says_so_and_lists_the_others() {
    let target = |count| {
        Target::new(
            TARGET,
            (0..count).map(|_| Box::new(Memory::new(1)) as Box<dyn Storage>).collect(),
        )
    };
    assert!(matches!(target(MAX_DISKS + 1), Err(TargetError::TooManyDisks)));
    let session = Session::new(&target(MAX_DISKS).unwrap(), "a");
    let ask = |cdb| session.exchange(Lun::new(256).unwrap(), cdb, Transfer::In(4096), &[]);
    assert_eq!(ask(Cdb::inquiry(36)).1[0], 0x7f);
    assert_eq!(parse_luns(&ask(Cdb::report_luns(4096)).1), (0..256).map(Lun::new).collect());
    assert_eq!(Sense::parse(&ask(cdb("03 00 0000 ff")).1), Some(Sense::NO_SUCH_UNIT));
    assert_eq!(verdict(&ask(Cdb::read(0, 1)).0), check(Sense::NO_SUCH_UNIT));
}

#[test]
fn an_attention_waits_for_a_command_that_may_report_it() {
    let session = Session(Memory::new(8).target().connect("a", [0; 6]));
    session.ask(Cdb::inquiry(36)).and(session.ask(Cdb::report_luns(16))).unwrap();
    let sense = || Sense::parse(&session.ask(cdb("03 01 0000 ff")).unwrap());
    assert_eq!([sense(), sense()], [Some(Sense::RESET), Some(Sense::NONE)]);
}

#[test]
fn a_changed_mode_binds_everyone_until_a_reset() {
    let (_, _, [a, b]) = shared_disk();
    a.select(0x0a, |page| page[4] |= 0x08).and(a.select(0x08, |page| page[2] = 0)).unwrap();
    assert_eq!([a.ready(), b.ready(), b.ready()], [Ok(()), check(Sense::MODE_CHANGED), Ok(())]);
    assert_eq!(is_write_protected(&b.ask(Cdb::mode_sense(4)).unwrap()), Some(true));
    assert_eq!(b.write(0, &[1]), check(Sense::SOFTWARE_WRITE_PROTECTED));
    a.0.manage(Management::ResetUnit(LUN)).unwrap();
    assert_eq!([b.ready(), b.write(0, &[1])], [check(Sense::UNIT_RESET), Ok(())]);
}

#[test]
fn mode_select_takes_back_what_mode_sense_gave_and_no_fixed_change() {
    let (_, session) = disk(8);
    let mut list = session.ask(cdb("5a 10 3f 00 000000 00ff")).unwrap();
    assert_eq!(list[..24], hex("004e 00 10 01 00 0010  0000000000000008 00000000 00000200"));
    let select =
        |list: &[u8]| session.send(cdb(&format!("55 10 0000000000 {:04x}", list.len())), list);
    assert_eq!(select(&list), Ok(()));
    assert_eq!(select(&list[..79]), check(Sense::PARAMETER_LIST_LENGTH));
    list[22] = 0x10;
    assert_eq!(select(&list), check(Sense::bad_parameter(8)));
    assert_eq!(session.select(0x08, |page| page[2] = 1), check(Sense::bad_parameter(6)));
    assert_eq!(session.ask(cdb("1a 08 48 00 07")), Ok(hex("17 00 10 00 08 12 04")));
    assert_eq!(session.ask(cdb("1a 08 c8 00 ff")), check(Sense::SAVING_UNSUPPORTED));
}

#[test]
fn a_rescan_finds_a_new_size_and_tells_the_others() {
    let (memory, _, [a, b]) = shared_disk();
    memory.state().size *= 2;
    assert_eq!(a.ask(cdb("25")), Ok(hex("0000000f 00000200")));
    assert_eq!(
        [a.ready(), b.ready(), b.write(15, &[1])],
        [Ok(()), check(Sense::CAPACITY_CHANGED), Ok(())]
    );
}
