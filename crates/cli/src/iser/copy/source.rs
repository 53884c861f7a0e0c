//! What is copied, as chunks in order.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use softrdma::{Buffer, Device};
use softrdma_iser::{Disk, Initiator, Request};

use super::{CHUNK, DEPTH, Place, size_of};
use crate::iser::login;

pub struct Source {
    origin: Origin,
    size: u64,
    /// The chunks that have been asked for and not taken, with those that have come.
    window: VecDeque<Option<Buffer>>,
    taken: u64,
}

enum Origin {
    File(File, Device),
    Disk(Box<Disk>),
}

impl Source {
    /// Also gives its size.
    pub fn open(place: &Place, initiator: &Initiator, device: &Device) -> Result<(Self, u64)> {
        let (size, origin) = match place {
            Place::Disk(url) => {
                let disk = login::open(initiator, url)?;
                (disk.info().size(), Origin::Disk(disk.into()))
            }
            Place::File(path) => {
                // Opening a pipe would otherwise wait for its writer.
                let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
                let size = size_of(&file)?
                    .context("it is neither a file nor a block device, so its size is not known")?;
                (size, Origin::File(file, device.clone()))
            }
        };
        Ok((Self { origin, size, window: VecDeque::new(), taken: 0 }, size))
    }

    /// Reads ahead, and waits up to `timeout` for the next chunk.
    pub fn advance(&mut self, timeout: Duration) -> Result<()> {
        let depth = if matches!(self.origin, Origin::Disk(_)) { DEPTH } else { 1 };
        loop {
            let number = self.taken + self.window.len() as u64;
            let offset = number * CHUNK as u64;
            if self.window.len() == depth || offset >= self.size {
                break;
            }
            let length = (self.size - offset).min(CHUNK as u64) as usize;
            self.window.push_back(match &mut self.origin {
                Origin::File(file, device) => Some(read(file, device.allocate_dirty(length)?)?),
                Origin::Disk(disk) => {
                    disk.submit(number, Request::read(offset, length));
                    None
                }
            });
        }
        let Origin::Disk(disk) = &mut self.origin else { return Ok(()) };
        let lacks_next = |window: &VecDeque<_>| matches!(window.front(), Some(None));
        while let Some(done) =
            disk.complete(if lacks_next(&self.window) { timeout } else { Duration::ZERO })
        {
            self.window[(done.id - self.taken) as usize] = done.result?;
        }
        Ok(())
    }

    /// The next chunk, if it has come.
    pub fn take(&mut self) -> Option<Buffer> {
        let chunk = self.window.pop_front_if(|chunk| chunk.is_some())?;
        self.taken += 1;
        chunk
    }

    pub fn close(self) {
        if let Origin::Disk(disk) = self.origin {
            // All has been read, so a failure costs nothing.
            let _ = disk.close();
        }
    }
}

fn read(file: &mut File, mut chunk: Buffer) -> Result<Buffer> {
    match file.read_exact(&mut chunk) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
            bail!("it shrank during the copy")
        }
        result => Ok(result.map(|()| chunk)?),
    }
}
