//! Why a call failed.

use std::sync::Arc;
use std::{fmt, io};

use softrdma_device::VerbError;

use crate::Status;

/// The result of a call to this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message says what was wrong, and its [`kind`](Self::kind) is for programs.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    detail: Detail,
}

#[derive(Clone)]
enum Detail {
    Fixed(&'static str),
    Text(Arc<str>),
    Status(Status),
    /// With the failure of another request, unless none has failed.
    Flushed(Option<Status>),
    Rejection(Arc<[u8]>),
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or option is wrong, or the call does not suit the object.
    InvalidInput,
    /// A size or count is above what the device or the queue allows.
    LimitExceeded,
    /// This device cannot do that.
    Unsupported,
    /// There is no device of that name.
    NoDevice,
    /// The port or service id is taken.
    AddressInUse,
    /// The address is not one of the device's.
    AddressNotAvailable,
    /// There is no route to the peer, or it never answered.
    Unreachable,
    /// Nobody listens there, or the peer's connection manager did not accept the terms.
    Refused,
    /// The program at the other end turned the connection down: see [`Error::rejection`].
    Rejected,
    /// The endpoint has no connection yet.
    NotConnected,
    /// The peer has ended the connection, or given up making it.
    Disconnected,
    /// This end has closed the endpoint.
    Closed,
    /// A work request failed, which closes its endpoint: see [`Error::status`].
    Failed,
    /// The queue has no room until a request completes.
    QueueFull,
    /// The time ran out. What was waited for may still happen.
    TimedOut,
    /// Anything else, such as a lack of memory. Later versions may give these a kind of their own.
    Other,
}

impl Error {
    pub(crate) const TIMED_OUT: Self = Self::fixed(ErrorKind::TimedOut, "the wait timed out");
    pub(crate) const CLOSED: Self = Self::fixed(ErrorKind::Closed, "the endpoint is closed");
    pub(crate) const DISCONNECTED: Self =
        Self::fixed(ErrorKind::Disconnected, "the peer has disconnected");
    const GIVEN_UP: Self = Self::fixed(ErrorKind::Disconnected, "the peer has given up connecting");
    pub(crate) const NO_ANSWER: Self =
        Self::fixed(ErrorKind::Unreachable, "the peer's connection manager does not answer");
    pub(crate) const NOT_CONNECTED: Self =
        Self::fixed(ErrorKind::NotConnected, "the endpoint is not connected");

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// For [`ErrorKind::Failed`], how the request failed.
    pub fn status(&self) -> Option<Status> {
        match self.detail {
            Detail::Status(status) => Some(status),
            Detail::Flushed(_) => Some(Status::Flushed),
            _ => None,
        }
    }

    /// For [`ErrorKind::Rejected`], the peer's private data, padded with zeroes.
    pub fn rejection(&self) -> Option<&[u8]> {
        if let Detail::Rejection(data) = &self.detail { Some(data) } else { None }
    }

    pub(crate) const fn fixed(kind: ErrorKind, message: &'static str) -> Self {
        Self { kind, detail: Detail::Fixed(message) }
    }

    pub(crate) const fn invalid(message: &'static str) -> Self {
        Self::fixed(ErrorKind::InvalidInput, message)
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, detail: Detail::Text(message.to_string().into()) }
    }

    /// The error for work that was flushed because its endpoint closed with `self`.
    pub(crate) fn for_flushed_work(self) -> Self {
        let Detail::Status(status) = self.detail else { return self };
        Self { detail: Detail::Flushed(Some(status).filter(|it| *it != Status::Flushed)), ..self }
    }

    /// Passes a `value` that is at most `limit`.
    #[inline(always)]
    pub(crate) fn at_most(what: &str, value: usize, limit: usize) -> Result<()> {
        if value <= limit { Ok(()) } else { Err(Self::above_limit(what, value, limit)) }
    }

    #[cold]
    fn above_limit(what: &str, value: usize, limit: usize) -> Self {
        let message = format_args!("{what} is {value}, above the limit of {limit}");
        Self::new(ErrorKind::LimitExceeded, message)
    }

    /// For `map_err`: names what was being done.
    pub(crate) fn failed_to<E: Into<io::Error>>(action: impl fmt::Display) -> impl Fn(E) -> Self {
        move |source| {
            let source = source.into();
            let kind = source.raw_os_error().map_or(ErrorKind::Other, kind_of_errno);
            Self::new(kind, format_args!("cannot {action}: {source}"))
        }
    }

