//! Open files and directories.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use fuser::{FileHandle, FopenFlags, INodeNo};
use rustix::io::Errno;
use softrdma_ninep::session::{Handle, Piece, ReadAhead, Writing};
use softrdma_ninep_protocol::OpenFlags;
use softrdma_os::lock;

use crate::export::{Entry, Export};

/// A file of this size that is opened only for reading passes the kernel's cache by. The next open
/// would empty that cache anyway, and filling it costs more than the transfer does.
const LARGE_FILE: u64 = 32 << 20;

pub struct OpenFile {
    pub handle: Handle,
    pub inode: INodeNo,
    flags: OpenFlags,
    read_ahead: ReadAhead,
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

    fn add(&mut self, inode: INodeNo, handle: Handle, flags: OpenFlags) -> FileHandle {
        self.opened += 1;
        let file = OpenFile { handle, inode, flags, read_ahead: ReadAhead::default() };
        self.inodes.insert(self.opened, inode);
        self.files.insert((inode.0, self.opened), Arc::new(file));
        FileHandle(self.opened)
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

/// A write whose bytes have been copied out of the kernel's request.
pub enum Write {
    InFlight(Writing),
    /// It must go piece by piece, or through another fid.
    Held {
        bytes: Vec<u8>,
        appends: bool,
    },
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

    fn size(&self, inode: INodeNo) -> u64 {
        lock(&self.nodes).attributes(inode).map_or(0, |attributes| attributes.size)
    }

    pub async fn open(
        &self,
        inode: INodeNo,
        flags: OpenFlags,
    ) -> io::Result<(FileHandle, FopenFlags)> {
        let _changing = flags.contains(OpenFlags::TRUNCATE).then(|| self.changing(inode));
        let handle = self.locate_anew(inode).await?.open(flags).await?;
        // What another client has closed must be seen by whoever opens it here.
        self.caches.drop_attributes(inode);
        let is_uncached = !flags.intersects(OpenFlags::WRITE_ONLY | OpenFlags::READ_WRITE)
            && !flags.contains(OpenFlags::DIRECTORY)
            && self.size(inode) >= LARGE_FILE
            && self.can_map_uncached.load(Ordering::Relaxed);
        let caching = if is_uncached { FopenFlags::FOPEN_DIRECT_IO } else { FopenFlags::empty() };
        Ok((lock(&self.files).add(inode, handle, flags), caching))
    }

    pub async fn create(
        &self,
        (parent, name): (INodeNo, &[u8]),
        flags: OpenFlags,
        mode: u32,
        gid: u32,
    ) -> io::Result<(Entry, FileHandle)> {
        let handle = self.locate(parent).await?.create(name, flags, mode, gid).await?;
        let entry = self.enter(parent, name, handle.attributes().await?)?;
        Ok((entry, lock(&self.files).add(entry.0.ino, handle, flags)))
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
        reader.read(&file.handle, offset, length, self.size(file.inode)).await
    }

    pub fn start_write(
        &self,
        file: FileHandle,
        offset: u64,
        bytes: &[u8],
        appends: bool,
    ) -> io::Result<Write> {
        let file = self.file(file)?;
        match appends || file.flags.contains(OpenFlags::APPEND) {
            true => Ok(Write::Held { bytes: bytes.to_vec(), appends }),
            false => file.handle.start_write(offset, bytes).map(Write::InFlight),
        }
    }

    pub async fn finish_write(
        &self,
        file: FileHandle,
        offset: u64,
        write: Write,
    ) -> io::Result<u32> {
        let file = self.file(file)?;
        let _changing = self.changing(file.inode);
        let count = match write {
            Write::InFlight(writing) => writing.finish().await?,
            Write::Held { bytes, appends } => {
                self.writer(&file, appends).await?.write_in_order(offset, &bytes).await?
            }
        };
        if let Some(attributes) = lock(&self.nodes).attributes(file.inode) {
            attributes.size = attributes.size.max(offset + count as u64);
        }
        Ok(count as u32)
    }

    /// The server does the appending, so that clients do not overwrite each other. But `fcntl` can
    /// turn it on and off, and mapped pages are written through any open file.
    async fn writer(&self, file: &OpenFile, appends: bool) -> io::Result<Handle> {
        if appends == file.flags.contains(OpenFlags::APPEND) {
            return Ok(file.handle.clone());
        }
        let once = OpenFlags::CREATE | OpenFlags::EXCLUSIVE | OpenFlags::TRUNCATE;
        self.locate_anew(file.inode).await?.open((file.flags - once) ^ OpenFlags::APPEND).await
    }
}
