//! Open files and directories.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use fuser::{FileHandle, FopenFlags, INodeNo};
use rustix::io::Errno;
use softrdma_ninep::session::{Handle, Piece, ReadAhead, in_doubt, is, is_missing};
use softrdma_ninep_protocol::{Attributes, OpenFlags, is_same_file};
use softrdma_os::lock;

use crate::export::Export;
use crate::names::Entry;
use crate::nodes::Place;

/// A file of this size that is opened only for reading passes the kernel's cache by. The next open
/// would empty that cache anyway, and filling it costs more than the transfer does.
const LARGE_FILE: u64 = 32 << 20;

/// What opening a file again must not repeat.
pub const ONLY_AT_FIRST: OpenFlags =
    OpenFlags::CREATE.union(OpenFlags::EXCLUSIVE).union(OpenFlags::TRUNCATE);

pub struct OpenFile {
    /// Or what every call gets, since the file has not outlasted a connection.
    handle: Mutex<Result<Handle, Errno>>,
    pub inode: INodeNo,
    pub flags: OpenFlags,
    pub when_opened: Attributes,
    /// Writes to the file may have been lost.
    pub owes_sync_error: AtomicBool,
    pub owes_close_error: AtomicBool,
    read_ahead: ReadAhead,
}

impl OpenFile {
    pub fn handle(&self) -> io::Result<Handle> {
        Ok(lock(&self.handle).clone()?)
    }

    pub fn replace_handle(&self, handle: Result<Handle, Errno>) {
        self.read_ahead.discard();
        *lock(&self.handle) = handle;
    }

    pub fn is_writable(&self) -> bool {
        self.flags.intersects(OpenFlags::WRITE_ONLY | OpenFlags::READ_WRITE)
    }

    /// Whether its fid can do all that one opened with `flags` could.
    fn serves(&self, flags: OpenFlags) -> bool {
        let modes = OpenFlags::WRITE_ONLY | OpenFlags::READ_WRITE;
        let only_reads = !flags.intersects(modes);
        (self.flags & modes == flags & modes || self.flags.contains(OpenFlags::READ_WRITE))
            && (only_reads || self.flags - modes == flags - modes)
    }
}

#[derive(Default)]
pub struct Files {
    opened: u64,
    inodes: BTreeMap<u64, INodeNo>,
    files: BTreeMap<(u64, u64), Arc<OpenFile>>,
}

impl Files {
    pub fn of(&self, inode: INodeNo) -> impl Iterator<Item = &Arc<OpenFile>> {
        self.files.range((inode.0, 0)..=(inode.0, u64::MAX)).map(|(_, file)| file)
    }

    pub fn all(&self) -> Vec<Arc<OpenFile>> {
        self.files.values().cloned().collect()
    }

    fn add(
        &mut self,
        inode: INodeNo,
        handle: Handle,
        flags: OpenFlags,
        when_opened: Attributes,
    ) -> FileHandle {
        self.opened += 1;
        let (handle, number) = (Mutex::new(Ok(handle)), FileHandle(self.opened));
        let (owes_sync_error, owes_close_error, read_ahead) = Default::default();
        let file = OpenFile {
            handle,
            inode,
            flags,
            when_opened,
            owes_sync_error,
            owes_close_error,
            read_ahead,
        };
        self.inodes.insert(self.opened, inode);
        self.files.insert((inode.0, self.opened), Arc::new(file));
        number
    }

    pub fn remove(&mut self, file: FileHandle) {
        self.inodes.remove(&file.0).and_then(|inode| self.files.remove(&(inode.0, file.0)));
    }
}

/// Discards what was read ahead of a file when a change to it ends, in whatever way.
pub struct Changing<'a>(&'a Export, INodeNo);

impl Drop for Changing<'_> {
    fn drop(&mut self) {
        self.0.discard_read_ahead(self.1);
    }
}

impl Export {
    pub fn file(&self, file: FileHandle) -> io::Result<Arc<OpenFile>> {
        let files = lock(&self.files);
        let found = files.inodes.get(&file.0).and_then(|it| files.files.get(&(it.0, file.0)));
        Ok(Arc::clone(found.ok_or(Errno::BADF)?))
    }

