//! Where a copy goes. Opening it changes nothing that exists.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, IsTerminal, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{self, Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{OFlags, fcntl_getfl};
use softrdma_iser::{Disk, Initiator, Request};
use softrdma_scsi::{Access, Format, Lock, LockError, mark_raw};
use tempfile::NamedTempFile;

use super::source::Piece;
use super::{CHUNK, IS_INTERRUPTED, Place, STREAM, lock, size_of};
use crate::iser::login;
use crate::service;

pub struct Destination {
    kind: Kind,
    /// Bytes that are written, and that `advance` has not yet reported.
    written: u64,
}

enum Kind {
    Disk(Box<Disk>),
    /// A regular file is made beside `path`, and takes its place only when it is complete.
    Replacement {
        file: NamedTempFile,
        path: PathBuf,
        old: Option<Box<Old>>,
    },
    /// A device, a pipe or standard output.
    InPlace {
        file: File,
        is_storage: bool,
        _lock: Option<Lock>,
    },
}

/// The file that a copy replaces.
struct Old {
    metadata: Metadata,
    /// A target or a machine would go on with the old file, and all that it wrote would be lost.
    lock: Option<Lock>,
}

impl Destination {
    pub fn open(place: &Place, size: u64, format: Format, initiator: &Initiator) -> Result<Self> {
        let kind = match place {
            Place::File(path) => open_file(path, size, format)?,
            Place::Disk(url) => {
                let disk = login::open(initiator, url)?;
                ensure!(!disk.info().is_read_only(), "it is read-only");
                check_room(size, disk.info().size())?;
                Kind::Disk(disk.into())
            }
        };
        Ok(Self { kind, written: 0 })
    }

    /// The chunks that are on their way.
    pub fn pending(&self) -> usize {
        if let Kind::Disk(disk) = &self.kind { disk.pending() } else { 0 }
    }

    /// Pieces come in order. One of zeroes becomes a hole, where there can be one.
    pub fn put(&mut self, offset: u64, piece: Piece) -> Result<()> {
        let length = piece.length();
        match (&mut self.kind, piece) {
            (Kind::Disk(disk), piece) => {
                let room = disk.info().size();
                ensure!(
                    offset + length <= room,
                    "the source is larger than the disk's {room} bytes, and the disk is partly overwritten"
                );
                let request = match piece {
                    Piece::Data(chunk) if !disk.info().can_discard() || !is_zero(&chunk) => {
                        Request::write(offset, chunk)
                    }
                    _ => Request::zero(offset, length, true),
                };
                disk.submit(length, request);
                return Ok(());
            }
            (Kind::Replacement { file, .. }, Piece::Data(chunk)) if !is_zero(&chunk) => {
                file.as_file().write_all(&chunk)?
            }
            (Kind::Replacement { file, .. }, _) => file.seek_relative(length as i64)?,
            (Kind::InPlace { file, .. }, Piece::Data(chunk)) => file.write_all(&chunk)?,
            (Kind::InPlace { file, .. }, Piece::Hole(_)) => {
                let zeroes = vec![0; CHUNK];
                for start in (0..length).step_by(CHUNK) {
                    file.write_all(&zeroes[..CHUNK.min((length - start) as usize)])?;
                }
            }
        }
        self.written += length;
        Ok(())
    }

    /// Waits up to `timeout` for a chunk to arrive. Returns the bytes written since the last call.
    pub fn advance(&mut self, mut timeout: Duration) -> Result<u64> {
        while let Kind::Disk(disk) = &mut self.kind
            && let Some(done) = disk.complete(std::mem::take(&mut timeout))
        {
            self.written += done.result.map(|_| done.id)?;
        }
        Ok(std::mem::take(&mut self.written))
    }

