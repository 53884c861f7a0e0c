//! What is copied, as chunks in order.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Seek};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use softrdma::{Buffer, Device};
use softrdma_iser::{Disk, Initiator, Request};
use softrdma_scsi::{Access, Format, Lock};

use super::{CHUNK, DEPTH, Place, STREAM, lock, size_of};
use crate::iser::login;

pub struct Source {
    origin: Origin,
    /// What has not been taken.
    rest: Range<u64>,
    /// The chunks that have been asked for and not taken, with those that have come.
    window: VecDeque<Option<Buffer>>,
}

enum Origin {
    File(Extent, Device),
    Disk(Box<Disk>),
}

/// The bytes that a file had ahead of it when it was opened.
struct Extent {
    file: File,
    bytes: Range<u64>,
    _lock: Option<Lock>,
}

impl Source {
    /// Also gives its size.
    pub fn open(
        place: &Place,
        format: Format,
        initiator: &Initiator,
        device: &Device,
    ) -> Result<(Self, u64)> {
        let (size, origin) = match place {
            Place::Disk(url) => {
                let disk = login::open(initiator, url)?;
                (disk.info().size(), Origin::Disk(disk.into()))
            }
            Place::File(path) => {
                let extent = Extent::open(path, format)?;
                (extent.bytes.end - extent.bytes.start, Origin::File(extent, device.clone()))
            }
        };
        Ok((Self { origin, rest: 0..size, window: VecDeque::new() }, size))
    }

    /// Reads ahead, and waits up to `timeout` for the next chunk.
    pub fn advance(&mut self, timeout: Duration) -> Result<()> {
        let depth = if matches!(self.origin, Origin::Disk(_)) { DEPTH } else { 1 };
        let unasked = self.rest.clone().step_by(CHUNK).take(depth).skip(self.window.len());
        for offset in unasked {
            let length = (self.rest.end - offset).min(CHUNK as u64) as usize;
            self.window.push_back(match &mut self.origin {
                Origin::File(extent, device) => {
                    Some(extent.read(offset, device.allocate_dirty(length)?)?)
                }
                Origin::Disk(disk) => {
                    disk.submit(offset, Request::read(offset, length));
                    None
                }
            });
        }
        let Origin::Disk(disk) = &mut self.origin else { return Ok(()) };
        let lacks_next = |window: &VecDeque<_>| matches!(window.front(), Some(None));
        while let Some(done) =
            disk.complete(if lacks_next(&self.window) { timeout } else { Duration::ZERO })
        {
            self.window[(done.id - self.rest.start) as usize / CHUNK] = done.result?;
        }
        Ok(())
    }

    /// The next chunk, if it has come.
    pub fn take(&mut self) -> Option<Buffer> {
        let chunk = self.window.pop_front_if(|chunk| chunk.is_some())??;
        self.rest.start += chunk.len() as u64;
        Some(chunk)
    }

    pub fn close(self) {
        if let Origin::Disk(disk) = self.origin {
            // All has been read, so a failure costs nothing.
            let _ = disk.close();
        }
    }
}

impl Extent {
    fn open(path: &Path, format: Format) -> Result<Self> {
        let mut file = match path.as_os_str() == STREAM {
            true => io::stdin().as_fd().try_clone_to_owned()?.into(),
            // Opening a pipe would otherwise wait for its writer.
            false => File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?,
        };
        let size = size_of(&file)?
            .context("it is neither a file nor a block device, so its size is not known")?;
        let start = file.stream_position()?;
        let _lock = lock(&file, Access::Read)?;
        let extent = Self { file, bytes: start..start + size, _lock };
        extent.check_end()?;
        format.check(&extent.file, start)?;
        Ok(extent)
    }

    fn read(&self, offset: u64, mut chunk: Buffer) -> Result<Buffer> {
        let start = self.bytes.start + offset;
        match self.file.read_exact_at(&mut chunk, start) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                bail!("it shrank during the copy")
            }
            result => result?,
        }
        if start + chunk.len() as u64 == self.bytes.end {
            self.check_end()?;
        }
        Ok(chunk)
    }

    /// A file that is still being written, or one in /proc, would otherwise be cut short in silence.
    fn check_end(&self) -> Result<()> {
        let (end, mut byte) = (self.bytes.end, [0]);
        ensure!(self.file.read_at(&mut byte, end)? == 0, "it goes on past its size of {end} bytes");
        Ok(())
    }
}
