//! The state of a mount, and the operations on attributes.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use fuser::{AccessFlags, FileAttr, FileHandle, FileType, INodeNo};
use rustix::io::Errno;
use softrdma_ninep::session::{Handle, in_doubt, is, is_missing};
use softrdma_ninep_protocol::{AttributeMask, Attributes, Changes, OpenFlags, Qid, is_same_file};
use softrdma_os::lock;

use crate::convert;
use crate::files::Files;
use crate::ids::IdMap;
use crate::locks::{Caches, Owners};
use crate::nodes::Nodes;
use crate::tasks::Tasks;
use crate::unsynced::Unsynced;

/// Each takes one of the server's descriptors.
const MAX_PINNED: usize = 128;

pub struct Export {
    /// On the latest connection.
    pub root: Mutex<Handle>,
    /// Each attempt at a call reads it, and a new connection is adopted with none under way.
    pub attempts: async_lock::RwLock<()>,
    /// How the server knows this mount's connections.
    pub secret_name: String,
    maps_ids: bool,
    ids: Mutex<Option<IdMap>>,
    pub unsynced: Mutex<Unsynced>,
    pub tasks: Arc<Tasks>,
    pub nodes: Mutex<Nodes>,
    pub files: Mutex<Files>,
    /// The directories that were last entered, newest first.
    pub pinned: Mutex<VecDeque<(INodeNo, Handle)>>,
    pub owners: Owners,
    pub caches: Caches,
    /// Each rename and removal reads it, so writing waits for those in flight.
    pub moves: async_lock::RwLock<()>,
    /// The kernel can map a file whose reads pass its cache by.
    pub can_map_uncached: AtomicBool,
}

impl Export {
    pub fn new(
        root: Handle,
        attributes: Attributes,
        tasks: Arc<Tasks>,
        secret_name: String,
        maps_ids: bool,
    ) -> Self {
        Self {
            root: Mutex::new(root),
            attempts: async_lock::RwLock::default(),
            secret_name,
            maps_ids,
            ids: Mutex::default(),
            unsynced: Mutex::default(),
            tasks,
            nodes: Mutex::new(Nodes::new(attributes)),
            files: Mutex::default(),
            pinned: Mutex::default(),
            owners: Owners::default(),
            caches: Caches::default(),
            moves: async_lock::RwLock::default(),
            can_map_uncached: AtomicBool::new(false),
        }
    }

    pub fn root(&self) -> Handle {
        lock(&self.root).clone()
    }

    /// For each new connection.
    pub fn map_ids(&self) {
        *lock(&self.ids) =
            self.root().session().server().filter(|_| self.maps_ids).cloned().map(IdMap::new);
    }

    pub fn number(&self, qid: Qid) -> INodeNo {
        lock(&self.nodes).number(qid)
    }

    pub fn convert(&self, attributes: &Attributes) -> io::Result<FileAttr> {
        let mut converted = convert::attributes(self.number(attributes.qid), attributes)?;
        lock(&self.ids).iter().for_each(|ids| ids.show(&mut converted));
        Ok(converted)
    }

    pub fn last_seen(&self, inode: INodeNo) -> io::Result<Attributes> {
        Ok(*lock(&self.nodes).attributes(inode).ok_or(Errno::STALE)?)
    }

    pub fn observe(&self, inode: INodeNo, new: Attributes) {
        let old = (lock(&self.nodes).attributes(inode))
            .filter(|old| is_same_file(old.qid, new.qid))
            .map(|old| std::mem::replace(old, new));
        if old.is_some_and(|old| (old.modified, old.size) != (new.modified, new.size)) {
            self.discard_read_ahead(inode);
        }
    }

    fn report(&self, inode: INodeNo, attributes: Attributes) -> io::Result<FileAttr> {
        self.observe(inode, attributes);
        self.convert(&attributes)
    }

    pub async fn attributes(&self, inode: INodeNo) -> io::Result<FileAttr> {
        let arrival = Instant::now();
        if let Some((_, attributes)) = self.through_open_file(inode).await {
            return self.report(inode, attributes);
        }
        match self.visit(inode, Changes::default()).await {
            Ok(Some(found)) => return self.report(inode, found),
            Err(error) if !is(&error, Errno::STALE) && !is_missing(&error) => return Err(error),
            _ => {}
        }
        if !self.is_open(inode) && lock(&self.nodes).is_ambiguous(inode, arrival) {
            return Err(Errno::STALE.into());
        }
        // A file that has lost its name may have no fid, as when it is a pipe or a working
        // directory. Nor can diod describe an open one, and the kernel reads only up to the size.
        let mut last = self.last_seen(inode)?;
        if let Some(reader) = self.reader(inode) {
            last.size = reader.size_by_reading(last.size).await?;
        }
        self.report(inode, last)
    }

    /// An open file may be cut short whatever its mode has become, so its own fid comes first.
    pub async fn change(
        &self,
        inode: INodeNo,
        file: Option<FileHandle>,
        mut changes: Changes,
    ) -> io::Result<FileAttr> {
        let last = self.last_seen(inode).ok();
        lock(&self.ids).iter().for_each(|ids| ids.send(&mut changes, last.as_ref()));
        let open = match file {
            Some(file) => self.confirm(inode, self.file(file)?.handle()?).await,
            None => None,
        };
        let _changing = self.changing(inode);
        let changed = match open {
            Some((handle, _)) => {
                handle.change(changes).await?;
                // Without the new size, the kernel would keep the old one.
                let confirmed = self.confirm(inode, handle).await.map(|(_, attributes)| attributes);
                self.root()
                    .session()
                    .check()
                    .or_else(|it| confirmed.map(drop).ok_or(in_doubt(it)))?;
                confirmed
            }
            None => self.visit(inode, changes).await?,
        };
        self.note_change(inode);
        match changed {
            Some(attributes) => self.report(inode, attributes),
            None => self.convert(&self.last_seen(inode)?),
        }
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
        if kind == FileType::Directory && wanted == AccessFlags::X_OK {
            return self.pin(inode).await;
        }
        let flags = match (reads, writes && is_regular) {
            (true, true) => OpenFlags::READ_WRITE,
            (false, true) => OpenFlags::WRITE_ONLY,
            (true, false) if is_regular || kind == FileType::Directory => OpenFlags::empty(),
            _ => return Ok(()),
        };
        self.locate_or_successor(inode).await?.open(flags).await.map(drop)
    }

    /// Keeps a directory open that a program may be entering, unless the server tells generations.
    /// Otherwise a new directory could get both its name and its inode number, and pass for it.
    async fn pin(&self, inode: INodeNo) -> io::Result<()> {
        if self.last_seen(inode)?.valid.contains(AttributeMask::GENERATION) {
            return Ok(());
        }
        // A directory that may be entered but not read cannot be kept.
        if let Ok(handle) = self.locate_anew(inode).await?.open(OpenFlags::DIRECTORY).await {
            let mut pinned = lock(&self.pinned);
            pinned.retain(|(other, _)| *other != inode);
            pinned.truncate(MAX_PINNED - 1);
            pinned.push_front((inode, handle));
        }
        Ok(())
    }

    pub fn forget(&self, inode: INodeNo, lookups: u64) {
        let mut nodes = lock(&self.nodes);
        nodes.forget(inode, lookups);
        if nodes.attributes(inode).is_none() {
            drop(nodes);
            lock(&self.pinned).retain(|(other, _)| *other != inode);
        }
    }
}
