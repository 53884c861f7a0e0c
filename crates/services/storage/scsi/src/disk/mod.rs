//! The device server: a direct-access block device of SPC-4 and SBC-3.

mod blocks;
mod command;
mod inquiry;
mod medium;
mod mode;
mod nexus;
mod opcodes;
mod provisioning;
mod reports;
mod reservations;
mod response;
mod target;
mod task;
mod task_set;
mod unit;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use nexus::{Management, Nexus, NoSuchUnit};
pub use response::{Outcome, Response};
pub use target::{Disk, Target, TargetError};
pub use task::Task;

/// The most bytes that one command moves.
pub const MAX_TRANSFER: usize = 4 << 20;
pub const MAX_DISKS: usize = 256;

/// The only target port, which is also the portal group tag.
const TARGET_PORT: u16 = 1;

/// An initiator port. Unlike a session, it is the same after a new login (RFC 7143 4.4.3).
#[derive(Clone, Debug, PartialEq, Eq)]
struct Port {
    name: String,
    isid: [u8; 6],
}

/// A storage that panics ends its own command, and not every later one.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
