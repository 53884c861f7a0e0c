//! Why a call to the device failed.

use std::io;

use softrdma_host::HostError;
use softrdma_transport::{KeyError, VerbError};
use softrdma_wire::Gid;

use crate::Verb;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Verb(#[from] VerbError),
    #[error(transparent)]
    Host(#[from] HostError),
    #[error(transparent)]
    Log(#[from] crate::log::BadLevel),
    #[error("cannot {action}: {source}")]
    Io { action: &'static str, source: io::Error },
    #[error("the {length} bytes at {address:#x} are not all mapped for {purpose}")]
    Unmapped { address: u64, length: u64, purpose: &'static str },
    #[error("the key does not open that range: {0:?}")]
    Key(KeyError),
    #[error("{source_gid} cannot reach {destination}; use a GID of the same IP version")]
    Unreachable { source_gid: Gid, destination: Gid },
    #[error(
        "GID index {0} is RoCE v1 or link-local, and reaches no other host; on this adapter, index 3 is the first \
         for RoCE v2 over IPv4"
    )]
    NotRoutable(u8),
    #[error("LID {0} is no host of this port's subnet; give a GID")]
    NoSuchLid(u16),
    #[error(
        "{bytes} more bytes beside {locked} would pass the limit of {limit} on locked memory; raise `ulimit -l`"
    )]
    LockedMemory { bytes: u64, locked: u64, limit: u64 },
    #[error("the device belongs to this process's parent; open it again after fork")]
    Forked,
    #[error("a fault rule makes {} fail: {}", verb.name(), io::Error::from_raw_os_error(*errno))]
    Injected { verb: Verb, errno: i32 },
    #[error("the device has had a fatal error, from a fault rule or a fault of its own")]
    Fatal,
    #[error("{0}")]
    Rule(&'static str),
    #[error("{0}")]
    NoDevice(String),
}

impl Error {
    pub fn is_port_taken(&self) -> bool {
        matches!(self, Self::Host(HostError::PortTaken(_)))
    }

    pub fn errno(&self) -> i32 {
        match self {
            Self::Verb(VerbError::Busy(_)) => libc::EBUSY,
            Self::Verb(VerbError::Full(_) | VerbError::Exhausted(_))
            | Self::LockedMemory { .. } => libc::ENOMEM,
            Self::NotRoutable(_) => libc::ETIMEDOUT,
            Self::Verb(_)
            | Self::Unreachable { .. }
            | Self::NoSuchLid(_)
            | Self::Rule(_)
            | Self::NoDevice(_)
            | Self::Log(_) => libc::EINVAL,
            Self::Host(error) => error.errno(),
            Self::Io { source, .. } => source.raw_os_error().unwrap_or(libc::EIO),
            Self::Key(KeyError::WrongOwner | KeyError::Forbidden) => libc::EPERM,
            Self::Key(_) | Self::Unmapped { .. } => libc::EFAULT,
            Self::Forked => libc::EACCES,
            Self::Injected { errno, .. } => *errno,
            Self::Fatal => libc::EIO,
        }
    }
}

/// For `map_err`: names what was being done.
pub(crate) fn failed_to<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Error {
    move |source| Error::Io { action, source: source.into() }
}
