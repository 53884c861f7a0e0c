//! Times as 9P has them, and as Rust does.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use softrdma_ninep_protocol::Time;

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// A time that no clock could show becomes the start of 1970.
pub fn to_system_time(time: Time) -> SystemTime {
    let seconds = Duration::from_secs(time.seconds.unsigned_abs());
    let whole = match time.seconds < 0 {
        true => UNIX_EPOCH.checked_sub(seconds),
        false => UNIX_EPOCH.checked_add(seconds),
    };
    let rest = Duration::from_nanos(time.nanoseconds.min(NANOS_PER_SECOND - 1));
    whole.and_then(|whole| whole.checked_add(rest)).unwrap_or(UNIX_EPOCH)
}

pub fn from_system_time(time: SystemTime) -> Time {
    let nanos = match time.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_nanos().cast_signed(),
        Err(before) => -before.duration().as_nanos().cast_signed(),
    };
    let second = i128::from(NANOS_PER_SECOND);
    Time { seconds: nanos.div_euclid(second) as i64, nanoseconds: nanos.rem_euclid(second) as u64 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_comes_back() {
        for seconds in [i64::MIN, -1, 0, 1, i64::MAX] {
            for nanoseconds in [0, 1, 999_999_999] {
                let time = Time { seconds, nanoseconds };
                assert_eq!(from_system_time(to_system_time(time)), time);
            }
        }
        let before = from_system_time(UNIX_EPOCH - Duration::from_millis(250));
        assert_eq!(before, Time { seconds: -1, nanoseconds: 750_000_000 });
    }
}
