//! Tells peers that this process lives, at the cost of one load.
//!
//! A word of the MR table holds the id of one of its threads, as a robust futex. The kernel marks
//! it when that thread ends, by a signal or `exec` too, and before the process's id is free again.

use std::ptr;
use std::sync::Arc;

use super::mr_table::MrTable;
use crate::local::atomic::{AtomicU32, Ordering};

/// Linux's `robust_list_head`, followed by the list's one entry.
#[repr(C)]
struct RobustList {
    first: usize,
    word_from_entry: usize,
    pending: usize,
    entry: usize,
}

const HEAD_LENGTH: usize = std::mem::offset_of!(RobustList, entry);

#[inline]
pub(super) fn beats(word: &AtomicU32) -> bool {
    word.load(Ordering::Relaxed) & libc::FUTEX_TID_MASK != 0
}

pub struct LivenessFutex(pub(super) Arc<MrTable>);

impl LivenessFutex {
    /// Peers copy by themselves only during `work`. From then on, the C library's robust mutexes
    /// are not robust on this thread, so it should be one of our own.
    pub fn during(self, work: impl FnOnce()) {
        let mut list = RobustList { first: 0, word_from_entry: 0, pending: 0, entry: 0 };
        let (head, word) = ((&raw mut list).expose_provenance(), self.0.liveness_futex());
        list.first = head + HEAD_LENGTH;
        list.word_from_entry = word.as_ptr().expose_provenance().wrapping_sub(list.first);
        list.entry = head;
        let _beating = Beating(word);
        // SAFETY: dropping `_beating` takes the list back while it and the word are still there.
        if unsafe { libc::syscall(libc::SYS_set_robust_list, &raw mut list, HEAD_LENGTH) } == 0 {
            let thread = rustix::thread::gettid().as_raw_nonzero().get();
            word.store(thread.cast_unsigned(), Ordering::Release);
        }
        work();
    }
}

struct Beating<'a>(&'a AtomicU32);

impl Drop for Beating<'_> {
    fn drop(&mut self) {
        self.0.store(0, Ordering::Release);
        // SAFETY: a thread need not have a list.
        unsafe { libc::syscall(libc::SYS_set_robust_list, ptr::null::<RobustList>(), HEAD_LENGTH) };
    }
}
