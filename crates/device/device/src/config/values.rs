//! Parses the options' values. An error says what was expected.

use std::net::IpAddr;
use std::time::Duration;

use softrdma_link::BitsPerSecond;

use super::{ByteCount, LinkChoice};

pub(super) fn parse<T: std::str::FromStr<Err: ToString>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

pub(super) fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("expected 1 or 0".into()),
    }
}

pub(super) fn link(text: &str) -> Result<LinkChoice, String> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(LinkChoice::Auto),
        "udp" => Ok(LinkChoice::Udp),
        _ => Err("expected auto or udp".into()),
    }
}

/// Of a name's addresses, IPv4 comes first, as it does among the GIDs.
pub(super) fn address(text: &str) -> Result<IpAddr, String> {
    let found = softrdma_os::look_up(text, 0).into_iter().flatten();
    (found.map(|address| address.ip().to_canonical()).min_by_key(IpAddr::is_ipv6))
        .ok_or_else(|| "it is neither an IP address nor a name that resolves to one".into())
}

pub(super) fn delay(text: &str) -> Result<Duration, String> {
    duration(text, Duration::from_secs(60))
        .ok_or_else(|| "expected a time of up to 60s, such as 500us or 2ms".into())
}

/// A time such as `2ms` or `1min 30s`, in any letter case.
pub fn duration(text: &str, longest: Duration) -> Option<Duration> {
    humantime::parse_duration(&modest(text)?.to_lowercase()).ok().filter(|time| *time <= longest)
}

/// As for `truncate` and `dd`, 4K and 4KiB are 4,096 bytes, and 4KB is 4,000.
pub fn size(text: &str) -> Option<u64> {
    let units = parse_size::Config::new();
    let units = if text.ends_with(['b', 'B']) { units } else { units.with_binary() };
    units.parse_size(modest(text)?).ok()
}

/// Both parsers panic or wrap round at the very end of 64 bits, which fewer digits cannot reach.
fn modest(text: &str) -> Option<&str> {
    (text.bytes().filter(u8::is_ascii_digit).count() <= 18).then_some(text)
}

pub(super) fn burst(text: &str) -> Result<u32, String> {
    (text.parse().ok().filter(|packets| (1..=1_000_000).contains(packets)))
        .ok_or_else(|| "expected a number of packets from 1 to 1000000".into())
}

/// Only a capital B means bytes, and zero means no limit.
pub(super) fn rate(text: &str) -> Result<Option<BitsPerSecond>, String> {
    let amount = ["/s", "/S", "ps"].iter().find_map(|end| text.strip_suffix(end)).unwrap_or(text);
    let unit = if amount.ends_with('B') { 8 } else { 1 };
    let amount = amount.to_ascii_lowercase();
    let amount = ["bits", "bit"].iter().find_map(|end| amount.strip_suffix(end)).unwrap_or(&amount);
    match modest(amount)
        .and_then(|it| parse_size::parse_size(it).ok())
        .map(|amount| amount.saturating_mul(unit))
    {
        Some(0) => Ok(None),
        Some(rate @ 10_000..=1_000_000_000_000) => Ok(Some(BitsPerSecond(rate))),
        _ => Err("expected 0, or a rate from 10kbit to 1Tbit, such as 100Mbit or 10MB/s".into()),
    }
}

pub(super) fn buffer(text: &str) -> Result<ByteCount, String> {
    match size(text) {
        Some(size @ 0x4000..=0x4000_0000) => Ok(ByteCount(size as u32)),
        _ => Err("expected a size from 16KiB to 1GiB, such as 212992 or 4MiB".into()),
    }
}
