//! Reads a C string whose pointer may be wild. The kernel would then give `EFAULT`, so we must not crash.

use std::ffi::{CStr, c_char};
use std::io;

use crate::redirect::set_errno;

/// Every size of page is a multiple of this.
const PAGE: usize = 4096;

/// `None` if it cannot be read, or is too long for a path.
///
/// # Safety
/// What can be read of it stays as it is for `'a`.
#[inline]
pub unsafe fn bytes_of<'a>(text: *const c_char) -> Option<&'a [u8]> {
    let mut next = text;
    while !text.is_null() && next.addr() - text.addr() < libc::PATH_MAX as usize {
        if !is_readable(next) && is_refused(text) {
            break;
        }
        let room = PAGE - next.addr() % PAGE;
        // SAFETY: the rest of this page can be read, as could those before it.
        unsafe {
            if libc::strnlen(next, room) < room {
                return Some(CStr::from_ptr(text).to_bytes());
            }
        }
        next = next.wrapping_add(room);
    }
    None
}

/// This is the cheapest call that looks at a page, and looks no path up. It may also say no in a sandbox.
#[inline]
fn is_readable(byte: *const c_char) -> bool {
    let page = byte.map_addr(|address| address & !(rustix::param::page_size() - 1));
    // SAFETY: the advice changes no byte.
    unsafe { rustix::mm::madvise(page.cast_mut().cast(), 1, rustix::mm::Advice::LinuxPopulateRead) }
        .is_ok()
}

#[cold]
fn is_refused(path: *const c_char) -> bool {
    let before = io::Error::last_os_error();
    // SAFETY: the kernel checks the pointer.
    let status = unsafe { libc::syscall(libc::SYS_faccessat, -1, path, libc::F_OK) };
    let error = io::Error::last_os_error().raw_os_error();
    set_errno(before.raw_os_error().unwrap_or(0));
    status < 0 && matches!(error, Some(libc::EFAULT | libc::ENAMETOOLONG))
}
