//! Runs each of the kernel's requests as a future, on as few threads as will do.
//!
//! The thread that reads the kernel's requests also waits for the server's replies, for as long as
//! the kernel has nothing more. So a lone request passes through no other thread. When it has to
//! leave requests unfinished, a second thread takes over until they are done.

use std::collections::HashMap;
use std::future::poll_fn;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::{Poll, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{io, mem};

use async_executor::Executor;
use fuser::RequestId;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use softrdma_ninep::session::Session;
use softrdma_os::lock;

/// Programs do not expect `EINTR` from a file, and many have timers. So a signal cancels only a
/// request that is still unanswered this much later.
const GRACE: Duration = Duration::from_secs(1);
/// How often requests look at the clock.
const TICK: Duration = Duration::from_millis(10);
/// How long the kernel's thread waits for a reply before it also looks for requests.
const UNDIVIDED: Duration = Duration::from_micros(50);
/// How often an idle mount looks at its connection.
const IDLE: Duration = Duration::from_millis(250);

/// What becomes of a request whose program gets a signal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnSignal {
    Cancel,
    /// A call that fails with `EINTR` must have had no effect, and a server may carry out a request
    /// even though it is flushed.
    Finish,
}

#[derive(Default)]
struct Running {
    interrupted: Option<Instant>,
    waker: Option<Waker>,
}

pub struct Tasks {
    session: Mutex<Arc<Session>>,
    executor: Executor<'static>,
    running: Mutex<HashMap<RequestId, Running>>,
    /// Those who wait for the next tick.
    sleepers: Mutex<Vec<Waker>>,
    /// The time of the last tick. Whoever holds this takes the session's turns.
    driver: Mutex<Instant>,
    kernel: OnceLock<OwnedFd>,
    /// The thread that connects again.
    rescuer: OnceLock<Thread>,
    deputy: Thread,
}

impl Tasks {
    pub fn start(session: Arc<Session>) -> io::Result<Arc<Self>> {
        let shared = Arc::new(OnceLock::new());
        let deputy = thread::Builder::new().name("9p-replies".into()).spawn({
            let shared = Arc::clone(&shared);
            move || deputize(shared.wait())
        })?;
        let tasks = Arc::new(Self {
            session: Mutex::new(session),
            sleepers: Mutex::default(),
            rescuer: OnceLock::new(),
            executor: Executor::new(),
            running: Mutex::default(),
            driver: Mutex::new(Instant::now()),
            kernel: OnceLock::new(),
            deputy: deputy.thread().clone(),
        });
        shared.get_or_init(|| Arc::downgrade(&tasks));
        Ok(tasks)
    }

    /// `kernel` is readable when the kernel has a request.
    pub fn watch(&self, kernel: OwnedFd, rescuer: Thread) {
        self.kernel.get_or_init(|| kernel);
        self.rescuer.get_or_init(|| rescuer);
    }

    pub fn session(&self) -> Arc<Session> {
        lock(&self.session).clone()
    }

    pub fn use_session(&self, session: Arc<Session>) {
        let _dropped_unlocked = mem::replace(&mut *lock(&self.session), session);
    }

    /// After a pause, finds out whether the connection is still there. A change that is sent on one
    /// that is not cannot be repeated.
    pub fn catch_up(&self) {
        if let Ok(last_tick) = self.driver.try_lock()
            && last_tick.elapsed() >= 2 * TICK
        {
            while self.session().turn(Duration::ZERO) {}
        }
    }

    pub async fn next_tick(&self) {
        let mut has_slept = false;
        poll_fn(|context| match mem::replace(&mut has_slept, true) {
            true => Poll::Ready(()),
            false => {
                lock(&self.sleepers).push(context.waker().clone());
                Poll::Pending
            }
        })
        .await
    }

    /// Starts `work`, and gives its result to `answer`. For the kernel's thread.
    pub fn run<T>(
        self: &Arc<Self>,
        id: RequestId,
        on_signal: OnSignal,
        work: impl Future<Output = io::Result<T>> + Send + 'static,
        answer: impl FnOnce(io::Result<T>) + Send + 'static,
    ) {
        self.catch_up();
        lock(&self.running).insert(id, Running::default());
        let tasks = Arc::clone(self);
        let task = async move {
            answer(match on_signal {
                OnSignal::Cancel => tasks.unless_interrupted(id, work).await,
                OnSignal::Finish => work.await,
            });
            lock(&tasks.running).remove(&id);
        };
        self.executor.spawn(task).detach();
        self.run_ready();
        self.drive_while_kernel_is_quiet();
        if self.is_busy() {
            self.deputy.unpark();
        }
    }

