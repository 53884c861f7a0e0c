//! When an owner may stop waiting for a copy that it has cancelled. The kernel may have read the
//! `iovec`s already, but a process cannot be stopped inside that call.

use std::cell::Cell;
use std::fs;
use std::time::{Duration, Instant};

use libc::pid_t;

/// A copy that runs ends by itself within about this time.
const USUAL_COPY: Duration = Duration::from_millis(2);
/// For a process that cannot be seen, or of which only some threads are stopped.
const MAX_COPY_TIME: Duration = Duration::from_secs(3);

/// The latest turn that was cancelled, and when.
#[derive(Default)]
pub(in crate::local) struct Cancellation(Cell<Option<(u64, Instant)>>);

impl Cancellation {
    pub fn has_taken_effect(&self, turn: u64, process: impl FnOnce() -> Option<pid_t>) -> bool {
        let now = Instant::now();
        let (_, since) = self.0.get().filter(|(known, _)| *known == turn).unwrap_or((turn, now));
        self.0.set(Some((turn, since)));
        now >= since + MAX_COPY_TIME
            || now >= since + USUAL_COPY && process().is_some_and(is_at_rest)
    }
}

/// Whether no thread is running or waiting for the disk.
fn is_at_rest(process: pid_t) -> bool {
    let Ok(mut threads) = fs::read_dir(format!("/proc/{process}/task")) else { return false };
    threads.all(|thread| {
        let status =
            thread.and_then(|thread| fs::read(thread.path().join("stat"))).unwrap_or_default();
        let state = status.rsplit(|byte| *byte == b')').next().and_then(|rest| rest.get(1));
        !matches!(state, Some(b'R' | b'D'))
    })
}
