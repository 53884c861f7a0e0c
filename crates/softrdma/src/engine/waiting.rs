//! Waiting for the state to change.
//!
//! A waiter leaves a waker and what it waits for, and whoever unlocks the state wakes those whose
//! interest is met. Of the sleeping threads, only one, the watcher, also sleeps on the device.

use std::cell::Cell;
use std::io;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, MutexGuard};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use softrdma_os::{Bell, Process, sleep_on};

use super::permits::Turn;
use super::{Engine, State};

/// Polls between two looks at the clock.
const POLLS_PER_ROUND: usize = 16;
/// How often a thread looks that could get no descriptor to be woken by.
const FALLBACK_NAP: Duration = Duration::from_millis(1);

/// The end of the endpoint meets them all.
#[derive(Clone, Copy)]
pub enum Interest {
    Message,
    Completion,
    Permit(Turn),
    FreePermit,
    /// The work with this descriptor.
    Finished(usize),
    /// So many pieces of work.
    FinishedFirst(u64),
    Connected,
    /// Any change since the count was this.
    Change(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WaiterId(u64);

struct Waiter {
    id: WaiterId,
    interest: Interest,
    waker: Waker,
    is_thread: bool,
}

#[derive(Default)]
pub struct Waiters {
    list: Vec<Waiter>,
    watcher: Option<WaiterId>,
    ids: u64,
}

impl Waiters {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// `waker` is woken once, and then forgotten.
    pub fn add(&mut self, interest: Interest, waker: Waker) -> WaiterId {
        self.ids += 1;
        let id = WaiterId(self.ids);
        self.list.push(Waiter { id, interest, waker, is_thread: false });
        id
    }

    /// Also says whether this thread is the watcher.
    fn add_thread(&mut self, interest: Interest, waker: Waker) -> (WaiterId, bool) {
        let id = self.add(interest, waker);
        self.list.last_mut().expect("it was just added").is_thread = true;
        (id, *self.watcher.get_or_insert(id) == id)
    }

    pub fn remove(&mut self, id: WaiterId) {
        self.list.retain(|waiter| waiter.id != id);
        self.watcher.take_if(|watcher| *watcher == id);
    }
}

impl State {
    #[inline(always)]
    pub fn meets(&self, interest: Interest) -> bool {
        match interest {
            Interest::Change(seen) => self.changes != seen,
            _ if self.end.is_some() => true,
            Interest::Message => !self.receives.inbox.is_empty(),
            Interest::Completion => !self.completions.is_empty(),
            Interest::Permit(turn) => self.sends.permits.is_free_for(turn),
            Interest::FreePermit => self.sends.permits.is_free(),
            Interest::Finished(descriptor) => self.sends.outcome(descriptor).is_some(),
            Interest::FinishedFirst(count) => self.sends.finished() >= count,
            Interest::Connected => !self.is_connecting(),
        }
    }

    /// Polls once if need be.
    #[inline(always)]
    pub fn try_meet(&mut self, interest: Interest) -> bool {
        self.meets(interest) || {
            self.progress();
            self.meets(interest)
        }
    }

    /// Those whose interest is met, and if the watcher has left, a thread to take its place.
    fn take_due(&mut self) -> SmallVec<[Waker; 4]> {
        let mut list = std::mem::take(&mut self.waiters.list);
        let due = list.extract_if(.., |waiter| self.meets(waiter.interest));
        let mut wakers: SmallVec<_> = due.map(|waiter| waiter.waker).collect();
        if self.waiters.watcher.is_none()
            && let Some(heir) = list.iter().find(|waiter| waiter.is_thread)
        {
            self.waiters.watcher = Some(heir.id);
            wakers.push(heir.waker.clone());
        }
        self.waiters.list = list;
        wakers
    }
}

/// The locked state. Dropping it wakes waiters, after unlocking, since a waker may run any code.
pub struct Guard<'a>(Option<MutexGuard<'a, State>>);

impl<'a> Guard<'a> {
    #[inline]
    pub(super) fn new(state: MutexGuard<'a, State>) -> Self {
        Self(Some(state))
    }

    #[inline(never)]
    fn unlock_and_wake(mut state: MutexGuard<'_, State>) {
        let wakers = state.take_due();
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Deref for Guard<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        self.0.as_deref().expect("it is locked until it is dropped")
    }
}

impl DerefMut for Guard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        self.0.as_deref_mut().expect("it is locked until it is dropped")
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(state) = self.0.take().filter(|state| !state.waiters.is_empty()) {
            std::hint::cold_path();
            Self::unlock_and_wake(state);
        }
    }
}

