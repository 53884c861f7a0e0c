//! Waiting for sockets: a short spin, and then a sleep that signals and cancellation can end.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use libc::{POLLIN, nfds_t, pollfd, sigset_t, timespec};
use softrdma_os::sanitizer::Topic;
use softrdma_os::{Bell, Process, Spin};

use crate::entry::{Errno, Result, guarded_as};

// Declared here because cancelling a thread unwinds it from inside this call. librspreload leaves it alone.
unsafe extern "C-unwind" {
    fn ppoll(
        descriptors: *mut pollfd,
        count: nfds_t,
        timeout: *const timespec,
        mask: *const sigset_t,
    ) -> c_int;
}

thread_local! {
    static SPIN: Cell<Option<Spin>> = const { Cell::new(None) };
    /// A forked child needs one of its own.
    static BELL: RefCell<Option<(Process, Arc<Bell>)>> = const { RefCell::new(None) };
}

/// The threads that sleep on a socket. One of them may take the event that the others wait for.
#[derive(Default)]
pub struct Sleepers(Vec<Weak<Bell>>);

/// What a thread is about to sleep on.
pub struct Sleep {
    bell: Arc<Bell>,
    descriptors: Vec<pollfd>,
}

impl Sleepers {
    pub fn add(&mut self, sleep: &Sleep) {
        self.0.retain(|bell| bell.strong_count() > 0 && bell.as_ptr() != Arc::as_ptr(&sleep.bell));
        self.0.push(Arc::downgrade(&sleep.bell));
    }

    pub fn wake_others(&mut self) {
        if !self.0.is_empty() {
            let own = BELL
                .try_with(|bell| bell.borrow().as_ref().map(|(_, bell)| Arc::as_ptr(bell)))
                .ok()
                .flatten();
            let others = self.0.drain(..).filter(|bell| Some(bell.as_ptr()) != own);
            others.filter_map(|bell| bell.upgrade()).for_each(|bell| bell.ring());
        }
    }
}

impl Sleep {
    fn new() -> Result<Self> {
        let kept =
            BELL.try_with(RefCell::take).ok().flatten().filter(|(owner, _)| owner.is_current());
        let bell = kept.map_or_else(|| Bell::new().map(Arc::new), |(_, bell)| Ok(bell))?;
        let _ = BELL.try_with(|kept| kept.replace(Some((Process::current(), Arc::clone(&bell)))));
        bell.clear();
        let mut sleep = Self { descriptors: Vec::new(), bell };
        sleep.until_readable(sleep.bell.as_fd().as_raw_fd());
        Ok(sleep)
    }

    pub fn until_readable(&mut self, fd: RawFd) {
        self.until(pollfd { fd, events: POLLIN, revents: 0 });
    }

    pub fn until(&mut self, descriptor: pollfd) {
        self.descriptors.push(descriptor);
    }
}

/// The C library's `poll`, which a thread can be cancelled in.
pub fn poll(descriptors: &mut [pollfd], timeout: Option<Duration>) -> io::Result<usize> {
    let timeout = timeout.map(|it| timespec {
        tv_sec: it.as_secs().min(i32::MAX as u64) as _,
        tv_nsec: it.subsec_nanos().into(),
    });
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the array has that many entries, and the timeout is null or ours.
    let count = unsafe {
        ppoll(descriptors.as_mut_ptr(), descriptors.len() as nfds_t, timeout, ptr::null())
    };
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnSignal {
    Fail,
    /// As `SA_RESTART` has a call on a socket do. It is not known which signal came, so every handler must ask for it.
    MayRestart,
}

/// Repeats `look` until it gives something, or gives `None` when the time is up. With a sleep, `look` first
/// arranges for that to end at any change.
///
/// The thread can be cancelled meanwhile. So the entry point must be `extern "C-unwind"`, and call this outside any guard.
pub fn wait<T>(
    call: &'static str,
    timeout: Option<Duration>,
    on_signal: OnSignal,
    mut look: impl FnMut(Option<&mut Sleep>) -> Result<Option<T>>,
) -> Result<Option<T>> {
    let mut deadline = None;
    loop {
        let mut sleep = None;
        let found = guarded_as(call, || {
            let mut spin = SPIN.get().unwrap_or_default();
            let found = loop {
                let found = look(None)?;
                if found.is_some() || timeout == Some(Duration::ZERO) {
                    break found;
                }
                let now = Instant::now();
                deadline = deadline.or(timeout.and_then(|timeout| now.checked_add(timeout)));
                if deadline.is_some_and(|deadline| deadline <= now) {
                    break None;
                }
                if !spin.goes_on(now) {
                    break look(Some(sleep.insert(Sleep::new()?)))?;
                }
            };
            spin.end();
            SPIN.set(Some(spin));
            Ok(found)
        })?;
        let (None, Some(mut sleep)) = (&found, sleep) else {
            Topic::Control.acquire();
            return Ok(found);
        };
        match poll(
            &mut sleep.descriptors,
            deadline.map(|it| it.saturating_duration_since(Instant::now())),
        ) {
            Err(error)
                if error.kind() == io::ErrorKind::Interrupted
                    && on_signal == OnSignal::MayRestart
                    && do_handlers_restart() => {}
            Err(error) => return Err(Errno::from(error).logged(call)),
            Ok(_) => {}
        }
    }
}

fn do_handlers_restart() -> bool {
    // Those for faults do not end a sleep.
    const FAULTS: [c_int; 5] =
        [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];
    (1..=libc::SIGRTMAX()).filter(|signal| !FAULTS.contains(signal)).all(|signal| {
        // SAFETY: zeroes are a valid action, and the call only fills it in.
        let action = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &raw mut action);
            action
        };
        [libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
            || action.sa_flags & libc::SA_RESTART != 0
    })
}
