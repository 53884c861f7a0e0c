//! The I/O around a node, all on one thread.

mod carrier;
mod greetings;
mod interface;
mod line;
mod netlink;
mod routes;
mod station;
mod trunks;
mod tun;

pub use interface::{Interface, Settings};
pub use station::{Station, StationSettings};
pub use tun::try_tun;