    /// For the end of the mount, whose threads may keep the session until the process ends.
    pub fn leave(&self) {
        let session = self.session();
        session.leave(|left| match self.driver.try_lock() {
            Ok(_driver) => _ = session.turn(left),
            Err(_) => thread::sleep(TICK),
        });
    }

    pub fn interrupt(&self, id: RequestId) {
        if let Some(running) = lock(&self.running).get_mut(&id) {
            running.interrupted.get_or_insert_with(Instant::now);
        }
    }

    /// Waits for at least `time`, unless the request is interrupted.
    pub async fn nap(&self, id: RequestId, time: Duration) -> io::Result<()> {
        let start = Instant::now();
        poll_fn(|context| match self.interruption(id, context.waker()) {
            Some(_) => Poll::Ready(Err(Errno::INTR.into())),
            None if start.elapsed() >= time => Poll::Ready(Ok(())),
            None => Poll::Pending,
        })
        .await
    }

    /// Dropping `work` flushes its requests. That does not wait for the server, which may be hung.
    async fn unless_interrupted<T>(
        &self,
        id: RequestId,
        work: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        let mut work = pin!(work);
        poll_fn(|context| {
            let progress = work.as_mut().poll(context);
            let is_overdue = |since: Instant| since.elapsed() >= GRACE;
            if progress.is_pending()
                && self.interruption(id, context.waker()).is_some_and(is_overdue)
            {
                return Poll::Ready(Err(Errno::INTR.into()));
            }
            progress
        })
        .await
    }

    /// When the request was interrupted. `waker` is woken at the next tick.
    fn interruption(&self, id: RequestId, waker: &Waker) -> Option<Instant> {
        let mut running = lock(&self.running);
        let running = running.get_mut(&id)?;
        running.waker.get_or_insert_with(|| waker.clone());
        running.interrupted
    }

    fn is_busy(&self) -> bool {
        !lock(&self.running).is_empty() || self.session().has_backlog()
    }

    fn run_ready(&self) {
        while self.executor.try_tick() {}
    }

    fn drive_while_kernel_is_quiet(&self) {
        let (Some(kernel), Ok(mut last_tick)) = (self.kernel.get(), self.driver.try_lock()) else {
            return;
        };
        let is_readable =
            || poll(&mut [PollFd::new(kernel, PollFlags::IN)], Some(&Timespec::default())) != Ok(0);
        let session = self.session();
        while self.is_busy() {
            if !session.turn(UNDIVIDED) {
                if is_readable() || session.check().is_err() {
                    return;
                }
                session.turn_beside(kernel.as_fd(), TICK);
            }
            self.after_turn(&mut last_tick);
        }
    }

    fn after_turn(&self, last_tick: &mut Instant) {
        if last_tick.elapsed() >= TICK {
            *last_tick = Instant::now();
            let mut running = lock(&self.running);
            running.values_mut().filter_map(|it| it.waker.take()).for_each(Waker::wake);
            lock(&self.sleepers).drain(..).for_each(Waker::wake);
        }
        self.run_ready();
    }

    /// Says whether a reply came.
    fn turn(&self, timeout: Duration) -> bool {
        let session = self.session();
        let has_reply = session.turn(timeout);
        if !has_reply && session.check().is_err() {
            self.rescuer.get().inspect(|rescuer| rescuer.unpark());
            // Turns no longer wait.
            thread::sleep(timeout);
        }
        has_reply
    }
}

fn deputize(tasks: &Weak<Tasks>) {
    while let Some(tasks) = tasks.upgrade() {
        let mut last_tick = lock(&tasks.driver);
        while tasks.turn(Duration::ZERO) {}
        tasks.after_turn(&mut last_tick);
        while tasks.is_busy() {
            tasks.turn(TICK);
            tasks.after_turn(&mut last_tick);
        }
        drop(last_tick);
        drop(tasks);
        thread::park_timeout(IDLE);
    }
}
