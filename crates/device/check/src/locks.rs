//! Locks that know whether this thread is inside one. A signal's handler may call `exit` there,
//! and the last reports would then wait for their own thread.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

thread_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });

struct Inside;

impl Inside {
    fn enter() -> Self {
        DEPTH.set(DEPTH.get() + 1);
        compiler_fence(SeqCst);
        Self
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        DEPTH.set(DEPTH.get() - 1);
    }
}

pub(crate) fn locked<T, R>(mutex: &Mutex<T>, work: impl FnOnce(&mut T) -> R) -> R {
    let _inside = Inside::enter();
    work(&mut softrdma_os::lock(mutex))
}

/// Whether this thread is inside the checker.
pub fn is_any_held() -> bool {
    DEPTH.get() > 0
}
