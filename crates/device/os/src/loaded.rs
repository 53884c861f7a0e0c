//! The programs and libraries that are loaded in this process.

use std::ffi::{CStr, OsStr};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr;

/// The file that `address` is in, and how far into it.
pub fn loaded_file_at(address: usize) -> Option<(PathBuf, usize)> {
    let mut found = MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address. If it succeeds, it fills `found`, with a C string.
    unsafe {
        (libc::dladdr(ptr::without_provenance(address), found.as_mut_ptr()) != 0).then(|| {
            let found = found.assume_init();
            let path = OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes());
            (path.into(), address - found.dli_fbase.addr())
        })
    }
}

/// A path beside the library or program that this copy of the code is in.
pub fn beside_this_library(name: &str) -> Option<PathBuf> {
    Some(loaded_file_at((beside_this_library as *const ()).addr())?.0.with_file_name(name))
}

/// The directory beside the C libraries that holds what they show in sysfs.
pub const VIEW_STORE: &str = "view";
