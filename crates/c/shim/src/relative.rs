//! Relative paths. Only those with telling names are worth finding out where they start.

use std::ffi::c_int;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{CWD, readlinkat_raw};
use softrdma_os::{VIEW_STORE, beside_this_library};

use crate::contents::is_live;
use crate::path::{enters_view, is_root_name, names};

pub type Buffer = [u8; 512];

#[inline]
pub fn may_matter(path: &[u8]) -> bool {
    let names = names(path).map(|(name, _)| name);
    names.clone().next() == Some(b"..")
        || names.clone().any(is_root_name)
        || names.last().is_some_and(is_live)
}

/// The absolute path, if it leads into the view, out of it, or to a file there that changes.
#[cold]
pub fn in_view(at: c_int, path: &[u8]) -> Option<Vec<u8>> {
    let mut buffer = [0; _];
    let start = directory(at, &mut buffer)?;
    let (start, is_inside) = shown_as(start).map_or((start, false), |shown| (shown, true));
    // The start has no links in it, so this is exact.
    let (mut start, mut rest) = (start, path);
    for (name, end) in names(path) {
        if name != b".." {
            break;
        }
        start = &start[..start.iter().rposition(|byte| *byte == b'/').unwrap_or(0)];
        rest = &path[end..];
    }
    let mut whole: Buffer = [0; _];
    let mut room = &mut whole[..];
    [start, b"/", rest].into_iter().try_for_each(|part| room.write_all(part)).ok()?;
    let length = size_of::<Buffer>() - room.len();
    let whole = &whole[..length];
    let matters = match is_inside {
        true => !enters_view(whole) || names(rest).last().is_some_and(|(name, _)| is_live(name)),
        false => enters_view(whole),
    };
    matters.then(|| whole.to_vec())
}

/// The path of a directory's descriptor. It allocates nothing, and leaves `errno` alone.
pub fn directory(at: c_int, buffer: &mut Buffer) -> Option<&[u8]> {
    let mut link = [0; 32];
    let mut room = &mut link[..];
    match at {
        libc::AT_FDCWD => write!(room, "/proc/self/cwd"),
        _ => write!(room, "/proc/self/fd/{at}"),
    }
    .ok()?;
    let length = 32 - room.len();
    let length = readlinkat_raw(CWD, &link[..length], &mut buffer[..]).ok()?;
    buffer.get(..length).filter(|_| length < size_of::<Buffer>())
}

/// For a directory in one of the trees.
fn shown_as(directory: &[u8]) -> Option<&[u8]> {
    names(directory).any(|(name, _)| is_root_name(name)).then_some(())?;
    let below = directory.strip_prefix(beside_this_library(VIEW_STORE)?.as_os_str().as_bytes())?;
    let (_tree, end) = names(below).next()?;
    Some(&below[end..]).filter(|shown| enters_view(shown))
}
