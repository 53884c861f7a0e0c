//! What can go wrong, each with its cause and its cure.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;

use softrdma_wire::ROCE_PORT;

use crate::Slot;
use crate::protocol::VERSION;

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("no network interface is up with an address; `ip link set lo up` is enough")]
    NoAddress,
    #[error("{wanted} is not an address of this host; choose one of {}", list(.available))]
    NotLocal { wanted: IpAddr, available: Vec<IpAddr> },
    #[error("no interface {wanted:?} has an address; choose one of {available:?}")]
    NoInterface { wanted: String, available: Vec<String> },
    #[error("{} processes use softrdma on this host, which is the most; end one", Slot::PROCESSES)]
    NoFreeSlot,
    #[error(
        "UDP port {ROCE_PORT} of {0} is taken, by another user's softrdma, the kernel's rdma_rxe \
         or another program; end that (`ss -uanp 'sport = {ROCE_PORT}'` shows it), choose another \
         address with --address, or use a network namespace of your own"
    )]
    PortTaken(IpAddr),
    #[error(
        "another version of softrdma is running on this host (protocol {0}, not {VERSION}); end \
         the programs that use it, or use that version"
    )]
    Version(u32),
    #[error(
        "user {0} holds the name of this user's softrdma helper; end that process (`ss -xlp` \
         shows it), or use a network namespace of your own"
    )]
    OtherUser(u32),
    #[error("cannot start {program:?} as softrdma's helper: {cause}")]
    Start { program: PathBuf, cause: io::Error },
    #[error("cannot capture to {path:?}: {cause}")]
    Capture { path: PathBuf, cause: io::Error },
    #[error("the process softrdma-helper does not answer; if it is stopped, continue or end it")]
    Unresponsive,
    #[error("the process softrdma-helper keeps ending; see whether something kills it")]
    HelperGone,
    #[error("cannot {action}: {cause}{}", cure(.cause))]
    Io { action: &'static str, cause: io::Error },
}

impl HostError {
    pub fn errno(&self) -> i32 {
        match self {
            Self::NoAddress => libc::ENETDOWN,
            Self::NotLocal { .. } | Self::NoInterface { .. } => libc::EADDRNOTAVAIL,
            Self::NoFreeSlot => libc::EUSERS,
            Self::PortTaken(_) => libc::EADDRINUSE,
            Self::Version(_) => libc::EPROTO,
            Self::OtherUser(_) => libc::EACCES,
            Self::Unresponsive => libc::ETIMEDOUT,
            Self::HelperGone => libc::ECONNRESET,
            Self::Start { cause, .. } | Self::Capture { cause, .. } | Self::Io { cause, .. } => {
                cause.raw_os_error().unwrap_or(libc::EIO)
            }
        }
    }
}

/// For `map_err`: names what was being done.
pub(crate) fn failed_to<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> HostError {
    move |cause| HostError::Io { action, cause: cause.into() }
}

fn list(addresses: &[IpAddr]) -> String {
    addresses.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(", ")
}

fn cure(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ETOOMANYREFS) => "; raise `ulimit -n`",
        _ => "",
    }
}
