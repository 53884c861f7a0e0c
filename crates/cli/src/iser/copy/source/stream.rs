//! Reads a pipe, and never for long, since the disk's session needs attention meanwhile.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use softrdma::{Buffer, Device};
use softrdma_os::sleep_on;
use softrdma_scsi::Format;

use super::{Piece, Source};
use crate::iser::copy::CHUNK;

pub struct Reader {
    file: File,
    /// Until the first chunk has been checked.
    format: Option<Format>,
    device: Device,
    /// With the number of its bytes that have come.
    chunk: Option<(Buffer, usize)>,
    has_ended: bool,
}

impl Reader {
    pub fn new(file: File, format: Format, device: Device) -> Self {
        Self { file, format: Some(format), device, chunk: None, has_ended: false }
    }
}

impl Source for Reader {
    fn size(&self) -> Option<u64> {
        None
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn next(&mut self, timeout: Duration) -> Result<Option<Piece>> {
        // A named pipe reads as ended until its writer comes, but is not ready before that.
        if !sleep_on([self.file.as_fd()], Some(timeout)) {
            return Ok(None);
        }
        let (mut chunk, mut filled) = match self.chunk.take() {
            Some(begun) => begun,
            None => (self.device.allocate_dirty(CHUNK)?, 0),
        };
        match self.file.read(&mut chunk[filled..]) {
            Ok(length) => (self.has_ended, filled) = (length == 0, filled + length),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error.into()),
        }
        if filled < CHUNK && !self.has_ended {
            self.chunk = Some((chunk, filled));
            return Ok(None);
        }
        chunk.truncate(filled);
        if let Some(format) = self.format.take() {
            anyhow::ensure!(filled > 0, "it has ended before its first byte");
            format.check_start(&chunk)?;
        }
        Ok((filled > 0).then_some(Piece::Data(chunk)))
    }
}
