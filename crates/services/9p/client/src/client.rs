//! A connection, and the calls that take paths.

use std::ffi::OsString;
use std::net::ToSocketAddrs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use crate::session::{Handle, from_system_time};
use rustix::io::Errno;
use softrdma::Device;
use softrdma_ninep_protocol::{ChangeMask, Changes, OpenFlags, QidKind, UnlinkFlags};

use crate::{File, Metadata, Options, ReadDir};

/// A connection to a server. It ends with the last of its clones and files, and dropping that one
/// waits up to a second for the replies that are still due.
///
/// It has no thread. Any number of threads may call at once, and their requests are in flight
/// together. Signals do not end a call.
#[derive(Clone)]
pub struct Client {
    root: Handle,
    timeout: Option<Duration>,
}

impl Client {
    /// Connects over RDMA, to the first of the server's addresses that takes the connection.
    pub fn connect(
        device: &Device,
        server: impl ToSocketAddrs,
        options: &Options,
    ) -> io::Result<Self> {
        Ok(Self { root: options.0.connect(Some(device), server)?, timeout: None })
    }

    /// Connects over TCP, which needs no device.
    pub fn connect_tcp(server: impl ToSocketAddrs, options: &Options) -> io::Result<Self> {
        Ok(Self { root: options.0.connect(None, server)?, timeout: None })
    }

    /// The same connection, with calls that give up after `timeout`, as do those of its files.
    ///
    /// A call that gives up is flushed, and the connection stays usable. The server may or may not
    /// have carried it out.
    #[must_use]
    pub fn with_timeout(&self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { root: self.root.clone(), timeout: timeout.into() }
    }

    /// The longest message, as agreed with the server.
    pub fn msize(&self) -> u32 {
        self.root.session().msize()
    }

    /// Opens a file for reading.
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        self.open_with(path.as_ref(), OpenFlags::empty())
    }

    /// Opens a file that exists for reading and writing.
    pub fn open_writable(&self, path: impl AsRef<Path>) -> io::Result<File> {
        self.open_with(path.as_ref(), OpenFlags::READ_WRITE)
    }

    fn open_with(&self, path: &Path, flags: OpenFlags) -> io::Result<File> {
        self.wait(async {
            let handle = self.walk(path).await?.open(flags | OpenFlags::NO_FOLLOW).await?;
            let size = handle.attributes().await?.size;
            Ok(File::new(self.clone(), handle, size))
        })
    }

    /// Makes a file that does not exist yet, and opens it for reading and writing. No umask applies.
    pub fn create(&self, path: impl AsRef<Path>, mode: u32) -> io::Result<File> {
        let flags = OpenFlags::READ_WRITE | OpenFlags::EXCLUSIVE;
        let handle = self.in_parent(path.as_ref(), async |parent, name| {
            parent.create(name, flags, mode, group()).await
        })?;
        Ok(File::new(self.clone(), handle, 0))
    }

    /// As `lstat`.
    pub fn metadata(&self, path: impl AsRef<Path>) -> io::Result<Metadata> {
        self.wait(async { self.walk(path.as_ref()).await?.attributes().await.map(Metadata::new) })
    }

    /// Lists a directory.
    pub fn read_dir(&self, path: impl AsRef<Path>) -> io::Result<ReadDir> {
        let open = async { self.walk(path.as_ref()).await?.open(OpenFlags::DIRECTORY).await };
        Ok(ReadDir::new(self.clone(), self.wait(open)?))
    }

    /// Makes a directory. No umask applies.
    pub fn create_dir(&self, path: impl AsRef<Path>, mode: u32) -> io::Result<()> {
        self.in_parent(path.as_ref(), async |parent, name| {
            parent.make_directory(name, mode, group()).await
        })
    }

    /// Makes a symbolic link at `path`.
    pub fn symlink(&self, target: impl AsRef<Path>, path: impl AsRef<Path>) -> io::Result<()> {
        let target = target.as_ref().as_os_str().as_bytes();
        self.in_parent(path.as_ref(), async |parent, name| {
            parent.make_symlink(name, target, group()).await
        })
    }

    /// Where a symbolic link points.
    pub fn read_link(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let target = self.wait(async { self.walk(path.as_ref()).await?.read_link().await })?;
        Ok(OsString::from_vec(target).into())
    }

    /// Moves a file or a directory, in place of whatever is at `to`.
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        self.in_parent(from.as_ref(), async |old_parent, old_name| {
            let (parent, name) = self.parent(to.as_ref()).await?;
            old_parent.rename(old_name, &parent, name).await
        })
    }

    /// Removes anything but a directory.
    pub fn remove_file(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let flags = UnlinkFlags::empty();
        self.in_parent(path.as_ref(), async |parent, name| parent.remove(name, flags).await)
    }

    /// Removes an empty directory.
    pub fn remove_dir(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let flags = UnlinkFlags::DIRECTORY;
        self.in_parent(path.as_ref(), async |parent, name| parent.remove(name, flags).await)
    }

    /// As `chmod`. A symbolic link has no permissions.
    pub fn set_permissions(&self, path: impl AsRef<Path>, mode: u32) -> io::Result<()> {
        self.wait(async {
            let handle = self.walk(path.as_ref()).await?;
            if handle.qid().kind.contains(QidKind::SYMLINK) {
                return Err(Errno::OPNOTSUPP.into());
            }
            handle.change(Changes { valid: ChangeMask::MODE, mode, ..Changes::default() }).await
        })
    }

    /// Sets the time of the last change to the contents.
    pub fn set_modified(&self, path: impl AsRef<Path>, time: SystemTime) -> io::Result<()> {
        let valid = ChangeMask::MODIFIED | ChangeMask::MODIFIED_GIVEN;
        let changes = Changes { valid, modified: from_system_time(time), ..Changes::default() };
        self.wait(async { self.walk(path.as_ref()).await?.change(changes).await })
    }

    pub(crate) fn wait<T>(&self, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        self.root.session().wait(work, self.timeout)
    }

    fn in_parent<T>(
        &self,
        path: &Path,
        work: impl AsyncFnOnce(Handle, &[u8]) -> io::Result<T>,
    ) -> io::Result<T> {
        self.wait(async {
            let (parent, name) = self.parent(path).await?;
            work(parent, name).await
        })
    }

    async fn walk(&self, path: &Path) -> io::Result<Handle> {
        let steps =
            path.components().filter(|it| !matches!(it, Component::RootDir | Component::CurDir));
        self.root.walk(&Vec::from_iter(steps.map(|step| step.as_os_str().as_bytes()))).await
    }

    async fn parent<'a>(&self, path: &'a Path) -> io::Result<(Handle, &'a [u8])> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.walk(parent).await?, name.as_bytes()))
    }
}

fn group() -> u32 {
    rustix::process::getegid().as_raw()
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("msize", &self.msize()).finish_non_exhaustive()
    }
}
