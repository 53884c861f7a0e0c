//! Keeps an image to one writer, with `flock` and with the locks that QEMU uses.
//!
//! QEMU has a byte for each permission that a program uses, and another for each that it denies to
//! others. A program takes shared locks on its bytes, and then looks for locks on the opposite ones.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

const USES: i64 = 100;
const DENIES: i64 = 200;
const CONSISTENT_READ: i64 = 0;
const WRITE: i64 = 1;
const RESIZE: i64 = 3;
const DENIED: [i64; 2] = [WRITE, RESIZE];

/// Any number of readers may share an image. A writer has it alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("it is being served, or another program has locked it")]
    Served,
    #[error("QEMU or another program has it open, and has locked it")]
    InUse,
    #[error("another file has just taken its name")]
    Replaced,
    #[error("it cannot be locked: {0}")]
    System(#[from] io::Error),
}

/// Dropping it unlocks the image, even if others share the descriptor.
#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    pub fn take(file: &File, access: Access) -> Result<Self, LockError> {
        let lock = Self(file.try_clone()?);
        let metadata = file.metadata()?;
        // On a block device, `flock` tells udev to keep away.
        if metadata.is_file() {
            lock.flock(access)?;
        }
        let used = match access {
            Access::Read => &[CONSISTENT_READ][..],
            Access::Write => &[CONSISTENT_READ, WRITE],
        };
        let bytes = |of_used: i64, of_denied: i64| {
            used.iter().map(move |it| of_used + it).chain(DENIED.map(|it| of_denied + it))
        };
        bytes(USES, DENIES).try_for_each(|byte| lock.mark(byte))?;
        bytes(DENIES, USES).try_for_each(|byte| lock.check_unmarked(byte))?;
        Ok(lock)
    }

    /// A file that was replaced before it was locked would take writes that nobody ever reads.
    pub fn check_name(&self, path: &Path) -> Result<(), LockError> {
        let [locked, named] = [self.0.metadata()?, fs::metadata(path)?];
        match (locked.dev(), locked.ino()) == (named.dev(), named.ino()) {
            true => Ok(()),
            false => Err(LockError::Replaced),
        }
    }

    fn flock(&self, access: Access) -> Result<(), LockError> {
        let outcome = match access {
            Access::Read => self.0.try_lock_shared(),
            Access::Write => self.0.try_lock(),
        };
        outcome.map_err(|error| match error {
            TryLockError::WouldBlock => LockError::Served,
            TryLockError::Error(error) => error.into(),
        })
    }

    fn mark(&self, byte: i64) -> Result<(), LockError> {
        let set = |kind| fcntl(&self.0, FcntlArg::F_OFD_SETLK(&range(kind, byte, 1)));
        // A descriptor that is only for writing cannot take a shared lock.
        let outcome = match set(libc::F_RDLCK) {
            Err(Errno::EBADF) => set(libc::F_WRLCK),
            outcome => outcome,
        };
        match outcome {
            Ok(_) => Ok(()),
            Err(Errno::EAGAIN | Errno::EACCES) => Err(LockError::InUse),
            Err(error) => Err(io::Error::from(error).into()),
        }
    }

    fn check_unmarked(&self, byte: i64) -> Result<(), LockError> {
        let mut found = range(libc::F_WRLCK, byte, 1);
        fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut found)).map_err(io::Error::from)?;
        if i32::from(found.l_type) == libc::F_UNLCK { Ok(()) } else { Err(LockError::InUse) }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing the last descriptor unlocks it anyway.
        let _ = fcntl(&self.0, FcntlArg::F_OFD_SETLK(&range(libc::F_UNLCK, 0, 0)));
        let _ = self.0.unlock();
    }
}

fn range(kind: i32, start: i64, length: i64) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start,
        l_len: length,
        l_pid: 0,
    }
}
