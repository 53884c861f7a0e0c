//! Global state that a forked child starts afresh.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::Process;

/// A child never touches its parent's value, whose locks may be held by threads that it lacks.
pub struct PerProcess<T> {
    current: AtomicPtr<Generation<T>>,
    shared: PhantomData<T>,
}

struct Generation<T> {
    owner: Process,
    value: T,
    /// Only so that a leak checker finds it.
    _parents: *mut Generation<T>,
}

impl<T: Default> PerProcess<T> {
    #[expect(clippy::new_without_default, reason = "only statics have this type")]
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), shared: PhantomData }
    }

    /// Unlike [`Self::get`], this never allocates.
    #[inline]
    pub fn existing(&self) -> Option<&T> {
        // SAFETY: a value that was published is never freed.
        let generation = unsafe { self.current.load(Ordering::Acquire).as_ref() }?;
        generation.owner.is_current().then_some(&generation.value)
    }

    pub fn get(&self) -> &T {
        loop {
            let seen = self.current.load(Ordering::Acquire);
            if let Some(value) = self.existing() {
                return value;
            }
            let (owner, value) = (Process::current(), T::default());
            let fresh = Box::into_raw(Box::new(Generation { owner, value, _parents: seen }));
            let published =
                self.current.compare_exchange(seen, fresh, Ordering::Release, Ordering::Relaxed);
            if published.is_err() {
                // SAFETY: another thread was first, so nobody else has seen `fresh`.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}
