//! Reads the bytes that a file or a block device had ahead of it when it was opened.

use std::fs::File;
use std::io::{ErrorKind, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use softrdma::Device;
use softrdma_scsi::{Access, Format, Lock};

use super::{Piece, Source, chunk_length, hole};
use crate::iser::copy::lock;

pub struct Reader {
    file: File,
    start: u64,
    /// Counted from `start`.
    rest: Range<u64>,
    device: Device,
    _lock: Option<Lock>,
}

impl Reader {
    pub fn new(mut file: File, size: u64, format: Format, device: Device) -> Result<Self> {
        let (start, _lock) = (file.stream_position()?, lock(&file, Access::Read)?);
        let reader = Self { file, start, rest: 0..size, device, _lock };
        reader.check_end()?;
        format.check(&reader.file, start)?;
        Ok(reader)
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        match self.file.read_exact_at(bytes, self.start + offset) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                bail!("it shrank during the copy")
            }
            result => Ok(result?),
        }
    }

    /// A file that is still being written, or one in /proc, would otherwise be cut short in silence.
    fn check_end(&self) -> Result<()> {
        let (end, mut byte) = (self.start + self.rest.end, [0]);
        ensure!(self.file.read_at(&mut byte, end)? == 0, "it goes on past its size of {end} bytes");
        self.rest.end.checked_sub(1).map_or(Ok(()), |last| self.read(last, &mut byte))
    }
}

impl Source for Reader {
    fn size(&self) -> Option<u64> {
        Some(self.rest.end)
    }

    fn has_ended(&self) -> bool {
        self.rest.is_empty()
    }

    fn next(&mut self, _: Duration) -> Result<Option<Piece>> {
        let data = match seek(&self.file, SeekFrom::Data(self.start + self.rest.start)) {
            Ok(offset) => offset.saturating_sub(self.start),
            Err(Errno::NXIO) => self.rest.end,
            // It cannot tell.
            Err(_) => self.rest.start,
        };
        let piece = match hole(&self.rest, data) {
            Some(length) => Piece::Hole(length),
            None => {
                let mut chunk = self.device.allocate_dirty(chunk_length(&self.rest))?;
                self.read(self.rest.start, &mut chunk)?;
                Piece::Data(chunk)
            }
        };
        self.rest.start += piece.length();
        if self.has_ended() {
            self.check_end()?;
        }
        Ok(Some(piece))
    }
}
