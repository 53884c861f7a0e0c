//! XRC domains. One is shared by the contexts of a process that open the same file, but not with
//! other processes.

use std::collections::HashMap;
use std::ffi::c_int;
use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, Weak};

use softrdma_device::Device;
use softrdma_os::lock;
use softrdma_transport::DomainId;
use softrdma_wire::Qpn;

use super::object::{Object, Resource};
use super::*;
use crate::entry::*;
use crate::sys::*;

pub(super) struct XrcDomain {
    pub id: DomainId,
    device: Device,
    /// How many handles each receiving queue pair has.
    targets: Mutex<HashMap<Qpn, usize>>,
    /// Keeps the inode's number from going to another file.
    _file: Option<File>,
}

impl XrcDomain {
    fn create(device: &Device, file: Option<File>) -> Result<Arc<Self>> {
        let (id, device) = (device.create_domain()?, device.clone());
        Ok(Arc::new(Self { id, device, targets: Mutex::default(), _file: file }))
    }

    pub fn add_target(&self, qpn: Qpn) {
        lock(&self.targets).insert(qpn, 1);
    }

    pub fn open_target(&self, qpn: Qpn) -> Result<()> {
        lock(&self.targets)
            .get_mut(&qpn)
            .map(|handles| *handles += 1)
            .ok_or_else(|| Errno::INVALID.because("the XRC domain has no such queue pair"))
    }

    /// Destroys the queue pair with its last handle.
    pub fn close_target(&self, qpn: Qpn) -> Result<()> {
        let mut targets = lock(&self.targets);
        match targets.get_mut(&qpn) {
            Some(handles @ 2..) => *handles -= 1,
            _ => {
                self.device.destroy_qp(qpn)?;
                targets.remove(&qpn);
            }
        }
        Ok(())
    }
}

impl Drop for XrcDomain {
    fn drop(&mut self) {
        // Whatever uses the domain holds a handle, so this fails only in a forked child.
        let _ = self.device.destroy_domain(self.id);
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Inode {
    device: u64,
    number: u64,
}

#[derive(Default)]
pub(super) struct XrcFiles(Mutex<HashMap<Inode, Weak<XrcDomain>>>);

impl XrcFiles {
    fn open(&self, device: &Device, file: File, flags: c_int) -> Result<Arc<XrcDomain>> {
        let inode = file.metadata().map(|it| Inode { device: it.dev(), number: it.ino() })?;
        let mut domains = lock(&self.0);
        domains.retain(|_, domain| domain.strong_count() > 0);
        if let Some(domain) = domains.get(&inode).and_then(Weak::upgrade) {
            Errno::INVALID.unless(
                flags & libc::O_EXCL == 0,
                "the file has a domain already, and O_EXCL is set",
            )?;
            return Ok(domain);
        }
        // The kernel's answer.
        Errno(libc::EAGAIN)
            .unless(flags & libc::O_CREAT != 0, "the file has no domain, and O_CREAT is not set")?;
        let domain = XrcDomain::create(device, Some(file))?;
        domains.insert(inode, Arc::downgrade(&domain));
        Ok(domain)
    }
}

/// One opening of a domain.
pub(super) struct XrcHandle {
    pub domain: Arc<XrcDomain>,
    _ticket: Ticket,
}

impl Resource for XrcHandle {
    type C = ibv_xrcd;
    type Extended = ibv_xrcd;
    const NOUN: &'static str = "XRC domain";
}

pub unsafe extern "C" fn open_xrcd(
    context: *mut ibv_context,
    attributes: *mut ibv_xrcd_init_attr,
) -> *mut ibv_xrcd {
    null_or(|| {
        // SAFETY: `context` is null or live, and `attributes` is null or readable.
        let (owner, given) = unsafe { (Context::from_c(context)?, input(attributes)?) };
        Errno::INVALID.unless(
            given.comp_mask == IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
            "comp_mask must name the descriptor and the flags",
        )?;
        let _ticket = owner.adapter().aliases.take()?;
        let domain = if given.fd == -1 {
            XrcDomain::create(owner.device(), None)?
        } else {
            // SAFETY: it is not -1, and is only duplicated, which fails if it is not open.
            let file = unsafe { BorrowedFd::borrow_raw(given.fd) }.try_clone_to_owned()?;
            owner.adapter().xrc_files.open(owner.device(), file.into(), given.oflags)?
        };
        Object::create(&owner, |_| Ok((ibv_xrcd { context }, XrcHandle { domain, _ticket })))
    })
}

pub unsafe extern "C" fn close_xrcd(xrcd: *mut ibv_xrcd) -> c_int {
    // SAFETY: `xrcd` is null or live, and the program gives it up.
    unsafe { Object::<XrcHandle>::destroy(xrcd, "ibv_close_xrcd") }
}
