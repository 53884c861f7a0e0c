//! The C library's functions that this library stands in front of.
//!
//! Each has its namesake's contract. All are `C-unwind`, since a thread can be cancelled in most.
//! `open`'s optional argument is declared as a fixed one, which Linux's ABIs pass the same way.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

use crate::path::enters_view;
use crate::readable::bytes_of;
use crate::redirect::{is_redirecting, redirect, set_errno};
use crate::relative;

type Text = *const c_char;
type Buffer = *mut c_char;
/// Something that is only passed on.
type Opaque = *mut c_void;

pub trait Outcome: Copy {
    const FAILURE: Self;
}

impl Outcome for c_int {
    const FAILURE: Self = -1;
}

impl Outcome for isize {
    const FAILURE: Self = -1;
}

impl<T> Outcome for *mut T {
    const FAILURE: Self = ptr::null_mut();
}

pub fn fail<R: Outcome>(errno: c_int) -> R {
    set_errno(errno);
    R::FAILURE
}

/// Defines functions that call their namesakes, unless the argument in brackets is a path in the
/// view. Then the handler in braces takes over, and gets that path and the namesake first.
macro_rules! wrap {
    ($($($name:ident),+: $arguments:tt -> $result:ty = $in_view:tt;)*) => {
        $($(wrap!(@one $name $arguments $result, $in_view);)+)*
    };
    (@one $name:ident ($($before:ident: $B:ty,)* [$path:ident $(in $at:ident)?] $(, $after:ident: $A:ty)*)
        $result:ty, { $handler:ident($($extra:expr),*) }
    ) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($before: $B,)* $path: Text $(, $after: $A)*) -> $result {
            type Function = unsafe extern "C-unwind" fn($($B,)* Text $(, $A)*) -> $result;
            let Some(next) = next!($name: Function) else { return fail(libc::ENOSYS) };
            // SAFETY: the next function of this name has the same contract, by which a path that
            // can be read is a C string.
            unsafe {
                let call = |$path: Text| next($($before,)* $path $(, $after)*);
                match bytes_of($path).and_then(|path| in_view([$($at,)? libc::AT_FDCWD][0], path)) {
                    Some(path) => $handler(&path, call $(, $extra)*),
                    None => call($path),
                }
            }
        }
    };
}

/// The absolute path, if it leads into the view or out of it.
#[inline]
fn in_view(at: c_int, path: &[u8]) -> Option<Cow<'_, [u8]>> {
    match path {
        [b'/', ..] => enters_view(path).then_some(path.into()),
        _ if relative::may_matter(path) && !is_redirecting() => {
            relative::in_view(at, path).map(Cow::Owned)
        }
        _ => None,
    }
}

wrap! {
    open, open64, __open, __open64: ([path], flags: c_int, mode: c_uint) -> c_int
        = { opening(writes(flags)) };
    openat, openat64: (at: c_int, [path in at], flags: c_int, mode: c_uint) -> c_int
        = { opening(writes(flags)) };
    __open_2, __open64_2: ([path], flags: c_int) -> c_int = { opening(writes(flags)) };
    __openat_2, __openat64_2: (at: c_int, [path in at], flags: c_int) -> c_int
        = { opening(writes(flags)) };
    fopen, fopen64: ([path], mode: Text) -> Opaque = { opening(mode_writes(mode)) };
    freopen, freopen64: ([path], mode: Text, file: Opaque) -> Opaque
        = { opening(mode_writes(mode)) };

    opendir: ([path]) -> Opaque = { looking() };
    chdir: ([path]) -> c_int = { looking() };
    scandir, scandir64: ([path], list: Opaque, keep: Opaque, order: Opaque) -> c_int
        = { looking() };
    scandirat, scandirat64: (at: c_int, [path in at], list: Opaque, keep: Opaque, order: Opaque) -> c_int
        = { looking() };

    stat, stat64, lstat, lstat64: ([path], out: Opaque) -> c_int = { looking() };
    statfs, statfs64, statvfs, statvfs64: ([path], out: Opaque) -> c_int = { looking() };
    fstatat, fstatat64: (at: c_int, [path in at], out: Opaque, flags: c_int) -> c_int = { looking() };
    statx: (at: c_int, [path in at], flags: c_int, mask: c_uint, out: Opaque) -> c_int = { looking() };
    // Programs built against glibc before 2.33 call these instead.
    __xstat, __xstat64, __lxstat, __lxstat64: (version: c_int, [path], out: Opaque) -> c_int
        = { looking() };
    __fxstatat, __fxstatat64: (version: c_int, at: c_int, [path in at], out: Opaque, flags: c_int) -> c_int
        = { looking() };

    access, eaccess, euidaccess: ([path], mode: c_int) -> c_int
        = { opening(mode & libc::W_OK != 0) };
    faccessat: (at: c_int, [path in at], mode: c_int, flags: c_int) -> c_int
        = { opening(mode & libc::W_OK != 0) };

    getxattr, lgetxattr: ([path], name: Text, out: Opaque, size: usize) -> isize = { looking() };
    listxattr, llistxattr: ([path], out: Buffer, size: usize) -> isize = { looking() };

    readlink: ([path], out: Buffer, size: usize) -> isize = { looking() };
    readlinkat: (at: c_int, [path in at], out: Buffer, size: usize) -> isize = { looking() };
    __readlink_chk: ([path], out: Buffer, size: usize, room: usize) -> isize = { looking() };
    __readlinkat_chk: (at: c_int, [path in at], out: Buffer, size: usize, room: usize) -> isize
        = { looking() };

    realpath: ([path], out: Buffer) -> Buffer = { naming(out) };
    __realpath_chk: ([path], out: Buffer, room: usize) -> Buffer = { naming(out) };
    canonicalize_file_name: ([path]) -> Buffer = { naming(ptr::null_mut()) };

    glob, glob64: ([pattern], flags: c_int, on_error: Opaque, found: *mut Glob) -> c_int
        = { matching(pattern, flags, on_error, found) };
}

