//! Bounded waiting for a race between processes to settle.

use std::time::{Duration, Instant};

use rustix::time::Timespec;

const FIRST_PAUSE: Duration = Duration::from_micros(200);
const MAX_PAUSE: Duration = Duration::from_millis(50);

/// Calls `attempt` until its result is not `passing`, or `timeout` has run out.
pub(crate) fn retry<T, E>(
    timeout: Duration,
    passing: impl Fn(&E) -> bool,
    mut attempt: impl FnMut() -> Result<T, E>,
) -> Result<T, E> {
    let deadline = Instant::now() + timeout;
    let mut pause = FIRST_PAUSE;
    loop {
        match attempt() {
            Err(error) if passing(&error) && Instant::now() < deadline => {}
            settled => return settled,
        }
        // Unlike `std`'s sleep, this is no cancellation point. A signal only shortens it.
        let _ = rustix::thread::nanosleep(&timespec(pause));
        pause = MAX_PAUSE.min(pause * 2);
    }
}

pub(crate) fn timespec(duration: Duration) -> Timespec {
    Timespec { tv_sec: duration.as_secs().cast_signed(), tv_nsec: duration.subsec_nanos().into() }
}
