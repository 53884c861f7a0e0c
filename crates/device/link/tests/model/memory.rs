//! Shows loom the memory that the two ends share.
//!
//! The product casts its atomics from addresses, so each address stands for one of loom's. Its other
//! writes go through raw pointers. They are found by comparing the memory with a copy wherever the
//! thread could change, and loom then fails any that races with another access to the same line.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::slice;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;

use crate::SharedBytes;

pub const LINE: usize = 64;
const PAGE: usize = 4096;
/// Loom wants an atomic made before the threads that share it.
const MAX_WORDS: usize = 48;

#[derive(Default)]
struct Memory {
    files: BTreeMap<u64, Vec<u8>>,
    unused_words: Vec<Rc<AtomicU64>>,
    words: BTreeMap<usize, Rc<AtomicU64>>,
    lines: BTreeMap<usize, UnsafeCell<()>>,
    /// Where each range starts, and what it last held.
    watched: Vec<(*const u8, Vec<u8>)>,
}

thread_local! {
    static MEMORY: RefCell<Memory> = RefCell::default();
}

pub fn reset() {
    let unused_words = (0..MAX_WORDS).map(|_| Rc::default()).collect();
    MEMORY.set(Memory { unused_words, ..Memory::default() });
}

/// Zeroed memory on a page's start, which lasts for this run. It is the same for the same `inode`.
pub fn file(inode: u64, length: usize) -> *mut u8 {
    MEMORY.with_borrow_mut(|memory| {
        let bytes = memory.files.entry(inode).or_insert_with(|| vec![0; length + PAGE]);
        assert_eq!(bytes.len(), length + PAGE);
        let start = bytes.as_mut_ptr();
        start.wrapping_add(start.align_offset(PAGE))
    })
}

/// From now on, writes are noticed in the [`file`] that holds `address`.
pub fn watch(address: usize) {
    MEMORY.with_borrow_mut(|Memory { files, watched, .. }| {
        let holds = |bytes: &&Vec<u8>| address.wrapping_sub(bytes.as_ptr().addr()) < bytes.len();
        let bytes = files.values().find(holds).unwrap();
        let bytes = &bytes[bytes.as_ptr().align_offset(PAGE)..][..bytes.len() - PAGE];
        watched.push((bytes.as_ptr(), bytes.to_vec()));
    });
}

pub fn word(address: usize) -> Rc<AtomicU64> {
    MEMORY.with_borrow_mut(|Memory { words, unused_words, .. }| {
        Rc::clone(
            words.entry(address).or_insert_with(|| unused_words.pop().expect("too few words")),
        )
    })
}

/// Puts what has changed down to the running thread.
pub fn notice_writes() {
    MEMORY.with_borrow_mut(|Memory { watched, lines, .. }| {
        for (start, before) in watched {
            // SAFETY: the range is in a file, and no other thread runs meanwhile.
            let now = unsafe { slice::from_raw_parts(*start, before.len()) };
            let pages = now.chunks(PAGE).zip(before.chunks_mut(PAGE));
            for (now, before) in pages.filter(|(now, before)| now != before) {
                let changed = now.chunks(LINE).zip(before.chunks(LINE)).filter(|(a, b)| a != b);
                for (line, _) in changed {
                    lines.entry(line.as_ptr().addr() / LINE).or_default().with_mut(|_| {});
                }
                before.copy_from_slice(now);
            }
        }
    });
}

/// Copies `bytes`, and tells loom so.
pub fn read(bytes: SharedBytes<'_>) -> Vec<u8> {
    let start = bytes.as_ptr().addr();
    notice_read(start..start + bytes.len());
    let mut copy = vec![0; bytes.len()];
    bytes.copy_to(&mut copy);
    copy
}

pub fn notice_read(addresses: Range<usize>) {
    MEMORY.with_borrow_mut(|Memory { watched, lines, .. }| {
        if !watched.is_empty() {
            for line in addresses.start / LINE..addresses.end.div_ceil(LINE) {
                lines.entry(line).or_default().with(|_| {});
            }
        }
    });
}

/// Saves time once only one thread is left.
pub fn stop_watching() {
    MEMORY.with_borrow_mut(|memory| memory.watched.clear());
}
