//! Where a copy goes. Opening it changes nothing that exists.

use std::fs::{self, File, Metadata, Permissions, TryLockError};
use std::io::{self, ErrorKind, IsTerminal, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{self, Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use softrdma::Buffer;
use softrdma_iser::{Disk, Initiator, Request};
use tempfile::NamedTempFile;

use super::{IS_INTERRUPTED, Place, STREAM, size_of};
use crate::iser::login;
use crate::service;

pub struct Destination {
    kind: Kind,
    /// Bytes that are written, and that `advance` has not yet reported.
    written: u64,
    /// The disk's count of logins when `secure` last looked.
    logins: u64,
}

enum Kind {
    Disk(Box<Disk>),
    /// A regular file is made beside `path`, and takes its place only when it is complete.
    Replacement {
        file: NamedTempFile,
        path: PathBuf,
        /// Locked, so that no target starts to serve it.
        _old: Option<File>,
    },
    /// A device, a pipe or standard output.
    InPlace {
        file: File,
        is_storage: bool,
    },
}

impl Destination {
    pub fn open(place: &Place, size: u64, initiator: &Initiator) -> Result<Self> {
        let kind = match place {
            Place::File(path) => open_file(path, size)?,
            Place::Disk(url) => {
                let disk = login::open(initiator, url)?;
                ensure!(!disk.info().is_read_only(), "it is read-only");
                check_room(size, disk.info().size())?;
                Kind::Disk(disk.into())
            }
        };
        let logins = if let Kind::Disk(disk) = &kind { disk.logins() } else { 0 };
        Ok(Self { kind, written: 0, logins })
    }

    /// The chunks that are on their way.
    pub fn pending(&self) -> usize {
        if let Kind::Disk(disk) = &self.kind { disk.pending() } else { 0 }
    }

    /// Chunks come in order, unless `secure` asks for some again. One of zeroes becomes a hole, where there can be one.
    pub fn put(&mut self, offset: u64, chunk: Buffer) -> Result<()> {
        let length = chunk.len() as u64;
        match &mut self.kind {
            Kind::Disk(disk) => {
                let is_hole = disk.info().can_discard() && is_zero(&chunk);
                let request = if is_hole {
                    Request::zero(offset, length, true)
                } else {
                    Request::write(offset, chunk)
                };
                disk.submit(length, request);
                return Ok(());
            }
            Kind::Replacement { file, .. } if is_zero(&chunk) => {
                file.seek_relative(length as i64)?
            }
            Kind::Replacement { file, .. } => file.as_file().write_all(&chunk)?,
            Kind::InPlace { file, .. } => file.write_all(&chunk)?,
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

    /// Flushes a disk that has nothing pending. Gives `false` if what was put since the last call must be
    /// put again, because the target went away meanwhile and may have lost its cache.
    pub fn secure(&mut self) -> Result<bool> {
        let Kind::Disk(disk) = &mut self.kind else { return Ok(true) };
        disk.flush()?;
        Ok(std::mem::replace(&mut self.logins, disk.logins()) == disk.logins())
    }

    /// Puts on stable storage what `secure` has not.
    pub fn finish(self) -> Result<()> {
        match self.kind {
            Kind::Disk(disk) => {
                // The copy is safe whether or not the logout works.
                let _ = disk.close();
            }
            Kind::Replacement { file, path, _old } => {
                file.as_file().sync_all()?;
                file.persist(&path).map_err(|failure| failure.error)?;
                // A directory that may be written but not read cannot be synchronised, nor can
                // any on some file systems.
                match File::open(directory_of(&path)?).map(|directory| directory.sync_all()) {
                    Ok(Err(error)) if error.kind() != ErrorKind::InvalidInput => Err(error)?,
                    _ => {}
                }
            }
            Kind::InPlace { file, is_storage: true } => file.sync_all()?,
            Kind::InPlace { .. } => {}
        }
        Ok(())
    }
}

fn open_file(path: &Path, size: u64) -> Result<Kind> {
    // Whoever redirected standard output may have written to it already, or will go on.
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let inode = |metadata: Metadata| (metadata.dev(), metadata.ino());
    if path.as_os_str() == STREAM
        || fs::metadata(path).ok().map(inode) == Some(inode(output.metadata()?))
    {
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
    // A target would go on with the old file, and all that it wrote from then on would be lost.
    let is_locked = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    ensure!(!is_locked, "it is being served, or another program has locked it");
    replacement(fs::canonicalize(path)?, size, Some(file))
}

fn in_place(file: File, size: u64) -> Result<Kind> {
    ensure!(!file.is_terminal(), "it is a terminal");
    let (room, can_grow) = (size_of(&file)?, file.metadata()?.is_file());
    room.filter(|_| !can_grow).map_or(Ok(()), |room| check_room(size, room))?;
    Ok(Kind::InPlace { file, is_storage: room.is_some() })
}

fn replacement(path: PathBuf, size: u64, old: Option<File>) -> Result<Kind> {
    service::on_termination(|| IS_INTERRUPTED.store(true, Ordering::Relaxed))?;
    let mode = if old.is_some() { 0o600 } else { 0o666 };
    let file = (tempfile::Builder::new().prefix(".softrdma-copy-"))
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(directory_of(&path)?)
        .context("cannot make a file in its directory")?;
    if let Some(old) = old.as_ref().map(File::metadata).transpose()? {
        // Only root may give a file away, and others keep the copy as their own.
        let _ = fchown(&file, Some(old.uid()), Some(old.gid()))
            .or_else(|_| fchown(&file, None, Some(old.gid())));
        file.as_file().set_permissions(Permissions::from_mode(old.mode() & 0o777))?;
    }
    file.as_file().set_len(size)?;
    Ok(Kind::Replacement { file, path, _old: old })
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
