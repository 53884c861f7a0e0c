//! The kernel's requests. Each becomes a task.

mod answers;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use fuser::*;
use softrdma_ninep_protocol::{self as ninep, Durability, Introduction, LockKind, UnlinkFlags};
use softrdma_os::lock;

use crate::convert;
use crate::export::Export;
use crate::locks::Wish;
use crate::tasks::OnSignal::{self, Cancel, Finish};
use crate::writing::Spare;
use answers::Answer;

const MAX_WRITE: u32 = 1 << 20;
const BACKGROUND_REQUESTS: u16 = 64;
/// The kernel asks for it before each write. It has no effect on a `nosuid` mount.
const CAPABILITIES: &[u8] = b"security.capability";

pub struct Requests(pub Arc<Export>);

impl Requests {
    /// `work` is done again on a new connection, if it has changed nothing on a lost one.
    fn run<T: Send, F>(
        &self,
        req: &Request,
        on_signal: OnSignal,
        reply: impl Answer<T>,
        work: impl FnOnce(Arc<Export>) -> F + Clone + Send + Sync + 'static,
    ) where
        F: Future<Output = io::Result<T>> + Send + 'static,
    {
        let persist = async move |it: Arc<Export>| it.persist(|| work.clone()(it.clone())).await;
        self.run_once(req, on_signal, reply, persist);
    }

    fn run_once<T, F>(
        &self,
        req: &Request,
        on_signal: OnSignal,
        reply: impl Answer<T>,
        work: impl FnOnce(Arc<Export>) -> F,
    ) where
        F: Future<Output = io::Result<T>> + Send + 'static,
    {
        let work = work(Arc::clone(&self.0));
        self.0.tasks.run(req.request_id(), on_signal, work, |result| reply.give(result));
    }
}

fn owned(name: impl AsRef<OsStr>) -> Vec<u8> {
    name.as_ref().as_bytes().to_vec()
}

