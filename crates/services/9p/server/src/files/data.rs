//! Reading and writing. Data is read straight into the reply, and written from the request.

use std::io::IoSliceMut;
use std::mem::MaybeUninit;

use rustix::event::PollFlags;
use rustix::fs::{self, FileType, OFlags, RawDir, SeekFrom};
use rustix::io::{self, Errno, ReadWriteFlags};
use softrdma_ninep_protocol::transport::Frame;
use softrdma_ninep_protocol::{Durability, Entry, Fid, Reply};
use softrdma_os::lock;

use super::open::OpenFile;
use super::{Files, Role, pipe};
use crate::Result;
use crate::export::Node;
use crate::session::Call;

const LISTING_BUFFER: usize = 32 << 10;
/// Holds the kernel's entry for any name.
const MIN_LISTING_BUFFER: usize = 2048;
/// From `st_mode` to `d_type`.
const TYPE_SHIFT: u32 = 12;

impl Files {
    pub(super) fn read(&self, fid: Fid, offset: u64, count: u32, call: &Call) -> Result<Frame> {
        let handle = self.fids.get(fid)?;
        call.reply_in_place(count, Reply::emit_read_in_place, |out| match &handle.role {
            Role::Open(file) if pipe::is_stream(&handle.node) => {
                pipe::transfer(file, PollFlags::IN, call, || io::read(file, &mut *out))
            }
            Role::Open(file) => read_file(file, checked(offset)?, out, call),
            Role::ReadingAttribute(value) => {
                let rest = usize::try_from(offset).ok().and_then(|start| value.get(start..));
                std::io::Read::read(&mut rest.unwrap_or_default(), out).map_err(|_| Errno::IO)
            }
            Role::Unopened | Role::WritingAttribute(_) => Err(Errno::BADF),
        })
    }

    pub(super) fn write(&self, fid: Fid, offset: u64, data: &[u8], call: &Call) -> Result<usize> {
        let handle = self.fids.get(fid)?;
        match &handle.role {
            Role::Open(file) if !file.is_writable() => Err(Errno::BADF),
            Role::Open(file) if pipe::is_stream(&handle.node) => {
                pipe::transfer(file, PollFlags::OUT, call, || io::write(file, data))
            }
            Role::Open(file) => {
                if file.flags.intersects(OFlags::SYNC) {
                    call.expect_delay();
                }
                self.export.policy.disarm(&handle.node)?;
                io::pwrite(file, data, checked(offset)?)
            }
            Role::WritingAttribute(attribute) => attribute.write(offset, data),
            Role::Unopened | Role::ReadingAttribute(_) => Err(Errno::BADF),
        }
    }

    pub(super) fn sync(&self, fid: Fid, durability: Durability, call: &Call) -> Result<()> {
        let handle = self.fids.get(fid)?;
        let file = handle.file()?;
        call.expect_delay();
        match durability {
            Durability::All => fs::fsync(file),
            Durability::Data => fs::fdatasync(file),
        }
    }

    pub(super) fn list(&self, fid: Fid, offset: u64, count: u32, call: &Call) -> Result<Frame> {
        let handle = self.fids.get(fid)?;
        let file = handle.file()?;
        self.export.check_listable(&handle.node)?;
        call.reply_in_place(count, Reply::emit_read_dir_in_place, |out| {
            let _position = lock(&file.position);
            fs::seek(file, SeekFrom::Start(offset))?;
            self.fill_entries(&handle.node, file, out)
        })
    }

    fn fill_entries(&self, directory: &Node, file: &OpenFile, out: &mut [u8]) -> Result<usize> {
        let mut buffer = [MaybeUninit::uninit(); LISTING_BUFFER];
        let wanted = out.len().clamp(MIN_LISTING_BUFFER, LISTING_BUFFER);
        let (mut found, mut length) = (RawDir::new(file, &mut buffer[..wanted]), 0);
        while let Some(found) = found.next() {
            let found = match found {
                // A directory that has been removed is empty.
                Err(Errno::NOENT) => break,
                found => found?,
            };
            let (name, kind) = (found.file_name().to_bytes(), found.file_type());
            let entry = Entry {
                qid: self.export.qids.of_entry(directory, name, found.ino(), kind),
                next: found.next_entry_cookie(),
                kind: match kind {
                    FileType::Unknown => 0,
                    kind => (kind.as_raw_mode() >> TYPE_SHIFT) as u8,
                },
                name,
            };
            match entry.emit_into(&mut out[length..]) {
                Some(size) => length += size,
                // An empty reply would say that the directory has ended.
                None if length == 0 => return Err(Errno::INVAL),
                None => break,
            }
        }
        Ok(length)
    }
}

/// Takes what is in the page cache without giving up the connection, and only then waits.
fn read_file(file: &OpenFile, offset: u64, out: &mut [u8], call: &Call) -> Result<usize> {
    let (mut filled, mut flags) = (0, ReadWriteFlags::NOWAIT);
    while filled < out.len() {
        let rest = &mut [IoSliceMut::new(&mut out[filled..])];
        match io::preadv2(file, rest, offset + filled as u64, flags) {
            // Some kernels mistake an uncached page for the end, so a blocking read confirms it.
            Ok(0) | Err(Errno::OPNOTSUPP) if !flags.is_empty() => flags = ReadWriteFlags::empty(),
            Err(Errno::AGAIN) if !flags.is_empty() => {
                call.expect_delay();
                flags = ReadWriteFlags::empty();
            }
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if filled == 0 => return Err(error),
            Err(_) => break,
        }
    }
    Ok(filled)
}

/// To the kernel an offset is signed, and -1 means the descriptor's own position.
fn checked(offset: u64) -> Result<u64> {
    i64::try_from(offset).and(Ok(offset)).map_err(|_| Errno::INVAL)
}
