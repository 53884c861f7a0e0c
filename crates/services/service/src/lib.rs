//! Internal to softrdma: what its servers have in common. They listen, turn peers away, log, hand slow
//! work to other threads and stop in the same way.

#![forbid(unsafe_code)]

mod bell;
mod listening;
mod log;
mod netlink;
mod stopper;
mod workers;

pub use bell::ArmedBell;
pub use listening::{ACCEPT_PAUSE, AllowList, BindError, Caller, Link, Listeners};
pub use log::Log;
pub use netlink::Rtnetlink;
pub use stopper::Stopper;
pub use workers::{Job, Workers};
