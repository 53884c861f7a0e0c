//! Hands an iSER disk to NBD clients. Internal to softrdma: nothing here is a stable interface.
//!
//! It speaks the fixed newstyle handshake and simple replies, as NBD's `proto.md` describes them. One
//! thread serves every client and the disk, so a request crosses no thread and its data is not copied
//! between the socket and the RDMA buffer.

#![forbid(unsafe_code)]

mod client;
pub mod handshake;
mod outbox;
mod server;
pub mod transmission;

pub use server::serve;

/// The most bytes in one read or write.
pub const MAX_PAYLOAD: u32 = 32 << 20;

/// What clients are told of the disk.
#[derive(Clone, Copy, Debug)]
pub struct Export {
    pub size: u64,
    pub block_size: u32,
    pub is_read_only: bool,
    pub can_trim: bool,
}

/// The big-endian number in `bytes`, of which there are at most eight.
fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |high, &low| high << 8 | u64::from(low))
}
