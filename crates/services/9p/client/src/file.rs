//! An open file.

use std::fmt;
use std::io::{self, Read, Seek, SeekFrom, Write};

use crate::session::{Handle, ReadAhead};
use rustix::io::Errno;
use softrdma_ninep_protocol::{ChangeMask, Changes, Durability};

use crate::{Client, Metadata};

/// Bounds the memory of one call.
const MAX_TRANSFER: usize = 8 << 20;

/// An open file on the server. Dropping it closes it.
///
/// A long read or write goes as several requests at once. [`Read`] also reads ahead, so it may miss
/// what others have written in the last second. A write returns when the server has its bytes.
pub struct File {
    client: Client,
    handle: Handle,
    position: u64,
    /// When it was opened. Reading ahead stops there.
    size: u64,
    read_ahead: ReadAhead,
}

impl File {
    pub(crate) fn new(client: Client, handle: Handle, size: u64) -> Self {
        Self { client, handle, position: 0, size, read_ahead: ReadAhead::default() }
    }

    /// Reads at `offset`, and gives the count, which may be short. Nothing is read ahead.
    pub fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        self.read_with(&ReadAhead::default(), bytes, offset)
    }

    fn read_with(&self, reader: &ReadAhead, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        let length = bytes.len().min(MAX_TRANSFER);
        let mut count = 0;
        for piece in self.client.wait(reader.read(&self.handle, offset, length, self.size))? {
            bytes[count..][..piece.len()].copy_from_slice(&piece);
            count += piece.len();
        }
        Ok(count)
    }

    /// Writes at `offset`, and gives the count, which may be short.
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        let writing = self.handle.start_write(offset, &bytes[..bytes.len().min(MAX_TRANSFER)])?;
        self.change(writing.finish())
    }

    /// Cuts the file short, or extends it with zeroes.
    pub fn set_len(&self, size: u64) -> io::Result<()> {
        let changes = Changes { valid: ChangeMask::SIZE, size, ..Changes::default() };
        self.change(self.handle.change(changes))
    }

    fn change<T>(&self, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let outcome = self.client.wait(work);
        self.read_ahead.discard();
        outcome
    }

    /// Waits until the server has the file on its disk, as `fsync` does.
    pub fn sync_all(&self) -> io::Result<()> {
        self.client.wait(self.handle.sync(Durability::All))
    }

    /// Asks the server for the file's attributes.
    pub fn metadata(&self) -> io::Result<Metadata> {
        self.client.wait(self.handle.attributes()).map(Metadata::new)
    }
}

impl Read for File {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.read_with(&self.read_ahead, bytes, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Write for File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.write_at(bytes, self.position)?;
        self.position += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for File {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
            SeekFrom::End(distance) => self.metadata()?.size.checked_add_signed(distance),
        };
        self.position = position.ok_or(Errno::INVAL)?;
        Ok(self.position)
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File").field("position", &self.position).finish_non_exhaustive()
    }
}
