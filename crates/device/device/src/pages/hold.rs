//! Makes the other threads wait at a range of pages while it is replaced, with `userfaultfd`.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::ptr;

use linux_raw_sys::general::{
    UFFD_API, UFFD_FEATURE_WP_HUGETLBFS_SHMEM, UFFD_USER_MODE_ONLY, UFFDIO_REGISTER_MODE_MISSING,
    UFFDIO_REGISTER_MODE_WP, USERFAULTFD_IOC, uffdio_api, uffdio_range, uffdio_register,
    uffdio_writeprotect,
};
use linux_raw_sys::ioctl::{
    UFFDIO_API, UFFDIO_REGISTER, UFFDIO_UNREGISTER, UFFDIO_WAKE, UFFDIO_WRITEPROTECT,
};
use rustix::mm::{UserfaultfdFlags, userfaultfd};
use softrdma_os::{PrivateFd, without_signals};

use super::layout::Status;

const USERFAULTFD_IOC_NEW: libc::Ioctl = libc::_IO(USERFAULTFD_IOC, 0);
const UFFDIO_WRITEPROTECT_MODE_WP: u64 = 1;
/// More than the frames of a move need, and than the C library's record of a thread.
const OWN_STACK: u64 = 16 << 10;
const OWN_RECORD: u64 = 4 << 10;

#[derive(Clone, Copy)]
pub(super) enum Access {
    /// To a page that is not there.
    Missing,
    Write,
}

pub(super) struct Holder {
    faults: PrivateFd,
    /// Otherwise a system call that touches a held page fails with `EFAULT`.
    holds_kernel: bool,
}

impl Holder {
    pub fn open() -> io::Result<Self> {
        let by_call = |more| {
            // SAFETY: a new descriptor covers no memory yet.
            unsafe {
                userfaultfd(UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::from_bits_retain(more))
            }
        };
        let (faults, holds_kernel) = match by_device().or_else(|_| by_call(0)) {
            Ok(faults) => (faults, true),
            Err(_) => (by_call(UFFD_USER_MODE_ONLY)?, false),
        };
        let features = UFFD_FEATURE_WP_HUGETLBFS_SHMEM.into();
        let handshake = uffdio_api { api: UFFD_API.into(), features, ioctls: 0 };
        // SAFETY: the structure is the request's.
        unsafe { request(faults.as_raw_fd(), UFFDIO_API, handshake) }?;
        Ok(Self { faults: faults.into(), holds_kernel })
    }

    /// Whether all that may touch `range` can be made to wait. This thread cannot wait for itself.
    pub fn can_hold(&self, range: &Range<u64>, status: &Status) -> bool {
        let frame = ptr::from_ref(&range).addr() as u64;
        // SAFETY: both only tell where this thread's own data is.
        let (record, errno) = unsafe { (libc::pthread_self(), libc::__errno_location() as u64) };
        let own =
            [frame - OWN_STACK..frame + OWN_STACK, record..record + OWN_RECORD, errno..errno + 1];
        (self.holds_kernel || status.threads <= 1 + softrdma_os::background_threads())
            && own.iter().all(|own| own.end <= range.start || range.end <= own.start)
    }

    /// Runs `replace`, during which `access` to `range` waits. If it succeeds, it must have put
    /// another mapping there.
    ///
    /// # Safety
    /// [`Self::can_hold`] has said yes. The heap may lie in the range, so `replace` must touch
    /// nothing but its stack.
    pub unsafe fn hold<T>(
        &self,
        range: &Range<u64>,
        access: Access,
        replace: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let range = uffdio_range { start: range.start, len: range.end - range.start };
        // A handler that touched the range would wait for its own thread.
        // SAFETY: the range can be held, and `replace` touches only its stack.
        without_signals(|| unsafe { hold(self.faults.as_raw_fd(), range, access, replace) })
    }
}

/// Not inlined, so that its arguments have been read before the range is held.
///
/// # Safety
/// As for [`Holder::hold`].
#[inline(never)]
unsafe fn hold<T>(
    faults: RawFd,
    range: uffdio_range,
    access: Access,
    replace: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    let mode = match access {
        Access::Missing => UFFDIO_REGISTER_MODE_MISSING,
        Access::Write => UFFDIO_REGISTER_MODE_WP,
    };
    let protection = uffdio_writeprotect { range, mode: UFFDIO_WRITEPROTECT_MODE_WP };
    // SAFETY: each structure is its request's, and whoever waits is woken below.
    unsafe {
        request(faults, UFFDIO_REGISTER, uffdio_register { range, mode: mode.into(), ioctls: 0 })?;
        let outcome = match access {
            Access::Missing => replace(),
            Access::Write => {
                request(faults, UFFDIO_WRITEPROTECT, protection).and_then(|()| replace())
            }
        };
        if outcome.is_err() {
            let _ = request(faults, UFFDIO_UNREGISTER, range);
        }
        let _ = request(faults, UFFDIO_WAKE, range);
        outcome
    }
}

/// # Safety
/// `argument` must be what the request takes.
unsafe fn request<T>(faults: RawFd, request: u32, mut argument: T) -> io::Result<()> {
    // SAFETY: `argument` is what the request takes.
    match unsafe { libc::ioctl(faults, request.into(), &raw mut argument) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// An administrator can let a user hold the kernel by giving access to this file.
fn by_device() -> io::Result<OwnedFd> {
    let device = File::open("/dev/userfaultfd")?;
    // SAFETY: the request takes flags, and returns a new descriptor.
    unsafe {
        match libc::ioctl(device.as_raw_fd(), USERFAULTFD_IOC_NEW, libc::O_CLOEXEC) {
            ..0 => Err(io::Error::last_os_error()),
            faults => Ok(OwnedFd::from_raw_fd(faults)),
        }
    }
}
