//! Internal to softrdma: the messages of 9P2000.L, and the transports that carry them.
//!
//! A parsed message borrows its names and data from the received bytes. Names are bytes, since
//! Linux's need not be UTF-8. No input makes parsing panic.

#![forbid(unsafe_code)]

mod attributes;
mod directory;
mod field;
mod frame;
mod introduction;
mod lock;
mod reply;
mod request;
pub mod transport;
mod types;

pub use attributes::{AttributeMask, Attributes, ChangeMask, Changes, FileSystem, Time};
pub use directory::{Entries, Entry};
pub use field::{Data, ParseError};
pub use frame::{EmitError, Header};
pub use introduction::Introduction;
pub use lock::{Lock, LockFlags, LockKind, LockStatus};
pub use reply::Reply;
pub use request::Request;
pub use types::{
    Durability, Fid, OpenFlags, Qid, QidKind, Tag, UnlinkFlags, XattrFlags, is_same_file,
};

/// The only dialect that is spoken.
pub const VERSION: &[u8] = b"9P2000.L";
/// Where Linux looks for a server over RDMA.
pub const RDMA_PORT: u16 = 5640;
/// Where Linux looks for a server over TCP.
pub const TCP_PORT: u16 = 564;
/// The least msize that Linux accepts.
pub const MIN_MSIZE: u32 = 4096;
/// The greatest msize that Linux uses over RDMA.
pub const MAX_MSIZE: u32 = 1 << 20;
/// What clients take off msize to size a read or a write.
pub const IO_OVERHEAD: u32 = 24;
/// The most names in one Twalk.
pub const MAX_WALK: usize = 16;
/// A numeric user or group id that names nobody.
pub const NO_ID: u32 = u32::MAX;
