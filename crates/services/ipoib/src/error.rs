//! Why an interface cannot start or go on.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0:?} is not a name for an interface: use 1 to 15 letters, digits, dots, dashes or underscores, as in ib0"
    )]
    BadName(String),
    #[error("there is already an interface called {0}")]
    NameTaken(String),
    #[error(
        "making a network interface needs CAP_NET_ADMIN and access to /dev/net/tun ({0}). Ways out:
  run the command with sudo;
  give a systemd service `AmbientCapabilities=CAP_NET_ADMIN`;
  start a container with `--cap-add NET_ADMIN --device /dev/net/tun`;
  or try it in a private network, under `unshare --map-root-user --net`"
    )]
    NotPermitted(io::Error),
    #[error("{0} is not an address that an interface can have")]
    NotUnicast(IpNet),
    #[error(
        "--ip {network} covers {carrier}, which carries the interface's own traffic; choose another network"
    )]
    Overlap { network: IpNet, carrier: IpAddr },
    #[error("the device {0} has only link-local and IPoIB addresses, which cannot carry the link")]
    NoAddress(String),
    #[error(
        "the peer {peer:?} has no unicast address of the same IP version as the device's {own}; see --address"
    )]
    UnreachablePeer { peer: String, own: IpAddr },
    #[error("there may be at most {0} peers")]
    TooManyPeers(usize),
    #[error(
        "only the first interface on {0} can use --peer, and its port is taken; give this one another --address"
    )]
    PeerPortTaken(IpAddr),
    #[error(
        "connected mode needs RFC 4755's service id, which the system's device {0} cannot use; add --mode datagram"
    )]
    ConnectedModeUnsupported(String),
    #[error("the interface was deleted")]
    Deleted,
    #[error("cannot {action}: {cause}")]
    System { action: String, cause: io::Error },
    #[error(transparent)]
    Device(#[from] softrdma::Error),
}

/// For `map_err`: names what was being done.
pub(crate) fn failed_to<E: Into<io::Error>>(action: impl ToString) -> impl FnOnce(E) -> Error {
    move |cause| Error::System { action: action.to_string(), cause: cause.into() }
}
