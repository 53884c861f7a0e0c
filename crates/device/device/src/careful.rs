//! Copies to and from memory that the program may unmap at any moment. The kernel makes them, so
//! that they fail where the processor's own would end the process. They are for on-demand spans.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use libc::iovec;
use softrdma_link::SharedBytes;
use softrdma_transport::Span;

use crate::memory::populate;
use crate::unmapping::each_part;

const PIECE: usize = 4096;
/// The checksum of a longer buffer covers this many of its pieces, evenly spread from end to end.
const MAX_PIECES: usize = 256;

/// A sandbox may end the process for the call, so it is made only where the direct path or the checker would.
pub(crate) static MAY_ASK_KERNEL: AtomicBool = AtomicBool::new(false);

/// False if some of the memory is gone. Without the kernel, this looks first and then copies by itself.
///
/// # Safety
/// What is mapped at `into` may be written. No call that we hear of can change either range meanwhile.
unsafe fn copy(from: SharedBytes<'_>, into: *mut u8) -> bool {
    if !MAY_ASK_KERNEL.load(Relaxed) {
        // SAFETY: what is mapped at `into` may be written, and neither range changes meanwhile.
        return unsafe { copy_if_present(from, into) };
    }
    let vector = |start: *const u8, iov_len| iovec { iov_base: start.cast_mut().cast(), iov_len };
    let body = from.len().saturating_sub(SharedBytes::TAIL);
    let local = [vector(into, body), vector(into.wrapping_add(body), from.len() - body)];
    let remote = [vector(from.as_ptr(), from.len())];
    // Unlike the process's id, the thread's serves after the first thread has ended.
    let thread = libc::c_long::from(rustix::thread::gettid().as_raw_nonzero().get());
    // SAFETY: the kernel checks both ranges, and what is mapped at `into` may be written.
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
            return copy_if_present(from, into);
        }
        copied as usize == from.len()
    }
}

/// # Safety
/// As for [`copy`].
unsafe fn copy_if_present(from: SharedBytes<'_>, into: *mut u8) -> bool {
    let is_there = |start: *const u8, for_writing| {
        populate(start.addr() as u64, from.len() as u64, for_writing).is_ok()
    };
    let are_there = is_there(from.as_ptr(), false) && is_there(into, true);
    // SAFETY: both ranges are mapped and stay so, and `into` may be written.
    are_there.then(|| unsafe { from.copy_tail_last(into) }).is_some()
}

fn range_of(span: Span) -> Range<u64> {
    span.address()..span.address() + u64::from(span.length())
}

fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

fn is_present(part: &Range<u64>, for_writing: bool) -> bool {
    populate(part.start, part.end - part.start, for_writing).is_ok()
}

pub(crate) fn is_mapped(span: Span, for_writing: bool) -> bool {
    each_part(range_of(span), |part, _| is_present(&part, for_writing))
}

/// False if the memory has just gone.
#[cold]
pub(crate) fn place(into: Span, bytes: SharedBytes<'_>) -> bool {
    each_part(range_of(into), |part, offset| {
        let (bytes, _) = bytes.split(offset).1.split((part.end - part.start) as usize);
        // SAFETY: the transport has checked the span's key and its mapping, and `bytes` fits the part.
        unsafe { copy(bytes, pointer(part.start)) }
    })
}

/// `None` if the word has just gone. The caller has checked its size and alignment.
#[cold]
pub(crate) fn with_word<T>(at: Span, act: impl Fn(&AtomicU64) -> T) -> Option<T> {
    let mut result = None;
    each_part(range_of(at), |part, _| {
        // SAFETY: the page allows writing, and no call that we hear of can change that meanwhile.
        result = is_present(&part, true)
            .then(|| act(unsafe { AtomicU64::from_ptr(pointer(part.start).cast()) }));
        true
    });
    result
}

/// Fills `room` from `start` on, which has just been found to be mapped.
fn fetch(start: u64, room: &mut [u8]) -> bool {
    each_part(start..start + room.len() as u64, |part, offset| {
        // SAFETY: the room is ours, and the part fits it from that offset on.
        unsafe {
            copy(
                SharedBytes::new(pointer(part.start), (part.end - part.start) as usize),
                room[offset..].as_mut_ptr(),
            )
        }
    })
}

/// A copy of a burst's payload, in `room`. `None` if the memory has just gone.
#[cold]
pub(crate) fn gather<'a>(spans: &[Span], room: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    room.clear();
    for span in spans {
        let start = room.len();
        room.resize(start + span.length() as usize, 0);
        fetch(span.address(), &mut room[start..]).then_some(())?;
    }
    Some(room)
}

/// `None` if the memory is not mapped.
pub(crate) fn checksum(span: Span) -> Option<u32> {
    let (whole, mut hasher) = (span.length() as usize, crc32fast::Hasher::new());
    let mut room = Vec::new();
    let mut add = |offset: usize, length: usize| {
        let start = span.address() + offset as u64;
        room.resize(length, 0);
        let is_mapped = each_part(start..start + length as u64, |part, _| is_present(&part, false));
        (is_mapped && fetch(start, &mut room)).then(|| hasher.update(&room))
    };
    if whole <= PIECE * MAX_PIECES {
        add(0, whole)?;
    } else {
        let offset = |index| (whole - PIECE) * index / (MAX_PIECES - 1);
        (0..MAX_PIECES).try_for_each(|index| add(offset(index), PIECE))?;
    }
    Some(hasher.finalize())
}