fn writes(flags: c_int) -> bool {
    flags & (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) != libc::O_RDONLY
}

/// # Safety
/// `mode` is a C string.
unsafe fn mode_writes(mode: Text) -> bool {
    // SAFETY: `mode` is a C string.
    let mode = unsafe { CStr::from_ptr(mode) }.to_bytes();
    !mode.starts_with(b"r") || mode.contains(&b'+')
}

#[cold]
fn looking<R: Outcome>(path: &[u8], call: impl FnOnce(Text) -> R) -> R {
    opening(path, call, false)
}

#[cold]
fn opening<R: Outcome>(path: &[u8], call: impl FnOnce(Text) -> R, writes: bool) -> R {
    match redirect(path) {
        Some(target) if writes && target.is_read_only() => {
            fail(if target.exists() { libc::EACCES } else { libc::ENOENT })
        }
        Some(target) => call(target.actual.as_ptr()),
        None => R::FAILURE,
    }
}

/// Gives the canonical name in the view, not the tree's.
///
/// # Safety
/// `out` is null or has room for `PATH_MAX` bytes.
#[cold]
unsafe fn naming(path: &[u8], call: impl FnOnce(Text) -> Buffer, out: Buffer) -> Buffer {
    let Some(target) = redirect(path) else { return Outcome::FAILURE };
    match &target.shown {
        None => call(target.actual.as_ptr()),
        Some(_) if !target.exists() => Outcome::FAILURE,
        // SAFETY: it is a C string.
        Some(shown) if out.is_null() => unsafe { libc::strdup(shown.as_ptr()) },
        // SAFETY: `out` has room for `PATH_MAX` bytes, and `redirect` refuses a longer path.
        Some(shown) => unsafe { libc::strcpy(out, shown.as_ptr()) },
    }
}

/// glibc's `glob_t`, whose last fields `libc` hides.
#[repr(C)]
struct Glob {
    results: [usize; 3],
    flags: c_int,
    /// `closedir`, `readdir`, `opendir`, `lstat` and `stat`.
    functions: [*const (); 5],
}

/// `glob` reads directories by internal calls, unless it is given functions to use: ours.
///
/// # Safety
/// The arguments are valid for `glob`.
#[cold]
unsafe fn matching(
    _: &[u8],
    call: impl FnOnce(Text) -> c_int,
    pattern: Text,
    flags: c_int,
    on_error: Opaque,
    found: *mut Glob,
) -> c_int {
    if flags & libc::GLOB_ALTDIRFUNC != 0 {
        return call(pattern);
    }
    // SAFETY: `found` is writable, and these are the functions that `glob` would use itself.
    unsafe {
        (*found).functions = [
            libc::closedir as *const (),
            libc::readdir as *const (),
            opendir as *const (),
            lstat as *const (),
            stat as *const (),
        ];
        let status = glob(pattern, flags | libc::GLOB_ALTDIRFUNC, on_error, found);
        (*found).flags &= !libc::GLOB_ALTDIRFUNC;
        status
    }
}
