//! Reaches another process's memory through the kernel.

use std::io;
use std::sync::atomic::{Ordering, fence};

use libc::{c_long, iovec, pid_t};

use crate::SharedBytes;

/// The longest gather list that the device allows.
const MAX_PIECES: usize = 32;
/// Whether other cores see the kernel's two copies in their order, with no fence between them.
const COPIES_KEEP_ORDER: bool = cfg!(target_arch = "x86_64");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    ToPeer,
    FromPeer,
}

/// The addresses and lengths in the peer: all but the tail of a write, and that tail.
pub(super) fn remote_parts(address: u64, length: usize, direction: Direction) -> [(u64, usize); 2] {
    let body = if direction == Direction::ToPeer {
        length.saturating_sub(SharedBytes::TAIL)
    } else {
        length
    };
    [(address, body), (address + body as u64, length - body)]
}

/// The kernel allows this if we may trace the process. `remote` holds the [`remote_parts`].
///
/// # Safety
/// For [`Direction::FromPeer`], `pieces` must be valid for writing.
pub(super) unsafe fn through_kernel<'a>(
    (process, remote, length): (pid_t, *const iovec, usize),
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
    let call = match direction {
        Direction::ToPeer if !COPIES_KEEP_ORDER => {
            return write_with_fence(process, &mut local[..count], remote, length);
        }
        Direction::ToPeer => libc::SYS_process_vm_writev,
        Direction::FromPeer => libc::SYS_process_vm_readv,
    };
    // SAFETY: pieces that the peer's bytes go into are valid for writing.
    unsafe { transfer((call, process), &local[..count], (remote, 2), length) }
}

fn write_with_fence(
    process: pid_t,
    local: &mut [iovec],
    remote: *const iovec,
    length: usize,
) -> io::Result<()> {
    let [(_, body), (_, tail)] = remote_parts(0, length, Direction::ToPeer);
    let write = |local: &[iovec], part, length| {
        // SAFETY: this call only reads the local ranges.
        unsafe {
            transfer(
                (libc::SYS_process_vm_writev, process),
                local,
                (remote.wrapping_add(part), 1),
                length,
            )
        }
    };
    write(local, 0, body)?;
    let mut written = body;
    for piece in &mut *local {
        let part = piece.iov_len.min(written);
        (piece.iov_base, piece.iov_len) =
            (piece.iov_base.wrapping_byte_add(part), piece.iov_len - part);
        written -= part;
    }
    fence(Ordering::Release);
    write(local, 1, tail)
}

/// # Safety
/// If `call` reads from the process, `local` must be valid for writing.
#[inline(always)]
unsafe fn transfer(
    (call, process): (c_long, pid_t),
    local: &[iovec],
    (remote, parts): (*const iovec, usize),
    length: usize,
) -> io::Result<()> {
    // SAFETY: the kernel checks the remote list and its ranges, and the local ones are mapped, and writable for a read.
    let copied =
        unsafe { libc::syscall(call, process, local.as_ptr(), local.len(), remote, parts, 0usize) };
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
            let (body, tail) =
                target[..length].split_at_mut(usize::saturating_sub(length, SharedBytes::TAIL));
            let process = std::process::id().cast_signed();
            write_with_fence(process, &mut local, [body, tail].map(vector).as_ptr(), length)
                .unwrap();
            source.resize(target.len(), 0);
            assert_eq!(target[..], source);
        }
    }
}
