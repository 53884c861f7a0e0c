//! Locks, which the server keeps so that they hold against other clients.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Mutex, OnceLock, mpsc};
use std::time::Duration;
use std::{io, process, thread};

use fuser::{FileHandle, INodeNo, LockOwner, Notifier, ReplyEmpty, RequestId};
use rustix::io::Errno;
use softrdma_ninep::session::{Handle, is_lost};
use softrdma_ninep_protocol::{Lock, LockKind};
use softrdma_os::lock;

use crate::export::Export;

/// How the kernel writes "to the end of the file".
pub const LAST_BYTE: u64 = i64::MAX as u64;
/// A server does not say when a lock becomes free, so a waiter asks again, ever more slowly.
const RETRY_TIMES: RangeInclusive<Duration> = Duration::from_millis(5)..=Duration::from_millis(100);

/// One of the kernel's lock requests.
#[derive(Clone)]
pub struct Wish {
    pub file: FileHandle,
    pub owner: LockOwner,
    pub process: u32,
    pub kind: LockKind,
    pub bytes: RangeInclusive<u64>,
}

/// An owner that may have locks through an open file.
struct Holder {
    owner: LockOwner,
    /// Part of the owner's name at the server, so it stays even if the owner's process changes.
    process: u32,
    file: FileHandle,
    handle: Handle,
    /// The bytes that it does have locked through this file.
    held: Vec<RangeInclusive<u64>>,
}

pub struct Owners {
    mount: String,
    holders: Mutex<HashMap<INodeNo, Vec<Holder>>>,
    /// The kernel does not wait for the unlocking at a file's last close, so later locks do.
    unlocking: async_lock::RwLock<()>,
}

impl Default for Owners {
    fn default() -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let mount = format!("{host}/{}", process::id());
        Self { mount, holders: Mutex::default(), unlocking: async_lock::RwLock::default() }
    }
}

impl Owners {
    /// Threads and open files own locks too, so a process id does not tell owners apart.
    fn name(&self, owner: LockOwner) -> String {
        format!("{}/{:x}", self.mount, owner.0)
    }

    /// The process id that the owner goes by. With `holding`, the owner is noted as a holder.
    fn process(&self, inode: INodeNo, wish: &Wish, holding: Option<&Handle>) -> u32 {
        let Wish { file, owner, .. } = *wish;
        let mut holders = lock(&self.holders);
        let known = || holders.get(&inode).into_iter().flatten().filter(|it| it.owner == owner);
        let process = known().next().map_or(wish.process, |holder| holder.process);
        if let Some(handle) = holding.filter(|_| known().all(|holder| holder.file != file)) {
            let holder = Holder { owner, process, file, handle: handle.clone(), held: Vec::new() };
            holders.entry(inode).or_default().push(holder);
        }
        process
    }

    /// The server has granted the wish.
    fn note(&self, inode: INodeNo, wish: &Wish) {
        let mut holders = lock(&self.holders);
        for holder in
            holders.get_mut(&inode).into_iter().flatten().filter(|it| it.owner == wish.owner)
        {
            holder.held = holder.held.iter().flat_map(|held| outside(held, &wish.bytes)).collect();
            if wish.kind != LockKind::Unlock && holder.file == wish.file {
                holder.held.push(wish.bytes.clone());
            }
        }
    }

    /// The connection has ended. Gives the files that were locked, since a process's lock covers all
    /// its descriptors of one.
    pub fn lose_all(&self) -> Vec<INodeNo> {
        let mut holders = std::mem::take(&mut *lock(&self.holders));
        holders.retain(|_, holders| holders.iter().any(|holder| !holder.held.is_empty()));
        holders.into_keys().collect()
    }

    /// At any `close`, an owner loses its locks on that file.
    pub async fn release_owner(&self, inode: INodeNo, owner: LockOwner) -> io::Result<()> {
        self.release(inode, |holder| holder.owner == owner).await
    }

    /// At its last `close`, an open file loses those of `flock` and `F_OFD_SETLK`.
    pub async fn release_file(&self, inode: INodeNo, file: FileHandle) -> io::Result<()> {
        self.release(inode, |holder| holder.file == file).await
    }

