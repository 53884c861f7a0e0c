//! What every entry point does around its work: one function for each of C's return conventions.

use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, ptr, slice};

use softrdma_os::without_cancellation;

unsafe extern "C-unwind" {
    /// Declared here because cancelling a thread unwinds it from inside this call.
    fn read(descriptor: c_int, buffer: *mut c_void, length: usize) -> isize;
}

/// Why a call failed, as C sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T> = std::result::Result<T, Errno>;

impl Errno {
    pub const BUSY: Self = Self(libc::EBUSY);
    pub const INTERRUPTED: Self = Self(libc::EINTR);
    pub const INVALID: Self = Self(libc::EINVAL);
    pub const NO_MEMORY: Self = Self(libc::ENOMEM);
    pub const NOT_FOUND: Self = Self(libc::ENOENT);
    pub const UNSUPPORTED: Self = Self(libc::EOPNOTSUPP);

    /// Stores the value in `errno`, and returns it.
    #[cold]
    pub fn publish(self) -> c_int {
        // SAFETY: the address is that of this thread's `errno`.
        unsafe { *libc::__errno_location() = self.0 };
        self.0
    }

    /// Fails with `self` unless `condition` holds.
    pub fn unless(self, condition: bool) -> Result<()> {
        if condition { Ok(()) } else { Err(self) }
    }
}

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

impl From<std::num::TryFromIntError> for Errno {
    fn from(_: std::num::TryFromIntError) -> Self {
        Self::INVALID
    }
}

/// Turns a panic into `EIO`. By itself, this is for the data path, which reaches no cancellation
/// point.
#[inline(always)]
pub fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Errno(libc::EIO)))
}

/// Like [`contained`], and puts off the thread's cancellation, which would abort the process.
#[inline(never)]
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    without_cancellation(|| contained(work))
}

/// Zero, or the error's number, which also goes to `errno`.
#[inline(always)]
pub fn status(result: Result<()>) -> c_int {
    result.map_or_else(Errno::publish, |()| 0)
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
    value_or(-1, || work().map(|()| 0))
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
            return -1;
        }
        match guarded(claim) {
            Ok(true) => return 0,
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
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.ok_or(Errno::INVALID)
}

/// # Safety
/// `pointer` is null, or valid to read and write, by this thread alone, for `'a`.
pub unsafe fn in_out<'a, T>(pointer: *mut T) -> Result<&'a mut T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_mut() }.ok_or(Errno::INVALID)
}

/// # Safety
/// `pointer` is null or valid to write.
#[inline(always)]
pub unsafe fn output<T>(pointer: *mut T, value: T) -> Result<()> {
    Errno::INVALID.unless(!pointer.is_null())?;
    // SAFETY: the caller's promise, and it is not null.
    unsafe { pointer.write(value) };
    Ok(())
}

/// Fills the `size` bytes that the caller's release of rdma-core gives to a structure: with as
/// much of `value` as fits, then zeroes.
///
/// # Safety
/// `pointer` is null or valid to write `size` bytes.
pub unsafe fn output_sized<T>(pointer: *mut T, size: usize, value: &T) -> Result<()> {
    Errno::INVALID.unless(!pointer.is_null())?;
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
        // SAFETY: the caller's promise, and it is not null.
        count => (!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, count) }),
    }
}
