//! Reaches another process's memory through the kernel.

use std::io;
use std::sync::atomic::{Ordering, fence};

use libc::{c_long, iovec, pid_t};

use crate::SharedBytes;

/// The longest gather list that the device allows.
const MAX_PIECES: usize = 32;
/// Programs poll on the end of a write, so that much is copied apart, after the rest.
const TAIL: usize = 8;
/// Whether other cores see the kernel's two copies in their order, with no fence between them.
const COPIES_KEEP_ORDER: bool = cfg!(target_arch = "x86_64");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    ToPeer,
    FromPeer,
}

/// The kernel allows this if we may trace the process.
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
    let mut local = [vector(0, 0); MAX_PIECES];
    let count = (local.iter_mut().zip(pieces))
        .map(|(entry, piece)| *entry = vector(piece.as_ptr().expose_provenance(), piece.len()))
        .count();
    let (call, body) = match direction {
        Direction::ToPeer => (libc::SYS_process_vm_writev, length.saturating_sub(TAIL)),
        Direction::FromPeer => (libc::SYS_process_vm_readv, length),
    };
    let remote = [vector(address as usize, body), vector(address as usize + body, length - body)];
    if !COPIES_KEEP_ORDER && direction == Direction::ToPeer {
        return write_with_fence(process, &mut local[..count], remote);
    }
    // SAFETY: as the caller promises.
    unsafe { transfer((call, process), &local[..count], &remote, length) }
}

fn write_with_fence(
    process: pid_t,
    local: &mut [iovec],
    [body, tail]: [iovec; 2],
) -> io::Result<()> {
    let write = |local: &[iovec], remote: iovec| {
        // SAFETY: this call only reads the local ranges.
        unsafe {
            transfer((libc::SYS_process_vm_writev, process), local, &[remote], remote.iov_len)
        }
    };
    write(local, body)?;
    let mut written = body.iov_len;
    for piece in &mut *local {
        let part = piece.iov_len.min(written);
        (piece.iov_base, piece.iov_len) =
            (piece.iov_base.wrapping_byte_add(part), piece.iov_len - part);
        written -= part;
    }
    fence(Ordering::Release);
    write(local, tail)
}

/// # Safety
/// If `call` reads from the process, `local` must be valid for writing.
#[inline(always)]
unsafe fn transfer(
    (call, process): (c_long, pid_t),
    local: &[iovec],
    remote: &[iovec],
    length: usize,
) -> io::Result<()> {
    // SAFETY: the kernel checks the remote ranges, and the caller vouches for the local ones.
    let copied = unsafe {
        libc::syscall(
            call,
            process,
            local.as_ptr(),
            local.len(),
            remote.as_ptr(),
            remote.len(),
            0usize,
        )
    };
    match usize::try_from(copied) {
        Ok(copied) if copied == length => Ok(()),
        Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
        Err(_) => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_with_a_fence_is_exact_wherever_its_pieces_end() {
        let vector =
            |bytes: &mut [u8]| iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        for (length, piece) in [(1, 1), (8, 3), (9, 9), (20, 3), (20, 12), (20, 15)] {
            let (mut source, mut target): (Vec<u8>, _) = ((1..=length as u8).collect(), [0; 24]);
            let mut local: Vec<_> = source.chunks_mut(piece).map(vector).collect();
            let (body, tail) = target[..length].split_at_mut(usize::saturating_sub(length, TAIL));
            let process = std::process::id().cast_signed();
            write_with_fence(process, &mut local, [body, tail].map(vector)).unwrap();
            source.resize(target.len(), 0);
            assert_eq!(target[..], source);
        }
    }
}
