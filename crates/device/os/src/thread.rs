//! Threads that the host program does not notice.

use std::ffi::{CStr, c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::{io, ptr};

const PTHREAD_CANCEL_DISABLE: c_int = 1;
const STACK_BYTES: usize = 2 << 20;

/// Never more than there are. A forked child sets it to zero.
pub(crate) static RUNNING: AtomicI64 = AtomicI64::new(0);

/// How many of this process's threads came from [`spawn_background`].
pub fn background_threads() -> u64 {
    RUNNING.load(SeqCst).try_into().unwrap_or(0)
}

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
    // SAFETY: `state` is a place for the previous state.
    unsafe { pthread_setcancelstate(state, &raw mut state) };
    result
}

/// Dropping it lets the thread run on. A forked child must forget it instead.
pub struct BackgroundThread {
    id: libc::pthread_t,
    /// The address of the thread's work, only so that a leak checker finds that in a forked child.
    _work: usize,
}

impl BackgroundThread {
    /// A real-time caller that spins would keep this thread off its core for ever. So this one may then
    /// use any core, and gets a higher priority if that is allowed.
    pub fn outrank_caller(&self) {
        let mut parameters = libc::sched_param { sched_priority: 0 };
        // SAFETY: the thread has been neither joined nor detached, and any bits are a valid set.
        unsafe {
            let policy = libc::sched_getscheduler(0) & !libc::SCHED_RESET_ON_FORK;
            if [libc::SCHED_FIFO, libc::SCHED_RR].contains(&policy) {
                let all = std::mem::transmute::<[u8; 128], libc::cpu_set_t>([0xff; 128]);
                libc::pthread_setaffinity_np(self.id, size_of_val(&all), &raw const all);
                libc::sched_getparam(0, &raw mut parameters);
                parameters.sched_priority += 1;
                libc::pthread_setschedparam(self.id, policy, &raw const parameters);
            }
        }
    }

    /// Waits for its end, unless it is this thread.
    pub fn join(self) {
        // SAFETY: the thread has been neither joined nor detached.
        unsafe {
            if self.id != libc::pthread_self() {
                libc::pthread_join(ManuallyDrop::new(self).id, ptr::null_mut());
            }
        }
    }
}

impl Drop for BackgroundThread {
    fn drop(&mut self) {
        // SAFETY: the thread has been neither joined nor detached.
        unsafe { libc::pthread_detach(self.id) };
    }
}

/// Starts a thread that takes no signal, gets a core promptly when it wakes, and calls `work` once.
///
/// What `work` owns stays on the heap. One of `std`'s threads would keep it, and records of its own,
/// on its stack, so that Valgrind would find them lost in each child of a `fork`.
pub fn spawn_background<W: FnMut() + Send + 'static>(
    name: &'static CStr,
    work: W,
) -> io::Result<BackgroundThread> {
    let work = Box::into_raw(Box::new((name, work)));
    let (mut id, mut attributes) = (0, MaybeUninit::uninit());
    // SAFETY: the attributes are initialised before their use, and `run` gets what it expects.
    let error = without_signals(|| unsafe {
        let mut start =
            |attributes| libc::pthread_create(&mut id, attributes, run::<W>, work.cast());
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), STACK_BYTES);
        let error = start(attributes.as_ptr());
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        // The program's thread-local variables come out of the stack, and may not fit.
        if error == libc::EINVAL { start(ptr::null()) } else { error }
    });
    if error != 0 {
        // SAFETY: no thread has taken it.
        drop(unsafe { Box::from_raw(work) });
        return Err(io::Error::from_raw_os_error(error));
    }
    RUNNING.fetch_add(1, SeqCst);
    let thread = BackgroundThread { id, _work: work.addr() };
    thread.outrank_caller();
    Ok(thread)
}

extern "C" fn run<W: FnMut()>(work: *mut c_void) -> *mut c_void {
    let _unwatched = crate::sanitizer::Unwatched::begin();
    // SAFETY: `spawn_background` has handed this box over.
    let mut work = unsafe { Box::from_raw(work.cast::<(&CStr, W)>()) };
    let _ = rustix::thread::set_name(work.0);
    ask_for_short_slices();
    // A panic has been printed by then, and must not end the program.
    let _ = catch_unwind(AssertUnwindSafe(move || {
        let (_, work) = &mut *work;
        work();
    }));
    RUNNING.fetch_sub(1, SeqCst);
    ptr::null_mut()
}

/// Puts off this thread's signals until `work` has returned. A thread that it starts takes none.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` fills `all` before it is read, and `pthread_sigmask` fills `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        result
    }
}

/// Puts off this thread's signals during `wait`, which says whether it has what it waited for. If it
/// has not, this says whether one of them would have interrupted a `read`.
pub fn is_interrupted_during(wait: impl FnOnce() -> bool) -> bool {
    let (mut blocked, mut pending) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set and each action is filled before it is read, and no call changes anything.
    unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), blocked.as_mut_ptr());
        without_signals(|| {
            if wait() || libc::sigpending(pending.as_mut_ptr()) != 0 {
                return false;
            }
            (1..=libc::SIGRTMAX()).any(|signal| {
                let mut action = MaybeUninit::<libc::sigaction>::uninit();
                libc::sigismember(pending.as_ptr(), signal) == 1
                    && libc::sigismember(blocked.as_ptr(), signal) == 0
                    && libc::sigaction(signal, ptr::null(), action.as_mut_ptr()) == 0
                    && ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.assume_init().sa_sigaction)
                    && action.assume_init().sa_flags & libc::SA_RESTART == 0
            })
        })
    }
}

/// From Linux 6.12, a waking thread with a shorter slice preempts one that spins. Earlier kernels
/// ignore the request, and a refusal costs only latency.
fn ask_for_short_slices() {
    const MIN_SLICE_NANOSECONDS: u64 = 100_000;
    let size = size_of::<libc::sched_attr>();
    let mut attributes = MaybeUninit::<libc::sched_attr>::zeroed();
    // SAFETY: both calls get a structure of the stated size, for which all zeroes are valid.
    unsafe {
        if libc::syscall(libc::SYS_sched_getattr, 0, attributes.as_mut_ptr(), size, 0) == 0 {
            attributes.assume_init_mut().sched_runtime = MIN_SLICE_NANOSECONDS;
            libc::syscall(libc::SYS_sched_setattr, 0, attributes.as_ptr(), 0);
        }
    }
}
