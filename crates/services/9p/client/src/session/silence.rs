//! Tells a slow request from a server that has gone without a word.

use std::time::{Duration, Instant};

/// The share of the timeout that passes before the probe.
const PROBE_AFTER: f32 = 0.2;

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Wait,
    Probe,
    Dead,
}

pub struct Silence {
    timeout: Duration,
    /// Since when this stage has lasted, and whether the probe has gone.
    stage: Option<(Instant, bool)>,
}

impl Silence {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, stage: None }
    }

    /// Something has arrived.
    pub fn end(&mut self) {
        self.stage = None;
    }

    /// Replies are due, and there is none. However late this is called, a probe gets its full time.
    pub fn observe(&mut self, now: Instant) -> Verdict {
        let (since, has_probed) = *self.stage.get_or_insert((now, false));
        let share = (now - since).div_duration_f32(self.timeout);
        match has_probed {
            true if share >= 1.0 - PROBE_AFTER => Verdict::Dead,
            false if share >= PROBE_AFTER => {
                self.stage = Some((now, true));
                Verdict::Probe
            }
            _ => Verdict::Wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    #[test]
    fn only_an_unanswered_probe_means_death() {
        let (start, mut silence) = (Instant::now(), Silence::new(Duration::from_secs(30)));
        let at = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(
            [0, 5, 100, 123].map(|time| silence.observe(at(time))),
            [Wait, Wait, Probe, Wait]
        );
        silence.end();
        assert_eq!([200, 207, 232].map(|time| silence.observe(at(time))), [Wait, Probe, Dead]);
    }
}
