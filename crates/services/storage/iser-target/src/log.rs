//! A log that peers cannot flood.

use std::fmt::Display;
use std::sync::Mutex;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(60);
const LINES_PER_PERIOD: u32 = 100;

pub struct Log(Mutex<(Instant, u32)>);

impl Log {
    pub fn new() -> Self {
        Self(Mutex::new((Instant::now(), 0)))
    }

    pub fn note(&self, who: impl Display, what: impl Display) {
        let lines = {
            let (start, lines) = &mut *self.0.lock().unwrap();
            if start.elapsed() >= PERIOD {
                (*start, *lines) = (Instant::now(), 0);
            }
            *lines = lines.saturating_add(1);
            *lines
        };
        if lines <= LINES_PER_PERIOD {
            tracing::info!("{who}: {what}");
        }
        if lines == LINES_PER_PERIOD {
            tracing::warn!("connections are not logged for the rest of this minute");
        }
    }
}
