//! What every entry point does around its work: one function for each of C's return conventions.

use std::any::type_name_of_val;
use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, ptr, slice};

use softrdma_os::sanitizer::{self, Topic, Unwatched};
use softrdma_os::without_cancellation;

pub use crate::errno::{Errno, Result};

pub const NULL: &str = "a pointer is null";

unsafe extern "C-unwind" {
    /// Declared here because cancelling a thread unwinds it from inside this call.
    fn read(descriptor: c_int, buffer: *mut c_void, length: usize) -> isize;
}

/// Turns a panic into `EIO`, and logs a failure. By itself, this is for the data path, which reaches no
/// cancellation point.
#[inline(always)]
pub fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    contained_as(type_name_of_val(&work), work)
}

/// For work that is not written in its entry point, which `call` then names.
#[inline(always)]
pub fn contained_as<T>(call: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let _unwatched = Unwatched::begin();
    let outcome = catch_unwind(AssertUnwindSafe(work));
    outcome
        .unwrap_or_else(|_| Err(Errno(libc::EIO).because("softrdma has panicked")))
        .map_err(|error| error.logged(call))
}

/// Like [`contained`], and puts off the thread's cancellation, which would abort the process.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    guarded_as(type_name_of_val(&work), work)
}

#[inline(never)]
pub fn guarded_as<T>(call: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    sanitizer::find();
    Topic::Control.release();
    without_cancellation(|| contained_as(call, work))
}

/// Zero, or the error's number, which also goes to `errno`.
#[inline(always)]
pub fn status(result: Result<()>) -> c_int {
    result.map_or_else(Errno::publish, |()| 0)
}

/// Zero, or -1 with the error in `errno`.
pub fn minus_one(result: Result<()>) -> c_int {
    -c_int::from(status(result) != 0)
}

pub fn errno_or_zero(work: impl FnOnce() -> Result<()>) -> c_int {
    status(guarded(work))
}

/// The value, or `failure` with the error in `errno`.
pub fn value_or<T>(failure: T, work: impl FnOnce() -> Result<T>) -> T {
    guarded(work).unwrap_or_else(|error| {
        error.publish();
        failure
    })
}

pub fn minus_one_or_zero(work: impl FnOnce() -> Result<()>) -> c_int {
    minus_one(guarded(work))
}

pub fn null_or<T>(work: impl FnOnce() -> Result<*mut T>) -> *mut T {
    value_or(ptr::null_mut(), work)
}

/// Reads the descriptor of an `EventQueue` and calls `claim`, until that finds an event. Gives 0,
/// or -1 with `errno`, which is `EINTR` after a signal and `EAGAIN` under `O_NONBLOCK`.
///
/// The thread can be cancelled while it waits. So the entry point must be `extern "C-unwind"`, and
/// call this outside any guard, owning nothing that needs dropping.
pub fn wait_for_event(descriptor: RawFd, claim: impl FnOnce() -> Result<bool> + Copy) -> c_int {
    loop {
        let mut count = 0u64;
        // SAFETY: `count` has the eight bytes that the call may fill.
        if unsafe { read(descriptor, (&raw mut count).cast(), size_of::<u64>()) } < 0 {
            return match io::Error::last_os_error() {
                // That is how a program finds that there is no event.
                error if error.kind() == io::ErrorKind::WouldBlock => -1,
                error => minus_one(guarded_as(type_name_of_val(&claim), || Err(error.into()))),
            };
        }
        match guarded(claim) {
            Ok(true) => {
                Topic::Control.acquire();
                return 0;
            }
            Ok(false) => {}
            Err(error) => {
                error.publish();
                return -1;
            }
        }
    }
}

/// # Safety
/// `pointer` is null or valid to read for `'a`.
#[inline(always)]
pub unsafe fn input<'a, T>(pointer: *const T) -> Result<&'a T> {
    // SAFETY: `pointer` is null, or readable for `'a`.
    unsafe { pointer.as_ref() }.ok_or_else(|| Errno::INVALID.because(NULL))
}

/// # Safety
/// `pointer` is null, or valid to read and write, by this thread alone, for `'a`.
pub unsafe fn in_out<'a, T>(pointer: *mut T) -> Result<&'a mut T> {
    // SAFETY: `pointer` is null, or this thread's alone for `'a`.
    unsafe { pointer.as_mut() }.ok_or_else(|| Errno::INVALID.because(NULL))
}

/// # Safety
/// `pointer` is null or valid to write.
#[inline(always)]
pub unsafe fn output<T>(pointer: *mut T, value: T) -> Result<()> {
    Errno::INVALID.unless(!pointer.is_null(), NULL)?;
    // SAFETY: `pointer` is writable unless it is null, which it is not.
    unsafe { pointer.write(value) };
    Ok(())
}

/// Fills the `size` bytes that the caller's release of rdma-core gives to a structure: with as
/// much of `value` as fits, then zeroes.
///
/// # Safety
/// `pointer` is null or valid to write `size` bytes.
pub unsafe fn output_sized<T>(pointer: *mut T, size: usize, value: &T) -> Result<()> {
    Errno::INVALID.unless(!pointer.is_null(), NULL)?;
    let bytes = pointer.cast::<u8>();
    // SAFETY: neither call passes `size`, or the end of `value`.
    unsafe {
        bytes.write_bytes(0, size);
        bytes.copy_from_nonoverlapping(ptr::from_ref(value).cast(), size.min(size_of::<T>()));
    }
    Ok(())
}

/// A C array, which may be null if it is empty. `None` for a count that no array can have.
///
/// # Safety
/// `first` is null or valid to read `count` elements for `'a`.
#[inline(always)]
pub unsafe fn array<'a, T>(first: *const T, count: impl TryInto<usize>) -> Option<&'a [T]> {
    match count.try_into().ok()? {
        0 => Some(&[]),
        count if count > isize::MAX as usize / size_of::<T>() => None,
        // SAFETY: `first` is not null, so it has `count` readable elements for `'a`.
        count => (!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, count) }),
    }
}
