//! From a path in the view to the path that stands for it.

use std::cell::Cell;
use std::ffi::{CString, OsStr, c_int};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::panic::{UnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::{fs, io};

use softrdma_device::control::{PORT_COUNTERS, PortCounters};
use softrdma_os::{VIEW_STORE, beside_this_library, without_cancellation};

use crate::contents::{self, DEVICE_NODE, DEVICE_STAND_IN};
use crate::{devices, path, store};

thread_local!(static IS_REDIRECTING: Cell<bool> = const { Cell::new(false) });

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
        self.shown.as_ref().is_some_and(|shown| !is_device_node(shown.as_bytes()))
    }
}

/// Leaves `errno` as it was on success, and sets it otherwise.
#[cold]
#[inline(never)]
pub fn redirect(path: &[u8]) -> Option<Target> {
    let before = io::Error::last_os_error();
    let target = within(|| resolve(path)).unwrap_or(Err(io::ErrorKind::Other.into()));
    set_errno(target.as_ref().err().unwrap_or(&before).raw_os_error().unwrap_or(libc::EIO));
    target.ok()
}

/// Leaves `errno` as it was.
#[cfg_attr(test, expect(dead_code))]
pub fn redirect_quietly(path: &[u8]) -> Option<Target> {
    let before = io::Error::last_os_error();
    let target = redirect(path).filter(Target::exists);
    set_errno(before.raw_os_error().unwrap_or(0));
    target
}

/// Does this library's own work, whose calls pass through its wrappers too. `None` after a panic.
pub fn within<T>(work: impl FnOnce() -> T + UnwindSafe) -> Option<T> {
    let before = IS_REDIRECTING.replace(true);
    let result = without_cancellation(|| catch_unwind(work));
    IS_REDIRECTING.set(before);
    result.ok()
}

pub fn is_redirecting() -> bool {
    IS_REDIRECTING.get()
}

fn is_device_node(path: &[u8]) -> bool {
    path.starts_with(DEVICE_NODE.as_bytes())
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
        if is_device_node(&visit.normal) {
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
    let (devices, wanted) = (devices::all(), Path::new(OsStr::from_bytes(wanted)));
    if devices.is_empty() {
        return Err(io::Error::from_raw_os_error(libc::ENOENT));
    }
    let store = beside_this_library(VIEW_STORE).ok_or(io::ErrorKind::NotFound)?;
    let tree = store::tree(&store, &contents::describe(&devices), wanted)?;
    for shown in &devices {
        let in_port = wanted.strip_prefix(format!("sys/class/infiniband/{}/ports/1", shown.name));
        if let Some(index) =
            PORT_COUNTERS.iter().position(|(path, _)| in_port == Ok(Path::new(path)))
        {
            let count = PortCounters::new(&store, &shown.name)?.read()?[index];
            store::replace(&store, &tree.join(wanted), &count.to_string())?;
        }
    }
    Ok(tree)
}
