//! What a lost connection has left of a call.

use std::io::{self, ErrorKind};
use std::{error, fmt};

/// The call may have changed something, and so must not simply be made again.
#[derive(Debug)]
struct InDoubt(io::Error);

impl fmt::Display for InDoubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl error::Error for InDoubt {}

pub fn is_lost(error: &io::Error) -> bool {
    error.kind() == ErrorKind::ConnectionAborted && error.raw_os_error().is_none()
}

pub fn is_in_doubt(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<InDoubt>())
}

/// For a step that comes after a change. Any other error than a loss stays as it is.
pub fn in_doubt(error: io::Error) -> io::Error {
    match is_lost(&error) && !is_in_doubt(&error) {
        true => io::Error::new(error.kind(), InDoubt(error)),
        false => error,
    }
}
