//! A fid, and the requests about the file that it names.

use std::io;
use std::sync::Arc;

use rustix::io::Errno;
use softrdma_ninep_protocol::{
    AttributeMask, Attributes, Changes, Durability, Fid, FileSystem, Lock, LockFlags, LockKind,
    LockStatus, MAX_WALK, OpenFlags, Qid, Reply, Request,
};

use crate::session::call::{Call, Response, fields};
use crate::session::{Session, bad_reply, in_doubt};

/// A file on the server. Clones share the fid, which is clunked after the last of them.
pub struct Handle {
    pub(super) session: Arc<Session>,
    pub(super) fid: Fid,
    qid: Qid,
    /// The most bytes in one read or write.
    pub(super) io_size: u32,
}

impl Handle {
    /// A number that the server has yet to learn.
    pub(super) fn unbound(session: &Arc<Session>, qid: Qid) -> Self {
        let (fid, io_size) = (session.take_fid(), session.io_size());
        Self { session: Arc::clone(session), fid, qid, io_size }
    }

    pub(super) async fn attach(session: &Arc<Session>, aname: &[u8]) -> io::Result<Self> {
        let mut root = Self::unbound(session, Qid::default());
        let uid = rustix::process::geteuid().as_raw();
        let request = Request::Attach { fid: root.fid, auth_fid: Fid::NONE, user: b"", aname, uid };
        root.qid = fields!(root.call(request).await?, Reply::Attach { qid } => qid);
        Ok(root)
    }

    pub fn session(&self) -> &Arc<Session> {
        &self.session
    }

    pub fn qid(&self) -> Qid {
        self.qid
    }

    pub(super) async fn call(&self, request: Request<'_>) -> io::Result<Response> {
        Call::start(&self.session, &request)?.await
    }

    /// A new fid for what `names` lead to. With no names, it is for this file.
    pub async fn walk(&self, names: &[&[u8]]) -> io::Result<Self> {
        self.trace(names, &mut Vec::new()).await
    }

    /// Walks, and adds to `qids` that of each name that it reaches, even if a later one fails.
    pub(super) async fn trace(&self, mut names: &[&[u8]], qids: &mut Vec<Qid>) -> io::Result<Self> {
        let (mut reached, mut stride) = (None, MAX_WALK);
        loop {
            let (step, rest) = names.split_at(stride.min(names.len()));
            match reached.as_ref().unwrap_or(self).step(step).await {
                Ok((next, found)) if found.len() == step.len() => {
                    qids.extend(found);
                    if rest.is_empty() {
                        return Ok(next);
                    }
                    (reached, names) = (Some(next), rest);
                }
                // A walk that stops short does not say why, but one that starts there does.
                Ok((_, found)) if step.len() > 1 => stride = found.len().clamp(1, step.len() - 1),
                Ok(_) => return Err(Errno::NOENT.into()),
                // A single step fits any msize.
                Err(error) if step.len() > 1 && is(&error, Errno::NAMETOOLONG) => stride = 1,
                Err(error) => return Err(error),
            }
        }
    }

    /// The new fid is of use only if each name has its qid.
    async fn step(&self, names: &[&[u8]]) -> io::Result<(Self, Vec<Qid>)> {
        let mut next = Self::unbound(&self.session, self.qid);
        let request = Request::Walk { fid: self.fid, new_fid: next.fid, names: names.to_vec() };
        let qids = fields!(self.call(request).await?, Reply::Walk { qids } => qids);
        next.qid = qids.last().copied().unwrap_or(self.qid);
        Ok((next, qids))
    }

    /// Only for a fid that is not shared.
    pub async fn open(self, flags: OpenFlags) -> io::Result<Self> {
        let response = self.call(Request::Open { fid: self.fid, flags }).await?;
        Ok(fields!(response, Reply::Open { qid, io_unit } => self.opened(qid, io_unit)))
    }

    /// Makes and opens a file in this directory. Only for a fid that is not shared.
    pub async fn create(
        self,
        name: &[u8],
        flags: OpenFlags,
        mode: u32,
        gid: u32,
    ) -> io::Result<Self> {
        let flags = flags | OpenFlags::CREATE;
        let response = self.call(Request::Create { fid: self.fid, name, flags, mode, gid }).await?;
        Ok(fields!(response, Reply::Create { qid, io_unit } => self.opened(qid, io_unit)))
    }

    fn opened(mut self, qid: Qid, io_unit: u32) -> Self {
        self.qid = qid;
        if io_unit > 0 {
            self.io_size = self.io_size.min(io_unit);
        }
        self
    }

    /// Clunks a fid that is not shared, and waits for the server's verdict.
    pub async fn close(self) -> io::Result<()> {
        self.call(Request::Clunk { fid: self.fid }).await.map(drop).map_err(in_doubt)
    }

    pub async fn attributes(&self) -> io::Result<Attributes> {
        let request = Request::GetAttr { fid: self.fid, mask: AttributeMask::BASIC };
        Ok(fields!(self.call(request).await?, Reply::GetAttr { attributes } => attributes))
    }

    pub async fn change(&self, changes: Changes) -> io::Result<()> {
        self.call(Request::SetAttr { fid: self.fid, changes }).await.map(drop)
    }

    pub async fn file_system(&self) -> io::Result<FileSystem> {
        let response = self.call(Request::StatFs { fid: self.fid }).await?;
        Ok(fields!(response, Reply::StatFs { file_system } => file_system))
    }

    pub async fn read_link(&self) -> io::Result<Vec<u8>> {
        let response = self.call(Request::ReadLink { fid: self.fid }).await?;
        Ok(fields!(response, Reply::ReadLink { target } => target.to_vec()))
    }

    pub async fn sync(&self, durability: Durability) -> io::Result<()> {
        self.call(Request::Fsync { fid: self.fid, durability }).await.map(drop)
    }

    /// Says whether the lock was granted. The server does not wait for it.
    pub async fn try_lock(&self, kind: LockKind, lock: Lock<'_>) -> io::Result<bool> {
        let request = Request::Lock { fid: self.fid, kind, flags: LockFlags::empty(), lock };
        match fields!(self.call(request).await?, Reply::Lock { status } => status) {
            LockStatus::Granted => Ok(true),
            LockStatus::Blocked | LockStatus::Grace => Ok(false),
            LockStatus::Error => Err(Errno::NOLCK.into()),
        }
    }

    /// What is in the way of a lock, without its client's name. Its kind is `Unlock` if nothing is.
    pub async fn test_lock(
        &self,
        kind: LockKind,
        lock: Lock<'_>,
    ) -> io::Result<(LockKind, Lock<'static>)> {
        let response = self.call(Request::GetLock { fid: self.fid, kind, lock }).await?;
        let (kind, Lock { start, length, process, .. }) =
            fields!(response, Reply::GetLock { kind, lock } => (kind, lock));
        if start.checked_add(length.saturating_sub(1)).is_none_or(|last| last > i64::MAX as u64) {
            return Err(bad_reply("a lock lies past the largest offset"));
        }
        Ok((kind, Lock { start, length, process, client: b"" }))
    }
}

impl Clone for Handle {
    fn clone(&self) -> Self {
        self.session.share_fid(self.fid);
        Self { session: Arc::clone(&self.session), ..*self }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.session.release_fid(self.fid);
    }
}

/// Whether the call was refused with `errno`.
pub fn is(error: &io::Error, errno: Errno) -> bool {
    Errno::from_io_error(error) == Some(errno)
}
