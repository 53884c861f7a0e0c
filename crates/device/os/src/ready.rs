//! Waiting on descriptors.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;
use std::{io, ptr};

use rustix::event::epoll::Event;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result};
use smallvec::SmallVec;

/// Fills the start of `room` with what is ready in `set`. `None` waits for ever.
///
/// rustix's own call leaves the sixth argument undefined, which Valgrind reports.
pub fn ready_in(
    set: impl AsFd,
    room: &mut [MaybeUninit<Event>],
    timeout: Option<Duration>,
) -> Result<&[Event]> {
    let milliseconds = timeout.map_or(-1, |time| {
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

/// Sleeps until a descriptor is readable, a signal handler has run, or the time is up. Says whether
/// the first descriptor is readable.
pub fn sleep_on<'a>(
    descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Option<Duration>,
) -> bool {
    let watch = |descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN);
    let mut watched: SmallVec<[_; 8]> = descriptors.into_iter().map(watch).collect();
    let limit = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    match poll(&mut watched, limit.as_ref()) {
        Ok(_) => watched.first().is_some_and(|first| !first.revents().is_empty()),
        Err(Errno::INTR) => false,
        // As when the program has lowered its limit on descriptors below their number.
        Err(_) => {
            let _ = rustix::thread::nanosleep(&Timespec { tv_sec: 0, tv_nsec: 1_000_000 });
            true
        }
    }
}
