//! A storage seen as blocks, whose errors are sense data.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::lock;
use crate::{Properties, Sense, Storage};

/// The most memory that a running command takes for itself, unless it must read before it writes.
const CHUNK: u64 = 256 << 10;

pub type Blocks = Range<u64>;

pub struct Medium {
    pub storage: Box<dyn Storage>,
    pub properties: Properties,
    capacity: AtomicU64,
    flushes_begun: AtomicU64,
    /// The number of the last flush, or why one failed. Held while flushing.
    flushed: Mutex<Result<u64, Sense>>,
    errors: AtomicU64,
}

impl Medium {
    pub fn new(storage: Box<dyn Storage>) -> io::Result<Self> {
        let properties = storage.properties();
        let capacity = storage.size()?.div_ceil(properties.block_size.into());
        if capacity == 0 {
            return Err(io::Error::other("it is empty"));
        }
        Ok(Self {
            storage,
            properties,
            capacity: capacity.into(),
            flushes_begun: 0.into(),
            flushed: Mutex::new(Ok(0)),
            errors: 0.into(),
        })
    }

    pub fn block_size(&self) -> u64 {
        self.properties.block_size.into()
    }

    /// In blocks, and never 0.
    pub fn capacity(&self) -> u64 {
        self.capacity.load(Ordering::Relaxed)
    }

    /// Asks the storage for its size again, and tells whether that has changed.
    pub fn measure(&self) -> bool {
        match self.storage.size().map(|size| size.div_ceil(self.block_size())) {
            Ok(0) | Err(_) => false,
            Ok(capacity) => self.capacity.swap(capacity, Ordering::Relaxed) != capacity,
        }
    }

    pub fn blocks(&self, lba: u64, count: u64) -> Result<Blocks, Sense> {
        let end = lba.checked_add(count).filter(|&end| end <= self.capacity());
        Ok(lba..end.ok_or(Sense::LBA_OUT_OF_RANGE)?)
    }

    pub fn bytes(&self, blocks: &Blocks) -> Range<u64> {
        blocks.start * self.block_size()..blocks.end * self.block_size()
    }

    pub fn read(&self, lba: u64, data: &mut [u8]) -> Result<(), Sense> {
        self.storage
            .read(lba * self.block_size(), data)
            .map_err(|error| self.read_error(&error).at(lba))
    }

    pub fn write(&self, lba: u64, data: &[u8]) -> Result<(), Sense> {
        self.storage
            .write(lba * self.block_size(), data)
            .map_err(|error| self.write_error("write", &error).at(lba))
    }

    /// Shows `inspect` the blocks piece by piece, each with its offset from the first.
    pub fn scan(
        &self,
        blocks: &Blocks,
        mut inspect: impl FnMut(usize, &[u8]) -> Result<(), Sense>,
    ) -> Result<(), Sense> {
        let mut buffer = Vec::new();
        self.pieces(blocks).try_for_each(|(lba, length)| {
            buffer.resize(length, 0);
            self.read(lba, &mut buffer)?;
            inspect(((lba - blocks.start) * self.block_size()) as usize, &buffer)
        })
    }

    /// Writes `block` to each of `blocks`, or zeros if it is empty.
    pub fn fill(&self, blocks: &Blocks, block: &[u8]) -> Result<(), Sense> {
        let longest = self.pieces(blocks).next().map_or(0, |(_, length)| length);
        let pattern =
            if block.is_empty() { vec![0; longest] } else { block.repeat(longest / block.len()) };
        self.pieces(blocks).try_for_each(|(lba, length)| self.write(lba, &pattern[..length]))
    }

    /// Afterwards the blocks read as zeros.
    pub fn unmap(&self, blocks: &Blocks) -> Result<(), Sense> {
        if blocks.is_empty() {
            return Ok(());
        }
        match self.storage.unmap(self.bytes(blocks)) {
            Err(error) if error.kind() == ErrorKind::Unsupported => self.fill(blocks, &[]),
            result => result.map_err(|error| self.write_error("unmap", &error).at(blocks.start)),
        }
    }

    /// Commands that wait for the same flush share the next one.
    ///
    /// One failure fails every later flush. Linux drops the pages that it could not write, and
    /// reports that once; a retry would succeed, and promise data that is gone.
    pub fn flush(&self) -> Result<(), Sense> {
        if self.properties.read_only {
            return Ok(());
        }
        let too_early = self.flushes_begun.load(Ordering::SeqCst);
        let mut flushed = lock(&self.flushed);
        if (*flushed)? <= too_early {
            let number = self.flushes_begun.fetch_add(1, Ordering::SeqCst) + 1;
            *flushed = self.storage.flush().map(|()| number).map_err(|error| {
                tracing::error!(
                    "cannot flush {}: {error}. Writes may be lost, so every flush will fail until the target restarts",
                    self.properties.name
                );
                write_sense(&error)
            });
        }
        flushed.map(drop)
    }

    pub fn read_error(&self, error: &io::Error) -> Sense {
        self.log("read", error);
        Sense::READ_ERROR
    }

    pub fn write_error(&self, action: &str, error: &io::Error) -> Sense {
        self.log(action, error);
        write_sense(error)
    }

    /// An initiator can repeat an error at will, so ever fewer are logged.
    fn log(&self, action: &str, error: &io::Error) {
        let count = self.errors.fetch_add(1, Ordering::Relaxed) + 1;
        if count.is_power_of_two() {
            tracing::error!(
                "cannot {action} {}: {error} (error {count} on this disk)",
                self.properties.name
            );
        }
    }

    /// The first block and the bytes of each piece.
    fn pieces(&self, blocks: &Blocks) -> impl Iterator<Item = (u64, usize)> {
        let (size, end) = (self.block_size(), blocks.end);
        let step = CHUNK / size;
        blocks
            .clone()
            .step_by(step as usize)
            .map(move |lba| (lba, (step.min(end - lba) * size) as usize))
    }
}

fn write_sense(error: &io::Error) -> Sense {
    match error.kind() {
        // SBC-3 4.7.3.7.1. Linux turns it back into ENOSPC.
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            Sense::OUT_OF_SPACE
        }
        ErrorKind::ReadOnlyFilesystem => Sense::WRITE_PROTECTED,
        _ => Sense::WRITE_ERROR,
    }
}
