//! Threads that the host program does not notice.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::ptr;
use std::thread::{self, JoinHandle};

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// Puts off this thread's cancellation, which would abort the process, until `work` has returned.
#[inline]
pub fn without_cancellation<T>(work: impl FnOnce() -> T) -> T {
    let mut state = 0;
    // SAFETY: `state` is a place for the previous state.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut state) };
    let result = work();
    // SAFETY: as above.
    unsafe { pthread_setcancelstate(state, &raw mut state) };
    result
}

/// Starts a thread that takes no signal and gets a core promptly when it wakes.
pub fn spawn_background(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // The thread inherits the mask, so there is no moment at which it could take a signal.
    // SAFETY: `sigfillset` fills `all` before it is read, and `pthread_sigmask` fills `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let thread = thread::Builder::new().name(name.to_owned()).spawn(|| {
        ask_for_short_slices();
        work();
    });
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    thread
}

/// From Linux 6.12, a waking thread with a shorter slice preempts one that spins. Earlier kernels
/// ignore the request, and a refusal costs only latency.
fn ask_for_short_slices() {
    const SHORTEST_SLICE_NANOSECONDS: u64 = 100_000;
    let size = size_of::<libc::sched_attr>();
    let mut attributes = MaybeUninit::<libc::sched_attr>::zeroed();
    // SAFETY: both calls get a structure of the stated size, for which all zeroes are valid.
    unsafe {
        if libc::syscall(libc::SYS_sched_getattr, 0, attributes.as_mut_ptr(), size, 0) == 0 {
            attributes.assume_init_mut().sched_runtime = SHORTEST_SLICE_NANOSECONDS;
            libc::syscall(libc::SYS_sched_setattr, 0, attributes.as_ptr(), 0);
        }
    }
}
