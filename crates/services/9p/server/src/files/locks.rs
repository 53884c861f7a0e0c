//! Tlock and Tgetlock.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use softrdma_ninep_protocol::transport::Frame;
use softrdma_ninep_protocol::{Fid, Lock, LockFlags, LockKind, LockStatus, Reply};
use softrdma_os::lock;

use super::open::OpenFile;
use super::owners::{Identity, Owner, obstacle};
use super::ranges::Range;
use super::{Files, Handle};
use crate::Result;
use crate::budget::{Held, Resource};
use crate::export::Node;
use crate::session::Call;

/// After this a client is told `Blocked`, and asks again. Waiting on would let its waiters fill
/// its queue, and keep out the very request that unlocks.
const MAX_WAIT: Duration = Duration::from_secs(2);
const MAX_CLIENT_NAME: usize = 255;

impl Files {
    pub(super) fn set_lock(
        &self,
        fid: Fid,
        kind: LockKind,
        flags: LockFlags,
        wanted: Lock,
        call: &Call,
    ) -> Result<LockStatus> {
        let handle = self.fids.get(fid)?;
        let (file, identity) = (handle.file()?, self.identity(&wanted)?);
        let range = Range::new(wanted.start, wanted.length, kind)?;
        let owner = match self.owners.find(handle.node.id, &identity) {
            Some(owner) => owner,
            None if kind == LockKind::Unlock => return Ok(LockStatus::Granted),
            None => self.add_owner(&handle, &identity)?,
        };
        // Paid for even if the fid lists the owner now, since that may end while we wait.
        let listing = self.account.take(Resource::Locks, usize::from(kind != LockKind::Unlock))?;
        let start = Instant::now();
        let outcome = call.wait_for(None, || {
            let is_over = !flags.contains(LockFlags::BLOCK) || start.elapsed() >= MAX_WAIT;
            let granted = owner.apply(range)?.then_some(LockStatus::Granted);
            Ok(granted.or(is_over.then_some(LockStatus::Blocked)))
        });
        let mut owners = lock(&file.owners);
        let is_listed = owners.iter().any(|listed| Arc::ptr_eq(listed, &owner));
        if outcome == Ok(LockStatus::Granted) && kind != LockKind::Unlock && !is_listed {
            owners.push(listing.for_holding(Arc::clone(&owner)));
        }
        if owner.holds_nothing() {
            owners.retain(|listed| !Arc::ptr_eq(listed, &owner));
        }
        // With no room for one more waiter, the client does the waiting.
        if outcome == Err(Errno::AGAIN) { Ok(LockStatus::Blocked) } else { outcome }
    }

    pub(super) fn test_lock(
        &self,
        fid: Fid,
        kind: LockKind,
        asked: Lock,
        call: &Call,
    ) -> Result<Frame> {
        let handle = self.fids.get(fid)?;
        let (file, identity) = (handle.file()?, self.identity(&asked)?);
        // Linux sends `Unlock` here, whatever its program asked about.
        let kind = if kind == LockKind::Read { kind } else { LockKind::Write };
        let wanted = Range::new(asked.start, asked.length, kind)?;
        let found = match self.owners.find(handle.node.id, &identity) {
            Some(owner) => obstacle(owner.as_fd(), wanted)?,
            None => obstacle(self.description(&handle.node, file, file.access())?.as_fd(), wanted)?,
        };
        let Some((range, local_process)) = found else {
            return call.reply(&Reply::GetLock { kind: LockKind::Unlock, lock: asked });
        };
        let holder = self.owners.holder(handle.node.id, range, &identity);
        let (process, client) =
            holder.map_or((local_process, Vec::new()), |it| (it.process, it.client));
        let lock = Lock { start: range.start, length: range.length(), process, client: &client };
        call.reply(&Reply::GetLock { kind: range.kind, lock })
    }

    fn identity(&self, lock: &Lock) -> Result<Identity> {
        if lock.client.len() > MAX_CLIENT_NAME {
            return Err(Errno::NAMETOOLONG);
        }
        // An owner keeps the account alive, so no other connection can have this address.
        let connection = Arc::as_ptr(&self.account).addr();
        Ok(Identity { connection, process: lock.process, client: lock.client.to_vec() })
    }

    fn add_owner(&self, handle: &Handle, identity: &Identity) -> Result<Arc<Owner>> {
        // The owner may go on to take a write lock through another fid, or as Linux's `flock`
        // does, through one that only reads.
        let file = handle.file()?;
        let access = if self.export.policy.read_only { file.access() } else { OFlags::RDWR };
        let description = self.description(&handle.node, file, access)?;
        let charge = self.account.take(Resource::Locks, 0)?;
        Ok(self.owners.add(handle.node.id, identity, description, charge))
    }

    /// A description of the file that holds no locks, with `access` or else with that of `file`.
    fn description(
        &self,
        node: &Node,
        file: &OpenFile,
        access: OFlags,
    ) -> Result<Arc<Held<OwnedFd>>> {
        if !matches!(node.kind, FileType::RegularFile | FileType::Directory) {
            return Err(Errno::INVAL);
        }
        let charge = self.take_descriptor().map_err(|_| Errno::NOLCK)?;
        match node.open(access).or_else(|_| node.open(file.access())) {
            Ok(descriptor) => Ok(Arc::new(charge.for_holding(descriptor))),
            // The file's mode forbids a second opening. The fid's own description can serve one.
            Err(_) => Some(Arc::clone(&file.descriptor))
                .filter(|lent| Arc::strong_count(lent) == 2)
                .ok_or(Errno::NOLCK),
        }
    }
}
