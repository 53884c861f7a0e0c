//! Acting as the user that a client has attached as. It concerns only the calling thread.

use std::ffi::CString;

use nix::unistd;
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use softrdma_ninep_protocol::NO_ID;

use crate::Result;

const NOBODY: u32 = 65534;

pub struct User {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

impl User {
    /// Root and root's group become nobody. A user whom this host does not know has the group of
    /// the same number, unless that is one of this host's.
    pub fn attaching(uid: u32) -> Self {
        let squash = |id| if id == 0 || id == NO_ID { NOBODY } else { id };
        let uid = squash(uid);
        let known = unistd::User::from_uid(uid.into()).ok().flatten();
        let gid = match &known {
            Some(user) => squash(user.gid.as_raw()),
            None if matches!(unistd::Group::from_gid(uid.into()), Ok(None)) => uid,
            None => NOBODY,
        };
        let groups =
            known.and_then(|it| unistd::getgrouplist(&CString::new(it.name).ok()?, it.gid).ok());
        let groups = groups.iter().flatten().map(|group| Gid::from_raw(squash(group.as_raw())));
        Self { uid: Uid::from_raw(uid), gid: Gid::from_raw(gid), groups: groups.collect() }
    }

    pub fn own() -> Self {
        let groups = rustix::process::getgroups().unwrap_or_default();
        Self { uid: rustix::process::geteuid(), gid: rustix::process::getegid(), groups }
    }

    /// The thread loses root's powers until the result is dropped.
    pub fn assume(&self) -> Result<Assumed> {
        // A thread that a request has started begins as that request's user.
        resume_root()?;
        let assumed = Assumed;
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(Gid::ROOT, self.gid, Gid::ROOT)?;
        set_thread_res_uid(Uid::ROOT, self.uid, Uid::ROOT).map(|()| assumed)
    }
}

pub struct Assumed;

impl Drop for Assumed {
    fn drop(&mut self) {
        // The next request then fails, in `assume`.
        let _ = resume_root();
    }
}

fn resume_root() -> Result<()> {
    set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)
}
