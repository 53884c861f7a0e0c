//! Writes, and the calls that tell whether they have lasted.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_lock::OnceCell;
use fuser::{FileHandle, INodeNo};
use rustix::io::Errno;
use softrdma_ninep::session::{Handle, Writing, in_doubt, is_in_doubt, is_lost};
use softrdma_ninep_protocol::{Durability, OpenFlags, is_same_file};
use softrdma_os::lock;

use crate::export::Export;
use crate::files::{ONLY_AT_FIRST, OpenFile};

/// A write's own bytes, which are copied only if it outlasts the kernel's request buffer.
pub type Spare = Arc<OnceCell<Vec<u8>>>;

/// A write whose bytes have been copied out of the kernel's request.
pub enum Write {
    InFlight(io::Result<Writing>),
    /// It must go piece by piece, or through another fid.
    Held {
        bytes: Vec<u8>,
        appends: bool,
    },
}

impl Export {
    pub fn start_write(
        &self,
        file: FileHandle,
        offset: u64,
        bytes: &[u8],
        appends: bool,
    ) -> io::Result<Write> {
        let file = self.file(file)?;
        if appends || file.flags.contains(OpenFlags::APPEND) {
            return Ok(Write::Held { bytes: bytes.to_vec(), appends });
        }
        self.tasks.catch_up();
        let handle = file.handle()?;
        self.note_write(&file);
        Ok(Write::InFlight(handle.start_write(offset, bytes)))
    }

    pub async fn finish_write(
        &self,
        file: FileHandle,
        offset: u64,
        write: Write,
        spare: Spare,
    ) -> io::Result<u32> {
        let file = &*self.file(file)?;
        let _changing = self.changing(file.inode);
        let count = match write {
            Write::InFlight(writing) => match async { writing?.finish().await }.await {
                Err(loss) if is_lost(&loss) => {
                    self.repeat_write(file, offset, spare.wait().await, &loss).await
                }
                outcome => outcome,
            },
            Write::Held { bytes, appends } => {
                let attempt = || async {
                    let writer = self.writer(file, appends).await?;
                    self.note_write(file);
                    writer.write_in_order(offset, &bytes).await
                };
                self.persist(attempt).await
            }
        }?;
        self.note_write(file);
        if let Some(attributes) = lock(&self.nodes).attributes(file.inode) {
            attributes.size = attributes.size.max(offset + count as u64);
        }
        Ok(count as u32)
    }

    /// The same bytes at the same offset do no harm, once the first attempt can no longer land. Only
    /// our own server promises that.
    async fn repeat_write(
        &self,
        file: &OpenFile,
        offset: u64,
        bytes: &[u8],
        loss: &io::Error,
    ) -> io::Result<usize> {
        let attempt = || async {
            let handle = file.handle()?;
            if is_in_doubt(loss) && handle.session().server().is_none() {
                return Err(in_doubt(io::Error::new(loss.kind(), loss.to_string())));
            }
            self.note_write(file);
            handle.start_write(offset, bytes)?.finish().await
        };
        self.persist(attempt).await
    }

    fn note_write(&self, file: &OpenFile) {
        if !file.flags.intersects(OpenFlags::SYNC | OpenFlags::DATA_SYNC) {
            lock(&self.unsynced).note_change(file.when_opened.qid);
        }
    }

    /// For a change other than a write, which `fsync` of that file or directory would make last.
    pub fn note_change(&self, inode: INodeNo) {
        if let Ok(attributes) = self.last_seen(inode) {
            lock(&self.unsynced).note_change(attributes.qid);
        }
    }

    pub async fn sync(&self, file: FileHandle, durability: Durability) -> io::Result<()> {
        let file = self.file(file)?;
        let is_unreported = lock(&self.unsynced).take_loss(file.when_opened.qid);
        if file.owes_sync_error.swap(false, Ordering::Relaxed) || is_unreported {
            return Err(Errno::IO.into());
        }
        let position = lock(&self.unsynced).position();
        file.handle()?.sync(durability).await?;
        lock(&self.unsynced).note_sync(file.when_opened.qid, position);
        Ok(())
    }

    /// While there is no connection, the fate of unsynced writes is not known yet.
    pub async fn check_at_close(&self, file: FileHandle) -> io::Result<()> {
        let file = self.file(file)?;
        let is_unsynced = lock(&self.unsynced).has(file.when_opened.qid);
        if file.is_writable() && (is_unsynced || self.attempts.try_read().is_none()) {
            self.persist(|| async { Ok(()) }).await?;
        }
        // It stays, since a child that closes its copy of the descriptor is no reader of the error.
        if file.owes_close_error.load(Ordering::Relaxed) { Err(Errno::IO.into()) } else { Ok(()) }
    }

    /// The server does the appending, so that clients do not overwrite each other. But `fcntl` can
    /// turn it on and off, and mapped pages are written through any open file.
    async fn writer(&self, file: &OpenFile, appends: bool) -> io::Result<Handle> {
        let own = file.handle()?;
        if appends == file.flags.contains(OpenFlags::APPEND) {
            return Ok(own);
        }
        let unopened = match self.confirm(file.inode, own.clone()).await {
            Some((handle, _)) => handle.walk(&[]).await?,
            None => self.locate_anew(file.inode).await?,
        };
        let writer = unopened.open((file.flags - ONLY_AT_FIRST) ^ OpenFlags::APPEND).await?;
        Ok(Some(writer).filter(|it| is_same_file(it.qid(), own.qid())).ok_or(Errno::STALE)?)
    }
}
