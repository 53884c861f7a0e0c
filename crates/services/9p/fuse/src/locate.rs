//! Finds a fid for one of the kernel's inodes.
//!
//! Every fid is checked against the inode's number, since a name may have passed to another file,
//! and since diod's fids are only names.

use std::collections::HashMap;
use std::io;
use std::time::Instant;

use fuser::INodeNo;
use rustix::io::Errno;
use softrdma_ninep::session::Handle;
use softrdma_ninep_protocol::{Attributes, QidKind};
use softrdma_os::lock;

use crate::export::{CACHE_TIME, Export};

const MOST_DIRECTORIES: usize = 64;

/// Fids of the directories that were used lately, which saves most requests a walk.
#[derive(Default)]
pub struct Directories {
    handles: HashMap<INodeNo, (Handle, Instant)>,
    /// Counts the clearings, so that a walk from before one is not kept.
    epoch: u64,
}

impl Directories {
    pub fn clear(&mut self) {
        self.handles.clear();
        self.epoch += 1;
    }
}

impl Export {
    /// A fid that may be shared.
    pub async fn locate(&self, inode: INodeNo) -> io::Result<Handle> {
        if inode == INodeNo::ROOT {
            return Ok(self.root.clone());
        }
        let epoch = match &*lock(&self.directories) {
            Directories { handles, .. }
                if let Some((handle, since)) = handles.get(&inode)
                    && since.elapsed() < CACHE_TIME =>
            {
                return Ok(handle.clone());
            }
            directories => directories.epoch,
        };
        let handle = self.locate_anew(inode).await?;
        let mut directories = lock(&self.directories);
        if handle.qid().kind.contains(QidKind::DIRECTORY) && directories.epoch == epoch {
            if directories.handles.len() == MOST_DIRECTORIES {
                directories.handles.clear();
            }
            directories.handles.insert(inode, (handle.clone(), Instant::now()));
        }
        Ok(handle)
    }

    /// A fid that is not shared.
    pub async fn locate_anew(&self, inode: INodeNo) -> io::Result<Handle> {
        if inode == INodeNo::ROOT {
            return self.root.walk(&[]).await;
        }
        if let Ok(handle) = self.walk_to(inode).await {
            return Ok(handle);
        }
        // One of our own renames may have got to the server first.
        drop(self.renames.write().await);
        match self.walk_to(inode).await {
            Err(error) => match self.through_open_file(inode).await {
                Some((handle, _)) => handle.walk(&[]).await,
                None => Err(error),
            },
            found => found,
        }
    }

    /// `ESTALE` makes the kernel look the path up again.
    async fn walk_to(&self, inode: INodeNo) -> io::Result<Handle> {
        let mut failure = Errno::STALE.into();
        let choices = lock(&self.nodes).path_count(inode);
        for choice in 0..choices {
            let Some(names) = lock(&self.nodes).path(inode, choice) else { continue };
            let names: Vec<_> = names.iter().map(Vec::as_slice).collect();
            match self.root.walk(&names).await {
                Ok(handle) if self.number(handle.qid()) == inode => return Ok(handle),
                Ok(_) => {}
                Err(error) => match Errno::from_io_error(&error) {
                    Some(Errno::NOENT | Errno::NOTDIR) => {}
                    _ => failure = error,
                },
            }
        }
        Err(failure)
    }

    /// An open file's fid, which reaches it even if no name does.
    pub async fn through_open_file(&self, inode: INodeNo) -> Option<(Handle, Attributes)> {
        let handle = lock(&self.files).of(inode).next()?.handle.clone();
        self.confirm(inode, handle).await
    }

    pub async fn confirm(&self, inode: INodeNo, handle: Handle) -> Option<(Handle, Attributes)> {
        let attributes = handle.attributes().await.ok()?;
        (self.number(attributes.qid) == inode).then_some((handle, attributes))
    }
}
