//! Threads that end with their work, for work that may wait for the helper or the kernel.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use softrdma_os::{BackgroundThread, lock, spawn_background};

use crate::shared::Shared;

/// Each thread, with a token that it holds while it works.
#[derive(Default)]
pub(crate) struct Errands(Vec<(BackgroundThread, Weak<()>)>);

impl Shared {
    pub(crate) fn start_errand(
        self: &Arc<Self>,
        work: impl Fn(&Arc<Self>) + Send + 'static,
    ) -> io::Result<()> {
        let Errands(threads) = &mut *lock(&self.errands);
        threads.retain(|(_, token)| token.strong_count() > 0);
        if !self.is_closing() {
            let owned = (Arc::clone(self), Arc::new(()));
            let token = Arc::downgrade(&owned.1);
            let errand = move || {
                let (shared, _token) = &owned;
                work(shared);
            };
            threads.push((spawn_background(c"softrdma-errand", errand)?, token));
        }
        Ok(())
    }

    /// For an errand. False if the device is closing.
    pub(crate) fn pause(&self, length: Duration) -> bool {
        drop(self.closed.wait_timeout_while(lock(&self.errands), length, |_| !self.is_closing()));
        !self.is_closing()
    }

    /// Follows `is_closing`. The program may close all descriptors next, so none must be in use.
    pub(crate) fn await_errands(&self) {
        let Errands(threads) = std::mem::take(&mut *lock(&self.errands));
        self.closed.notify_all();
        threads.into_iter().for_each(|(thread, _)| thread.join());
    }
}
