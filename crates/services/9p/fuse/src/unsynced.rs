//! Which files and directories have changes that a restart of the server's host would lose.

use std::collections::HashMap;
use std::mem;

use softrdma_ninep_protocol::Qid;

/// At least so many are remembered. The server's host has long written earlier ones out.
const REMEMBERED: usize = 1 << 17;

/// By their qids' paths, since the kernel may forget a file before it is synced.
#[derive(Default)]
pub struct Unsynced {
    /// The newer first.
    generations: [HashMap<u64, Record>; 2],
    /// Counts the start and the end of each change.
    position: u64,
}

#[derive(Default)]
struct Record {
    last_change: Option<u64>,
    /// Changes may be lost, and no `fsync` has said so.
    is_unreported: bool,
}

impl Unsynced {
    pub fn note_change(&mut self, file: Qid) {
        let [newer, older] = &mut self.generations;
        if newer.len() == REMEMBERED {
            *older = mem::take(newer);
        }
        self.position += 1;
        let earlier = || older.remove(&file.path).unwrap_or_default();
        newer.entry(file.path).or_insert_with(earlier).last_change = Some(self.position);
    }

    fn record(&mut self, file: Qid) -> Option<&mut Record> {
        self.generations.iter_mut().find_map(|records| records.get_mut(&file.path))
    }

    pub fn has(&mut self, file: Qid) -> bool {
        self.record(file).is_some_and(|it| it.last_change.is_some())
    }

    /// For the start of an `fsync`.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn note_sync(&mut self, file: Qid, position: u64) {
        if let Some(record) = self.record(file) {
            record.last_change.take_if(|change| *change <= position);
        }
    }

    pub fn note_restart(&mut self) {
        for record in self.generations.iter_mut().flat_map(HashMap::values_mut) {
            record.is_unreported |= record.last_change.take().is_some();
        }
    }

    pub fn take_loss(&mut self, file: Qid) -> bool {
        self.record(file).is_some_and(|it| mem::take(&mut it.is_unreported))
    }
}
