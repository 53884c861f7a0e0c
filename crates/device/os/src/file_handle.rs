//! `name_to_handle_at`, which rustix lacks.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::{Errno, Result};
use rustix::path::Arg;

const MAX_LENGTH: usize = libc::MAX_HANDLE_SZ as usize;

/// What a file system calls a file. Unlike an inode number, it does not pass to a later file.
#[repr(C)]
pub struct FileHandle {
    length: u32,
    kind: c_int,
    bytes: [u8; MAX_LENGTH],
}

impl FileHandle {
    /// Of `name` in `directory` or, with no name, of `directory` itself. No link is followed.
    pub fn at(directory: BorrowedFd<'_>, name: &[u8]) -> Result<Self> {
        // More file systems can name a file than can open it by that name, from Linux 6.5.
        match Self::with_flags(directory, name, libc::AT_HANDLE_FID) {
            Err(Errno::INVAL) => Self::with_flags(directory, name, 0),
            outcome => outcome,
        }
    }

    fn with_flags(directory: BorrowedFd<'_>, name: &[u8], flags: c_int) -> Result<Self> {
        let mut handle = Self { length: MAX_LENGTH as u32, kind: 0, bytes: [0; MAX_LENGTH] };
        let mut mount: c_int = 0;
        name.into_with_c_str(|name| {
            // SAFETY: `handle` is laid out as `struct file_handle`, with room for the `length` that
            // it states, and `name` ends with a NUL.
            let status = unsafe {
                libc::syscall(
                    libc::SYS_name_to_handle_at,
                    directory.as_raw_fd(),
                    name.as_ptr(),
                    &raw mut handle,
                    &raw mut mount,
                    flags | libc::AT_EMPTY_PATH,
                )
            };
            let error = || Errno::from_io_error(&std::io::Error::last_os_error());
            if status == 0 { Ok(()) } else { Err(error().unwrap_or(Errno::IO)) }
        })?;
        Ok(handle)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..MAX_LENGTH.min(self.length as usize)]
    }
}
