//! The I/O around a node, all on one thread.

mod carrier;
mod connections;
mod interface;
mod line;
mod netlink;
mod offload;
mod peer_discovery;
mod routes;
mod station;
mod tun;

pub use interface::{Interface, Settings};
pub use station::{Station, StationSettings};
pub use tun::try_tun;