/// A descriptor that waking makes readable.
pub struct Signal(Bell);

impl Signal {
    pub fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self(Bell::new()?)))
    }

    pub fn clear(&self) {
        self.0.clear();
    }

    fn of_this_thread() -> Option<Arc<Self>> {
        type Slot = Cell<Option<(Process, Arc<Signal>)>>;
        thread_local!(static SIGNAL: Slot = const { Cell::new(None) });
        let get = |slot: &Slot| {
            // A forked child that kept its parent's descriptor would take its wake-ups.
            let kept = slot.take().filter(|(owner, _)| owner.is_current());
            let signal = kept.map(|(_, signal)| signal).or_else(|| Self::new().ok());
            slot.set(signal.clone().map(|signal| (Process::current(), signal)));
            signal
        };
        SIGNAL.try_with(get).ok().flatten()
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.0.ring();
    }
}

impl AsFd for Signal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Engine {
    /// Also says whether `interest` is met, or else the time is up.
    #[inline]
    pub(super) fn wait<'a>(
        &'a self,
        mut state: Guard<'a>,
        interest: Interest,
        timeout: Option<Duration>,
    ) -> (Guard<'a>, bool) {
        let is_met = state.try_meet(interest);
        if is_met || timeout == Some(Duration::ZERO) {
            return (state, is_met);
        }
        self.wait_longer(state, interest, timeout)
    }

    fn wait_longer<'a>(
        &'a self,
        mut state: Guard<'a>,
        interest: Interest,
        timeout: Option<Duration>,
    ) -> (Guard<'a>, bool) {
        let start = Instant::now();
        let (mut spin, mut now, mut is_met) = (state.spin, start, false);
        while !is_met && timeout.is_none_or(|timeout| now - start < timeout) && spin.goes_on(now) {
            for _ in 0..POLLS_PER_ROUND {
                drop(state);
                state = self.lock();
                is_met = state.try_meet(interest);
                if is_met {
                    break;
                }
            }
            now = if is_met { now } else { Instant::now() };
        }
        spin.end();
        state.spin = spin;
        if is_met { (state, true) } else { self.sleep_until(state, interest, start, timeout) }
    }

    fn sleep_until<'a>(
        &'a self,
        mut state: Guard<'a>,
        interest: Interest,
        start: Instant,
        timeout: Option<Duration>,
    ) -> (Guard<'a>, bool) {
        loop {
            state.rearm();
            let is_met = state.meets(interest);
            let left = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
            if is_met || left == Some(Duration::ZERO) {
                return (state, is_met);
            }
            state = self.sleep(state, interest, left);
            if state.try_meet(interest) {
                return (state, true);
            }
        }
    }

    /// Sleeps until a descriptor is readable or the time is up, or less. Says whether the first is.
    pub fn sleep_on(&self, descriptors: &[BorrowedFd<'_>], timeout: Option<Duration>) -> bool {
        let descriptors = descriptors.iter().copied();
        match &self.driver {
            Some(driver) => driver.device.sleep_on(&driver.channel, descriptors, timeout),
            None => sleep_on(descriptors, timeout),
        }
    }

    fn sleep<'a>(
        &'a self,
        mut state: Guard<'a>,
        interest: Interest,
        timeout: Option<Duration>,
    ) -> Guard<'a> {
        let Some(signal) = Signal::of_this_thread() else {
            drop(state);
            sleep_on(self.descriptors(), Some(FALLBACK_NAP.min(timeout.unwrap_or(Duration::MAX))));
            return self.lock();
        };
        let (id, watches) = state.waiters.add_thread(interest, Arc::clone(&signal).into());
        drop(state);
        let [completions, events] = self.descriptors();
        let is_signalled = match watches {
            true => self.sleep_on(&[signal.as_fd(), completions, events], timeout),
            false => sleep_on([signal.as_fd()], timeout),
        };
        if is_signalled {
            signal.clear();
        }
        let mut state = self.lock();
        state.waiters.remove(id);
        state
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forked_child_does_not_take_its_parents_wake_up() {
        let signal = Signal::of_this_thread().unwrap();
        signal.wake_by_ref();
        // SAFETY: the child takes no lock but the allocator's, which glibc prepares for a fork.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                Signal::of_this_thread().inspect(|signal| signal.clear());
                libc::_exit(0);
            }
            assert_eq!(libc::waitpid(child, std::ptr::null_mut(), 0), child);
        }
        assert!(sleep_on([signal.as_fd()], Some(Duration::ZERO)));
    }
}
