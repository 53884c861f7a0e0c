//! Copies to and from memory that the program may unmap at any moment. The kernel makes them, so
//! that they fail where the processor's own would end the process. Only for the checker.

use libc::iovec;
use softrdma_link::SharedBytes;
use softrdma_transport::Span;

use crate::memory::{bytes_of, pointer, populate};

/// Programs poll on the end of a write, so that much is copied after the rest.
const TAIL: usize = 8;
const PIECE: usize = 4096;
/// The checksum of a longer buffer covers this many of its pieces, evenly spread from end to end.
const MAX_PIECES: usize = 256;

/// False if some of the memory is gone. Where seccomp refuses the call, this copies by itself.
///
/// # Safety
/// What is mapped at `into` may be written. Both ranges have just been found to be mapped.
unsafe fn copy(from: SharedBytes<'_>, into: *mut u8) -> bool {
    let vector = |start: *const u8, iov_len| iovec { iov_base: start.cast_mut().cast(), iov_len };
    let body = from.len().saturating_sub(TAIL);
    let local = [vector(into, body), vector(into.wrapping_add(body), from.len() - body)];
    let remote = [vector(from.as_ptr(), from.len())];
    // Unlike the process's id, the thread's serves after the first thread has ended.
    let thread = libc::c_long::from(rustix::thread::gettid().as_raw_nonzero().get());
    // SAFETY: the kernel checks both ranges, and the caller vouches for the rest.
    unsafe {
        let (local, remote) = (local.as_ptr(), remote.as_ptr());
        let copied = libc::syscall(
            libc::SYS_process_vm_readv,
            thread,
            local,
            2usize,
            remote,
            1usize,
            0usize,
        );
        if copied < 0 && *libc::__errno_location() != libc::EFAULT {
            from.copy_tail_last(into);
            return true;
        }
        copied as usize == from.len()
    }
}

/// Bytes for memory that has just gone are lost, as they are with an adapter.
#[cold]
pub(crate) fn place(into: Span, bytes: SharedBytes<'_>) {
    let (bytes, _) = bytes.split(into.length() as usize);
    // SAFETY: the transport has checked the span's key and its mapping, and `bytes` fits it.
    unsafe { copy(bytes, pointer(into)) };
}

/// A copy of a run's payload, in `room`. Memory that has just gone reads as zeroes.
#[cold]
pub(crate) fn gather<'a>(spans: &[Span], room: &'a mut Vec<u8>) -> &'a [u8] {
    room.clear();
    for span in spans {
        let start = room.len();
        room.resize(start + span.length() as usize, 0);
        // SAFETY: the room is ours, and the transport has checked the span's mapping.
        unsafe { copy(bytes_of(*span), room[start..].as_mut_ptr()) };
    }
    room
}

/// `None` if the memory is not mapped.
pub(crate) fn checksum(span: Span) -> Option<u32> {
    let (whole, mut hasher) = (bytes_of(span), crc32fast::Hasher::new());
    let mut room = Vec::new();
    let mut add = |offset: usize, length: usize| {
        populate(span.address() + offset as u64, length as u64, false).ok()?;
        room.resize(length, 0);
        // SAFETY: the room is ours and as long, and the piece has just been found to be mapped.
        unsafe { copy(whole.split(offset).1.split(length).0, room.as_mut_ptr()) }
            .then(|| hasher.update(&room))
    };
    if whole.len() <= PIECE * MAX_PIECES {
        add(0, whole.len())?;
    } else {
        let offset = |index| (whole.len() - PIECE) * index / (MAX_PIECES - 1);
        (0..MAX_PIECES).try_for_each(|index| add(offset(index), PIECE))?;
    }
    Some(hasher.finalize())
}
