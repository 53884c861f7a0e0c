//! Ends a process whose `main` has called `pthread_exit`, when only our threads are left. They would
//! otherwise keep it alive, and deaf to signals.

use std::ffi::c_void;
use std::time::Duration;

use crate::{background_threads, spawn_background};

const INTERVAL: Duration = Duration::from_millis(20);

/// Call once, on the first thread.
pub fn end_with_programs_threads() {
    let mut key = 0;
    // SAFETY: the destructor stays loaded as long as this code does, and ignores the value.
    unsafe {
        if libc::pthread_key_create(&raw mut key, Some(first_thread_ends)) == 0 {
            libc::pthread_setspecific(key, std::ptr::dangling());
        }
    }
}

extern "C" fn first_thread_ends(_: *mut c_void) {
    let _ = spawn_background(c"softrdma-exit", || {
        loop {
            let before = background_threads();
            let Some(all) = threads() else { return };
            // The kernel goes on counting the first thread.
            if all <= 1 + before.min(background_threads()) {
                // SAFETY: this is what the C library does when the last thread ends.
                unsafe { libc::exit(0) };
            }
            std::thread::sleep(INTERVAL);
        }
    });
}

/// Opens no descriptor, since the program may be closing them all.
fn threads() -> Option<u64> {
    let links = rustix::fs::stat("/proc/self/task").ok()?.st_nlink;
    (links as u64).checked_sub(2)
}
