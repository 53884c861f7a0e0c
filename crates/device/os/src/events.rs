//! A queue of events behind a descriptor that programs can wait on.

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{fcntl_getfl, fcntl_setfl};
use rustix::io::ReadWriteFlags;

use crate::{Adoption, lock};

const F_SETSIG: libc::c_int = 10;
const F_GETSIG: libc::c_int = 11;
/// No program would ask for this signal.
const MARK: libc::c_int = libc::SIGSTOP;

/// The descriptor is a semaphore that counts the events. A consumer reads eight bytes from it,
/// which waits unless the program has set `O_NONBLOCK`, and then calls [`Self::take`].
#[derive(Debug)]
pub struct EventQueue<T> {
    count: OwnedFd,
    events: Mutex<VecDeque<T>>,
    /// That of `events`, for those who poll.
    length: AtomicUsize,
    adoption: Adoption,
}

impl<T> EventQueue<T> {
    pub fn new() -> io::Result<Self> {
        let count = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE)?;
        Ok(Self {
            count,
            events: Mutex::default(),
            length: AtomicUsize::new(0),
            adoption: Adoption::default(),
        })
    }

    /// In a forked child, puts a descriptor of its own under the same number. It does so once.
    pub fn adopt(&self) {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE;
        if self.adoption.is_due()
            && self.adoption.allows(&self.events)
            && let Ok(own) = eventfd(self.len() as u32, flags)
        {
            let _ = fcntl_getfl(&self.count).and_then(|flags| fcntl_setfl(&own, flags));
            // SAFETY: the number stays open and ours, and the calls touch no memory.
            unsafe {
                libc::fcntl(
                    own.as_raw_fd(),
                    F_SETSIG,
                    libc::fcntl(self.count.as_raw_fd(), F_GETSIG),
                );
                libc::dup3(own.as_raw_fd(), self.count.as_raw_fd(), libc::O_CLOEXEC);
            }
        }
    }

    /// Lets [`Self::has_mark`] tell later whether the descriptor's number is still this queue's.
    pub fn mark(&self) {
        // SAFETY: the call takes a number, which means nothing without `O_ASYNC`.
        unsafe { libc::fcntl(self.count.as_raw_fd(), F_SETSIG, MARK) };
    }

    pub fn has_mark(&self) -> bool {
        // SAFETY: the call changes nothing, whatever has that number now.
        unsafe { libc::fcntl(self.count.as_raw_fd(), F_GETSIG) == MARK }
    }

    pub fn push(&self, event: T) {
        self.change(|events| events.push_back(event));
        // Fails only if the program has closed the descriptor, and then nobody waits.
        let _ = rustix::io::write(&self.count, &1u64.to_ne_bytes());
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.length.load(Relaxed)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Hands the oldest event to `claim`, after a read of the descriptor. `None` means that the
    /// event was withdrawn meanwhile, so read again.
    ///
    /// `claim` runs before any [`Self::withdraw`] returns, so what the event names is still there.
    pub fn take<R>(&self, claim: impl FnOnce(T) -> R) -> Option<R> {
        self.change(|events| events.pop_front().map(claim))
    }

    /// Reads the descriptor without waiting, and takes the oldest event.
    pub fn try_take(&self) -> Option<T> {
        self.count_down().then(|| self.take(|event| event))?
    }

    /// Removes and returns the events that `unwanted` picks, as when their object is destroyed.
    pub fn withdraw(&self, mut unwanted: impl FnMut(&T) -> bool) -> Vec<T> {
        self.change(|events| {
            let (withdrawn, kept): (Vec<_>, Vec<_>) = events.drain(..).partition(&mut unwanted);
            events.extend(kept);
            withdrawn.iter().for_each(|_| _ = self.count_down());
            withdrawn
        })
    }

    fn change<R>(&self, change: impl FnOnce(&mut VecDeque<T>) -> R) -> R {
        let mut events = lock(&self.events);
        let result = change(&mut events);
        self.length.store(events.len(), Relaxed);
        result
    }

    fn count_down(&self) -> bool {
        const CURRENT_OFFSET: u64 = u64::MAX;
        let mut count = [0; 8];
        let buffers = &mut [IoSliceMut::new(&mut count)];
        rustix::io::preadv2(&self.count, buffers, CURRENT_OFFSET, ReadWriteFlags::NOWAIT).is_ok()
    }
}

impl<T> AsFd for EventQueue<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.count.as_fd()
    }
}
