//! Adds the view's roots to the listings of their parents.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use libc::{DIR, dirent64};

use crate::calls::fail;
use crate::path::roots_in;
use crate::redirect::{is_redirecting, redirect_quietly};
use crate::relative::directory;

thread_local! {
    /// The stream that has last run out in one of those parents, and how many roots it has been through.
    static ENDED: Cell<(*mut DIR, usize)> = const { Cell::new((ptr::null_mut(), 0)) };
    static ADDED: Cell<dirent64> = const { Cell::new(BLANK) };
}

// SAFETY: zeroes are a valid entry.
const BLANK: dirent64 = unsafe { std::mem::zeroed() };

type ReadDirectory = unsafe extern "C" fn(*mut DIR) -> *mut c_void;

macro_rules! wrap {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(stream: *mut DIR) -> *mut c_void {
            let Some(next) = next!($name: ReadDirectory) else { return fail(libc::ENOSYS) };
            // SAFETY: the caller gives an open stream.
            let (entry, descriptor) = unsafe { (next(stream), libc::dirfd(stream)) };
            if entry.is_null() {
                return next_root(stream, descriptor).map_or(ptr::null_mut(), |root| root.cast());
            }
            if ENDED.get().0 == stream {
                ENDED.set((ptr::null_mut(), 0));
            }
            entry
        }
    )*};
}

// Their structures are the same on 64-bit systems.
wrap!(readdir, readdir64);

fn next_root(stream: *mut DIR, descriptor: libc::c_int) -> Option<*mut dirent64> {
    let mut buffer = [0; _];
    let parent = directory(descriptor, &mut buffer).filter(|_| !is_redirecting())?;
    let (ended, done) = ENDED.get();
    for (index, name) in roots_in(parent).enumerate().skip(if ended == stream { done } else { 0 }) {
        let path = [parent, b"/", name].concat();
        let is_added = rustix::fs::stat(&path[..]).is_err() && redirect_quietly(&path).is_some();
        ENDED.set((stream, index + 1));
        if is_added {
            let mut entry =
                dirent64 { d_ino: 1, d_type: libc::DT_DIR, d_name: [0; _], ..ADDED.get() };
            entry.d_reclen = size_of::<dirent64>() as u16;
            entry.d_name.iter_mut().zip(name).for_each(|(place, byte)| *place = *byte as _);
            ADDED.set(entry);
            return Some(ADDED.with(Cell::as_ptr));
        }
    }
    None
}
