//! Waiting on an epoll set.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;
use std::{io, ptr};

use rustix::event::epoll::Event;
use rustix::io::{Errno, Result};

/// Fills the start of `room` with what is ready in `set`. `None` waits for ever.
///
/// rustix's own call leaves the sixth argument undefined, which Valgrind reports.
pub fn ready_in(
    set: impl AsFd,
    room: &mut [MaybeUninit<Event>],
    patience: Option<Duration>,
) -> Result<&[Event]> {
    let milliseconds = patience.map_or(-1, |time| {
        time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(libc::c_int::MAX)
    });
    let (set, timeout) = (set.as_fd().as_raw_fd() as isize, milliseconds as isize);
    let (start, no_mask) = (room.as_mut_ptr(), ptr::null::<libc::sigset_t>());
    // SAFETY: `Event` is the kernel's structure, and it fills no more of them than `room` has.
    let count = unsafe {
        libc::syscall(libc::SYS_epoll_pwait, set, start, room.len(), timeout, no_mask, 0usize)
    };
    let failure = |_| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO);
    let count = usize::try_from(count).map_err(failure)?;
    // SAFETY: the kernel has filled so many.
    Ok(unsafe { room[..count].assume_init_ref() })
}
