//! What the checker needs of the process that it is a guest in: its end, and its stacks.

#![allow(unsafe_code, reason = "these are calls of the C library")]

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{panic, ptr};

use crate::{FAILURE_STATUS, RunDirectory, handles, journal, locks, meter};

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

static IS_ON: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = ask_for_the_last_word;

/// Whether this process has opened a device with the checker.
#[inline]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

pub(crate) fn turn_on() {
    // A linker takes from an archive only what is referred to.
    std::hint::black_box(&DESTRUCTOR);
    // The first looks allocate, which an `exit` in a signal's handler should not.
    journal::has_findings();
    RunDirectory::inherited();
    IS_ON.store(true, Relaxed);
}

/// A handler that is added this late runs after every destructor, which may still free objects.
extern "C" fn ask_for_the_last_word() {
    if is_on() {
        // SAFETY: the handler is a plain function, and takes no argument of ours.
        unsafe { on_exit(conclude, ptr::null_mut()) };
    }
}

extern "C" fn conclude(status: c_int, _: *mut c_void) {
    let succeeded = status & 0xff == 0;
    let has_findings = panic::catch_unwind(|| {
        if !locks::is_any_held() {
            // A program that gives up seldom tidies, and its leaks would bury the cause.
            if succeeded {
                handles::report_leftovers();
            }
            meter::report_unused_rules();
            journal::close();
        }
        journal::has_findings()
    });
    if succeeded && has_findings.unwrap_or(true) {
        // SAFETY: glibc lets a handler call `exit` again. It goes on from here, with this status.
        unsafe { libc::exit(FAILURE_STATUS.into()) };
    }
}

/// Is called after each finding is printed, for a debugger to stop at.
#[unsafe(no_mangle)]
#[inline(never)]
pub(crate) extern "C" fn softrdma_finding() {
    // Its own code keeps a linker from merging it with another function.
    std::hint::black_box("softrdma_finding");
}

/// Fills `frames` with this thread's return addresses, and says how many there are.
pub(crate) fn return_addresses(frames: &mut [usize]) -> usize {
    let mut count = 0;
    // SAFETY: Linux's unwinder is safe in any thread. The crate's own lock would be inherited,
    // held, by the child of a `fork`.
    unsafe {
        backtrace::trace_unsynchronized(|frame| {
            frames[count] = frame.ip().addr();
            count += 1;
            count < frames.len()
        });
    }
    count
}
