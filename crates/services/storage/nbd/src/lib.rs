//! Hands an iSER disk to NBD clients. Internal to softrdma: nothing here is a stable interface.
//!
//! It speaks the fixed newstyle handshake, structured replies and block status, as NBD's `proto.md` describes them. One
//! thread serves every client and the disk, so a request crosses no thread and its data is not copied
//! between the socket and the RDMA buffer.

#![forbid(unsafe_code)]

mod client;
mod handshake;
mod outbox;
mod server;
mod socket;
mod transmission;

pub use server::serve;

#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use rustix::event::PollFlags;

    pub use crate::client::{Client, Operation};
    pub use crate::handshake::Export;
    pub use crate::socket::Socket;
    pub use crate::transmission::{Errno, Header};
}

/// The most bytes in one read or write.
const MAX_PAYLOAD: u32 = 32 << 20;

/// The big-endian number in `bytes`, of which there are at most eight.
fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |high, &low| high << 8 | u64::from(low))
}
