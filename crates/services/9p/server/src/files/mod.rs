//! Carries out one client's requests on the export.

mod attributes;
mod data;
mod fids;
mod locks;
mod open;
mod owners;
mod pipe;
mod ranges;
mod tree;
mod user;
mod xattr;

use std::sync::Arc;

use rustix::io::Errno;
use softrdma_ninep_protocol::transport::Frame;
use softrdma_ninep_protocol::{Fid, Reply, Request};

use self::fids::{Fids, Handle, Role};
pub use self::owners::Owners;
use self::user::User;
use crate::Result;
use crate::budget::{Account, Charge, Resource};
use crate::export::Export;
use crate::session::Call;

pub struct Files {
    export: Arc<Export>,
    owners: Arc<Owners>,
    account: Arc<Account>,
    fids: Fids,
}

impl Files {
    pub fn new(export: Arc<Export>, owners: Arc<Owners>, account: Arc<Account>) -> Self {
        Self { export, owners, account, fids: Fids::default() }
    }

    /// Clunks every fid, which also ends the client's locks.
    pub fn clear(&self) {
        self.fids.clear();
    }

    pub fn execute(&self, request: Request, call: &Call) -> Result<Frame> {
        // Twrite depends on how its fid was opened, and Tremove must clunk first.
        if request.is_change() && !matches!(request, Request::Write { .. } | Request::Remove { .. })
        {
            self.export.policy.check_writable()?;
        }
        let user = self.user_of(&request)?;
        let _assumed = user.as_deref().map(User::assume).transpose()?;
        // An `io_unit` of 0 leaves it to msize. New files belong to the acting user and its group.
        let reply = match request {
            Request::Read { fid, offset, count } => return self.read(fid, offset, count, call),
            Request::ReadDir { fid, offset, count } => return self.list(fid, offset, count, call),
            Request::GetLock { fid, kind, lock } => return self.test_lock(fid, kind, lock, call),
            Request::ReadLink { fid } => {
                return call.reply(&Reply::ReadLink { target: self.read_link(fid)?.as_bytes() });
            }
            Request::Attach { fid, auth_fid: Fid::NONE, aname, .. } => {
                Reply::Attach { qid: self.attach(fid, aname, user)? }
            }
            Request::Attach { .. } => return Err(Errno::BADF),
            // This is how diod's tools expect to hear that no authentication is needed.
            Request::Auth { .. } => return Err(Errno::NOENT),
            Request::Walk { fid, new_fid, names } => {
                Reply::Walk { qids: self.walk(fid, new_fid, &names)? }
            }
            Request::Open { fid, flags } => {
                Reply::Open { qid: self.open(fid, flags, call)?, io_unit: 0 }
            }
            Request::Create { fid, name, flags, mode, .. } => {
                Reply::Create { qid: self.create(fid, name, flags, mode, call)?, io_unit: 0 }
            }
            Request::Write { fid, offset, data } => {
                Reply::Write { count: self.write(fid, offset, data.0, call)? as u32 }
            }
            Request::Fsync { fid, durability } => {
                self.sync(fid, durability, call).and(Ok(Reply::Fsync))?
            }
            Request::Clunk { fid } => self.clunk(fid).and(Ok(Reply::Clunk))?,
            Request::Remove { fid } => self.remove(fid).and(Ok(Reply::Remove))?,
            Request::GetAttr { fid, .. } => {
                Reply::GetAttr { attributes: self.attributes(&self.fids.get(fid)?.node)? }
            }
            Request::SetAttr { fid, changes } => {
                let handle = self.fids.get(fid)?;
                self.change(&handle.node, handle.file().ok(), &changes).and(Ok(Reply::SetAttr))?
            }
            Request::Visit { fid, names, qids, changes } => {
                self.visit(fid, &names, &qids, &changes)?
            }
            Request::StatFs { fid } => Reply::StatFs { file_system: self.file_system(fid)? },
            Request::Mkdir { directory, name, mode, .. } => {
                Reply::Mkdir { qid: self.make_directory(directory, name, mode)? }
            }
            Request::Symlink { directory, name, target, .. } => {
                Reply::Symlink { qid: self.make_symlink(directory, name, target)? }
            }
            Request::Mknod { directory, name, mode, major, minor, .. } => {
                Reply::Mknod { qid: self.make_node(directory, name, mode, (major, minor))? }
            }
            Request::Link { directory, fid, name } => {
                self.link(fid, directory, name).and(Ok(Reply::Link))?
            }
            Request::Rename { fid, directory, name } => {
                let (parent, old_name) = self.export.locate(&self.fids.get(fid)?.node)?;
                self.rename(&parent, &old_name, directory, name).and(Ok(Reply::Rename))?
            }
            Request::RenameAt { old_directory, old_name, directory, name } => {
                let parent = self.fids.get(old_directory)?;
                self.rename(&parent.node, old_name, directory, name).and(Ok(Reply::RenameAt))?
            }
            Request::UnlinkAt { directory, name, flags } => self
                .unlink(&self.fids.get(directory)?.node, name, flags)
                .and(Ok(Reply::UnlinkAt))?,
            Request::XattrWalk { fid, new_fid, name } => {
                Reply::XattrWalk { size: self.fetch_attribute(fid, new_fid, name, call)? as u64 }
            }
            Request::XattrCreate { fid, name, size, flags } => {
                self.begin_attribute(fid, name, size, flags).and(Ok(Reply::XattrCreate))?
            }
            Request::Lock { fid, kind, flags, lock } => {
                Reply::Lock { status: self.set_lock(fid, kind, flags, lock, call)? }
            }
            // These concern the connection, and the session takes them.
            Request::Version { .. } | Request::Flush { .. } => return Err(Errno::PROTO),
        };
        call.reply(&reply)
    }

    /// `None` means the server's own.
    fn user_of(&self, request: &Request) -> Result<Option<Arc<User>>> {
        Ok(match (request, request.fid()) {
            _ if !self.export.policy.acts_as_client => None,
            (Request::Attach { uid, .. }, _) => Some(Arc::new(User::attaching(*uid))),
            (_, Some(fid)) => self.fids.get(fid)?.user.clone(),
            (_, None) => None,
        })
    }

    fn clunk(&self, fid: Fid) -> Result<()> {
        let handle = self.fids.remove(fid)?;
        match &handle.role {
            Role::WritingAttribute(attribute) => attribute.store(&handle.node, &self.export.policy),
            _ => Ok(()),
        }
    }

    /// Puts what a request has made of `old`, the handle of `fid`, under `new_fid`.
    fn bind(&self, (fid, old): (Fid, &Arc<Handle>), new_fid: Fid, new: Handle) -> Result<()> {
        match old.role {
            _ if new_fid != fid => self.add_fid(new_fid, new),
            Role::Unopened => self.fids.replace(fid, old, new),
            _ => Err(Errno::BADF),
        }
    }

    fn add_fid(&self, fid: Fid, handle: Handle) -> Result<()> {
        self.fids.insert(fid, self.account.take(Resource::Fids, 1)?, handle)
    }

    fn take_descriptor(&self) -> Result<Charge> {
        self.account.take(Resource::Descriptors, 1)
    }
}
