//! ThreadSanitizer sees our calls to `memcpy` and `malloc`, but not our locks, and would report races between
//! them. So it is told to look away while our code runs, and which of the program's calls follow from which.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

type Switch = unsafe extern "C" fn(*const c_char, c_int);
type Edge = unsafe extern "C" fn(*const c_void);

struct Interface {
    /// Reads are ignored along with writes.
    look_away: Switch,
    look_again: Switch,
    release: Edge,
    acquire: Edge,
}

static INTERFACE: OnceLock<Interface> = OnceLock::new();

/// The sanitizer keeps a clock for the address of each.
static TOPICS: [u64; 1 << 12] = [0; 1 << 12];

/// Until this is called, the rest does nothing.
pub fn find() {
    static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
    /// # Safety
    /// `F` is a pointer to a function of the type that has that name.
    unsafe fn function<F>(name: &CStr) -> Option<F> {
        // SAFETY: `dlsym` takes any C string, and an optional function is a nullable pointer.
        unsafe { std::mem::transmute_copy(&libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) }
    }
    // SAFETY: these are the types in the sanitizer's headers.
    let interface = || unsafe {
        Some(Interface {
            release: function(c"__tsan_release")?,
            acquire: function(c"__tsan_acquire")?,
            look_away: function(c"AnnotateIgnoreWritesBegin")?,
            look_again: function(c"AnnotateIgnoreWritesEnd")?,
        })
    };
    if !HAS_LOOKED.load(Relaxed) {
        _ = interface().map(|found| INTERFACE.set(found));
        HAS_LOOKED.store(true, Relaxed);
    }
}

#[inline(always)]
pub fn is_present() -> bool {
    INTERFACE.get().is_some()
}

/// While this lives, the thread's accesses are not watched.
pub struct Unwatched(Option<&'static Interface>);

impl Unwatched {
    #[inline(always)]
    pub fn begin() -> Self {
        let unwatched = Self(INTERFACE.get());
        unwatched.switch(|interface| interface.look_away);
        unwatched
    }

    /// For the program's own call in the middle of ours.
    #[inline(always)]
    pub fn except<T>(&self, work: impl FnOnce() -> T) -> T {
        self.switch(|interface| interface.look_again);
        let result = work();
        self.switch(|interface| interface.look_away);
        result
    }

    #[inline(always)]
    fn switch(&self, which: impl FnOnce(&Interface) -> Switch) {
        if let Some(interface) = self.0 {
            std::hint::cold_path();
            // SAFETY: the arguments only name a place in the source.
            unsafe { which(interface)(c"".as_ptr(), 0) };
        }
    }
}

impl Drop for Unwatched {
    #[inline(always)]
    fn drop(&mut self) {
        self.switch(|interface| interface.look_again);
    }
}

/// What orders two calls. Topics may share a clock, which hides a race at worst.
#[derive(Clone, Copy)]
pub enum Topic {
    /// Every call but posts and polls, before an event.
    Control,
    /// A post to a shared receive queue or of a datagram, before any receive's completion.
    AnyReceive,
    /// A post on this queue pair or on its peer, before its completions.
    QueuePair(u32),
}

impl Topic {
    /// What this thread has done so far happens before whatever follows a later [`Self::acquire`].
    pub fn release(self) {
        self.tell(|interface| interface.release);
    }

    pub fn acquire(self) {
        self.tell(|interface| interface.acquire);
    }

    fn tell(self, which: impl FnOnce(&Interface) -> Edge) {
        let Some(interface) = INTERFACE.get() else { return };
        let index = match self {
            Self::Control => 0,
            Self::AnyReceive => 1,
            Self::QueuePair(number) => 2 + number as usize % (TOPICS.len() - 2),
        };
        // SAFETY: the sanitizer uses the address only as a name.
        unsafe { which(interface)(ptr::from_ref(&TOPICS[index]).cast()) };
    }
}