    pub fn changing(&self, inode: INodeNo) -> Changing<'_> {
        Changing(self, inode)
    }

    pub fn discard_read_ahead(&self, inode: INodeNo) {
        lock(&self.files).of(inode).for_each(|file| file.read_ahead.discard());
    }

    pub fn is_open(&self, inode: INodeNo) -> bool {
        lock(&self.files).of(inode).next().is_some()
    }

    /// A fid through which the file's bytes can be read.
    pub fn reader(&self, inode: INodeNo) -> Option<Handle> {
        let others = OpenFlags::WRITE_ONLY | OpenFlags::DIRECTORY;
        lock(&self.files)
            .of(inode)
            .filter(|it| !it.flags.intersects(others))
            .find_map(|it| it.handle().ok())
    }

    fn size(&self, inode: INodeNo) -> u64 {
        lock(&self.nodes).attributes(inode).map_or(0, |attributes| attributes.size)
    }

    pub async fn open(
        &self,
        inode: INodeNo,
        flags: OpenFlags,
    ) -> io::Result<(FileHandle, FopenFlags)> {
        let _changing = flags.contains(OpenFlags::TRUNCATE).then(|| self.changing(inode));
        let arrival = Instant::now();
        let file = loop {
            let was_open = self.is_open(inode);
            let attempt = async { self.locate_or_successor(inode).await?.open(flags).await };
            let opened = match attempt.await {
                Err(error) if is_missing(&error) || is(&error, Errno::STALE) => None,
                opened => Some(opened?),
            };
            match self.admit(inode, opened, flags, arrival) {
                Some(file) => break file,
                // The program whose file this was to share has closed it meanwhile.
                None if was_open && !self.is_open(inode) => {}
                None => return Err(Errno::STALE.into()),
            }
        };
        if flags.contains(OpenFlags::TRUNCATE) {
            self.note_change(inode);
        }
        // What another client has closed must be seen by whoever opens it here.
        self.caches.drop_attributes(inode);
        Ok((file, self.caching(inode, flags)))
    }

    /// All who have a node open share the kernel's pages, so they must have one file.
    fn admit(
        &self,
        inode: INodeNo,
        opened: Option<Handle>,
        flags: OpenFlags,
        arrival: Instant,
    ) -> Option<FileHandle> {
        let mut files = lock(&self.files);
        let mut nodes = lock(&self.nodes);
        let handle = match opened {
            Some(handle) if nodes.has_file(inode, handle.qid()) => handle,
            _ if nodes.just_looked_up(inode, arrival).is_none() => {
                // diod opens by name, which may have changed since the walk.
                let last_step = nodes.route(inode, arrival).steps.pop();
                last_step.inspect(|step| nodes.lose(&step.place, arrival));
                return None;
            }
            Some(handle) if files.of(inode).next().is_none() => {
                nodes.succeed(inode, handle.qid());
                handle
            }
            // The file that was looked up has lost its name, and another program has it open.
            _ if flags.contains(OpenFlags::TRUNCATE) => return None,
            _ => files.of(inode).filter(|it| it.serves(flags)).find_map(|it| it.handle().ok())?,
        };
        Some(files.add(inode, handle, flags, *nodes.attributes(inode)?))
    }

    /// On the way through its cache, the kernel cuts a write at page boundaries, and another client
    /// could append between the pieces. `fcntl` can make any writer append.
    fn caching(&self, inode: INodeNo, flags: OpenFlags) -> FopenFlags {
        let needs_no_cache = match flags {
            _ if flags.intersects(OpenFlags::READ_WRITE | OpenFlags::DIRECTORY) => false,
            _ => flags.contains(OpenFlags::WRITE_ONLY) || self.size(inode) >= LARGE_FILE,
        };
        let is_uncached = flags.contains(OpenFlags::APPEND)
            || needs_no_cache && self.can_map_uncached.load(Ordering::Relaxed);
        if is_uncached { FopenFlags::FOPEN_DIRECT_IO } else { FopenFlags::empty() }
    }

    pub async fn create(
        &self,
        place: Place,
        flags: OpenFlags,
        mode: u32,
        gid: u32,
    ) -> io::Result<(Entry, (FileHandle, FopenFlags))> {
        let handle = self.locate_anew(place.0).await?.create(&place.1, flags, mode, gid).await?;
        self.note_change(place.0);
        let qid = handle.qid();
        let attributes = match handle.attributes().await {
            Ok(attributes) if is_same_file(attributes.qid, qid) => attributes,
            Err(error) if !is_missing(&error) => return Err(in_doubt(error)),
            // diod cannot describe it if another client has already taken its name away.
            _ => {
                let uid = rustix::process::geteuid().as_raw();
                Attributes { qid, mode: libc::S_IFREG | mode, uid, gid, ..Attributes::default() }
            }
        };
        let entry = self.enter(place, attributes).await?;
        let inode = entry.attributes.ino;
        let file = lock(&self.files).add(inode, handle, flags, attributes);
        Ok((entry, (file, self.caching(inode, flags))))
    }

    /// A direct read gets nothing that was read before it was asked for.
    pub async fn read(
        &self,
        file: FileHandle,
        offset: u64,
        length: usize,
        is_direct: bool,
    ) -> io::Result<Vec<Piece>> {
        let (file, once) = (self.file(file)?, ReadAhead::default());
        let reader = if is_direct { &once } else { &file.read_ahead };
        reader.read(&file.handle()?, offset, length, self.size(file.inode)).await
    }
}
