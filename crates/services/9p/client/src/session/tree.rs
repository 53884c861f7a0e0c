//! The requests that change a directory.

use std::io;
use std::sync::atomic::Ordering;

use rustix::io::Errno;
use softrdma_ninep_protocol::{QidKind, Request, UnlinkFlags};

use crate::session::Handle;
use crate::session::handle::is;

impl Handle {
    pub async fn make_directory(&self, name: &[u8], mode: u32, gid: u32) -> io::Result<()> {
        self.call(Request::Mkdir { directory: self.fid, name, mode, gid }).await.map(drop)
    }

    pub async fn make_symlink(&self, name: &[u8], target: &[u8], gid: u32) -> io::Result<()> {
        self.call(Request::Symlink { directory: self.fid, name, target, gid }).await.map(drop)
    }

    /// `device` is as `st_rdev`.
    pub async fn make_node(&self, name: &[u8], mode: u32, device: u64, gid: u32) -> io::Result<()> {
        let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
        let request = Request::Mknod { directory: self.fid, name, mode, major, minor, gid };
        self.call(request).await.map(drop)
    }

    pub async fn make_link(&self, name: &[u8], file: &Self) -> io::Result<()> {
        self.call(Request::Link { directory: self.fid, fid: file.fid, name }).await.map(drop)
    }

    pub async fn remove(&self, name: &[u8], flags: UnlinkFlags) -> io::Result<()> {
        if self.try_at(Request::UnlinkAt { directory: self.fid, name, flags }).await? {
            return Ok(());
        }
        let file = self.walk(&[name]).await?;
        match (file.qid().kind.contains(QidKind::DIRECTORY), flags == UnlinkFlags::DIRECTORY) {
            (true, false) => Err(Errno::ISDIR.into()),
            (false, true) => Err(Errno::NOTDIR.into()),
            _ => self.call(Request::Remove { fid: file.fid }).await.map(drop),
        }
    }

    pub async fn rename(&self, old_name: &[u8], to: &Self, name: &[u8]) -> io::Result<()> {
        let (old_directory, directory) = (self.fid, to.fid);
        if self.try_at(Request::RenameAt { old_directory, old_name, directory, name }).await? {
            return Ok(());
        }
        let file = self.walk(&[old_name]).await?;
        self.call(Request::Rename { fid: file.fid, directory, name }).await.map(drop)
    }

    /// Says whether the server has such requests. diod has only their older forms.
    async fn try_at(&self, request: Request<'_>) -> io::Result<bool> {
        if self.session.lacks_at_requests.load(Ordering::Relaxed) {
            return Ok(false);
        }
        match self.call(request).await {
            Err(error) if is(&error, Errno::OPNOTSUPP) => {
                self.session.lacks_at_requests.store(true, Ordering::Relaxed);
                Ok(false)
            }
            outcome => outcome.map(|_| true),
        }
    }
}
