//! The InfiniBand transport, with no I/O, clock or thread. Internal to softrdma: nothing here is a
//! stable interface.

#![forbid(unsafe_code)]

pub mod cm;
mod context;
mod faults;
mod incident;
mod qp;
mod resources;
mod verbs;
mod window;

pub use context::{Allowance, Context, Incoming, Memory, Source, Transmit};
pub use faults::{Countdown, Doom, Which, WorkKind};
pub use incident::{Incident, ReceiveInHand, Refused};
pub use qp::{
    Feedback, MAX_READ_DEPTH, NotAdmitted, Offer, OneSided, QueuePair, Refusal,
    SHORTEST_ACK_TIMEOUT, Setbacks,
};
pub use resources::{Census, KeyError, Notice, Resources, Span};
pub use verbs::*;
pub use window::{Share, Window};

/// A panic fails the whole device, so poisoning would tell nothing new.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
