//! Turns requests for bytes into commands for blocks. Nothing here does I/O.

mod extents;
mod job;
mod journal;
mod queue;
mod request;

pub use extents::extents;
pub use job::Part;
pub use journal::{Change, FLUSH_DELAY, Journal};
pub use queue::Queue;
pub use request::{Completion, Extent, Query, Request};
use softrdma_scsi::Lun;

/// A disk's shape and limits. All lengths are in bytes, and are whole blocks.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub lun: Lun,
    pub size: u64,
    pub block_size: u64,
    pub is_read_only: bool,
    pub has_fua: bool,
    pub max_transfer: u64,
    /// 0 once the disk has refused WRITE SAME.
    pub max_write_same: u64,
    /// 0 if the disk has no UNMAP.
    pub max_unmap: u64,
    /// Whether WRITE SAME may unmap, and the blocks then read as zeroes.
    pub zeroes_by_unmapping: bool,
}

impl Geometry {
    fn round_down(&self, offset: u64) -> u64 {
        offset - offset % self.block_size
    }

    fn round_up(&self, offset: u64) -> u64 {
        offset.next_multiple_of(self.block_size)
    }
}
