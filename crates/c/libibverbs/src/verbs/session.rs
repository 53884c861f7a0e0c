//! A lock that one C call takes and a later one gives back.

use std::cell::UnsafeCell;

/// State that belongs to one thread from `ibv_start_poll` to `ibv_end_poll`, or from
/// `ibv_wr_start` to `ibv_wr_complete`.
pub struct Session<T> {
    lock: UnsafeCell<libc::pthread_mutex_t>,
    state: UnsafeCell<T>,
}

// SAFETY: only the thread that holds the lock reaches the state.
unsafe impl<T: Send> Sync for Session<T> {}

impl<T: Default> Default for Session<T> {
    fn default() -> Self {
        Self { lock: libc::PTHREAD_MUTEX_INITIALIZER.into(), state: UnsafeCell::default() }
    }
}

impl<T> Session<T> {
    pub fn begin(&self) {
        // SAFETY: the mutex is initialised, and cannot move while it is borrowed.
        unsafe { libc::pthread_mutex_lock(self.lock.get()) };
    }

    /// # Safety
    /// This thread is between [`Self::begin`] and [`Self::end`], and has no other such reference.
    #[expect(clippy::mut_from_ref, reason = "the lock makes it exclusive")]
    pub unsafe fn state(&self) -> &mut T {
        // SAFETY: this thread holds the lock, and has no other reference to the state.
        unsafe { &mut *self.state.get() }
    }

    /// # Safety
    /// This thread called [`Self::begin`].
    pub unsafe fn end(&self) {
        // SAFETY: this thread locked it in `begin`.
        unsafe { libc::pthread_mutex_unlock(self.lock.get()) };
    }
}
