//! The two ends of a copy.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::FileType;
use softrdma_ninep::Client;

/// What a copy is until it is complete.
const PRIVATE_FILE: u32 = 0o600;
const PRIVATE_DIRECTORY: u32 = 0o700;

pub struct Facts {
    pub kind: FileType,
    /// Without set-id bits, which neither end should be able to plant on the other.
    pub permissions: u32,
    pub size: u64,
    pub modified: SystemTime,
}

impl Facts {
    fn new(mode: u32, size: u64, modified: SystemTime) -> Self {
        Self { kind: FileType::from_raw_mode(mode), permissions: mode & 0o777, size, modified }
    }
}

pub trait Side {
    type File: Read + Sink;

    /// Of a link itself.
    fn facts(&self, path: &Path) -> io::Result<Facts>;
    fn names(&self, path: &Path) -> io::Result<impl Iterator<Item = io::Result<OsString>>>;
    fn open(&self, path: &Path) -> io::Result<Self::File>;
    fn read_link(&self, path: &Path) -> io::Result<PathBuf>;
    /// The three that create fail if anything is there.
    fn create(&self, path: &Path) -> io::Result<Self::File>;
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn symlink(&self, target: &Path, path: &Path) -> io::Result<()>;
    /// Sets the time and the permissions.
    fn stamp(&self, path: &Path, facts: &Facts) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// Opens a device or a pipe, such as /dev/stdout, if `path` leads to one.
    fn stream(&self, _path: &Path) -> Option<io::Result<fs::File>> {
        None
    }
}

pub trait Sink {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize>;
    fn set_len(&self, size: u64) -> io::Result<()>;
    fn sync_all(&self) -> io::Result<()>;
}

pub struct Local;

impl Side for Local {
    type File = fs::File;

    fn facts(&self, path: &Path) -> io::Result<Facts> {
        let file = path.symlink_metadata()?;
        Ok(Facts::new(file.mode(), file.len(), file.modified()?))
    }

    fn names(&self, path: &Path) -> io::Result<impl Iterator<Item = io::Result<OsString>>> {
        Ok(path.read_dir()?.map(|entry| Ok(entry?.file_name())))
    }

    fn open(&self, path: &Path) -> io::Result<fs::File> {
        fs::File::open(path)
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        path.read_link()
    }

    fn create(&self, path: &Path) -> io::Result<fs::File> {
        fs::File::options().write(true).create_new(true).mode(PRIVATE_FILE).open(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(PRIVATE_DIRECTORY).create(path)
    }

    fn symlink(&self, target: &Path, path: &Path) -> io::Result<()> {
        std::os::unix::fs::symlink(target, path)
    }

    fn stamp(&self, path: &Path, facts: &Facts) -> io::Result<()> {
        let file = fs::File::options().read(true).custom_flags(libc::O_NOFOLLOW).open(path)?;
        file.set_modified(facts.modified)?;
        file.set_permissions(Permissions::from_mode(facts.permissions))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn stream(&self, path: &Path) -> Option<io::Result<fs::File>> {
        let is_stream = path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir());
        is_stream.then(|| fs::File::options().write(true).open(path))
    }
}

impl Sink for fs::File {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        FileExt::write_at(self, bytes, offset)
    }

    fn set_len(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync_all(&self) -> io::Result<()> {
        self.sync_all()
    }
}

impl Side for Client {
    type File = softrdma_ninep::File;

    fn facts(&self, path: &Path) -> io::Result<Facts> {
        self.metadata(path).map(|file| Facts::new(file.mode, file.size, file.modified))
    }

    fn names(&self, path: &Path) -> io::Result<impl Iterator<Item = io::Result<OsString>>> {
        self.read_dir(path)
    }

    fn open(&self, path: &Path) -> io::Result<Self::File> {
        self.open(path)
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        self.read_link(path)
    }

    fn create(&self, path: &Path) -> io::Result<Self::File> {
        self.create(path, PRIVATE_FILE)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.create_dir(path, PRIVATE_DIRECTORY)
    }

    fn symlink(&self, target: &Path, path: &Path) -> io::Result<()> {
        self.symlink(target, path)
    }

    fn stamp(&self, path: &Path, facts: &Facts) -> io::Result<()> {
        self.set_modified(path, facts.modified)?;
        self.set_permissions(path, facts.permissions)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.remove_file(path)
    }
}

impl Sink for softrdma_ninep::File {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        self.write_at(bytes, offset)
    }

    fn set_len(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync_all(&self) -> io::Result<()> {
        self.sync_all()
    }
}
