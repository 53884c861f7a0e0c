//! The commands that read and write ranges of blocks (SBC-3 5).

use super::MAX_TRANSFER;
use super::command::Command;
use super::medium::{Blocks, Medium};
use super::opcodes::BlockKind;
use crate::Sense;
use crate::cdb::UNMAP;

impl BlockKind {
    /// No other command may touch its blocks between its read and its write.
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::CompareAndWrite | Self::OrWrite | Self::WriteAndVerify)
    }
}

/// One command's work. The slices have exactly the lengths that move.
pub struct Work<'a> {
    pub medium: &'a Medium,
    pub command: &'a Command,
    pub data_out: &'a [u8],
    pub data_in: &'a mut [u8],
    pub write_cache: bool,
}

impl Work<'_> {
    /// Whether it could be done without blocking.
    pub fn try_run(self, kind: BlockKind) -> bool {
        let offset = self.medium.bytes(&self.command.blocks).start;
        !self.command.forces_unit_access()
            && match kind {
                BlockKind::Read => self.medium.storage.try_read(offset, self.data_in),
                BlockKind::Write => {
                    self.write_cache && self.medium.storage.try_write(offset, self.data_out)
                }
                _ => false,
            }
    }

    pub fn run(self, kind: BlockKind) -> Result<(), Sense> {
        let Self { medium, command, data_out, data_in, write_cache } = self;
        let blocks = &command.blocks;
        let settle = |forced: bool| if forced || !write_cache { medium.flush() } else { Ok(()) };
        let write = |data: &[u8]| {
            medium.write(blocks.start, data)?;
            settle(command.forces_unit_access())
        };
        match kind {
            BlockKind::Read => {
                if command.forces_unit_access() {
                    medium.flush()?;
                }
                medium.read(blocks.start, data_in)
            }
            BlockKind::Write => write(data_out),
            BlockKind::WriteAndVerify => {
                medium.write(blocks.start, data_out)?;
                medium.flush()?;
                compare(medium, blocks, data_out)
            }
            BlockKind::Verify => {
                medium.flush()?;
                compare(medium, blocks, data_out)
            }
            BlockKind::CompareAndWrite => {
                let (old, new) = data_out.split_at(data_out.len() / 2);
                compare(medium, blocks, old)?;
                write(new)
            }
            BlockKind::OrWrite => {
                let mut merged = vec![0; data_out.len()];
                medium.read(blocks.start, &mut merged)?;
                merged.iter_mut().zip(data_out).for_each(|(old, new)| *old |= new);
                write(&merged)
            }
            BlockKind::WriteSame => {
                // Unmapped blocks read as zeros, so any other pattern is written (SBC-3 4.7.3.4.4).
                if command.cdb.0[1] & UNMAP != 0 && data_out.iter().all(|&byte| byte == 0) {
                    medium.unmap(blocks)?;
                } else {
                    medium.fill(blocks, data_out)?;
                }
                settle(false)
            }
            BlockKind::Prefetch => {
                // A count of 0 means all the rest. GOOD tells that not all may be cached (SBC-3 5.9).
                let end = if blocks.is_empty() {
                    medium.capacity().max(blocks.start)
                } else {
                    blocks.end
                };
                let bytes = medium.bytes(&(blocks.start..end));
                medium
                    .storage
                    .prefetch(bytes.start..bytes.end.min(bytes.start + MAX_TRANSFER as u64));
                Ok(())
            }
            BlockKind::SynchronizeCache => medium.flush(),
        }
    }
}

/// Reads the blocks. `expected` holds all of them, or one that each must equal, or none.
fn compare(medium: &Medium, blocks: &Blocks, expected: &[u8]) -> Result<(), Sense> {
    let size = medium.block_size() as usize;
    medium.scan(blocks, |start, piece| {
        if expected.is_empty() {
            return Ok(());
        }
        for (offset, found) in (start..).step_by(size).zip(piece.chunks(size)) {
            let wanted = &expected[offset % expected.len()..][..size];
            if found != wanted {
                let equal = found.iter().zip(wanted).take_while(|(a, b)| a == b).count();
                return Err(Sense::MISCOMPARE.at((offset + equal) as u64));
            }
        }
        Ok(())
    })
}
