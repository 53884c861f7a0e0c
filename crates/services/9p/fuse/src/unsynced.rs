//! Which files have writes that a restart of the server's host would lose.

use std::collections::HashMap;

use fuser::INodeNo;

#[derive(Default)]
pub struct Unsynced(HashMap<INodeNo, Record>);

#[derive(Default)]
struct Record {
    /// Counts the start and the end of each write.
    position: u64,
    synced: u64,
    /// Writes may be lost, and no `fsync` has said so.
    is_unreported: bool,
}

impl Unsynced {
    pub fn note_write(&mut self, inode: INodeNo) {
        self.0.entry(inode).or_default().position += 1;
    }

    pub fn has(&self, inode: INodeNo) -> bool {
        self.0.get(&inode).is_some_and(|it| it.position != it.synced)
    }

    /// For the start of an `fsync`.
    pub fn position(&self, inode: INodeNo) -> u64 {
        self.0.get(&inode).map_or(0, |it| it.position)
    }

    pub fn note_sync(&mut self, inode: INodeNo, position: u64) {
        self.0.entry(inode).and_modify(|it| it.synced = it.synced.max(position));
    }

    /// Gives the files whose writes may now be gone.
    pub fn note_restart(&mut self) -> Vec<INodeNo> {
        let affected = self.0.iter_mut().filter(|(_, it)| it.position != it.synced);
        let doubt = |(inode, it): (&INodeNo, &mut Record)| {
            (it.synced, it.is_unreported) = (it.position, true);
            *inode
        };
        affected.map(doubt).collect()
    }

    pub fn take_loss(&mut self, inode: INodeNo) -> bool {
        self.0.get_mut(&inode).is_some_and(|it| std::mem::take(&mut it.is_unreported))
    }

    pub fn forget(&mut self, inode: INodeNo) {
        self.0.remove(&inode);
    }
}