    /// `reason` is the connection manager's code.
    pub(crate) fn rejected(reason: u16, data: &[u8]) -> Self {
        use softrdma_device::cm::Reason;
        match Reason(reason) {
            Reason::CONSUMER => {
                Self { kind: ErrorKind::Rejected, detail: Detail::Rejection(data.into()) }
            }
            Reason::TIMEOUT => Self::GIVEN_UP,
            Reason::NO_LISTENER => Self::fixed(ErrorKind::Refused, "nobody listens there"),
            Reason::INVALID_MTU => {
                Self::fixed(ErrorKind::Refused, "the peer's interface has a smaller MTU")
            }
            _ => Self::new(
                ErrorKind::Refused,
                format_args!("the peer's connection manager refused, with reason {reason}"),
            ),
        }
    }

    // These two are not `From`, which would make the internal crates' types public.

    pub(crate) fn of_device(error: softrdma_device::Error) -> Self {
        let kind = match error {
            softrdma_device::Error::Verb(VerbError::TooLarge { .. } | VerbError::Exhausted(_)) => {
                ErrorKind::LimitExceeded
            }
            _ => kind_of_errno(error.errno()),
        };
        Self::new(kind, error)
    }

    pub(crate) fn of_manager(error: softrdma_device::cm::Error) -> Self {
        match error {
            softrdma_device::cm::Error::Device(error) => Self::of_device(error),
            softrdma_device::cm::Error::DataTooLong { .. } => {
                Self::new(ErrorKind::LimitExceeded, error)
            }
            // This crate takes each step once and in order, so only the peer can make one wrong.
            softrdma_device::cm::Error::Protocol(_) if error.errno() == libc::EINVAL => {
                Self::GIVEN_UP
            }
            softrdma_device::cm::Error::Port(_) => Self::new(ErrorKind::AddressInUse, error),
            softrdma_device::cm::Error::NoRoute { .. } => Self::new(ErrorKind::Unreachable, error),
            _ => Self::new(kind_of_errno(error.errno()), error),
        }
    }
}

fn kind_of_errno(errno: i32) -> ErrorKind {
    match errno {
        libc::EINVAL => ErrorKind::InvalidInput,
        libc::EOPNOTSUPP | libc::ENOSYS => ErrorKind::Unsupported,
        libc::EADDRINUSE => ErrorKind::AddressInUse,
        libc::EADDRNOTAVAIL | libc::ENODEV => ErrorKind::AddressNotAvailable,
        libc::ENETUNREACH | libc::EHOSTUNREACH => ErrorKind::Unreachable,
        _ => ErrorKind::Other,
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self { kind: ErrorKind::Failed, detail: Detail::Status(status) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.detail {
            Detail::Fixed(message) => f.write_str(message),
            Detail::Text(message) => f.write_str(message),
            Detail::Status(status) => write!(f, "a work request failed: {status}"),
            Detail::Flushed(Some(status)) => write!(f, "another work request failed: {status}"),
            Detail::Flushed(None) => f.write_str(
                "the device stopped the queue pair, as when the peer misuses a key or sends an \
                 invalid request",
            ),
            Detail::Rejection(_) => f.write_str("the peer rejected the connection"),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::InvalidInput | ErrorKind::LimitExceeded => io::ErrorKind::InvalidInput,
            ErrorKind::Unsupported => io::ErrorKind::Unsupported,
            ErrorKind::NoDevice => io::ErrorKind::NotFound,
            ErrorKind::AddressInUse => io::ErrorKind::AddrInUse,
            ErrorKind::AddressNotAvailable => io::ErrorKind::AddrNotAvailable,
            ErrorKind::Unreachable => io::ErrorKind::HostUnreachable,
            ErrorKind::Refused | ErrorKind::Rejected => io::ErrorKind::ConnectionRefused,
            ErrorKind::NotConnected | ErrorKind::Closed => io::ErrorKind::NotConnected,
            ErrorKind::Disconnected => io::ErrorKind::ConnectionReset,
            ErrorKind::Failed => io::ErrorKind::ConnectionAborted,
            ErrorKind::QueueFull => io::ErrorKind::WouldBlock,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::Other => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

/// An [`Error`], with what the failed call was given. `?` keeps only the error.
pub struct Returned<T>(Box<(Error, T)>);

impl<T> Returned<T> {
    #[cold]
    pub(crate) fn new(error: Error, value: T) -> Self {
        Self(Box::new((error, value)))
    }

    /// Why the call failed.
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// What the call was given, unchanged.
    pub fn into_inner(self) -> T {
        self.0.1
    }
}

impl<T> From<Returned<T>> for Error {
    fn from(returned: Returned<T>) -> Self {
        returned.0.0
    }
}

impl<T> From<Returned<T>> for io::Error {
    fn from(returned: Returned<T>) -> Self {
        Error::from(returned).into()
    }
}

impl<T> fmt::Display for Returned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.error(), f)
    }
}

impl<T> fmt::Debug for Returned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.error(), f)
    }
}

impl<T> std::error::Error for Returned<T> {}
