//! The requests that the library and the mount share. This is not a stable interface.
//!
//! A request is a future that needs no runtime. Dropping it cancels the request. Nothing arrives
//! unless a thread is in [`Session::turn`] or [`Session::wait`].

#![allow(missing_docs)]

mod call;
mod contents;
mod driver;
mod fids;
mod handle;
mod listing;
mod loss;
mod read_ahead;
mod requests;
mod settings;
mod silence;
mod time;
mod tree;
mod visit;
mod waiting;

use std::io;

pub use contents::Writing;
pub use driver::Session;
pub use handle::{Handle, is};
pub use listing::Listing;
pub use loss::{in_doubt, is_in_doubt, is_lost};
pub use read_ahead::{Piece, ReadAhead};
pub use settings::Settings;
pub use time::{from_system_time, to_system_time};
pub use visit::{Walked, is_missing};

/// The error for a reply that breaks the protocol.
pub fn bad_reply(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("bad reply from the server: {what}"))
}
