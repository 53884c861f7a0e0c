//! The threads that wait for the disks on behalf of one connection, and so hold up no other.

use std::collections::VecDeque;
use std::ops::DerefMut;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;
use std::{io, mem, thread};

use crate::seats::Seat;
use crate::session::{Finished, Job};

const MAX_THREADS: usize = 16;
const IDLE_LIFETIME: Duration = Duration::from_secs(10);

/// Dropping it discards the jobs that have not started, and waits for nothing.
pub struct Workers<B>(Arc<Shared<B>>);

struct Shared<B> {
    state: Mutex<State<B>>,
    called: Condvar,
    seat: Arc<Seat>,
}

struct State<B> {
    queued: VecDeque<Job<B>>,
    finished: Vec<Finished<B>>,
    threads: usize,
    asleep: usize,
    /// A worker is on its way to the queue, and will call the next if it leaves jobs there. Short
    /// jobs thus wake few threads, and long ones all.
    is_calling: bool,
    is_closed: bool,
}

impl<B: DerefMut<Target = [u8]> + Send + 'static> Workers<B> {
    pub fn new(seat: Arc<Seat>) -> Self {
        let (queued, finished) = Default::default();
        let state =
            State { queued, finished, threads: 0, asleep: 0, is_calling: false, is_closed: false };
        Self(Arc::new(Shared { state: Mutex::new(state), called: Condvar::new(), seat }))
    }

    /// Takes all of `jobs`, and puts the results so far in `finished`, which is empty.
    pub fn exchange(
        &self,
        jobs: &mut Vec<Job<B>>,
        finished: &mut Vec<Finished<B>>,
    ) -> io::Result<()> {
        let mut state = self.0.state.lock().unwrap();
        for job in jobs.drain(..) {
            match job {
                Job::Command(..) => state.queued.push_back(job),
                // Ahead of the commands that it is to abort.
                Job::Manage(..) => state.queued.push_front(job),
            }
        }
        mem::swap(&mut state.finished, finished);
        Self::call(&self.0, state)
    }

    /// Sees to it that queued jobs get a worker. Fails if there is none and none can start.
    fn call(shared: &Arc<Shared<B>>, mut state: MutexGuard<State<B>>) -> io::Result<()> {
        if state.queued.is_empty() || state.is_calling {
            return Ok(());
        }
        if state.asleep > 0 {
            state.is_calling = true;
            drop(state);
            shared.called.notify_one();
        } else if state.threads < MAX_THREADS {
            let shared = Arc::clone(shared);
            match thread::Builder::new().name("iser-disk".into()).spawn(move || Self::work(&shared))
            {
                Ok(_) => (state.threads, state.is_calling) = (state.threads + 1, true),
                Err(error) if state.threads == 0 => return Err(error),
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn work(shared: &Arc<Shared<B>>) {
        let mut state = shared.state.lock().unwrap();
        loop {
            state.is_calling = false;
            while let Some(job) = state.queued.pop_front() {
                _ = Self::call(shared, state);
                let finished = job.run();
                shared.state.lock().unwrap().finished.push(finished);
                shared.seat.orders.bell.ring();
                state = shared.state.lock().unwrap();
            }
            if state.is_closed {
                return;
            }
            state.asleep += 1;
            let wait;
            (state, wait) = shared.called.wait_timeout(state, IDLE_LIFETIME).unwrap();
            state.asleep -= 1;
            if wait.timed_out() && state.queued.is_empty() && !state.is_calling {
                state.threads -= 1;
                return;
            }
        }
    }
}

impl<B> Drop for Workers<B> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock().unwrap();
        state.is_closed = true;
        state.queued.clear();
        self.0.called.notify_all();
    }
}
