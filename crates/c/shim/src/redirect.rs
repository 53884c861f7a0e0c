//! From a path in the view to the path that stands for it.

use std::ffi::{CString, OsStr, c_int};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::{fs, io};

use softrdma_device::{Config, Port};
use softrdma_os::{beside_this_library, without_cancellation};

use crate::contents::{self, DEVICE_NODE, DEVICE_STAND_IN};
use crate::{path, store};

pub struct Target {
    pub actual: CString,
    /// The canonical name in the view, unless the path has led out of it again.
    pub shown: Option<CString>,
}

impl Target {
    /// If not, `errno` says why.
    pub fn exists(&self) -> bool {
        // SAFETY: it is a C string.
        unsafe { libc::access(self.actual.as_ptr(), libc::F_OK) == 0 }
    }

    pub fn is_read_only(&self) -> bool {
        self.shown.as_ref().is_some_and(|shown| shown.as_bytes() != DEVICE_NODE.as_bytes())
    }
}

/// Leaves `errno` as it was on success, and sets it otherwise.
#[cold]
#[inline(never)]
pub fn redirect(path: &[u8]) -> Option<Target> {
    let before = io::Error::last_os_error();
    let target = without_cancellation(|| catch_unwind(|| resolve(path)))
        .unwrap_or(Err(io::ErrorKind::Other.into()));
    set_errno(target.as_ref().err().unwrap_or(&before).raw_os_error().unwrap_or(libc::EIO));
    target.ok()
}

pub fn set_errno(value: c_int) {
    // SAFETY: the address is that of this thread's `errno`.
    unsafe { *libc::__errno_location() = value };
}

fn resolve(path: &[u8]) -> io::Result<Target> {
    if path.len() >= libc::PATH_MAX as usize {
        return Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG));
    }
    let mut path = path.to_vec();
    while let Some(visit) = path::visit(&path) {
        let mut actual = current_tree(&visit.normal[1..])?.into_os_string().into_vec();
        actual.extend(visit.written);
        // `..` after something that is missing, or is no directory, is an error.
        let check = || fs::metadata(OsStr::from_bytes(&actual));
        if let Some(beyond) = visit.beyond {
            check()?;
            path = [&visit.normal, beyond].concat();
            continue;
        }
        if visit.normal == DEVICE_NODE.as_bytes() {
            check()?;
            // Not the link in the tree, which `lstat` would show for what it is.
            actual = DEVICE_STAND_IN.into();
        }
        return Ok(Target {
            actual: CString::new(actual)?,
            shown: Some(CString::new(visit.normal)?),
        });
    }
    Ok(Target { actual: CString::new(path)?, shown: None })
}

fn current_tree(wanted: &[u8]) -> io::Result<PathBuf> {
    // Where the library would offer no device, there is none to see.
    let port = Config::from_env().ok().and_then(|config| Port::discover(&config).ok());
    let port = port.ok_or(io::Error::from_raw_os_error(libc::ENOENT))?;
    let store = beside_this_library("view").ok_or(io::ErrorKind::NotFound)?;
    let contents = contents::describe(&port, is_port_down());
    store::tree(&store, &contents, Path::new(OsStr::from_bytes(wanted)))
}

/// A fault rule takes down the port of one process, so this asks our own copy of the library.
fn is_port_down() -> bool {
    // SAFETY: the name is a C string, and `libibverbs.so.1` defines it with this type.
    let ask: Option<extern "C" fn() -> bool> = unsafe {
        std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"softrdma_port_is_down".as_ptr()))
    };
    ask.is_some_and(|ask| ask())
}
