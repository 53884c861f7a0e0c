//! Internal to softrdma: the requests of a 9P client, which the library and the mount share.
//!
//! A request is a future that needs no runtime. Dropping it cancels the request. Nothing arrives
//! unless a thread is in [`Session::turn`] or [`Session::wait`].

#![forbid(unsafe_code)]

mod call;
mod contents;
mod fids;
mod handle;
mod listing;
mod read_ahead;
mod requests;
mod session;
mod silence;
mod terms;
mod time;
mod tree;
mod waiting;

use std::io;

pub use contents::Writing;
pub use handle::Handle;
pub use listing::Listing;
pub use read_ahead::{Piece, ReadAhead};
pub use session::Session;
pub use terms::Terms;
pub use time::{from_system_time, to_system_time};

/// The error for a reply that breaks the protocol.
pub fn bad_reply(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("bad reply from the server: {what}"))
}
