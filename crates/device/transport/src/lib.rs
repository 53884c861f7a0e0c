//! The InfiniBand transport, with no I/O, clock or thread. Internal to softrdma: nothing here is a
//! stable interface.

#![forbid(unsafe_code)]

pub mod cm;
mod congestion;
mod context;
mod error_record;
mod faults;
mod qp;
mod resources;
mod verbs;
mod whereabouts;

pub use congestion::{Advice, CongestionWindow, Feedback, Loss, Sample, Share};
pub use context::{Context, Incoming, Memory, SendBudget, Source, Transmit};
pub use error_record::{ErrorRecord, ReceiveInHand, Refused};
pub use faults::{Countdown, InjectedError, Strikes, Which, WorkKind};
pub use qp::{
    ErrorCounters, Expiry, MAX_READ_DEPTH, MIN_ACK_TIMEOUT, NotAdmitted, Offer, OneSided,
    QueuePair, Refusal,
};
pub use resources::{Census, KeyError, PendingEvent, Resources, Span, WriteBuffer};
pub use verbs::*;
pub use whereabouts::{Inquiry, Standing, Whereabouts};

/// A panic fails the whole device, so poisoning would tell nothing new.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
