//! An initiator that calls the disk directly.

use softrdma_scsi::{Cdb, Lun, Nexus, Outcome, Response, Sense, Status, Target, Task, Transfer};

pub const BLOCK: usize = 512;
pub const LUN: Lun = Lun([0; 8]);
pub const TARGET: &str = "iqn.2000-01.com.example:disk";

/// Hexadecimal digits, with spaces anywhere.
pub fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect()
}

pub fn cdb(text: &str) -> Cdb {
    let mut bytes = hex(text);
    bytes.resize(16, 0);
    Cdb(bytes.try_into().unwrap())
}

/// One block for each byte of `values`, filled with it.
pub fn blocks(values: &[u8]) -> Vec<u8> {
    values.iter().flat_map(|&value| [value; BLOCK]).collect()
}

#[derive(Debug, PartialEq, Eq)]
pub enum Failed {
    Check(Sense),
    Other(Status),
}

pub const CONFLICT: Result<(), Failed> = Err(Failed::Other(Status::RESERVATION_CONFLICT));

pub fn check<T>(sense: Sense) -> Result<T, Failed> {
    Err(Failed::Check(sense))
}

pub fn verdict(response: &Response) -> Result<(), Failed> {
    match response.status {
        Status::GOOD => Ok(()),
        Status::CHECK_CONDITION => check(Sense::parse(&response.sense).unwrap()),
        other => Err(Failed::Other(other)),
    }
}

#[track_caller]
pub fn done(outcome: Outcome) -> Response {
    let Outcome::Done(response) = outcome else { panic!("the task was aborted") };
    response
}

pub struct Session(pub Nexus);

impl Session {
    /// Logs in, and takes the first unit attention.
    pub fn new(target: &Target, name: &str) -> Self {
        let session =
            Self(target.connect(&format!("iqn.2000-01.com.example:{name}"), [0x80, 0, 0, 0, 0, 1]));
        assert_eq!(session.ready(), check(Sense::RESET));
        session
    }

    pub fn exchange(
        &self,
        lun: Lun,
        cdb: Cdb,
        expected: Transfer,
        data_out: &[u8],
    ) -> (Response, Vec<u8>) {
        let task = match self.0.begin(lun, &cdb, expected) {
            Ok(task) => task,
            Err(response) => return (response, Vec::new()),
        };
        let mut data_in = vec![0xee; task.transfer().bytes()];
        let outcome = task.try_run(data_out, &mut data_in);
        let response = done(outcome.unwrap_or_else(|| task.run(data_out, &mut data_in)));
        data_in.truncate(response.data_in);
        (response, data_in)
    }

    pub fn ask(&self, cdb: Cdb) -> Result<Vec<u8>, Failed> {
        let (response, data) = self.exchange(LUN, cdb, Transfer::In(8 << 20), &[]);
        verdict(&response).map(|()| data)
    }

    pub fn send(&self, cdb: Cdb, data: &[u8]) -> Result<(), Failed> {
        verdict(&self.exchange(LUN, cdb, Transfer::Out(data.len()), data).0)
    }

    pub fn ready(&self) -> Result<(), Failed> {
        self.send(Cdb::TEST_UNIT_READY, &[])
    }

    pub fn write(&self, lba: u64, values: &[u8]) -> Result<(), Failed> {
        self.send(Cdb::write(lba, values.len() as u32, false), &blocks(values))
    }

    /// The byte that fills each block.
    pub fn read(&self, lba: u64, count: u32) -> Result<Vec<u8>, Failed> {
        let data = self.ask(Cdb::read(lba, count))?;
        let values: Vec<_> = data.iter().step_by(BLOCK).copied().collect();
        assert!(data == blocks(&values), "a block is torn");
        Ok(values)
    }

    pub fn compare_and_write(&self, lba: u64, old: u8, new: u8) -> Result<(), Failed> {
        self.send(cdb(&format!("89 00 {lba:016x} 00000001")), &blocks(&[old, new]))
    }

    /// A write of one block, whose data has not come yet.
    pub fn begin_write(&self, lba: u64) -> Task {
        self.0.begin(LUN, &Cdb::write(lba, 1, false), Transfer::Out(BLOCK)).unwrap()
    }

    /// MODE SELECT (6) of one page, changed by `edit`.
    pub fn select(&self, page: u8, edit: impl FnOnce(&mut [u8])) -> Result<(), Failed> {
        let mut list = self.ask(cdb(&format!("1a 08 {page:02x} 00 ff")))?;
        list[0] = 0;
        edit(&mut list[4..]);
        self.send(cdb(&format!("15 10 0000 {:02x}", list.len())), &list)
    }
}
