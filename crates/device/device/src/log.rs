//! `SOFTRDMA_LOG`: prints softrdma's `tracing` events on standard error.

use std::os::fd::AsFd;
use std::{env, io};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

const VARIABLE: &str = "SOFTRDMA_LOG";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{VARIABLE} cannot be {0:?}: expected off, error, warn, info, debug or trace")]
pub struct BadLevel(String);

/// What the variable asks for, if anything.
pub fn level() -> Result<Option<LevelFilter>, BadLevel> {
    parse(&env::var_os(VARIABLE).unwrap_or_default().to_string_lossy())
}

fn parse(text: &str) -> Result<Option<LevelFilter>, BadLevel> {
    Ok(Some(match text.trim().to_ascii_lowercase().as_str() {
        "" => return Ok(None),
        "off" | "0" | "false" | "no" => LevelFilter::OFF,
        "error" => LevelFilter::ERROR,
        "warn" | "warning" => LevelFilter::WARN,
        "info" => LevelFilter::INFO,
        "debug" | "on" | "1" | "true" | "yes" => LevelFilter::DEBUG,
        "trace" => LevelFilter::TRACE,
        _ => return Err(BadLevel(text.to_owned())),
    }))
}

/// Does nothing in a process that has a subscriber, which then gets the events.
pub fn start(level: LevelFilter) {
    if level == LevelFilter::OFF || tracing::dispatcher::has_been_set() {
        return;
    }
    let lines = tracing_subscriber::fmt().with_max_level(level).with_target(false);
    // Colour is the default once any crate of the program turns on the subscriber's `ansi` feature.
    let lines = lines.with_ansi(false);
    let lines = lines.with_writer(|| StandardError).log_internal_errors(false).finish();
    let ours = Targets::new().with_target("softrdma", level);
    // Another thread may have been first.
    let _ = tracing::subscriber::set_global_default(lines.with(ours));
}

/// It takes no lock that a `fork` could leave held, and is no cancellation point.
struct StandardError;

impl io::Write for StandardError {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::io::write(io::stderr().as_fd(), bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_work_and_others_stay_text() {
        assert_eq!(parse(" "), Ok(None));
        assert_eq!(parse("0"), Ok(Some(LevelFilter::OFF)));
        for text in ["debug", "DEBUG\r\n", "1", "on"] {
            assert_eq!(parse(text), Ok(Some(LevelFilter::DEBUG)), "{text}");
        }
        let message = parse("\x1b[2J").unwrap_err().to_string();
        assert!(message.starts_with(VARIABLE) && !message.contains('\x1b'), "{message}");
    }
}
