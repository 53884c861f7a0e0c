//! What a client's fids stand for.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::mem;
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use softrdma_ninep_protocol::Fid;
use softrdma_os::lock;

use super::open::OpenFile;
use super::user::User;
use super::xattr::NewAttribute;
use crate::Result;
use crate::budget::{Charge, Held};
use crate::export::Node;

/// A request keeps the handle that it found, so a Tclunk cannot close a descriptor under it.
pub struct Handle {
    pub node: Arc<Held<Node>>,
    pub role: Role,
    /// Who has attached, if the server acts as its clients.
    pub user: Option<Arc<User>>,
}

pub enum Role {
    Unopened,
    Open(OpenFile),
    ReadingAttribute(Held<Vec<u8>>),
    WritingAttribute(NewAttribute),
}

impl Handle {
    /// The same file in another role.
    pub fn with(&self, role: Role) -> Self {
        Self { node: Arc::clone(&self.node), role, user: self.user.clone() }
    }

    pub fn file(&self) -> Result<&OpenFile> {
        match &self.role {
            Role::Open(file) => Ok(file),
            _ => Err(Errno::BADF),
        }
    }
}

/// Closing a file can be slow, so no handle is dropped while the table is locked.
#[derive(Default)]
pub struct Fids(Mutex<HashMap<Fid, Held<Arc<Handle>>>>);

impl Fids {
    pub fn get(&self, fid: Fid) -> Result<Arc<Handle>> {
        lock(&self.0).get(&fid).map(|held| Arc::clone(held)).ok_or(Errno::BADF)
    }

    /// For a request that gives the fid a new role or a new file.
    pub fn get_unopened(&self, fid: Fid) -> Result<Arc<Handle>> {
        let handle = self.get(fid)?;
        matches!(handle.role, Role::Unopened).then_some(handle).ok_or(Errno::BADF)
    }

    pub fn insert(&self, fid: Fid, charge: Charge, handle: Handle) -> Result<()> {
        let held = charge.for_holding(Arc::new(handle));
        match lock(&self.0).entry(fid) {
            Entry::Vacant(place) if fid != Fid::NONE => _ = place.insert(held),
            _ => return Err(Errno::BADF),
        }
        Ok(())
    }

    /// Fails if another request has changed the fid since `old` was taken.
    pub fn replace(&self, fid: Fid, old: &Arc<Handle>, new: Handle) -> Result<()> {
        let mut table = lock(&self.0);
        let held = table.get_mut(&fid).filter(|held| Arc::ptr_eq(held, old)).ok_or(Errno::BADF)?;
        held.value = Arc::new(new);
        Ok(())
    }

    pub fn remove(&self, fid: Fid) -> Result<Arc<Handle>> {
        lock(&self.0).remove(&fid).map(|held| held.value).ok_or(Errno::BADF)
    }

    pub fn clear(&self) {
        let _unlocked_first = mem::take(&mut *lock(&self.0));
    }
}
