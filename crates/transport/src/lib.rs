//! The InfiniBand transport, with no I/O, clock or thread. Internal to softrdma: nothing here is a
//! stable interface.

#![forbid(unsafe_code)]

pub mod cm;
mod context;
mod faults;
mod qp;
mod resources;
mod verbs;
mod window;

pub use context::{Allowance, Context, Incoming, Memory, Source, Transmit};
pub use faults::{Countdown, Doom, Which, WorkKind};
pub use qp::{
    Feedback, MAX_READ_DEPTH, NotAdmitted, Offer, OneSided, QueuePair, SHORTEST_ACK_TIMEOUT,
    Setbacks,
};
pub use resources::{Census, Notice, Resources, Span};
pub use verbs::*;
pub use window::{Share, Window};
