//! Keeps a forked child from holding on to its parent's sockets.
//!
//! Peers and the helper learn of a process's death from its sockets closing, which a child's
//! copies would put off for as long as the child lives.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, Once};

use crate::lock;

/// A child's first use empties it. The handler cannot: the program's allocator may not work yet.
struct Descriptors {
    numbers: BTreeSet<RawFd>,
    are_closed: bool,
}

static FORKS: AtomicU32 = AtomicU32::new(0);
static PRIVATE: Mutex<Descriptors> =
    Mutex::new(Descriptors { numbers: BTreeSet::new(), are_closed: false });

thread_local! {
    /// Held across `fork`, so that the child gets the set whole and unlocked.
    static HELD: Cell<Option<MutexGuard<'static, Descriptors>>> = const { Cell::new(None) };
}

/// Tells the process that made a value from a child that inherited it, without a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u32);

impl Process {
    pub fn current() -> Self {
        static WATCH: Once = Once::new();
        // SAFETY: the handlers are plain functions that stay loaded as long as this code does.
        WATCH.call_once(|| unsafe {
            libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
        });
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

/// Whether a lock can be used, or came with a `fork` from a thread that held it.
#[derive(Debug)]
pub struct Adoption(AtomicU32);

impl Default for Adoption {
    fn default() -> Self {
        Self(Process::current().0.into())
    }
}

impl Adoption {
    pub fn is_due(&self) -> bool {
        !Process(self.0.load(Ordering::Relaxed)).is_current()
    }

    /// Ask before each use of `mutex`.
    pub fn allows<T>(&self, mutex: &Mutex<T>) -> bool {
        !self.is_due()
            || mutex
                .try_lock()
                .map(|_| self.0.store(Process::current().0, Ordering::Relaxed))
                .is_ok()
    }
}

extern "C" fn before_fork() {
    let _ = HELD.try_with(|held| held.set(Some(lock(&PRIVATE))));
}

extern "C" fn in_parent() {
    let _ = HELD.try_with(Cell::take);
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    crate::thread::RUNNING.store(0, Ordering::Relaxed);
    if let Ok(Some(mut descriptors)) = HELD.try_with(Cell::take)
        && !std::mem::replace(&mut descriptors.are_closed, true)
    {
        for descriptor in &descriptors.numbers {
            // SAFETY: a `PrivateFd` owns it, and sees from `FORKS` that it must not close it again.
            unsafe { rustix::io::close(*descriptor) };
        }
    }
}

/// A descriptor that is closed in the child of a `fork`.
///
/// Whatever owns one must check [`Process::is_current`] before using it.
#[derive(Debug)]
pub struct PrivateFd {
    descriptor: ManuallyDrop<OwnedFd>,
    owner: Process,
}

impl From<OwnedFd> for PrivateFd {
    fn from(descriptor: OwnedFd) -> Self {
        let owner = Process::current();
        let mut descriptors = lock(&PRIVATE);
        if std::mem::take(&mut descriptors.are_closed) {
            descriptors.numbers.clear();
        }
        descriptors.numbers.insert(descriptor.as_raw_fd());
        Self { descriptor: ManuallyDrop::new(descriptor), owner }
    }
}

impl AsFd for PrivateFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl AsRawFd for PrivateFd {
    fn as_raw_fd(&self) -> RawFd {
        self.descriptor.as_raw_fd()
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        if self.owner.is_current() {
            let mut descriptors = lock(&PRIVATE);
            descriptors.numbers.remove(&self.as_raw_fd());
            // SAFETY: `self` owns the descriptor, and `ManuallyDrop` keeps it from closing twice.
            unsafe { rustix::io::close(self.as_raw_fd()) };
        }
    }
}
