//! Why a call or a request failed.

use std::sync::Arc;
use std::{fmt, io};

/// The result of a call to this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message says what was wrong, and its [`kind`](Self::kind) is for programs.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or option is wrong.
    InvalidInput,
    /// The connection could not be made, or was lost.
    Connection,
    /// One end did not accept the other's name or secret.
    Authentication,
    /// There is no such target, or no disk at that LUN.
    NotFound,
    /// The request runs past the end of the disk.
    OutOfRange,
    /// The disk is write-protected.
    ReadOnly,
    /// The target's storage is full.
    NoSpace,
    /// The target does not have a command, or does not accept its fields.
    Unsupported,
    /// The target broke the protocol.
    Protocol,
    /// The [timeout](crate::Initiator::timeout) passed. A write may or may not have happened.
    TimedOut,
    /// Anything else, such as an I/O error at the target. Later versions may give these a kind.
    Other,
}

impl Error {
    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn connection(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Connection, message)
    }

    pub(crate) fn protocol(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Protocol, format_args!("the target broke the protocol: {message}"))
    }

    pub(crate) fn other(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Other, message)
    }

    pub(crate) fn context(self, action: impl fmt::Display) -> Self {
        Self::new(self.kind, format_args!("{action}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::InvalidInput | ErrorKind::OutOfRange => io::ErrorKind::InvalidInput,
            ErrorKind::Connection => io::ErrorKind::NotConnected,
            ErrorKind::Authentication => io::ErrorKind::PermissionDenied,
            ErrorKind::NotFound => io::ErrorKind::NotFound,
            ErrorKind::ReadOnly => io::ErrorKind::ReadOnlyFilesystem,
            ErrorKind::NoSpace => io::ErrorKind::StorageFull,
            ErrorKind::Unsupported => io::ErrorKind::Unsupported,
            ErrorKind::Protocol => io::ErrorKind::InvalidData,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::Other => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
