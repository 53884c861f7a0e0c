//! Socket options that `rustix` lacks.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::{SOL_SOCKET, SOL_UDP, sock_filter, sock_fprog, socklen_t, ucred};
use rustix::io::{Errno, Result};

/// `rustix`'s form of this cannot hold the process id 0 of a peer in another PID namespace.
pub(crate) fn peer_credentials(socket: BorrowedFd<'_>) -> Result<ucred> {
    let mut peer = ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of::<ucred>() as socklen_t;
    let (socket, value) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `value` has room for `length` bytes.
    check(unsafe { libc::getsockopt(socket, SOL_SOCKET, libc::SO_PEERCRED, value, &mut length) })?;
    Ok(peer)
}

/// The datagrams that the socket has had no room for, since it was made. It wraps.
pub fn dropped_by_kernel(socket: BorrowedFd<'_>) -> Result<u32> {
    let mut figures = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut length = size_of_val(&figures) as socklen_t;
    let (socket, value) = (socket.as_raw_fd(), figures.as_mut_ptr().cast());
    // SAFETY: `value` has room for `length` bytes.
    check(unsafe { libc::getsockopt(socket, SOL_SOCKET, libc::SO_MEMINFO, value, &mut length) })?;
    Ok(figures[libc::SK_MEMINFO_DROPS as usize])
}

/// Makes each `MSG_PEEK` go on to the next message, beginning with the first.
pub(crate) fn peek_from_start(socket: BorrowedFd<'_>) -> Result<()> {
    set::<c_int>(socket, SOL_SOCKET, libc::SO_PEEK_OFF, &0)
}

/// Linux's rxe sends no UDP checksum, even over IPv6.
pub fn accept_zero_ipv6_checksums(socket: BorrowedFd<'_>) -> Result<()> {
    set::<c_int>(socket, SOL_UDP, libc::UDP_NO_CHECK6_RX, &1)
}

pub(crate) fn stop_coalescing(socket: BorrowedFd<'_>) -> Result<()> {
    set::<c_int>(socket, SOL_UDP, libc::UDP_GRO, &0)
}

/// Has `program` choose among the members of the socket's `SO_REUSEPORT` group.
pub(crate) fn steer_group(socket: BorrowedFd<'_>, program: &mut [sock_filter]) -> Result<()> {
    let len = program.len().try_into().map_err(|_| Errno::INVAL)?;
    let program = sock_fprog { len, filter: program.as_mut_ptr() };
    set(socket, SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF, &program)
}

/// For any option whose value is an `int`.
pub fn set_option(socket: BorrowedFd<'_>, level: c_int, name: c_int, value: c_int) -> Result<()> {
    set(socket, level, name, &value)
}

fn set<T>(socket: BorrowedFd<'_>, level: c_int, name: c_int, value: &T) -> Result<()> {
    let (value, length) = (std::ptr::from_ref(value).cast(), size_of::<T>() as socklen_t);
    // SAFETY: `value` points at `length` bytes, which the kernel only reads.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, length) })
}

fn check(status: c_int) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
}
