//! The threads that wait for slow calls on behalf of one connection, and so hold up no other.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, mem, thread};

use softrdma_os::lock;

const MAX_THREADS: usize = 16;
const IDLE_LIFETIME: Duration = Duration::from_secs(10);

pub trait Job: Send + 'static {
    type Output: Send;

    /// It must not panic, since somebody waits for the output.
    fn run(self) -> Self::Output;

    /// Whether it goes ahead of those that are queued.
    fn is_urgent(&self) -> bool;
}

/// Dropping it discards the jobs that have not started, and waits for nothing.
pub struct Workers<J: Job>(Arc<Shared<J>>);

struct Shared<J: Job> {
    state: Mutex<State<J>>,
    called: Condvar,
    name: &'static str,
    on_finished: Box<dyn Fn() + Send + Sync>,
}

struct State<J: Job> {
    queued: VecDeque<J>,
    finished: Vec<J::Output>,
    threads: usize,
    asleep: usize,
    /// A worker is on its way to the queue, and will call the next if it leaves jobs there. Short
    /// jobs thus wake few threads, and long ones all.
    is_calling: bool,
    is_closed: bool,
}

impl<J: Job> Workers<J> {
    /// `on_finished` follows each job, and lives until the last thread has ended.
    pub fn new(name: &'static str, on_finished: impl Fn() + Send + Sync + 'static) -> Self {
        let on_finished = Box::new(on_finished);
        let (queued, finished) = Default::default();
        let state =
            State { queued, finished, threads: 0, asleep: 0, is_calling: false, is_closed: false };
        Self(Arc::new(Shared {
            state: Mutex::new(state),
            called: Condvar::new(),
            name,
            on_finished,
        }))
    }

    /// Takes all of `jobs`, and puts the results so far in `finished`, which is empty.
    pub fn exchange(&self, jobs: &mut Vec<J>, finished: &mut Vec<J::Output>) -> io::Result<()> {
        let mut state = lock(&self.0.state);
        for job in jobs.drain(..) {
            match job.is_urgent() {
                true => state.queued.push_front(job),
                false => state.queued.push_back(job),
            }
        }
        mem::swap(&mut state.finished, finished);
        Self::call(&self.0, state)
    }

    /// Sees to it that queued jobs get a worker. Fails if there is none and none can start.
    fn call(shared: &Arc<Shared<J>>, mut state: MutexGuard<State<J>>) -> io::Result<()> {
        if state.queued.is_empty() || state.is_calling {
            return Ok(());
        }
        if state.asleep > 0 {
            state.is_calling = true;
            drop(state);
            shared.called.notify_one();
        } else if state.threads < MAX_THREADS {
            let shared = Arc::clone(shared);
            match thread::Builder::new().name(shared.name.into()).spawn(move || Self::work(&shared))
            {
                Ok(_) => (state.threads, state.is_calling) = (state.threads + 1, true),
                Err(error) if state.threads == 0 => return Err(error),
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn work(shared: &Arc<Shared<J>>) {
        let mut state = lock(&shared.state);
        loop {
            state.is_calling = false;
            while let Some(job) = state.queued.pop_front() {
                _ = Self::call(shared, state);
                let finished = job.run();
                lock(&shared.state).finished.push(finished);
                (shared.on_finished)();
                state = lock(&shared.state);
            }
            if state.is_closed {
                return;
            }
            state.asleep += 1;
            let wait;
            (state, wait) = shared
                .called
                .wait_timeout(state, IDLE_LIFETIME)
                .unwrap_or_else(PoisonError::into_inner);
            state.asleep -= 1;
            if wait.timed_out() && state.queued.is_empty() && !state.is_calling {
                state.threads -= 1;
                return;
            }
        }
    }
}

impl<J: Job> Drop for Workers<J> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.is_closed = true;
        state.queued.clear();
        self.0.called.notify_all();
    }
}
