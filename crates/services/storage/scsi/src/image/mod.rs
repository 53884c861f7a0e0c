//! A raw image file or a block device as storage.

mod format;
mod lock;
mod open;

use std::fs::File;
use std::io::{self, ErrorKind, IoSliceMut};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{self, Advice, FallocateFlags, SeekFrom, XattrFlags};
use rustix::io::{Errno, ReadWriteFlags, preadv2};

use crate::{Allocation, Properties, Storage};
pub use format::{Format, FormatError, mark_raw};
pub use lock::{Access, Lock, LockError};
pub use open::{BlockSizeError, OpenError};

/// The extended attribute that holds persistent reservations.
const RESERVATIONS: &str = "user.softrdma.reservations";
/// Linux's limit for an attribute's value.
const MAX_ATTRIBUTE: usize = 65_536;

/// An open image, locked against other programs until it is dropped.
#[derive(Debug)]
pub struct Image {
    file: File,
    _lock: Option<Lock>,
    /// The file opened again. Linux reports a failed write-back once to each opening, and syncing
    /// an attribute must not use up the report that [`Storage::flush`] needs.
    attributes: Option<File>,
    properties: Properties,
    is_device: bool,
    /// No read or write waits for a disk.
    in_memory: bool,
}

fn punch_hole(file: &File, bytes: Range<u64>) -> io::Result<()> {
    let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(rustix::io::retry_on_intr(|| {
        fs::fallocate(file, mode, bytes.start, bytes.end - bytes.start)
    })?)
}

impl Storage for Image {
    fn properties(&self) -> Properties {
        self.properties.clone()
    }

    fn size(&self) -> io::Result<u64> {
        Ok(fs::seek(&self.file, SeekFrom::End(0))?)
    }

    fn read(&self, offset: u64, data: &mut [u8]) -> io::Result<()> {
        let end = offset + data.len() as u64;
        match self.file.read_exact_at(data, offset) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                let size = self.size()?;
                if size.next_multiple_of(self.properties.block_size.into()) < end {
                    return Err(io::Error::other("the image has shrunk"));
                }
                let (present, padding) =
                    data.split_at_mut((size.clamp(offset, end) - offset) as usize);
                padding.fill(0);
                self.file.read_exact_at(present, offset)
            }
            result => result,
        }
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.file.write_all_at(data, offset)
    }

    fn flush(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn try_read(&self, offset: u64, data: &mut [u8]) -> bool {
        let flags = if self.in_memory { ReadWriteFlags::empty() } else { ReadWriteFlags::NOWAIT };
        let length = data.len();
        preadv2(&self.file, &mut [IoSliceMut::new(data)], offset, flags) == Ok(length)
    }

    // ext4 has no buffered write that cannot block. Where there is one it may stop halfway, and
    // doing it again later could undo a COMPARE AND WRITE that came between.
    fn try_write(&self, offset: u64, data: &[u8]) -> bool {
        self.in_memory && self.write(offset, data).is_ok()
    }

    fn unmap(&self, bytes: Range<u64>) -> io::Result<()> {
        punch_hole(&self.file, bytes)
    }

    fn allocation(&self, offset: u64) -> io::Result<Allocation> {
        if self.is_device {
            return Ok(Allocation { mapped: true, end: u64::MAX });
        }
        match fs::seek(&self.file, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => Ok(Allocation { mapped: false, end: u64::MAX }),
            Err(error) => Err(error.into()),
            Ok(end) if end > offset => Ok(Allocation { mapped: false, end }),
            Ok(_) => {
                Ok(Allocation { mapped: true, end: fs::seek(&self.file, SeekFrom::Hole(offset))? })
            }
        }
    }

    fn prefetch(&self, bytes: Range<u64>) {
        if let Some(length) = NonZeroU64::new(bytes.end - bytes.start) {
            fs::fadvise(&self.file, bytes.start, Some(length), Advice::WillNeed).ok();
        }
    }

    fn load_reservations(&self) -> io::Result<Vec<u8>> {
        let Some(file) = &self.attributes else { return Ok(Vec::new()) };
        let mut record = vec![0; MAX_ATTRIBUTE];
        let length = match fs::fgetxattr(file, RESERVATIONS, &mut record[..]) {
            Err(Errno::NODATA) => 0,
            length => length?,
        };
        record.truncate(length);
        Ok(record)
    }

    fn save_reservations(&self, record: &[u8]) -> io::Result<()> {
        let file = self.attributes.as_ref().ok_or(ErrorKind::Unsupported)?;
        let changed = match record {
            [] => fs::fremovexattr(file, RESERVATIONS),
            _ => fs::fsetxattr(file, RESERVATIONS, record, XattrFlags::empty()),
        };
        match changed {
            Ok(()) | Err(Errno::NODATA) => file.sync_all(),
            // Some file systems say so of a value that is too long.
            Err(Errno::RANGE) => Err(Errno::TOOBIG.into()),
            Err(error) => Err(error.into()),
        }
    }
}
