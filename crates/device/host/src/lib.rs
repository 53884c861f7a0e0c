//! What the processes of one host share: its addresses, the queue pair numbers and UDP port 4791.
//! Internal to softrdma: nothing here is a stable interface. A host is a network namespace.
//!
//! # Slots
//!
//! The top ten bits of a queue pair number are its process's [`Slot`]. A process claims one by
//! binding an abstract Unix name, which is atomic, ends with the process, and needs neither the
//! helper nor a meaningful process id. All users of a host share the slots. Each user has a helper,
//! and both ends of a connection to one check the other's user id.
//!
//! # The helper
//!
//! Each address in use has a `SO_REUSEPORT` group on port 4791, in which a BPF program steers a
//! packet to the socket whose index is its destination's slot. Data so passes through no middle
//! process. But Linux renumbers a group when a member closes, so no socket may close with the
//! process that used it. A detached helper therefore makes the sockets and lends them out. It also
//! reads what belongs to nobody, and counts it.
//!
//! Whoever binds the helper's name starts it, and it exits with its last client. It may be killed
//! at any time. Each group's sockets are also parked, in flight, in a socket pair that every user
//! of the group holds: its fd store. Traffic goes on meanwhile, and the next helper takes the groups
//! back from the fd stores that rejoining members present.
//!
//! # Limits
//!
//! - 1,022 processes for each host, with 16,384 queue pairs each.
//! - Port 4791 of one address belongs to one user at a time, and to nobody while the kernel's rxe runs.
//! - Parked sockets count as descriptors in flight: for each address, about one per process at the
//!   busiest moment. Linux refuses to pass descriptors for an unprivileged process whose user has
//!   more in flight than that process's `ulimit -n`. With the usual 1,024, processes times
//!   addresses should stay under 900, for the sake of the user's other programs too.
//! - The drop counters start from zero with each helper.
//! - If the helper dies while every user of a group is stopped, newcomers cannot use that address
//!   until one of them runs again.
//! - The process that starts the helper gets one `SIGCHLD`, for a child that is reaped here.
//! - Abstract names have no permissions. Another user who takes ours is refused, but denies service.

mod addresses;
mod capture_writer;
pub mod cm;
mod connection;
mod error;
mod helper;
mod launch;
mod membership;
mod options;
mod ownership;
mod parting;
mod protocol;
mod retry;
mod slot;
mod stall;

pub use addresses::{
    HostAddress, HostWatch, Interface, addresses, addresses_of, every_address, ipoib_mark, is_ipoib,
};
pub use capture_writer::{CaptureWriter, FileFormat};
pub use connection::{
    Connection, SOCKET_FLAGS, abstract_name, outer_user, shared_name, unix_socket,
};
pub use error::HostError;
pub use launch::HelperProgram;
pub use membership::{Membership, status, until_port_is_free};
pub use options::{accept_zero_ipv6_checksums, dropped_by_kernel, set_option};
pub use ownership::{is_foreign, is_in_use};
pub use parting::PartingAck;
pub use protocol::{Drops, HostStatus};
pub use slot::Slot;
pub use stall::Stall;

#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use crate::protocol::{Reply, Request};
}

/// The process that writes a capture.
pub const CAPTURE_WRITER_NAME: &std::ffi::CStr = c"softrdma-scribe";