// The trait's signatures would take a line for each argument.
#[rustfmt::skip]
impl Filesystem for Requests {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let wanted = InitFlags::FUSE_POSIX_LOCKS
            | InitFlags::FUSE_FLOCK_LOCKS
            | InitFlags::FUSE_ATOMIC_O_TRUNC
            | InitFlags::FUSE_AUTO_INVAL_DATA
            | InitFlags::FUSE_ASYNC_DIO
            | InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP;
        let offered = wanted & config.capabilities();
        let can_map = offered.contains(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP);
        self.0.can_map_uncached.store(can_map, Ordering::Relaxed);
        let is_taken = config.add_capabilities(offered).is_ok()
            && config.set_max_write(MAX_WRITE).is_ok()
            && config.set_max_background(BACKGROUND_REQUESTS).is_ok();
        is_taken.then_some(()).ok_or(io::Error::other("FUSE refuses the mount's settings"))
    }

    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        self.0.tasks.interrupt(request);
        Ok(())
    }

    fn lookup(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let name = owned(name);
        self.run(req, Cancel, reply, async move |it| it.look_up((parent, name)).await);
    }

    fn forget(&self, _: &Request, inode: INodeNo, lookups: u64) {
        self.0.forget(inode, lookups);
    }

    fn getattr(&self, req: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.run(req, Cancel, reply, async move |it| it.attributes(inode).await);
    }

    fn setattr(
        &self, req: &Request, inode: INodeNo, mode: Option<u32>, uid: Option<u32>, gid: Option<u32>,
        size: Option<u64>, accessed: Option<TimeOrNow>, modified: Option<TimeOrNow>,
        _: Option<SystemTime>, file: Option<FileHandle>, _: Option<SystemTime>,
        _: Option<SystemTime>, _: Option<SystemTime>, _: Option<BsdFileFlags>, _: bool,
        reply: ReplyAttr,
    ) {
        let changes = convert::changes([mode, uid, gid], size, [accessed, modified]);
        self.run(req, Finish, reply, async move |it| it.change(inode, file, changes).await);
    }

    fn access(&self, req: &Request, inode: INodeNo, wanted: AccessFlags, reply: ReplyEmpty) {
        self.run(req, Cancel, reply, async move |it| it.check_access(inode, wanted).await);
    }

    fn statfs(&self, req: &Request, _: INodeNo, reply: ReplyStatfs) {
        self.run(req, Cancel, reply, async move |it| it.root().file_system().await);
    }

    fn readlink(&self, req: &Request, inode: INodeNo, reply: ReplyData) {
        self.run(req, Cancel, reply, async move |it| {
            it.locate_or_successor(inode).await?.read_link().await
        });
    }

    fn mknod(
        &self, req: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, device: u32,
        owner: Owner, reply: ReplyEntry,
    ) {
        let name = owned(name);
        self.run(req, Finish, reply, async move |it| {
            let directory = it.locate(parent).await?;
            directory.make_node(&name, mode, device.into(), owner.gid).await?;
            it.look_up_new(&directory, (parent, name)).await
        });
    }

    fn mkdir(
        &self, req: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, owner: Owner,
        reply: ReplyEntry,
    ) {
        let name = owned(name);
        self.run(req, Finish, reply, async move |it| {
            let directory = it.locate(parent).await?;
            directory.make_directory(&name, mode, owner.gid).await?;
            it.look_up_new(&directory, (parent, name)).await
        });
    }

    fn symlink(
        &self, req: &Request, parent: INodeNo, name: &OsStr, target: &Path, owner: Owner,
        reply: ReplyEntry,
    ) {
        let (name, target) = (owned(name), owned(target));
        self.run(req, Finish, reply, async move |it| {
            let directory = it.locate(parent).await?;
            directory.make_symlink(&name, &target, owner.gid).await?;
            it.look_up_new(&directory, (parent, name)).await
        });
    }

    fn link(&self, req: &Request, inode: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let name = owned(name);
        self.run(req, Finish, reply, async move |it| {
            let directory = it.locate(parent).await?;
            directory.make_link(&name, &it.locate(inode).await?).await?;
            it.look_up_new(&directory, (parent, name)).await
        });
    }

    fn unlink(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let place = (parent, owned(name));
        self.run(req, Finish, reply, async move |it| it.remove(place, UnlinkFlags::empty()).await);
    }

    fn rmdir(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let place = (parent, owned(name));
        self.run(req, Finish, reply, async move |it| it.remove(place, UnlinkFlags::DIRECTORY).await);
    }

    fn rename(
        &self, req: &Request, old_parent: INodeNo, old_name: &OsStr, parent: INodeNo, name: &OsStr,
        flags: RenameFlags, _: Option<Owner>, reply: ReplyEmpty,
    ) {
        if !flags.is_empty() {
            return reply.error(Errno::EINVAL);
        }
        let (from, to) = ((old_parent, owned(old_name)), (parent, owned(name)));
        self.run(req, Finish, reply, async move |it| it.rename(from, to).await);
    }

    fn open(&self, req: &Request, inode: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let flags = convert::open_flags(flags.0);
        let on_signal = if flags.contains(ninep::OpenFlags::TRUNCATE) { Finish } else { Cancel };
        self.run(req, on_signal, reply, async move |it| it.open(inode, flags).await);
    }

    fn create(
        &self, req: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, flags: i32, _: bool,
        owner: Owner, reply: ReplyCreate,
    ) {
        let (name, flags, mode) = (owned(name), convert::open_flags(flags), mode & !libc::S_IFMT);
        self.run(req, Finish, reply, async move |it| {
            it.create((parent, name), flags, mode, owner.gid).await
        });
    }

    fn read(
        &self, req: &Request, _: INodeNo, file: FileHandle, offset: u64, length: u32,
        flags: OpenFlags, _: Option<LockOwner>, reply: ReplyData,
    ) {
        let is_direct = flags.0 & libc::O_DIRECT != 0;
        self.run(req, Cancel, reply, async move |it| it.read(file, offset, length as usize, is_direct).await);
    }

    fn write(
        &self, req: &Request, _: INodeNo, file: FileHandle, offset: u64, bytes: &[u8],
        cause: WriteFlags, flags: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let appends = flags.0 & libc::O_APPEND != 0 && !cause.contains(WriteFlags::FUSE_WRITE_CACHE);
        let write = self.0.start_write(file, offset, bytes, appends);
        let spare = Spare::default();
        let theirs = Arc::clone(&spare);
        self.run_once(req, Finish, reply, async move |it| it.finish_write(file, offset, write?, theirs).await);
        if Arc::strong_count(&spare) > 1 {
            spare.get_or_init_blocking(|| bytes.to_vec());
        }
    }

    fn flush(&self, req: &Request, inode: INodeNo, file: FileHandle, owner: LockOwner, reply: ReplyEmpty) {
        self.run_once(req, Finish, reply, async move |it| {
            it.owners.release_owner(inode, owner).await.and(it.check_at_close(file).await)
        });
    }

    fn release(
        &self, req: &Request, inode: INodeNo, file: FileHandle, _: OpenFlags, _: Option<LockOwner>,
        _: bool, reply: ReplyEmpty,
    ) {
        lock(&self.0.files).remove(file);
        self.run_once(req, Finish, reply, async move |it| it.owners.release_file(inode, file).await);
    }

    /// It is never cancelled, since the server reports a failed write-back only once.
    fn fsync(&self, req: &Request, _: INodeNo, file: FileHandle, only_data: bool, reply: ReplyEmpty) {
        let durability = if only_data { Durability::Data } else { Durability::All };
        self.run(req, Finish, reply, async move |it| it.sync(file, durability).await);
    }

    fn opendir(&self, req: &Request, inode: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        self.run(req, Cancel, reply, async move |it| it.open(inode, ninep::OpenFlags::DIRECTORY).await);
    }

    fn readdir(&self, req: &Request, _: INodeNo, file: FileHandle, offset: u64, reply: ReplyDirectory) {
        let room = reply.remaining_capacity();
        self.run(req, Cancel, reply, async move |it| {
            let listing = it.file(file)?.handle()?.list(offset, room).await?;
            let listed = listing.entries().map(|entry| {
                let name = OsStr::from_bytes(entry.name).to_owned();
                (it.number(entry.qid), entry.next, convert::entry_type(&entry), name)
            });
            Ok(listed.collect())
        });
    }

    fn releasedir(&self, req: &Request, inode: INodeNo, file: FileHandle, flags: OpenFlags, reply: ReplyEmpty) {
        self.release(req, inode, file, flags, None, false, reply);
    }

    fn fsyncdir(&self, req: &Request, inode: INodeNo, file: FileHandle, only_data: bool, reply: ReplyEmpty) {
        self.fsync(req, inode, file, only_data, reply);
    }

    fn setxattr(
        &self, req: &Request, inode: INodeNo, name: &OsStr, value: &[u8], flags: i32, _: u32,
        reply: ReplyEmpty,
    ) {
        let (name, value) = (owned(name), value.to_vec());
        self.run(req, Finish, reply, async move |it| {
            let mut flags = ninep::XattrFlags::from_bits_truncate(flags.cast_unsigned());
            let handle = it.locate_anew(inode).await?;
            if value.is_empty() && flags == ninep::XattrFlags::REPLACE {
                // On the wire that is a removal, which will do only to draw the right error.
                let names = handle.extended_attribute(b"").await?;
                if names.split(|byte| *byte == 0).any(|other| other == name) {
                    flags = ninep::XattrFlags::empty();
                }
            }
            handle.set_extended_attribute(&name, &value, flags).await?;
            // An access control list changes the mode.
            it.caches.drop_attributes(inode);
            Ok(())
        });
    }

    fn removexattr(&self, req: &Request, inode: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let (name, flags) = (owned(name), ninep::XattrFlags::REPLACE);
        self.run(req, Finish, reply, async move |it| {
            it.locate_anew(inode).await?.set_extended_attribute(&name, &[], flags).await
        });
    }

    fn getxattr(&self, req: &Request, inode: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        let name = owned(name);
        if name == CAPABILITIES || name.starts_with(Introduction::ATTRIBUTE) {
            return reply.error(Errno::ENODATA);
        }
        self.run(req, Cancel, reply, async move |it| {
            Ok((it.locate_or_successor(inode).await?.extended_attribute(&name).await?, room))
        });
    }

    fn listxattr(&self, req: &Request, inode: INodeNo, room: u32, reply: ReplyXattr) {
        self.getxattr(req, inode, OsStr::new(""), room, reply);
    }

    fn getlk(
        &self, req: &Request, _: INodeNo, file: FileHandle, owner: LockOwner, first: u64, last: u64,
        kind: i32, process: u32, reply: ReplyLock,
    ) {
        let wish = Wish { file, owner, process, kind: convert::lock_kind(kind), bytes: first..=last };
        self.run(req, Cancel, reply, async move |it| it.test_lock(wish).await);
    }

    /// `flock` comes here too, as a lock on all the bytes.
    fn setlk(
        &self, req: &Request, inode: INodeNo, file: FileHandle, owner: LockOwner, first: u64,
        last: u64, kind: i32, process: u32, waits: bool, reply: ReplyEmpty,
    ) {
        let (kind, id) = (convert::lock_kind(kind), req.request_id());
        let wish = Wish { file, owner, process, kind, bytes: first..=last };
        let [working, answering] = [&self.0; 2].map(Arc::clone);
        let work = async move { working.set_lock(wish, waits.then_some(id)).await };
        self.0.tasks.run(id, Finish, work, move |result| match result {
            Ok(()) if kind != LockKind::Unlock => answering.caches.drop_contents(inode, Some(reply)),
            result => reply.give(result),
        });
    }
}
