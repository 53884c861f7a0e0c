//! The state of a mount, and the operations on names and attributes.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fuser::{AccessFlags, FileAttr, FileHandle, FileType, Generation, INodeNo};
use rustix::io::Errno;
use softrdma_ninep::session::{Handle, bad_reply};
use softrdma_ninep_protocol::{Attributes, Changes, OpenFlags, Qid, UnlinkFlags};
use softrdma_os::lock;

use crate::convert;
use crate::files::Files;
use crate::locate::Directories;
use crate::locks::{Caches, Owners};
use crate::nodes::{Nodes, is_directory};
use crate::tasks::Tasks;

/// How long names and attributes are believed, and so how late another client's changes may show.
pub const CACHE_TIME: Duration = Duration::from_secs(1);

pub struct Export {
    pub root: Handle,
    pub tasks: Arc<Tasks>,
    pub nodes: Mutex<Nodes>,
    pub directories: Mutex<Directories>,
    pub files: Mutex<Files>,
    pub owners: Owners,
    pub caches: Caches,
    /// Each rename reads it, so writing waits for those in flight.
    pub renames: async_lock::RwLock<()>,
    /// The kernel can map a file whose reads pass its cache by.
    pub can_map_uncached: AtomicBool,
}

/// The answer to a lookup.
pub type Entry = (FileAttr, Generation);

impl Export {
    pub fn new(root: Handle, attributes: Attributes, tasks: Arc<Tasks>) -> Self {
        Self {
            root,
            tasks,
            nodes: Mutex::new(Nodes::new(attributes)),
            directories: Mutex::default(),
            files: Mutex::default(),
            owners: Owners::default(),
            caches: Caches::default(),
            renames: async_lock::RwLock::default(),
            can_map_uncached: AtomicBool::new(false),
        }
    }

    pub fn number(&self, qid: Qid) -> INodeNo {
        lock(&self.nodes).number(qid)
    }

    pub async fn look_up(&self, parent: INodeNo, name: &[u8]) -> io::Result<Entry> {
        let found = self.locate(parent).await?.walk(&[name]).await;
        if found.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            lock(&self.nodes).unlink(parent, name);
        }
        self.enter(parent, name, found?.attributes().await?)
    }

    /// The kernel must get the entry, since it is counted.
    pub fn enter(&self, parent: INodeNo, name: &[u8], attributes: Attributes) -> io::Result<Entry> {
        let inode = self.number(attributes.qid);
        if inode == INodeNo::ROOT || inode == parent {
            return Err(bad_reply("a directory is inside itself"));
        }
        let converted = self.observe(inode, attributes)?;
        Ok((converted, lock(&self.nodes).remember(parent, name, attributes)))
    }

    fn observe(&self, inode: INodeNo, attributes: Attributes) -> io::Result<FileAttr> {
        let converted = convert::attributes(inode, &attributes)?;
        let old = lock(&self.nodes).attributes(inode).map(|old| std::mem::replace(old, attributes));
        if old.is_some_and(|old| (old.modified, old.size) != (attributes.modified, attributes.size))
        {
            self.discard_read_ahead(inode);
        }
        Ok(converted)
    }

    pub async fn attributes(&self, inode: INodeNo) -> io::Result<FileAttr> {
        if let Some((_, attributes)) = self.through_open_file(inode).await {
            return self.observe(inode, attributes);
        }
        let error = match async { self.locate(inode).await?.attributes().await }.await {
            Ok(attributes) => return self.observe(inode, attributes),
            Err(error) => error,
        };
        // A file that has lost its name may have no fid, as when it is a pipe or a working
        // directory. Nor can diod describe an open one, though it can read it.
        let is_open = lock(&self.files).of(inode).next().is_some();
        let mut nodes = lock(&self.nodes);
        let is_held = is_open || nodes.path_count(inode) == 0;
        match nodes.attributes(inode) {
            Some(last) if is_held && Errno::from_io_error(&error) == Some(Errno::STALE) => {
                convert::attributes(inode, last)
            }
            _ => Err(error),
        }
    }

    /// An open file may be cut short whatever its mode has become, so its own fid comes first.
    pub async fn change(
        &self,
        inode: INodeNo,
        file: Option<FileHandle>,
        changes: Changes,
    ) -> io::Result<FileAttr> {
        let open = match file {
            Some(file) => self.confirm(inode, self.file(file)?.handle.clone()).await,
            None => None,
        };
        let handle = match open {
            Some((handle, _)) => handle,
            None => self.locate(inode).await?,
        };
        let _changing = self.changing(inode);
        handle.change(changes).await?;
        self.observe(inode, handle.attributes().await?)
    }

    /// 9P cannot ask this, and only the server knows who it takes us for. So it is tried, as far as
    /// that changes nothing, and the mode decides the rest.
    pub async fn check_access(&self, inode: INodeNo, wanted: AccessFlags) -> io::Result<()> {
        let FileAttr { kind, perm, .. } = self.attributes(inode).await?;
        let (reads, writes) =
            (wanted.contains(AccessFlags::R_OK), wanted.contains(AccessFlags::W_OK));
        let is_regular = kind == FileType::RegularFile;
        if (wanted.contains(AccessFlags::X_OK) && perm & 0o111 == 0)
            || (writes && !is_regular && perm & 0o222 == 0)
        {
            return Err(Errno::ACCESS.into());
        }
        let flags = match (reads, writes && is_regular) {
            (true, true) => OpenFlags::READ_WRITE,
            (false, true) => OpenFlags::WRITE_ONLY,
            (true, false) if is_regular || kind == FileType::Directory => OpenFlags::empty(),
            _ => return Ok(()),
        };
        self.locate_anew(inode).await?.open(flags).await.map(drop)
    }

    pub async fn remove(&self, parent: INodeNo, name: &[u8], flags: UnlinkFlags) -> io::Result<()> {
        self.locate(parent).await?.remove(name, flags).await?;
        lock(&self.nodes).remove(parent, name);
        if flags == UnlinkFlags::DIRECTORY {
            lock(&self.directories).clear();
        }
        Ok(())
    }

    pub async fn rename(&self, from: (INodeNo, &[u8]), to: (INodeNo, &[u8])) -> io::Result<()> {
        let (old_parent, parent) = (self.locate(from.0).await?, self.locate(to.0).await?);
        let _in_flight = self.renames.read().await;
        old_parent.rename(from.1, &parent, to.1).await?;
        let mut nodes = lock(&self.nodes);
        let moved = nodes.rename(from, to).and_then(|inode| nodes.attributes(inode).copied());
        drop(nodes);
        if moved.is_none_or(|moved| is_directory(&moved)) {
            lock(&self.directories).clear();
        }
        Ok(())
    }
}
