//! The engine's time. Reading the exact one would take a fifth of a small message's cost on the local
//! link, where nothing but long timeouts depends on it.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

pub(crate) struct Clock {
    /// For the checker, or for completions' timestamps.
    pub is_always_exact: bool,
    /// What the kernel's coarse clock said at the last look, and when it will say something else.
    tick: Timespec,
    next_tick: Instant,
}

impl Clock {
    pub fn new() -> Self {
        Self { is_always_exact: false, tick: Timespec::default(), next_tick: Instant::now() }
    }

    /// Unless it is exact, it is up to one of the kernel's ticks ahead. So a timeout that counts from
    /// it is never short.
    #[inline(always)]
    pub fn now(&mut self, is_exact: bool) -> Instant {
        if is_exact | self.is_always_exact {
            return Instant::now();
        }
        let tick = clock_gettime(ClockId::MonotonicCoarse);
        if tick != self.tick {
            self.catch_up(tick);
        }
        self.next_tick
    }

    #[cold]
    fn catch_up(&mut self, tick: Timespec) {
        let length = Duration::try_from(clock_getres(ClockId::MonotonicCoarse)).unwrap_or_default();
        (self.tick, self.next_tick) = (tick, Instant::now() + length);
    }
}
