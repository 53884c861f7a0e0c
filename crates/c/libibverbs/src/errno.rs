//! Why a call failed: a number for C, and words for the log.

use std::cell::Cell;
use std::ffi::c_int;
use std::fmt::Display;
use std::io;
use std::sync::LazyLock;

use tracing::Level;

thread_local!(static REASON: Cell<Option<String>> = const { Cell::new(None) });

/// Why a call failed, as C sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T> = std::result::Result<T, Errno>;

impl Errno {
    pub const BUSY: Self = Self(libc::EBUSY);
    pub const INTERRUPTED: Self = Self(libc::EINTR);
    pub const INVALID: Self = Self(libc::EINVAL);
    pub const NO_MEMORY: Self = Self(libc::ENOMEM);
    pub const NOT_FOUND: Self = Self(libc::ENOENT);
    pub const UNSUPPORTED: Self = Self(libc::EOPNOTSUPP);

    /// Stores the value in `errno`, and returns it.
    #[cold]
    pub fn publish(self) -> c_int {
        // SAFETY: the address is that of this thread's `errno`.
        unsafe { *libc::__errno_location() = self.0 };
        self.0
    }

    /// Fails with `self` unless `condition` holds.
    #[inline(always)]
    pub fn unless(self, condition: bool, reason: &'static str) -> Result<()> {
        if condition { Ok(()) } else { Err(self.because(reason)) }
    }

    #[cold]
    pub fn because(self, reason: impl Display) -> Self {
        if is_logging() {
            // A thread that is ending has no place for it.
            let _ = REASON.try_with(|kept| kept.set(Some(reason.to_string())));
        }
        self
    }

    /// `call` is the entry point's name, or the path of a closure in it.
    #[cold]
    pub fn logged(self, call: &str) -> Self {
        if is_logging() {
            let name = call.rsplit("::").find(|part| !part.starts_with('{')).unwrap_or(call);
            // Those in a context's table are behind the header's inline functions.
            let is_whole =
                name.contains("ibv_") || name.starts_with("rdma_") || !call.contains("::verbs::");
            let (prefix, error) =
                (if is_whole { "" } else { "ibv_" }, io::Error::from_raw_os_error(self.0));
            let reason = REASON.try_with(Cell::take).ok().flatten().unwrap_or_default();
            tracing::debug!("{prefix}{name} fails with {error}: {reason}");
        }
        self
    }
}

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(libc::EIO)).because(error)
    }
}

impl From<std::num::TryFromIntError> for Errno {
    fn from(_: std::num::TryFromIntError) -> Self {
        Self::INVALID.because("a number is negative or too large")
    }
}

/// A call may fail before any device has started the log.
fn is_logging() -> bool {
    static STARTED: LazyLock<()> = LazyLock::new(|| {
        softrdma_device::log::level().into_iter().flatten().for_each(softrdma_device::log::start);
    });
    LazyLock::force(&STARTED);
    tracing::enabled!(Level::DEBUG)
}
