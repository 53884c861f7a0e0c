//! The protocol of rsockets' streams, with no I/O. Internal to softrdma: nothing here is a stable interface.
//!
//! Every message is an RDMA write with immediate data. Each end offers its peer the halves of its receive buffer
//! in turn, by writing their places into a table in the peer's memory, and gives credits for its posted receives.

#![forbid(unsafe_code)]

mod formats;
mod layout;
mod stream;
#[cfg(test)]
mod tests;

pub use formats::{Buffer, ENTRY_LENGTH, Greeting, Violation};
pub use layout::{Layout, Sizes};
pub use stream::{Stream, Write};
