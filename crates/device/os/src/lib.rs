//! What a library needs from Linux to be a good guest in someone else's process. Internal to
//! softrdma: nothing here is a stable interface.
//!
//! System calls go through `rustix` or `libc::syscall`, because glibc's wrappers are points at
//! which a cancelled thread unwinds.

mod bell;
mod events;
mod file_handle;
mod fork;
mod last_thread;
mod loaded;
mod mapping;
mod memory_call;
mod names;
mod per_process;
mod ready;
pub mod sanitizer;
mod shared_counters;
mod spin;
mod text_file;
mod thread;

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::rand::{GetRandomFlags, getrandom};

pub use bell::Bell;
pub use events::EventQueue;
pub use file_handle::FileHandle;
pub use fork::{Adoption, PrivateFd, Process};
pub use last_thread::end_with_programs_threads;
pub use loaded::{VIEW_STORE, beside_this_library, loaded_file_at};
pub use mapping::{Mapping, WRITABLE};
pub use memory_call::{MemoryCall, MemoryHooks, MemoryWatcher};
pub use names::look_up;
pub use per_process::PerProcess;
pub use ready::{ready_in, sleep_on};
pub use shared_counters::{Counts, SharedCounters};
pub use spin::Spin;
pub use text_file::read_text;
pub use thread::{
    BackgroundThread, background_threads, is_interrupted_during, spawn_background,
    without_cancellation, without_signals,
};

/// Locks `mutex` even if a thread panicked with it: one failed call must not fail all later ones.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets the process open as many descriptors as it may ask for, and says how many. It is for
/// processes of our own: a program that uses `select` depends on its limit.
pub fn raise_descriptor_limit() -> io::Result<usize> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    Ok(maximum.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX))
}

/// Whether a new descriptor leaves the program one `share`th of its limit. The kernel gives out the
/// lowest free number, so this one's tells how many are open.
pub fn leaves_descriptors(new: impl AsFd, share: u64) -> bool {
    let number = u64::from(new.as_fd().as_raw_fd().unsigned_abs());
    getrlimit(Resource::Nofile).current.is_none_or(|limit| number < limit - limit / share)
}

/// Prints a line for the program's user. `Stderr` has a lock, which a forked child may have inherited.
pub fn tell_user(message: impl std::fmt::Display) {
    let line = format!("softrdma: {message}\n");
    let _ = rustix::io::retry_on_intr(|| rustix::io::write(io::stderr(), line.as_bytes()));
}

/// Unpredictable bytes from the kernel, which gives up to 256 whole.
pub fn random_bytes<const N: usize>() -> io::Result<[u8; N]> {
    const { assert!(N <= 256) };
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
    Ok(bytes)
}

/// A zeroed file in memory whose length cannot change, so that another process can safely map it.
pub fn sealed_file(name: &str, length: usize) -> io::Result<OwnedFd> {
    // Past the limit, `ftruncate` would end the program with `SIGXFSZ`.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < length as u64) {
        let cure = format!("`ulimit -f` forbids a file of {length} bytes in memory; raise it");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cure));
    }
    let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, length as u64)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
    Ok(file)
}

/// Gives the heap's free pages back to the system. It is for processes of our own.
pub fn trim_heap() {
    // SAFETY: it takes the allocator's locks, and touches no memory that is in use.
    unsafe { libc::malloc_trim(0) };
}

/// Of two deadlines or timeouts, where `None` is never.
#[inline]
pub fn earlier<T: Ord + Copy>(one: Option<T>, other: Option<T>) -> Option<T> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}
