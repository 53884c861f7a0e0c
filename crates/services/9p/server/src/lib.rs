//! Internal to softrdma: a 9P2000.L file server, over RDMA and TCP. `docs/reference/9p.md` is its manual.
//!
//! - `server` admits clients, and `budget` caps what each may hold.
//! - `session` runs one client's requests, on as few threads as keep the slow ones out of the way.
//! - `files` carries out each request.
//! - `export` is the only way from a client's names to descriptors.

#![forbid(unsafe_code)]

mod budget;
mod counters;
mod export;
mod files;
mod server;
mod session;

pub use counters::Counters;
pub use export::Policy;
pub use ipnet::IpNet;
pub use server::{Options, Server};
pub use softrdma_service::{AllowList, Stopper};

/// The error is what the client is told.
type Result<T> = rustix::io::Result<T>;
