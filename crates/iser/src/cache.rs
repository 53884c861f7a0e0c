//! Whether the target still has the writes that it acknowledged and has not flushed.
//!
//! After a new login, only the unit attention for a lost nexus says that it does: a unit that had lost
//! power, or been reset, would report that instead (SAM-5 5.14). Silence vouches for nothing, since LIO
//! is as silent after a reboot.

use softrdma_scsi::Sense;

/// What a command that succeeds does to the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheUse {
    None,
    Fills,
    /// Of the acknowledged writes, it covers the first so many.
    Flushes(u64),
}

#[derive(Debug, Default)]
pub struct Cache {
    /// The disk has said that it caches no writes, and nothing can have changed that since.
    pub is_off: bool,
    /// How often writes may have been lost.
    pub losses: u64,
    /// The writes that were acknowledged, and how many of the first are flushed or given up.
    writes: u64,
    settled: u64,
    /// The target has answered no command since the last login.
    is_in_doubt: bool,
}

impl Cache {
    pub fn is_dirty(&self) -> bool {
        self.writes > self.settled
    }

    /// For a command that is about to be sent.
    pub fn stamp(&self, usage: &mut CacheUse) {
        if let CacheUse::Flushes(covered) = usage {
            *covered = self.writes;
        }
    }

    pub fn handle_login(&mut self) {
        // The word of a loss of power may have gone down with the connection before.
        self.confirm_doubt();
        self.is_in_doubt = true;
    }

    pub fn handle_attention(&mut self, sense: Sense) {
        if sense.is(Sense::NEXUS_LOST) {
            self.is_in_doubt = false;
            return;
        }
        self.is_in_doubt |= sense.is(Sense::POWER_ON);
        self.confirm_doubt();
        self.is_off = false;
    }

    /// `usage` is [`CacheUse::None`] for a command that has failed.
    pub fn handle_answer(&mut self, usage: CacheUse) {
        self.confirm_doubt();
        match usage {
            CacheUse::None => {}
            CacheUse::Fills => self.writes += u64::from(!self.is_off),
            CacheUse::Flushes(covered) => self.settled = self.settled.max(covered),
        }
    }

    fn confirm_doubt(&mut self) {
        if std::mem::take(&mut self.is_in_doubt) && self.is_dirty() {
            self.settled = self.writes;
            self.losses += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The losses after a login and these events.
    fn losses(is_off: bool, events: &str) -> u64 {
        let (mut cache, mut flush) = (Cache { is_off, ..Cache::default() }, CacheUse::Flushes(0));
        for event in events.split(' ') {
            match event {
                "write" => cache.handle_answer(CacheUse::Fills),
                "read" => cache.handle_answer(CacheUse::None),
                "flush" => cache.stamp(&mut flush),
                "flushed" => cache.handle_answer(flush),
                "login" => cache.handle_login(),
                "nexus-lost" => cache.handle_attention(Sense::NEXUS_LOST),
                "power-on" => cache.handle_attention(Sense::POWER_ON),
                "reset" => cache.handle_attention(Sense::RESET),
                _ => panic!("{event}"),
            }
        }
        cache.losses
    }

    #[test]
    fn only_unflushed_writes_that_the_target_does_not_vouch_for_are_lost() {
        for (is_off, events, expected) in [
            (false, "write login nexus-lost read", 0),
            (false, "write login reset read", 1),
            (false, "write login read", 1),
            (false, "write login login nexus-lost read", 1),
            (false, "write login reset read login reset read", 1),
            (false, "write reset read", 0),
            (false, "write power-on", 1),
            (false, "write flush flushed login reset", 0),
            (false, "flush write flushed login reset", 1),
            (true, "write login read write login reset", 0),
            (true, "login reset write login reset", 1),
        ] {
            assert_eq!(losses(is_off, events), expected, "{events}");
        }
    }
}
