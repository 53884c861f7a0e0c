//! Reaches another process's memory through the kernel.

use std::io;

use libc::{iovec, pid_t};

use crate::SharedBytes;

/// The longest gather list that the device allows.
const MOST_PIECES: usize = 32;
/// Programs poll on the end of a write, so that much is copied apart, after the rest.
const TAIL: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    ToPeer,
    FromPeer,
}

/// One system call, which the kernel allows if we may trace the process.
///
/// # Safety
/// For [`Direction::FromPeer`], `pieces` must be valid for writing.
pub(super) unsafe fn through_kernel<'a>(
    (process, address, length): (pid_t, u64, usize),
    direction: Direction,
    pieces: impl Iterator<Item = SharedBytes<'a>>,
) -> io::Result<()> {
    let vector = |start: usize, iov_len| iovec {
        iov_base: std::ptr::with_exposed_provenance_mut(start),
        iov_len,
    };
    let mut local = [vector(0, 0); MOST_PIECES];
    let count = (local.iter_mut().zip(pieces))
        .map(|(entry, piece)| *entry = vector(piece.as_ptr().expose_provenance(), piece.len()))
        .count();
    let (call, body) = match direction {
        Direction::ToPeer => (libc::SYS_process_vm_writev, length.saturating_sub(TAIL)),
        Direction::FromPeer => (libc::SYS_process_vm_readv, length),
    };
    let remote = [vector(address as usize, body), vector(address as usize + body, length - body)];
    // SAFETY: the kernel checks the remote ranges, and the caller vouches for the local ones.
    let copied = unsafe {
        libc::syscall(call, process, local.as_ptr(), count, remote.as_ptr(), remote.len(), 0usize)
    };
    match usize::try_from(copied) {
        Ok(copied) if copied == length => Ok(()),
        Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
        Err(_) => Err(io::Error::last_os_error()),
    }
}
