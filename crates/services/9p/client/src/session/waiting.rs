//! Blocking calls from any number of threads. The one that has waited longest receives for all.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use softrdma_os::lock;

use crate::session::Session;

#[derive(Default)]
pub struct Waiters(Mutex<VecDeque<Thread>>);

/// This thread's place among the waiters.
struct Place<'a>(&'a Waiters, Thread);

impl<'a> Place<'a> {
    fn new(waiters: &'a Waiters) -> Self {
        lock(&waiters.0).push_back(thread::current());
        Self(waiters, thread::current())
    }

    fn is_first(&self) -> bool {
        lock(&self.0.0).front().is_some_and(|first| first.id() == self.1.id())
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut threads = lock(&self.0.0);
        let position = threads.iter().position(|thread| thread.id() == self.1.id());
        position.and_then(|position| threads.remove(position));
        threads.front().filter(|_| position == Some(0)).inspect(|heir| heir.unpark());
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Session {
    /// Runs `work`, which must wait for nothing but this session's replies. Past `timeout` it is
    /// cancelled. Signals do not end the wait.
    pub fn wait<T>(
        &self,
        work: impl Future<Output = io::Result<T>>,
        timeout: Option<Duration>,
    ) -> io::Result<T> {
        let (start, place) = (Instant::now(), Place::new(&self.waiters));
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut work = pin!(work);
        loop {
            if let Poll::Ready(result) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
                return result;
            }
            let left = timeout.unwrap_or(Duration::MAX).saturating_sub(start.elapsed());
            if place.is_first() {
                self.turn(left);
            } else {
                thread::park_timeout(left);
            }
            if left.is_zero() {
                return Err(io::Error::new(ErrorKind::TimedOut, "the call timed out"));
            }
        }
    }
}
