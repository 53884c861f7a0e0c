//! A log that peers cannot flood.

use std::fmt::Display;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use softrdma_os::lock;

const PERIOD: Duration = Duration::from_secs(60);
const LINES_PER_PERIOD: u32 = 100;

/// When the period began, and how many lines it has had.
#[derive(Default)]
pub struct Log(Mutex<(Option<Instant>, u32)>);

impl Log {
    pub fn info(&self, who: impl Display, what: impl Display) {
        if self.admits(Instant::now()) {
            tracing::info!("{who}: {what}");
        }
    }

    pub fn warn(&self, who: impl Display, what: impl Display) {
        if self.admits(Instant::now()) {
            tracing::warn!("{who}: {what}");
        }
    }

    fn admits(&self, now: Instant) -> bool {
        let (start, lines) = &mut *lock(&self.0);
        if start.is_none_or(|start| now >= start + PERIOD) {
            (*start, *lines) = (Some(now), 0);
        }
        *lines = lines.saturating_add(1);
        if *lines == LINES_PER_PERIOD + 1 {
            tracing::warn!("connections are not logged for the rest of this minute");
        }
        *lines <= LINES_PER_PERIOD
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_minute_has_a_hundred_lines() {
        let (log, start) = (Log::default(), Instant::now());
        let admitted =
            |seconds| (0..500).filter(|_| log.admits(start + PERIOD * seconds / 60)).count();
        assert_eq!([0, 59, 60].map(admitted), [100, 0, 100]);
    }
}
