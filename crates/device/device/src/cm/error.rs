//! Why a call was refused.

use std::io;
use std::net::IpAddr;

use softrdma_host::HostError;
use softrdma_host::cm::Conflict;
use softrdma_transport::cm::CmError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("{length} bytes of private data are more than the {limit} that fit")]
    DataTooLong { length: usize, limit: usize },
    #[error("the process has {0} connection ids, which is the most")]
    TooManyIds(usize),
    #[error("{0} is not an address of this host")]
    NotLocal(IpAddr),
    #[error("{0} is not among the device's addresses; see --address and --nic")]
    NotOnDevice(IpAddr),
    #[error("there is no route to {destination}: {source}")]
    NoRoute { destination: IpAddr, source: io::Error },
    #[error("cannot seed the random numbers: {0}")]
    Random(rand::rand_core::OsError),
    #[error(transparent)]
    Port(#[from] Conflict),
    #[error(transparent)]
    Protocol(#[from] CmError),
    #[error(transparent)]
    Host(#[from] HostError),
    #[error(transparent)]
    Device(#[from] crate::Error),
}

impl Error {
    /// What Linux gives for the same mistake.
    pub fn errno(&self) -> i32 {
        match self {
            Self::Invalid(_)
            | Self::DataTooLong { .. }
            | Self::Protocol(CmError::WrongState(_)) => libc::EINVAL,
            Self::Protocol(CmError::AlreadyEstablished) => libc::EISCONN,
            Self::TooManyIds(_) | Self::Protocol(CmError::Exhausted) => libc::ENOMEM,
            Self::Port(Conflict::SameAddress) => libc::EADDRINUSE,
            Self::NotLocal(_) | Self::Port(Conflict::Wildcard | Conflict::NoFreePort) => {
                libc::EADDRNOTAVAIL
            }
            Self::NotOnDevice(_) => libc::ENODEV,
            Self::NoRoute { source, .. } => source.raw_os_error().unwrap_or(libc::ENETUNREACH),
            Self::Random(_) => libc::EIO,
            Self::Host(error) => error.errno(),
            Self::Device(error) => error.errno(),
        }
    }
}