    async fn release(&self, inode: INodeNo, is_due: impl Fn(&Holder) -> bool) -> io::Result<()> {
        let due: Vec<_> = {
            let mut holders = lock(&self.holders);
            let Some(of_inode) = holders.get_mut(&inode) else { return Ok(()) };
            let due = of_inode.extract_if(.., |holder| is_due(holder)).collect();
            if of_inode.is_empty() {
                holders.remove(&inode);
            }
            due
        };
        let _unlocking = self.unlocking.read().await;
        for Holder { owner, process, handle, .. } in due {
            let name = self.name(owner);
            match handle.try_lock(LockKind::Unlock, range(&(0..=LAST_BYTE), process, &name)).await {
                // Locks end with their connection.
                Err(error) if !is_lost(&error) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

/// The parts of `bytes` before and after `gap`.
fn outside(
    bytes: &RangeInclusive<u64>,
    gap: &RangeInclusive<u64>,
) -> impl Iterator<Item = RangeInclusive<u64>> + use<> {
    let before = gap.start().checked_sub(1).map(|last| *bytes.start()..=last.min(*bytes.end()));
    let after = gap.end().checked_add(1).map(|first| first.max(*bytes.start())..=*bytes.end());
    before.into_iter().chain(after).filter(|part| !part.is_empty())
}

fn range<'a>(bytes: &RangeInclusive<u64>, process: u32, name: &'a str) -> Lock<'a> {
    let (start, last) = (*bytes.start(), *bytes.end());
    let length = if last >= LAST_BYTE { 0 } else { last.saturating_sub(start) + 1 };
    Lock { start, length, process, client: name.as_bytes() }
}

impl Export {
    /// `waiter` is the request, if it waits for the lock.
    pub async fn set_lock(&self, wish: Wish, waiter: Option<RequestId>) -> io::Result<()> {
        let (file, name) = (self.file(wish.file)?, self.owners.name(wish.owner));
        let attempt = || async {
            drop(self.owners.unlocking.write().await);
            let handle = file.handle()?;
            let holding = Some(&handle).filter(|_| wish.kind != LockKind::Unlock);
            let process = self.owners.process(file.inode, &wish, holding);
            let is_granted = handle.try_lock(wish.kind, range(&wish.bytes, process, &name)).await?;
            if is_granted {
                self.owners.note(file.inode, &wish);
            }
            Ok(is_granted)
        };
        let mut pause = *RETRY_TIMES.start();
        loop {
            if self.persist(&attempt).await? {
                self.discard_read_ahead(file.inode);
                return Ok(());
            }
            self.tasks.nap(waiter.ok_or(Errno::AGAIN)?, pause).await?;
            pause = (pause * 2).min(*RETRY_TIMES.end());
        }
    }

    /// The kind, bytes and process of a lock that is in the way.
    pub async fn test_lock(&self, wish: Wish) -> io::Result<(LockKind, RangeInclusive<u64>, u32)> {
        let (file, name) = (self.file(wish.file)?, self.owners.name(wish.owner));
        drop(self.owners.unlocking.write().await);
        let wanted = range(&wish.bytes, self.owners.process(file.inode, &wish, None), &name);
        let (kind, found) = file.handle()?.test_lock(wish.kind, wanted).await?;
        let last = found.length.checked_sub(1).map_or(LAST_BYTE, |rest| found.start + rest);
        Ok((kind, found.start..=last, found.process))
    }
}

/// A file, and what to answer once its pages are gone.
type Invalidation = (INodeNo, Option<ReplyEmpty>);

/// Empties the kernel's caches of a file.
#[derive(Default)]
pub struct Caches(OnceLock<(Notifier, mpsc::Sender<Invalidation>)>);

impl Caches {
    /// Dropping pages waits for reads and writes of ours, so it has a thread of its own.
    pub fn connect(&self, notifier: Notifier) -> io::Result<()> {
        let (sender, receiver) = mpsc::channel();
        self.0.get_or_init(|| (notifier.clone(), sender));
        let work = move || {
            for (inode, reply) in receiver {
                // It fails if the kernel has already forgotten the file.
                let _ = notifier.inval_inode(inode, 0, 0);
                Option::into_iter(reply).for_each(ReplyEmpty::ok);
            }
        };
        thread::Builder::new().name("9p-caches".into()).spawn(work).map(drop)
    }

    pub fn drop_attributes(&self, inode: INodeNo) {
        self.0.get().inspect(|(notifier, _)| _ = notifier.inval_inode(inode, -1, 0));
    }

    /// Whoever gets a lock must see what its last holder wrote, so `reply` goes out only afterwards.
    pub fn drop_contents(&self, inode: INodeNo, reply: Option<ReplyEmpty>) {
        self.0.get().map(|(_, sender)| sender.send((inode, reply)));
    }
}
