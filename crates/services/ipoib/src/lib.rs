//! Internal to softrdma: an IP interface over RDMA, after RFC 4391 and RFC 4755.
//!
//! [`wire`] and [`ip`] are the formats, and [`node`] is the protocol, with no I/O or clock. The driver
//! joins a node to its channels, in a [`Station`], and that to a TUN device, in an [`Interface`].

#![forbid(unsafe_code)]

mod counters;
mod driver;
mod error;
pub mod ip;
pub mod node;
pub mod wire;

pub use counters::{Counter, Counters};
pub use driver::{Interface, Settings, Station, StationSettings, try_tun};
pub use error::Error;
