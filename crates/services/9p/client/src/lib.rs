//! A 9P2000.L client, over RDMA or TCP, with calls like those of [`std::fs`].
//!
//! ```no_run
//! use std::io::{Read, Write};
//!
//! use softrdma_ninep::{Client, Options, RDMA_PORT};
//!
//! let device = softrdma::Device::open()?;
//! let client = Client::connect(&device, ("127.0.0.1", RDMA_PORT), &Options::new())?;
//! client.create("notes", 0o644)?.write_all(b"hello")?;
//! let mut text = String::new();
//! client.open("notes")?.read_to_string(&mut text)?;
//! for name in client.read_dir("/")? {
//!     println!("{:?}", name?);
//! }
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Paths start at the export's root, with or without a slash. Symbolic links are never followed.
//!
//! | Error | Meaning |
//! |---|---|
//! | Has a [`raw_os_error`](std::io::Error::raw_os_error) | The call was refused, with that `errno` |
//! | `TimedOut` | The call took longer than [`Client::with_timeout`] allows, and was cancelled |
//! | `ConnectionAborted` | The connection is lost, for this call and all later ones |
//! | `InvalidData` | The server has broken the protocol |

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod client;
mod file;
mod metadata;
mod options;
mod read_dir;
#[doc(hidden)]
pub mod session;

pub use client::Client;
pub use file::File;
pub use metadata::Metadata;
pub use options::Options;
pub use read_dir::ReadDir;

/// The usual port of a server over RDMA.
pub const RDMA_PORT: u16 = softrdma_ninep_protocol::RDMA_PORT;
/// The usual port of a server over TCP.
pub const TCP_PORT: u16 = softrdma_ninep_protocol::TCP_PORT;