    /// Puts the copy on stable storage.
    pub fn finish(self) -> Result<()> {
        match self.kind {
            Kind::Disk(mut disk) => {
                disk.flush()?;
                // The copy is safe whether or not the logout works.
                let _ = disk.close();
            }
            Kind::Replacement { file, path, old } => {
                // It holds a disk's bytes, whatever they look like.
                if Format::Probe.check(file.as_file(), 0).is_err() {
                    mark_raw(file.as_file())?;
                }
                file.as_file().sync_all()?;
                match &old {
                    Some(old) => old.lock.iter().try_for_each(|lock| lock.check_name(&path))?,
                    None => ensure!(!path.exists(), LockError::Replaced),
                }
                file.persist(&path).map_err(|failure| failure.error)?;
                // A directory that may be written but not read cannot be synchronised, nor can
                // any on some file systems.
                match File::open(directory_of(&path)?).map(|directory| directory.sync_all()) {
                    Ok(Err(error)) if error.kind() != ErrorKind::InvalidInput => Err(error)?,
                    _ => {}
                }
            }
            Kind::InPlace { file, is_storage: true, .. } => file.sync_all()?,
            Kind::InPlace { .. } => {}
        }
        Ok(())
    }
}

fn open_file(path: &Path, size: u64, format: Format) -> Result<Kind> {
    // Whoever redirected standard output may have written to it already, or will go on.
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let inode = |metadata: Metadata| (metadata.dev(), metadata.ino());
    if path.as_os_str() == STREAM
        || fs::metadata(path).ok().map(inode) == Some(inode(output.metadata()?))
    {
        // Only the start of a file that is overwritten in place can be an image's header.
        let overwrites = output.metadata()?.is_file()
            && (&output).stream_position()? == 0
            && !fcntl_getfl(&output)?.contains(OFlags::APPEND);
        if overwrites && let Ok(readable) = File::open("/dev/stdout") {
            format.check(&readable, 0)?;
        }
        return in_place(output, size);
    }
    // Without O_CREAT, O_EXCL refuses a block device that is mounted, and means nothing elsewhere.
    let file = match File::options().write(true).custom_flags(libc::O_EXCL).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            ensure!(!path.is_symlink(), "it is a link to nothing");
            ensure!(!path.as_os_str().as_encoded_bytes().ends_with(b"/"), error);
            return replacement(path::absolute(path)?, size, None);
        }
        file => file?,
    };
    if !file.metadata()?.is_file() {
        return in_place(file, size);
    }
    let old = Old { metadata: file.metadata()?, lock: lock(&file, Access::Write)? };
    if let Ok(readable) = File::open(path) {
        format.check(&readable, 0)?;
    }
    replacement(fs::canonicalize(path)?, size, Some(old))
}

fn in_place(file: File, size: u64) -> Result<Kind> {
    ensure!(!file.is_terminal(), "it is a terminal");
    let (room, can_grow) = (size_of(&file)?, file.metadata()?.is_file());
    room.filter(|_| !can_grow).map_or(Ok(()), |room| check_room(size, room))?;
    let _lock = if room.is_some() { lock(&file, Access::Write)? } else { None };
    Ok(Kind::InPlace { file, is_storage: room.is_some(), _lock })
}

fn replacement(path: PathBuf, size: u64, old: Option<Old>) -> Result<Kind> {
    service::on_termination(|| IS_INTERRUPTED.store(true, Ordering::Relaxed))?;
    let mode = if old.is_some() { 0o600 } else { 0o666 };
    let file = (tempfile::Builder::new().prefix(".softrdma-copy-"))
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(directory_of(&path)?)
        .context("cannot make a file in its directory")?;
    if let Some(Old { metadata: old, .. }) = &old {
        // Only root may give a file away, and others keep the copy as their own.
        let _ = fchown(&file, Some(old.uid()), Some(old.gid()))
            .or_else(|_| fchown(&file, None, Some(old.gid())));
        file.as_file().set_permissions(Permissions::from_mode(old.mode() & 0o777))?;
    }
    file.as_file().set_len(size)?;
    Ok(Kind::Replacement { file, path, old: old.map(Box::new) })
}

fn directory_of(path: &Path) -> Result<&Path> {
    path.parent().context("it is not a file")
}

fn check_room(size: u64, room: u64) -> Result<()> {
    ensure!(size <= room, "the source is larger: {size} bytes do not fit in {room}");
    Ok(())
}

fn is_zero(bytes: &[u8]) -> bool {
    const ZEROES: [u8; 4096] = [0; _];
    bytes.chunks(ZEROES.len()).all(|part| part == &ZEROES[..part.len()])
}
