//! A small disk in memory, and SCSI commands for it.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use softrdma_scsi::{Allocation, Cdb, Lun, Outcome, Properties, Storage, Target, Transfer};

use crate::Dice;

pub const BLOCK: usize = 512;
const BLOCKS: usize = 64;

#[derive(Clone, Default, PartialEq)]
pub struct Contents {
    pub bytes: Vec<u8>,
    pub reservations: Vec<u8>,
    /// The next call that can fail does.
    pub failure: Option<ErrorKind>,
}

/// Panics if it is reached past its end, or changed though it is read-only.
#[derive(Clone)]
pub struct Disk {
    contents: Arc<Mutex<Contents>>,
    is_read_only: bool,
    is_quick: bool,
}

impl Disk {
    pub fn new(is_read_only: bool, is_quick: bool) -> Self {
        let contents = Contents { bytes: vec![0; BLOCKS * BLOCK], ..Contents::default() };
        Self { contents: Arc::new(Mutex::new(contents)), is_read_only, is_quick }
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap()
    }

    fn enter(&self) -> io::Result<MutexGuard<'_, Contents>> {
        let mut contents = self.contents();
        contents.failure.take().map_or(Ok(contents), |kind| Err(kind.into()))
    }
}

impl Storage for Disk {
    fn properties(&self) -> Properties {
        Properties {
            serial: None,
            rotational: false,
            name: "memory".into(),
            identity: 1,
            block_size: BLOCK as u32,
            physical_block_size: 4 * BLOCK as u32,
            read_only: self.is_read_only,
            thin: !self.is_read_only,
            keeps_reservations: true,
        }
    }

    fn size(&self) -> io::Result<u64> {
        Ok((BLOCKS * BLOCK) as u64)
    }

    fn read(&self, offset: u64, data: &mut [u8]) -> io::Result<()> {
        self.enter().map(|it| data.copy_from_slice(&it.bytes[offset as usize..][..data.len()]))
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        assert!(!self.is_read_only);
        self.enter().map(|mut it| it.bytes[offset as usize..][..data.len()].copy_from_slice(data))
    }

    fn flush(&self) -> io::Result<()> {
        self.enter().map(drop)
    }

    fn try_read(&self, offset: u64, data: &mut [u8]) -> bool {
        self.is_quick && self.read(offset, data).is_ok()
    }

    fn try_write(&self, offset: u64, data: &[u8]) -> bool {
        self.is_quick && self.write(offset, data).is_ok()
    }

    fn unmap(&self, bytes: Range<u64>) -> io::Result<()> {
        assert!(!self.is_read_only);
        self.enter().map(|mut it| it.bytes[bytes.start as usize..bytes.end as usize].fill(0))
    }

    fn allocation(&self, offset: u64) -> io::Result<Allocation> {
        // Runs that are no whole blocks.
        const RUN: u64 = 3000;
        self.enter().map(|_| Allocation {
            mapped: (offset / RUN).is_multiple_of(2),
            end: (offset + 1).next_multiple_of(RUN),
        })
    }

    fn load_reservations(&self) -> io::Result<Vec<u8>> {
        Ok(self.contents().reservations.clone())
    }

    fn save_reservations(&self, record: &[u8]) -> io::Result<()> {
        self.enter().map(|mut it| it.reservations = record.into())
    }
}

/// The first two bytes of each command that the disk says it has.
static OPCODES: LazyLock<Vec<[u8; 2]>> = LazyLock::new(|| {
    let target = Target::new("t", vec![Box::new(Disk::new(false, true))]).unwrap();
    let (nexus, mut list) = (target.connect("a", [0; 6]), vec![0; 4096]);
    let report = Cdb([0xa3, 0x0c, 0, 0, 0, 0, 0, 0, 0x10, 0, 0, 0, 0, 0, 0, 0]);
    // The first try meets a unit attention.
    let task = (0..2).find_map(|_| nexus.begin(Lun::default(), &report, Transfer::In(4096)).ok());
    let Outcome::Done(done) = task.unwrap().run(&[], &mut list) else { panic!("it was aborted") };
    list[4..done.data_in].chunks(8).map(|descriptor| [descriptor[0], descriptor[3]]).collect()
});

/// A command that is nearly right, what the initiator expects of it, and the start of its data.
pub fn command(dice: &mut Dice) -> (Cdb, Transfer, Vec<u8>) {
    let (lba, blocks) = (dice.number(), dice.number() as u32);
    let length = (blocks as usize % 128) * BLOCK;
    let (mut cdb, expected, data) = match dice.below(8) {
        0 => (Cdb::read(lba, blocks), Transfer::In(length), Vec::new()),
        1 => (Cdb::write(lba, blocks, dice.flag()), Transfer::Out(length), dice.sparse(32)),
        2 => {
            let (cdb, list) = Cdb::unmap(lba, blocks);
            (cdb, Transfer::Out(list.len()), dice.rarely_damage(list.into()))
        }
        3 => reserve_out(dice),
        4 => mode_select(dice),
        _ => {
            let mut cdb = Cdb(dice.sparse(16).try_into().unwrap());
            let [code, action] = dice.pick(&OPCODES);
            (cdb.0[0], cdb.0[1]) = (code, cdb.0[1] ^ action);
            let length = if dice.flag() { length } else { lba as u32 as usize };
            (
                cdb,
                dice.pick(&[Transfer::In(length), Transfer::Out(length), Transfer::None]),
                dice.sparse(64),
            )
        }
    };
    if dice.rarely() {
        cdb.0[dice.below(16)] = dice.byte();
    }
    (cdb, expected, data)
}

/// PERSISTENT RESERVE OUT, with keys that often match.
fn reserve_out(dice: &mut Dice) -> (Cdb, Transfer, Vec<u8>) {
    let (mut cdb, mut list) = (Cdb::default(), vec![0; 24]);
    cdb.0[..3].copy_from_slice(&[0x5f, dice.below(8) as u8, dice.below(9) as u8]);
    cdb.0[8] = list.len() as u8;
    [list[7], list[15], list[20]] = [3, 3, 2].map(|end| dice.below(end) as u8);
    (cdb, Transfer::Out(list.len()), dice.rarely_damage(list))
}

/// MODE SELECT (6), with the caching page or the control page.
fn mode_select(dice: &mut Dice) -> (Cdb, Transfer, Vec<u8>) {
    let (page, length) = dice.pick(&[(0x08, 0x12), (0x0a, 0x0a)]);
    let list = [vec![0, 0, 0, 0, page, length], dice.sparse(length.into())].concat();
    let (mut cdb, list) = (Cdb::default(), dice.rarely_damage(list));
    cdb.0[..5].copy_from_slice(&[0x15, 0x10, 0, 0, list.len() as u8]);
    (cdb, Transfer::Out(list.len()), list)
}
