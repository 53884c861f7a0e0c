//! Joining and leaving multicast groups.

use std::ffi::{c_int, c_void};
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};

use libc::sockaddr;
use softrdma_wire::Gid;

use super::event::completing;
use super::handle::{Handle, with_id};
use super::sys::*;
use super::{socket_address, succeeded};
use crate::entry::*;
use crate::sys::*;
use crate::verbs::{ibv_attach_mcast, ibv_detach_mcast};

pub struct Group {
    address: IpAddr,
    cookie: u64,
    context: *mut c_void,
    receives: bool,
    attached: bool,
}

impl Group {
    fn gid(&self) -> ibv_gid {
        ibv_gid { raw: Gid::from(self.address).0 }
    }

    fn detach(&mut self, qp: *mut ibv_qp) {
        if std::mem::take(&mut self.attached) {
            // SAFETY: the id's queue pair is live for as long as a group is attached.
            unsafe { ibv_detach_mcast(qp, &self.gid(), 0) };
        }
    }
}

impl Handle {
    fn join(&self, address: IpAddr, context: *mut c_void, receives: bool) -> Result<()> {
        static JOINS: AtomicU64 = AtomicU64::new(0);
        let cookie = JOINS.fetch_add(1, Ordering::Relaxed);
        let mut notes = self.notes();
        self.id.join(address, cookie)?;
        notes.groups.push(Group { address, cookie, context, receives, attached: false });
        Ok(())
    }

    /// Attaches the id's queue pair, if it has one. Gives the join's context, unless it has left.
    pub fn finish_join(&self, cookie: u64) -> Option<(*mut c_void, Result<()>)> {
        let (qp, mut notes) = (get!(self.qp), self.notes());
        let group = notes.groups.iter_mut().find(|group| group.cookie == cookie)?;
        if qp.is_null() || !group.receives {
            return Some((group.context, Ok(())));
        }
        // SAFETY: the id's queue pair is live.
        let attached = succeeded(unsafe { ibv_attach_mcast(qp, &group.gid(), 0) });
        group.attached = attached.is_ok();
        Some((group.context, attached))
    }

    /// An attached queue pair could not be destroyed.
    pub fn detach_groups(&self, qp: *mut ibv_qp) {
        self.notes().groups.iter_mut().for_each(|group| group.detach(qp));
    }

    fn leave(&self, address: IpAddr) -> Result<()> {
        let groups = &mut self.notes().groups;
        let index = groups.iter().rposition(|group| group.address == address);
        let mut group = groups.remove(index.ok_or_else(|| {
            Errno(libc::EADDRNOTAVAIL).because("the id has not joined that group")
        })?);
        group.detach(get!(self.qp));
        Ok(self.id.leave(group.cookie)?)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_join_multicast(
    id: *mut rdma_cm_id,
    address: *const sockaddr,
    context: *mut c_void,
) -> c_int {
    // SAFETY: `id` is null or live, and `address` is null or a socket address.
    unsafe {
        completing(id, |handle| handle.join(socket_address::read(address)?.ip(), context, true))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_join_multicast_ex(
    id: *mut rdma_cm_id,
    given: *const rdma_cm_join_mc_attr_ex,
    context: *mut c_void,
) -> c_int {
    const ALL: u32 = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
    // SAFETY: `id` is null or live, and `given` and its address are null or readable.
    unsafe {
        completing(id, |handle| {
            let given = input(given)?;
            Errno::UNSUPPORTED
                .unless(given.comp_mask & !ALL == 0, "comp_mask has a bit that is not supported")?;
            let receives = match (given.comp_mask, given.join_flags) {
                (ALL, RDMA_MC_JOIN_FLAG_FULLMEMBER) => true,
                (ALL, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER) => false,
                _ => return Err(Errno::INVALID.because("there is no such kind of membership")),
            };
            handle.join(socket_address::read(given.addr)?.ip(), context, receives)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_leave_multicast(
    id: *mut rdma_cm_id,
    address: *const sockaddr,
) -> c_int {
    // SAFETY: `id` is null or live, and `address` is null or a socket address.
    unsafe { with_id(id, |handle| handle.leave(socket_address::read(address)?.ip())) }
}
