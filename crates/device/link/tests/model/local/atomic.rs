//! Atomics with the layout of the real ones, whose values loom keeps.

use std::cell::{Cell, UnsafeCell};
use std::rc::Rc;
pub use std::sync::atomic::Ordering;

use crate::memory;
use crate::weakening::ordering;

pub type AtomicU32 = Atomic<u32>;
pub type AtomicU64 = Atomic<u64>;

thread_local! {
    static SKIPS_IDLE_STORES: Cell<bool> = const { Cell::new(false) };
}

/// Leaves out the relaxed stores in `work` that change nothing, each of which would double the runs.
/// Only for words that no other thread writes.
pub fn without_idle_stores(work: impl FnOnce()) {
    SKIPS_IDLE_STORES.set(true);
    work();
    SKIPS_IDLE_STORES.set(false);
}

#[track_caller]
pub fn fence(order: Ordering) {
    memory::notice_writes();
    match ordering(order) {
        Ordering::Relaxed => {}
        order => loom::sync::atomic::fence(order),
    }
}

#[repr(transparent)]
pub struct Atomic<T>(UnsafeCell<T>);

// SAFETY: the cell is never read or written.
unsafe impl<T> Sync for Atomic<T> {}

impl<T: Into<u64> + TryFrom<u64, Error: std::fmt::Debug> + Copy> Atomic<T> {
    /// # Safety
    /// `pointer` must be valid and aligned for `'a`.
    pub unsafe fn from_ptr<'a>(pointer: *mut T) -> &'a Self {
        // SAFETY: `pointer` is valid and aligned for `'a`, and `Self` has the layout of `T`.
        unsafe { &*pointer.cast() }
    }

    pub fn as_ptr(&self) -> *mut T {
        self.0.get()
    }

    #[track_caller]
    pub fn load(&self, order: Ordering) -> T {
        self.word().load(ordering(order)).try_into().unwrap()
    }

    /// Loom leaves two threads' stores to a word unordered, which no processor does. It orders swaps.
    #[track_caller]
    pub fn store(&self, value: T, order: Ordering) {
        // Loom cannot be used while a failure unwinds.
        if std::thread::panicking() {
            return;
        }
        // SAFETY: no other thread writes the word, and loom would fail the run if one did.
        let is_idle = || unsafe { self.word().unsync_load() } == value.into();
        if !(SKIPS_IDLE_STORES.get() && order == Ordering::Relaxed && is_idle()) {
            self.swap(value, order);
        }
    }

    #[track_caller]
    pub fn swap(&self, value: T, order: Ordering) -> T {
        self.word().swap(value.into(), ordering(order)).try_into().unwrap()
    }

    #[track_caller]
    pub fn compare_exchange(
        &self,
        old: T,
        new: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<u64, u64> {
        self.word().compare_exchange(old.into(), new.into(), ordering(success), failure)
    }

    fn word(&self) -> Rc<loom::sync::atomic::AtomicU64> {
        memory::notice_writes();
        memory::word(self.as_ptr().addr())
    }
}
