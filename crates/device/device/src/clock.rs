//! A time that is cheap to read. Reading the exact one takes a fifth of a brief message's whole cost.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

pub(crate) struct RoughClock {
    /// What the kernel's coarse clock said at the last look, and when it will say something else.
    tick: Timespec,
    next_tick: Instant,
}

impl RoughClock {
    pub fn new() -> Self {
        Self { tick: Timespec::default(), next_tick: Instant::now() }
    }

    /// Up to one of the kernel's ticks from now. A timeout that counts from it is never short.
    #[inline(always)]
    pub fn soon(&mut self) -> Instant {
        let tick = clock_gettime(ClockId::MonotonicCoarse);
        if tick != self.tick {
            self.catch_up(tick);
        }
        self.next_tick
    }

    /// What [`Self::soon`] last gave.
    #[inline(always)]
    pub fn last(&self) -> Instant {
        self.next_tick
    }

    #[cold]
    fn catch_up(&mut self, tick: Timespec) {
        let length = Duration::try_from(clock_getres(ClockId::MonotonicCoarse)).unwrap_or_default();
        (self.tick, self.next_tick) = (tick, Instant::now() + length);
    }
}
