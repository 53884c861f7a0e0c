//! The owners of locks. Each is a process of a client, and has a description of the file to itself.
//! The kernel's locks on open file descriptions then decide among them and local programs alike.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use rustix::io::Errno;
use softrdma_ninep_protocol::LockKind;
use softrdma_os::lock;

use super::ranges::Range;
use crate::Result;
use crate::budget::{Charge, Held};
use crate::export::FileId;

const KINDS: [(LockKind, libc::c_int); 3] = [
    (LockKind::Read, libc::F_RDLCK),
    (LockKind::Write, libc::F_WRLCK),
    (LockKind::Unlock, libc::F_UNLCK),
];

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Identity {
    /// Tells connections apart, so that no client can pose as another.
    pub connection: usize,
    pub process: u32,
    pub client: Vec<u8>,
}

/// The owners of all clients, by file.
#[derive(Default)]
pub struct Owners(Mutex<HashMap<FileId, HashMap<Identity, Weak<Owner>>>>);

impl Owners {
    pub fn find(&self, file: FileId, identity: &Identity) -> Option<Arc<Owner>> {
        lock(&self.0).get(&file)?.get(identity)?.upgrade()
    }

    /// Makes an owner, unless another request has just made the same one.
    pub fn add(
        self: &Arc<Self>,
        file: FileId,
        identity: &Identity,
        description: Arc<Held<OwnedFd>>,
        charge: Charge,
    ) -> Arc<Owner> {
        let mut table = lock(&self.0);
        let place = table.entry(file).or_default().entry(identity.clone()).or_default();
        place.upgrade().unwrap_or_else(|| {
            let (owners, identity) = (Arc::clone(self), identity.clone());
            let held = Mutex::new((Vec::new(), charge));
            let owner = Arc::new(Owner { owners, file, identity, description, held });
            *place = Arc::downgrade(&owner);
            owner
        })
    }

    /// Who, other than `asker`, holds just this range.
    pub fn holder(&self, file: FileId, range: Range, asker: &Identity) -> Option<Identity> {
        let all: Vec<_> = lock(&self.0).get(&file)?.values().cloned().collect();
        let mut others = all.iter().filter_map(Weak::upgrade).filter(|it| it.identity != *asker);
        others.find(|other| lock(&other.held).0.contains(&range)).map(|it| it.identity.clone())
    }
}

pub struct Owner {
    owners: Arc<Owners>,
    file: FileId,
    identity: Identity,
    description: Arc<Held<OwnedFd>>,
    /// What the kernel holds for us, and the charge for it.
    held: Mutex<(Vec<Range>, Charge)>,
}

impl Owner {
    /// Locks or unlocks without waiting, and says whether nobody was in the way.
    pub fn apply(&self, range: Range) -> Result<bool> {
        let (held, charge) = &mut *lock(&self.held);
        let wanted = range.applied_to(held);
        charge.resize(wanted.len().max(held.len()))?;
        let outcome = control(self.as_fd(), FcntlArg::F_OFD_SETLK(&to_kernel(range)));
        if outcome.is_ok() {
            *held = wanted;
        }
        charge.resize(held.len())?;
        match outcome {
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
            outcome => outcome.and(Ok(true)),
        }
    }

    pub fn holds_nothing(&self) -> bool {
        lock(&self.held).0.is_empty()
    }
}

impl AsFd for Owner {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.description.as_fd()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // The description may be one that a fid has lent, and so stay open.
        let _ = Range::new(0, 0, LockKind::Unlock).and_then(|all| self.apply(all));
        let mut table = lock(&self.owners.0);
        let Some(of_file) = table.get_mut(&self.file) else { return };
        if of_file.get(&self.identity).is_some_and(|owner| owner.strong_count() == 0) {
            of_file.remove(&self.identity);
        }
        if of_file.is_empty() {
            table.remove(&self.file);
        }
    }
}

/// A lock that would keep `description` from taking `wanted`, and its local process if it has one.
pub fn obstacle(description: BorrowedFd, wanted: Range) -> Result<Option<(Range, u32)>> {
    let mut found = to_kernel(wanted);
    control(description, FcntlArg::F_OFD_GETLK(&mut found))?;
    let kind = KINDS.iter().find(|(_, raw)| *raw == found.l_type.into()).ok_or(Errno::IO)?.0;
    let range = Range::new(found.l_start as u64, found.l_len as u64, kind)?;
    Ok((kind != LockKind::Unlock).then(|| (range, found.l_pid.try_into().unwrap_or(0))))
}

fn to_kernel(range: Range) -> libc::flock {
    libc::flock {
        l_type: KINDS[range.kind as usize].1 as _,
        l_whence: libc::SEEK_SET as _,
        l_start: range.start as _,
        l_len: range.length() as _,
        l_pid: 0,
    }
}

fn control(description: BorrowedFd, command: FcntlArg) -> Result<()> {
    fcntl(description, command).map(drop).map_err(|error| Errno::from_raw_os_error(error as i32))
}
