//! What is copied, as pieces in order.

mod disk;
mod file;
mod stream;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use anyhow::{Result, ensure};
use softrdma::{Buffer, Device};
use softrdma_iser::Initiator;
use softrdma_scsi::Format;

use super::{CHUNK, Place, STREAM, size_of};
use crate::iser::login;

/// So that the progress shows, and no single request takes long.
const MAX_HOLE: u64 = 1 << 30;

pub enum Piece {
    Data(Buffer),
    /// So many zeroes, which were not read.
    Hole(u64),
}

impl Piece {
    pub fn length(&self) -> u64 {
        match self {
            Self::Data(bytes) => bytes.len() as u64,
            Self::Hole(length) => *length,
        }
    }
}

pub trait Source {
    /// `None` for a stream.
    fn size(&self) -> Option<u64>;

    fn has_ended(&self) -> bool;

    /// Waits up to `timeout` for the next piece. Only the last is no multiple of [`CHUNK`].
    fn next(&mut self, timeout: Duration) -> Result<Option<Piece>>;

    /// Does what cannot wait, while no piece is wanted.
    fn idle(&mut self) -> Result<()> {
        Ok(())
    }

    /// All has been read, so a failure costs nothing.
    fn close(self: Box<Self>) {}
}

pub fn open(
    place: &Place,
    format: Format,
    initiator: &Initiator,
    device: &Device,
) -> Result<Box<dyn Source>> {
    let file: File = match place {
        Place::Disk(url) => return Ok(Box::new(disk::Reader::new(login::open(initiator, url)?))),
        Place::File(path) if path.as_os_str() == STREAM => {
            io::stdin().as_fd().try_clone_to_owned()?.into()
        }
        // Opening a pipe would otherwise wait for its writer.
        Place::File(path) => {
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?
        }
    };
    ensure!(!file.is_terminal(), "it is a terminal");
    ensure!(!file.metadata()?.is_dir(), "it is a directory");
    Ok(match size_of(&file)? {
        Some(size) => Box::new(file::Reader::new(file, size, format, device.clone())?),
        None => Box::new(stream::Reader::new(file, format, device.clone())),
    })
}

/// The length of the hole at the start of `rest`, in whole chunks, given where the data go on.
fn hole(rest: &Range<u64>, data: u64) -> Option<u64> {
    let end = if data >= rest.end { rest.end } else { data - data % CHUNK as u64 };
    (end > rest.start).then(|| (end - rest.start).min(MAX_HOLE))
}

fn chunk_length(rest: &Range<u64>) -> usize {
    (rest.end - rest.start).min(CHUNK as u64) as usize
}
