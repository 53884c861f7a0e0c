//! Times and sizes, which every command spells alike.

use std::time::Duration;

/// A bare number is seconds.
pub fn time(text: &str) -> Option<Duration> {
    let seconds = text.trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    seconds.or_else(|| softrdma_device::duration(text.trim(), Duration::MAX))
}

pub fn timeout(text: &str) -> Result<Duration, &'static str> {
    let timeout = time(text).ok_or("expected a time such as 30s or 2m")?;
    let most = Duration::from_secs(u32::MAX.into());
    if timeout < Duration::from_secs(1) { Err("the least is 1s") } else { Ok(timeout.min(most)) }
}

pub fn size(text: &str) -> Result<u32, &'static str> {
    let size = softrdma_device::size(text.trim()).and_then(|size| size.try_into().ok());
    size.ok_or("expected a size below 4GiB, such as 4096 or 512KiB")
}

#[test]
fn ordinary_spellings_mean_the_same() {
    for text in ["90", "90.0", " 90s", "1m 30s", "1MIN30S"] {
        assert_eq!(timeout(text), Ok(Duration::from_secs(90)), "{text}");
    }
    for text in ["4096", "4k", "4K ", "4 KiB", "4kib", "4096B"] {
        assert_eq!(size(text), Ok(4096), "{text}");
    }
    assert_eq!(size("4kB"), Ok(4000));
}
