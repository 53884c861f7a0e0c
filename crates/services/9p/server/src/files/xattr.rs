//! Extended attributes, whose values travel through a fid of their own.

use std::sync::Mutex;

use rustix::buffer::spare_capacity;
use rustix::fs;
use rustix::io::Errno;
use softrdma_ninep_protocol::{Fid, Introduction, XattrFlags};
use softrdma_os::lock;

use super::user::User;
use super::{Files, Role};
use crate::Result;
use crate::budget::{Held, Resource};
use crate::export::{Node, Policy};
use crate::session::Call;

/// Linux's limit on a value, and on a list of names.
const MAX_VALUE: usize = 64 << 10;
const MAX_NAME: usize = 255;

/// An attribute on its way from Txattrcreate to Tclunk.
pub struct NewAttribute {
    name: Vec<u8>,
    flags: XattrFlags,
    size: usize,
    value: Held<Mutex<Vec<u8>>>,
}

impl NewAttribute {
    /// The pieces must come in order.
    pub fn write(&self, offset: u64, data: &[u8]) -> Result<usize> {
        let mut value = lock(&self.value);
        if offset != value.len() as u64 {
            return Err(Errno::INVAL);
        }
        if data.len() > self.size - value.len() {
            return Err(Errno::NOSPC);
        }
        value.extend_from_slice(data);
        Ok(data.len())
    }

    pub fn store(&self, node: &Node, policy: &Policy) -> Result<()> {
        let value = lock(&self.value);
        if value.len() != self.size {
            return Err(Errno::INVAL);
        }
        policy.admit_attribute(node, &self.name)?;
        // This is how Linux asks for a removal. Any other empty value is a value.
        if value.is_empty() && self.flags == XattrFlags::REPLACE {
            return fs::removexattr(node.path(), &self.name[..]);
        }
        let flags = fs::XattrFlags::from_bits_retain(self.flags.bits());
        fs::setxattr(node.path(), &self.name[..], &value, flags)
    }
}

impl Files {
    /// Returns the value's size.
    pub(super) fn fetch_attribute(
        &self,
        fid: Fid,
        new_fid: Fid,
        name: &[u8],
        call: &Call,
    ) -> Result<usize> {
        let handle = self.fids.get(fid)?;
        let mut value = Vec::with_capacity(MAX_VALUE);
        let size = match name {
            b"" => fs::listxattr(handle.node.path(), spare_capacity(&mut value))?,
            _ if let Some(mount) = name.strip_prefix(Introduction::ATTRIBUTE) => {
                call.succeed_earlier_connections(mount)?;
                value = self
                    .introduce(handle.user.as_deref().unwrap_or(&User::own()))
                    .to_string()
                    .into();
                value.len()
            }
            _ => fs::getxattr(handle.node.path(), name, spare_capacity(&mut value))?,
        };
        let value = self.account.take(Resource::AttributeBytes, size)?.for_holding(value.to_vec());
        self.bind((fid, &handle), new_fid, handle.with(Role::ReadingAttribute(value))).and(Ok(size))
    }

    fn introduce(&self, User { uid, gid, groups }: &User) -> Introduction {
        let (boot, groups) =
            (self.export.boot.clone(), groups.iter().map(|it| it.as_raw()).collect());
        Introduction { boot, uid: uid.as_raw(), gid: gid.as_raw(), groups }
    }

    pub(super) fn begin_attribute(
        &self,
        fid: Fid,
        name: &[u8],
        size: u64,
        flags: XattrFlags,
    ) -> Result<()> {
        let handle = self.fids.get_unopened(fid)?;
        let size = usize::try_from(size).ok().filter(|&size| size <= MAX_VALUE);
        let size = size.ok_or(Errno::TOOBIG)?;
        if name.is_empty() || name.len() > MAX_NAME {
            return Err(Errno::RANGE);
        }
        let charge = self.account.take(Resource::AttributeBytes, name.len() + size)?;
        let value = charge.for_holding(Mutex::new(Vec::with_capacity(size)));
        let attribute = NewAttribute { name: name.to_vec(), flags, size, value };
        self.fids.replace(fid, &handle, handle.with(Role::WritingAttribute(attribute)))
    }
}
