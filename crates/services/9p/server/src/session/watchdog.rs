//! Finds the leaders that are stuck in a request. Any call can be slow on some file system.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use softrdma_os::lock;

use super::Session;
use super::worker_pool::Progress;

/// A request holds up the next for at most two of these.
const TICK: Duration = Duration::from_millis(2);
/// After so many ticks without a request, the watchdog sleeps until the next one.
const QUIET_TICKS: usize = 16;

/// Knows every session that lasts.
#[derive(Default)]
pub struct Watchdog {
    watched: Mutex<Vec<(Weak<Session>, Progress)>>,
    is_asleep: AtomicBool,
    thread: OnceLock<Thread>,
}

impl Watchdog {
    /// Its thread ends when it is dropped.
    pub fn start() -> io::Result<Arc<Self>> {
        let watchdog = Arc::new(Self::default());
        let weak = Arc::downgrade(&watchdog);
        let thread = thread::Builder::new().name("9p-watchdog".into()).spawn(move || run(&weak))?;
        watchdog.thread.get_or_init(|| thread.thread().clone());
        Ok(watchdog)
    }

    pub fn watch(&self, session: &Arc<Session>) {
        lock(&self.watched).push((Arc::downgrade(session), Progress::default()));
    }

    pub fn count(&self) -> usize {
        let mut watched = lock(&self.watched);
        watched.retain(|(session, _)| session.strong_count() > 0);
        watched.len()
    }

    pub fn sessions(&self) -> Vec<Arc<Session>> {
        lock(&self.watched).iter().filter_map(|(session, _)| session.upgrade()).collect()
    }

    /// After a request has begun.
    pub fn alert(&self) {
        if self.is_asleep.load(Ordering::SeqCst) && self.is_asleep.swap(false, Ordering::SeqCst) {
            self.thread.get().inspect(|thread| thread.unpark());
        }
    }

    /// Says whether any session has been busy since the last look.
    fn look(&self) -> bool {
        let mut is_busy = false;
        for (session, seen) in lock(&self.watched).iter_mut() {
            let Some(session) = session.upgrade() else { continue };
            let progress = session.worker_pool.progress();
            if let Some(ticket) = progress.request().filter(|_| progress == *seen) {
                session.relieve(ticket);
            }
            is_busy |= progress != *seen || progress.request().is_some();
            *seen = progress;
        }
        is_busy
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.thread.get().inspect(|thread| thread.unpark());
    }
}

fn run(weak: &Weak<Watchdog>) {
    let mut quiet = 0;
    while let Some(watchdog) = weak.upgrade() {
        // Said before the last look, so that a request which that look misses wakes us.
        let may_sleep = quiet >= QUIET_TICKS;
        watchdog.is_asleep.store(may_sleep, Ordering::SeqCst);
        quiet = if watchdog.look() { 0 } else { quiet + 1 };
        drop(watchdog);
        if may_sleep && quiet > 0 {
            thread::park();
            quiet = 0;
        } else {
            thread::sleep(TICK);
        }
    }
}
